//! The changes to a pod. It is never decoded and encoded again, which would drop fields newer than this program.

use k8s_openapi::api::core::v1::Container;
use serde_json::{Value, json};

use super::keys::Sidecar;
use crate::api::PodSettings;
use crate::edgevpn;
use crate::workload::env;
use crate::workload::pod::{TUNNEL_CONTAINER, container};

pub fn has_sidecar(pod: &Value) -> bool {
    let lists = ["containers", "initContainers"].into_iter().filter_map(|list| pod["spec"][list].as_array());
    lists.flatten().any(|container| container["name"] == TUNNEL_CONTAINER)
}

/// Pointers and values, for JSON Patch's `add`.
pub fn additions(
    pod: &Value,
    sidecar: &Sidecar,
    settings: &PodSettings,
    log_level: &str,
) -> Vec<(&'static str, Value)> {
    let spec = &pod["spec"];
    let edgevpn = Container {
        args: Some(edgevpn::arguments(sidecar.verb, log_level, &sidecar.service, &sidecar.address)),
        env: Some(
            [env::token_from(&sidecar.secret)].into_iter().chain(sidecar.env.iter().cloned()).collect(),
        ),
        restart_policy: sidecar.is_native.then(|| "Always".to_owned()),
        ..container(TUNNEL_CONTAINER, settings)
    };
    let mut additions = vec![match (sidecar.is_native, spec["initContainers"].is_array()) {
        (false, _) => ("/spec/containers/-", json!(edgevpn)),
        (true, false) => ("/spec/initContainers", json!([edgevpn])),
        // First, so that the other init containers can use the tunnel.
        (true, true) => ("/spec/initContainers/0", json!(edgevpn)),
    }];

    let host_network = sidecar.host_network.unwrap_or(true);
    if host_network != (spec["hostNetwork"] == true) {
        additions.push(("/spec/hostNetwork", json!(host_network)));
        if host_network && spec["dnsPolicy"] == "ClusterFirst" {
            additions.push(("/spec/dnsPolicy", json!("ClusterFirstWithHostNet")));
        }
    }

    let wanted = settings.image_pull_secrets.iter().flatten().map(|secret| json!(secret));
    match spec["imagePullSecrets"].as_array() {
        Some(present) => additions.extend(
            wanted
                .filter(|secret| !present.contains(secret))
                .map(|secret| ("/spec/imagePullSecrets/-", secret)),
        ),
        None if wanted.clone().next().is_some() => {
            additions.push(("/spec/imagePullSecrets", wanted.collect()))
        }
        None => {}
    }
    additions
}

#[cfg(test)]
mod tests {
    use super::super::keys::Keys;
    use super::super::keys::tests::pod;
    use super::*;

    fn changed(keys: &[(&str, &str)], spec: Value, settings: Value) -> String {
        let sidecar = Keys::of(&pod(keys)).sidecar().unwrap().unwrap();
        let settings = serde_json::from_value(settings).unwrap();
        let additions = additions(&json!({"spec": spec}), &sidecar, &settings, "info");
        additions.iter().map(|(pointer, _)| &pointer["/spec/".len()..]).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_what_differs_is_touched() {
        let (own_network, native) = (("nethost", "false"), ("sidecar", "native"));
        for (keys, spec, expected) in [
            (&[][..], json!({"dnsPolicy": "ClusterFirst"}), "containers/- hostNetwork dnsPolicy"),
            (&[], json!({"dnsPolicy": "Default"}), "containers/- hostNetwork"),
            (&[], json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true}), "containers/-"),
            (
                &[own_network],
                json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true}),
                "containers/- hostNetwork",
            ),
            (&[own_network, native], json!({}), "initContainers"),
            (&[own_network, native], json!({"initContainers": [{}]}), "initContainers/0"),
        ] {
            assert_eq!(changed(keys, spec, json!({})), expected);
        }
    }

    #[test]
    fn pull_secrets_join_the_pods_own() {
        let settings = json!({"imagePullSecrets": [{"name": "a"}, {"name": "b"}]});
        for (own, expected) in [
            (json!(null), "containers/- imagePullSecrets"),
            (json!([{"name": "a"}]), "containers/- imagePullSecrets/-"),
        ] {
            let spec = json!({"hostNetwork": true, "imagePullSecrets": own});
            assert_eq!(changed(&[], spec, settings.clone()), expected);
        }
    }
}
