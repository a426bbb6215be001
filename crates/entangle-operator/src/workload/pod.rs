//! Pods from their settings.
//!
//! Without settings, a template is the one that kairos-io/entangle makes. Anything added to it here restarts every
//! tunnel in an upgrade; see [`super::baseline`] for how new workloads get more.

use std::collections::BTreeMap;

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{
    Container, ExecAction, PodSpec, PodTemplateSpec, Probe, SecurityContext, VolumeMount,
};
use kube::api::ObjectMeta;

use crate::api::PodSettings;
use crate::edgevpn;

pub const TUNNEL_LABEL: &str = "entanglement.kairos.io";
pub const VPN_LABEL: &str = "vpn.kairos.io";
pub const TUNNEL_CONTAINER: &str = "entanglement";
pub const DEFAULT_LOG_LEVEL: &str = "info";
pub const TOKEN_DIGEST: &str = "entangle.kairos.io/token-digest";
pub const TEMPLATE_VERSION: &str = "entangle.kairos.io/template-version";

/// What the operator's flags say about one kind of pod.
#[derive(Clone, Default)]
pub struct Defaults {
    pub pod: PodSettings,
    pub log_level: Option<String>,
    pub private_discovery: bool,
}

/// Labels, annotations and the security context merge by key. Any other setting replaces its default.
pub fn layered(defaults: &PodSettings, own: Option<&PodSettings>) -> PodSettings {
    let mut defaults = defaults.clone();
    let own = own.cloned().unwrap_or_default();
    defaults.security_context.merge_from(own.security_context);
    for (default, own) in [(&mut defaults.labels, own.labels), (&mut defaults.annotations, own.annotations)] {
        own.into_iter().for_each(|own| default.get_or_insert_default().extend(own));
    }
    PodSettings {
        image: own.image.or(defaults.image),
        image_pull_policy: own.image_pull_policy.or(defaults.image_pull_policy),
        image_pull_secrets: own.image_pull_secrets.or(defaults.image_pull_secrets),
        resources: own.resources.or(defaults.resources),
        node_selector: own.node_selector.or(defaults.node_selector),
        tolerations: own.tolerations.or(defaults.tolerations),
        ..defaults
    }
}

/// What the API server would accept, or refuse without naming a field. Each problem starts with its field.
pub fn problems(settings: &PodSettings) -> impl Iterator<Item = &'static str> + use<> {
    let has = |map: &Option<BTreeMap<_, _>>, key: &str| map.as_ref().is_some_and(|map| map.contains_key(key));
    let amounts = settings.resources.iter().flat_map(|it| it.requests.iter().chain(&it.limits));
    let rules = [
        (
            !amounts.flat_map(BTreeMap::values).all(|amount| is_quantity(&amount.0)),
            "resources must have quantities such as 500m or 64Mi",
        ),
        (
            settings.image.as_deref().is_some_and(|image| !is_image(image)),
            "image must be a reference such as quay.io/mudler/edgevpn:v0.35.4",
        ),
        (
            !matches!(
                settings.image_pull_policy.as_deref(),
                None | Some("Always" | "IfNotPresent" | "Never")
            ),
            "imagePullPolicy must be Always, IfNotPresent or Never",
        ),
        (
            has(&settings.labels, TUNNEL_LABEL) || has(&settings.labels, VPN_LABEL),
            "labels must not have entanglement.kairos.io or vpn.kairos.io, by which the operator selects pods",
        ),
        (
            has(&settings.annotations, TOKEN_DIGEST) || has(&settings.annotations, TEMPLATE_VERSION),
            "annotations must not have entangle.kairos.io/token-digest or template-version, which the operator sets",
        ),
    ];
    rules.into_iter().filter(|(broken, _)| *broken).map(|(_, problem)| problem)
}

/// A Deployment accepts a stray space or line break, and then stops its pod for one that cannot start.
pub fn is_image(text: &str) -> bool {
    let is_reference = |c: char| c.is_ascii_alphanumeric() || "-._/:@[]".contains(c);
    !text.is_empty() && text.chars().all(is_reference) && !text.ends_with(':') && !text.contains("://")
}

pub fn is_quantity(text: &str) -> bool {
    let units = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei", "n", "u", "m", "k", "M", "G", "T", "P", "E"];
    let number = units.iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text);
    let is_plain = number == text || !number.contains(['e', 'E']);
    is_plain && number.parse().is_ok_and(|number: f64| number.is_finite() && number >= 0.0)
}

