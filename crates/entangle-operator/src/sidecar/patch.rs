//! The changes to a pod. It is never decoded and encoded again, which would drop fields newer than this program.

use serde_json::{Value, json};

use super::container;
use super::keys::Sidecar;
use crate::workload::pod::{Defaults, TUNNEL_CONTAINER};
use crate::workload::restricted;

/// Lets `kubectl get pods -l` list the pods that have a sidecar.
const LABEL: &str = "entangle.kairos.io/sidecar";

/// A pointer and a value, for JSON Patch's `add`.
pub type Addition = (String, Value);

pub fn has_sidecar(pod: &Value) -> bool {
    let lists = ["containers", "initContainers"].into_iter().filter_map(|list| pod["spec"][list].as_array());
    lists.flatten().any(|container| container["name"] == TUNNEL_CONTAINER)
}

pub fn additions(pod: &Value, sidecar: &Sidecar, defaults: &Defaults) -> Vec<Addition> {
    let spec = &pod["spec"];
    let edgevpn = json!(container::build(pod, sidecar, defaults));
    let mut additions = vec![match (sidecar.is_native, spec["initContainers"].is_array()) {
        (false, _) => ("/spec/containers/-".to_owned(), edgevpn),
        (true, false) => ("/spec/initContainers".to_owned(), json!([edgevpn])),
        // First, so that the other init containers can use the tunnel.
        (true, true) => ("/spec/initContainers/0".to_owned(), edgevpn),
    }];
    additions.push(label(pod));
    additions.extend(append(pod, "/spec/volumes", container::volumes(sidecar).map(|volume| json!(volume))));
    let pull_secrets = defaults.pod.image_pull_secrets.iter().flatten().map(|secret| json!(secret));
    additions.extend(append(pod, "/spec/imagePullSecrets", pull_secrets));

    let host_network = container::uses_host_network(pod, sidecar);
    if host_network != (spec["hostNetwork"] == true) {
        additions.push(("/spec/hostNetwork".to_owned(), json!(host_network)));
        if host_network && spec["dnsPolicy"] == "ClusterFirst" {
            additions.push(("/spec/dnsPolicy".to_owned(), json!("ClusterFirstWithHostNet")));
        }
    }
    if !host_network && container::listens_on_low_port(sidecar) {
        // The API server has given every pod a security context by now.
        additions.extend(append(
            pod,
            "/spec/securityContext/sysctls",
            [json!(restricted::low_ports_sysctl())],
        ));
    }
    additions
}

fn label(pod: &Value) -> Addition {
    if pod["metadata"]["labels"].is_object() {
        (format!("/metadata/labels/{}", LABEL.replace('/', "~1")), json!("true"))
    } else {
        ("/metadata/labels".to_owned(), json!({LABEL: "true"}))
    }
}

/// Adds to the list at `pointer` the items whose `name` it lacks.
fn append(pod: &Value, pointer: &str, items: impl IntoIterator<Item = Value>) -> Vec<Addition> {
    let items: Vec<_> = items.into_iter().collect();
    match pod.pointer(pointer).and_then(Value::as_array) {
        Some(present) => {
            let missing =
                items.into_iter().filter(|item| present.iter().all(|other| other["name"] != item["name"]));
            missing.map(|item| (format!("{pointer}/-"), item)).collect()
        }
        None if items.is_empty() => Vec::new(),
        None => vec![(pointer.to_owned(), items.into())],
    }
}

#[cfg(test)]
mod tests {
    use super::super::keys::Keys;
    use super::super::keys::tests::pod;
    use super::*;

    /// The fields of the spec that change, beside the volumes.
    fn changed(keys: &[(&str, &str)], spec: Value, settings: Value) -> String {
        let keys = [&[("target_port", "8080")], keys].concat();
        let sidecar = Keys::of(&pod(&keys)).sidecar().unwrap().unwrap();
        let defaults = Defaults { pod: serde_json::from_value(settings).unwrap(), ..Default::default() };
        let additions = additions(&json!({"spec": spec}), &sidecar, &defaults);
        let fields = additions.iter().filter_map(|(pointer, _)| pointer.strip_prefix("/spec/"));
        fields.filter(|field| *field != "volumes").collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn only_what_differs_is_touched() {
        let (on_node, native, low_port) = (("nethost", "true"), ("sidecar", "native"), ("target_port", "80"));
        for (keys, spec, expected) in [
            (&[][..], json!({"dnsPolicy": "ClusterFirst"}), "containers/-"),
            (&[], json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true}), "containers/-"),
            (&[on_node], json!({"dnsPolicy": "ClusterFirst"}), "containers/- hostNetwork dnsPolicy"),
            (&[on_node], json!({"dnsPolicy": "Default"}), "containers/- hostNetwork"),
            (&[("nethost", "false")], json!({"hostNetwork": true}), "containers/- hostNetwork"),
            (&[native], json!({}), "initContainers"),
            (&[native], json!({"initContainers": [{}]}), "initContainers/0"),
            (&[low_port], json!({}), "containers/- securityContext/sysctls"),
            (&[low_port], json!({"hostNetwork": true}), "containers/-"),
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
            assert_eq!(changed(&[], json!({"imagePullSecrets": own}), settings.clone()), expected);
        }
    }
}
