//! Reads the token, and restarts pods when it changes, and only then.
//!
//! A workload's own metadata holds a fingerprint of the token that its pods were given. The pod template gets a
//! mark only once the two differ, so meeting a running workload for the first time restarts nothing.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Secret};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use reconcile_core::{Object, Outcome, Pass, digest};

use crate::edgevpn::token;

pub const KEY: &str = "network_token";
pub const ANNOTATION: &str = "entangle.kairos.io/token-digest";

const CURE: &str = "`entangle-operator token` prints a Secret with a new one";

/// Reports on the token in the Secret `name`, and returns its fingerprint.
///
/// A mistake ends the pass with an [`Outcome`] where going on could take working pods down. With none `running`,
/// a malformed token is only reported.
pub async fn fingerprint<K: Object>(pass: &mut Pass<K>, name: &str, running: bool) -> Result<String> {
    let Some(secret) = pass.get::<Secret>(name).await? else {
        let message =
            format!("Secret {name} does not exist; create it with the key {KEY}, or correct spec.secretRef");
        bail!(Outcome::waiting("SecretNotFound", message));
    };
    let token = token_in(&secret).map_err(|message| Outcome::waiting("SecretKeyMissing", message))?;
    match malformed(name, token) {
        None => pass.set_condition("TokenValid", true, "WellFormed", "The token has edgevpn's format"),
        Some(message) => {
            pass.set_condition("TokenValid", false, "MalformedToken", &message);
            if running {
                bail!(Outcome::stalled("MalformedToken", message));
            }
            pass.warn("MalformedToken", message);
        }
    }
    // The salt hides which workloads share a network. The UID would change in a restore from backup.
    let salt = format!("{}/{}/", pass.object().namespace().unwrap_or_default(), pass.object().name_any());
    Ok(digest([salt.as_bytes(), token].concat()))
}

pub fn token_in(secret: &Secret) -> Result<&[u8], String> {
    let token = secret.data.as_ref().and_then(|data| data.get(KEY)).filter(|token| !token.0.is_empty());
    let missing = || format!("Secret {} has no token under the key {KEY}; {CURE}", secret.name_any());
    token.map(|token| token.0.as_slice()).ok_or_else(missing)
}

pub fn malformed(secret: &str, token: &[u8]) -> Option<String> {
    token::defect(token).map(|defect| format!("The token in Secret {secret} {defect}; {CURE}"))
}

/// The values of the annotation on a workload and on its pod template.
#[derive(Debug, PartialEq)]
pub struct Marks {
    workload: String,
    pub pod: Option<String>,
}

impl Marks {
    pub fn next(fingerprint: String, live: Option<(&ObjectMeta, &PodTemplateSpec)>) -> Self {
        let mark = |metadata: &ObjectMeta| metadata.annotations.as_ref()?.get(ANNOTATION).cloned();
        let pod = live.and_then(|(workload, template)| match mark(workload) {
            Some(known) if known != fingerprint => Some(fingerprint.clone()),
            _ => mark(template.metadata.as_ref()?),
        });
        Self { workload: fingerprint, pod }
    }

    /// The metadata of the workload.
    pub fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.to_owned()),
            annotations: Some([(ANNOTATION.to_owned(), self.workload.clone())].into()),
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_token_changes_the_pod_template() {
        let marked = |mark: Option<&str>| ObjectMeta {
            annotations: mark.map(|mark| [(ANNOTATION.to_owned(), mark.to_owned())].into()),
            ..Default::default()
        };
        for (on_workload, on_pod, expected) in [
            (None, None, None),
            (Some("new"), None, None),
            (Some("old"), None, Some("new")),
            (Some("old"), Some("old"), Some("new")),
            (Some("new"), Some("new"), Some("new")),
            (None, Some("old"), Some("old")),
        ] {
            let template = PodTemplateSpec { metadata: Some(marked(on_pod)), spec: None };
            let marks = Marks::next("new".into(), Some((&marked(on_workload), &template)));
            assert_eq!(marks, Marks { workload: "new".into(), pod: expected.map(str::to_owned) });
        }
    }
}
