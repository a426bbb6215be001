//! What a workload keeps from the time of its creation, so that new defaults restart nothing.
//!
//! The workload's own annotations record its default image, its default log level and a digest of the token that
//! its pods were given. The pod template gets that digest only once the token changes, so meeting a running
//! workload for the first time restarts nothing.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::api::ObjectMeta;

use super::pod::{self, DEFAULT_LOG_LEVEL, Defaults, TEMPLATE_VERSION, TOKEN_DIGEST};
use super::secret::Token;
use crate::api::PodSettings;
use crate::edgevpn;

const DEFAULT_IMAGE: &str = "entangle.kairos.io/default-image";
const LOG_LEVEL: &str = "entangle.kairos.io/log-level";

/// A Deployment or a DaemonSet as it is stored.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub metadata: &'a ObjectMeta,
    pub template: &'a PodTemplateSpec,
}

#[derive(Debug)]
pub struct Baseline {
    /// Whether the template is that of kairos-io/entangle and of version 0.1.0: root, no requests, no identity.
    pub is_legacy: bool,
    pub log_level: String,
    image: String,
    token_digest: String,
    /// The token's digest in the pod template.
    restarted_for: Option<String>,
}

impl Baseline {
    /// A flag that is set wins over what is running, and that wins over the built-in default.
    pub fn new(live: Option<Live>, defaults: &Defaults, own: Option<&PodSettings>, token: &Token) -> Self {
        let of_workload = |key| annotation(live?.metadata, key);
        let of_template = |key| annotation(live?.template.metadata.as_ref()?, key);
        let container = live.and_then(|live| live.template.spec.as_ref()?.containers.first());
        // An image that the spec chose is no default, and must go when the spec drops it.
        let own_image = own.and_then(|own| own.image.as_deref());
        let running_image = container.and_then(|it| it.image.as_deref()).filter(|it| Some(*it) != own_image);
        let running_level = container.and_then(|it| edgevpn::log_level(it.args.as_ref()?));
        let image = defaults.pod.image.as_deref().or(of_workload(DEFAULT_IMAGE)).or(running_image);
        let log_level = defaults.log_level.as_deref().or(of_workload(LOG_LEVEL)).or(running_level);
        let is_new_token = of_workload(TOKEN_DIGEST)
            .is_some_and(|known| known != token.digest && known != token.verbatim_digest);
        let restarted_for =
            if is_new_token { Some(token.digest.as_str()) } else { of_template(TOKEN_DIGEST) };
        Self {
            is_legacy: live.is_some() && of_template(TEMPLATE_VERSION).is_none(),
            log_level: log_level.unwrap_or(DEFAULT_LOG_LEVEL).to_owned(),
            image: image.unwrap_or(edgevpn::PINNED_IMAGE).to_owned(),
            token_digest: token.digest.clone(),
            restarted_for: restarted_for.map(str::to_owned),
        }
    }

    /// The object's own settings, over the flags, over this baseline.
    pub fn pod_settings(&self, defaults: &Defaults, own: Option<&PodSettings>) -> PodSettings {
        pod::layered(&PodSettings { image: Some(self.image.clone()), ..defaults.pod.clone() }, own)
    }

    pub fn workload_metadata(&self, name: &str) -> ObjectMeta {
        let annotations =
            [(TOKEN_DIGEST, &self.token_digest), (DEFAULT_IMAGE, &self.image), (LOG_LEVEL, &self.log_level)];
        ObjectMeta {
            name: Some(name.to_owned()),
            annotations: Some(annotations.map(|(key, value)| (key.to_owned(), value.clone())).into()),
            ..Default::default()
        }
    }

    pub fn template_annotations(&self) -> BTreeMap<String, String> {
        let version = (!self.is_legacy).then(|| (TEMPLATE_VERSION.to_owned(), "2".to_owned()));
        let token = self.restarted_for.clone().map(|digest| (TOKEN_DIGEST.to_owned(), digest));
        version.into_iter().chain(token).collect()
    }
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    metadata.annotations.as_ref()?.get(key).map(String::as_str)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::api::Vpn;

    fn token(text: &str) -> Token {
        Token::new(&Vpn::new("a", Default::default()), "network", text.as_bytes())
    }

    /// Of a workload with these annotations, whose pod has those.
    fn baseline(on_workload: Value, on_pod: Value, defaults: &Defaults, own: Value) -> Baseline {
        let container = json!({"name": "a", "image": "running", "args": ["verb", "--log-level", "debug"]});
        let template = json!({"metadata": {"annotations": on_pod}, "spec": {"containers": [container]}});
        let metadata = from_value(json!({"annotations": on_workload})).unwrap();
        let live = Live { metadata: &metadata, template: &from_value(template).unwrap() };
        Baseline::new(Some(live), defaults, Some(&from_value(own).unwrap()), &token("new\n"))
    }

    #[test]
    fn only_a_changed_token_changes_the_pod_template() {
        let (old, new) = (token("old").digest, token("new").digest);
        let verbatim = token("new\n").verbatim_digest;
        let marked = |mark: Option<&String>| mark.map_or(json!({}), |mark| json!({TOKEN_DIGEST: mark}));
        for (on_workload, on_pod, expected) in [
            (None, None, None),
            (Some(&new), None, None),
            (Some(&verbatim), None, None),
            (Some(&verbatim), Some(&verbatim), Some(&verbatim)),
            (Some(&old), None, Some(&new)),
            (Some(&old), Some(&old), Some(&new)),
            (Some(&new), Some(&new), Some(&new)),
            (None, Some(&old), Some(&old)),
        ] {
            let baseline = baseline(marked(on_workload), marked(on_pod), &Defaults::default(), json!({}));
            assert_eq!(json!(baseline.template_annotations()), marked(expected));
            assert_eq!(baseline.token_digest, new);
        }
    }

    #[test]
    fn a_flag_wins_over_what_is_running_and_that_over_the_default() {
        let none = Defaults::default();
        let pod = from_value(json!({"image": "flag"})).unwrap();
        let flags = Defaults { pod, log_level: Some("warn".into()), ..none.clone() };
        let recorded = json!({DEFAULT_IMAGE: "recorded", LOG_LEVEL: "error"});
        for (on_workload, defaults, own, expected) in [
            (json!({}), &none, json!({}), ["running", "debug"]),
            (json!({}), &none, json!({"image": "running"}), [edgevpn::PINNED_IMAGE, "debug"]),
            (recorded.clone(), &none, json!({}), ["recorded", "error"]),
            (recorded, &flags, json!({}), ["flag", "warn"]),
        ] {
            let baseline = baseline(on_workload, json!({}), defaults, own);
            assert_eq!([baseline.image, baseline.log_level], expected);
            assert!(baseline.is_legacy);
        }
        let fresh = Baseline::new(None, &none, None, &token("new"));
        assert!(!baseline(json!({}), json!(fresh.template_annotations()), &none, json!({})).is_legacy);
        assert_eq!([fresh.image, fresh.log_level], [edgevpn::PINNED_IMAGE, "info"]);
    }
}