/// An unprivileged edgevpn, unless the settings say otherwise.
pub fn container(name: &str, settings: &PodSettings) -> Container {
    let mut security_context = Some(SecurityContext { privileged: Some(false), ..Default::default() });
    security_context.merge_from(settings.security_context.clone());
    Container {
        name: name.to_owned(),
        image: settings.image.clone(),
        image_pull_policy: settings.image_pull_policy.clone(),
        command: Some(vec![edgevpn::PROGRAM.to_owned()]),
        resources: settings.resources.clone(),
        security_context,
        ..Default::default()
    }
}

pub fn read_only_mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), read_only: Some(true), ..Default::default() }
}

/// The command that runs a script. Comments are left out, so that editing one restarts nothing.
pub fn shell(script: &str, arguments: &[&str]) -> Vec<String> {
    let code: Vec<_> =
        script.lines().filter(|line| !line.is_empty() && !line.trim_start().starts_with('#')).collect();
    let code = code.join("\n");
    ["/bin/sh", "-c", &code, "sh"].iter().chain(arguments).map(|word| (*word).to_owned()).collect()
}

/// The timeout is long, since a probe that is slow on a busy node counts as failed.
pub fn probe(command: Vec<String>) -> Probe {
    Probe {
        exec: Some(ExecAction { command: Some(command) }),
        timeout_seconds: Some(20),
        ..Default::default()
    }
}

/// `spec` with the settings, and with the operator's own annotations.
pub fn template(
    selector: BTreeMap<String, String>,
    own_annotations: BTreeMap<String, String>,
    settings: &PodSettings,
    spec: PodSpec,
) -> PodTemplateSpec {
    let settings = settings.clone();
    let mut annotations = settings.annotations.unwrap_or_default();
    annotations.extend(own_annotations);
    PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(settings.labels.into_iter().flatten().chain(selector).collect()),
            annotations: Some(annotations).filter(|annotations| !annotations.is_empty()),
            ..Default::default()
        }),
        spec: Some(PodSpec {
            automount_service_account_token: Some(false),
            image_pull_secrets: settings.image_pull_secrets.filter(|secrets| !secrets.is_empty()),
            node_selector: settings.node_selector.filter(|labels| !labels.is_empty()),
            tolerations: settings.tolerations.filter(|tolerations| !tolerations.is_empty()),
            ..spec
        }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settings(fields: Value) -> PodSettings {
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn an_objects_settings_lie_over_the_defaults() {
        let defaults = json!({
            "image": "a", "imagePullPolicy": "Never", "resources": {"limits": {"memory": "1Gi"}},
            "labels": {"a": "1", "b": "1"}, "securityContext": {"runAsUser": 1, "runAsGroup": 1},
            "nodeSelector": {"zone": "a"}, "tolerations": [{"operator": "Exists"}],
        });
        let own = json!({
            "image": "b", "resources": {"requests": {"memory": "2Gi"}}, "labels": {"b": "2"},
            "annotations": {"c": "2"}, "securityContext": {"runAsUser": 2}, "nodeSelector": {}, "tolerations": [],
        });
        let expected = json!({
            "image": "b", "imagePullPolicy": "Never", "resources": {"requests": {"memory": "2Gi"}},
            "labels": {"a": "1", "b": "2"}, "annotations": {"c": "2"},
            "securityContext": {"runAsUser": 2, "runAsGroup": 1}, "nodeSelector": {}, "tolerations": [],
        });
        assert_eq!(json!(layered(&settings(defaults.clone()), Some(&settings(own)))), expected);
        assert_eq!(json!(layered(&settings(defaults.clone()), None)), defaults);
    }

    #[test]
    fn quantities_are_kubernetes_ones() {
        for text in ["1", "0.5", ".5", "500m", "64Mi", "1e9", "1E"] {
            assert!(is_quantity(text), "{text}");
        }
        for text in ["", "Mi", "1 GB", "1GB", "1K", "-1", "1e3Mi", "inf", "NaN"] {
            assert!(!is_quantity(text), "{text}");
        }
    }

    #[test]
    fn an_image_that_no_pod_could_start_is_refused() {
        for text in ["", "edgevpn ", "edgevpn\n", "\"edgevpn\"", "edgevpn:", "https://quay.io/edgevpn"] {
            assert!(!is_image(text), "{text:?}");
        }
        for text in ["edgevpn", "registry.lan:5000/a_b/edgevpn:v1.2", "edgevpn@sha256:0a"] {
            assert!(is_image(text), "{text}");
        }
    }
}
