//! Restarts a tunnel when its token changes, and only then.
//!
//! The Deployment's own metadata holds a fingerprint of the token that its pod was given. The pod template gets a
//! mark only once the two differ, so meeting a running tunnel for the first time restarts nothing.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use reconcile_core::{Outcome, digest};

use crate::api::Entanglement;

pub const KEY: &str = "network_token";
pub const VARIABLE: &str = "EDGEVPNTOKEN";
pub const ANNOTATION: &str = "entangle.kairos.io/token-digest";

/// The values of the annotation on the Deployment and on its pod template.
#[derive(Debug, PartialEq)]
pub struct Marks {
    pub deployment: String,
    pub pod: Option<String>,
}

impl Marks {
    pub fn next(token: String, live: Option<&Deployment>) -> Self {
        let known = live.and_then(|live| live.annotations().get(ANNOTATION));
        let pod = if known.is_some_and(|known| *known != token) {
            Some(&token)
        } else {
            live.and_then(|live| {
                live.spec.as_ref()?.template.metadata.as_ref()?.annotations.as_ref()?.get(ANNOTATION)
            })
        };
        Self { pod: pod.cloned(), deployment: token }
    }
}

/// Salted with the name, so that the marks do not show which tunnels share a network. The UID would change in a
/// restore from backup.
pub fn fingerprint(entanglement: &Entanglement, secret: Option<&Secret>) -> Result<String, Outcome> {
    let name = &entanglement.spec.secret_ref;
    let Some(secret) = secret else {
        let message =
            format!("Secret {name} does not exist; create it with the key {KEY}, or correct spec.secretRef");
        return Err(Outcome::waiting("SecretNotFound", message));
    };
    let Some(token) = secret.data.as_ref().and_then(|data| data.get(KEY)).filter(|token| !token.0.is_empty())
    else {
        let message =
            format!("Secret {name} has no value for the key {KEY}; add the output of `edgevpn -g -b`");
        return Err(Outcome::waiting("SecretKeyMissing", message));
    };
    let salt = format!("{}/{}/", entanglement.namespace().unwrap_or_default(), entanglement.name_any());
    Ok(digest([salt.as_bytes(), &token.0].concat()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_changed_token_changes_the_pod_template() {
        let annotations =
            |mark: Option<&str>| json!({"annotations": mark.map(|mark| json!({ANNOTATION: mark}))});
        for (on_deployment, on_pod, expected) in [
            (None, None, None),
            (Some("new"), None, None),
            (Some("old"), None, Some("new")),
            (Some("old"), Some("old"), Some("new")),
            (Some("new"), Some("new"), Some("new")),
            (None, Some("old"), Some("old")),
        ] {
            let live = json!({"metadata": annotations(on_deployment), "spec": {"template": {"metadata": annotations(on_pod)}}});
            let marks = Marks::next("new".into(), Some(&serde_json::from_value(live).unwrap()));
            assert_eq!(marks, Marks { deployment: "new".into(), pod: expected.map(str::to_owned) });
        }
    }
}
