//! The DaemonSet, and what its status says.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec};
use k8s_openapi::api::core::v1::{
    Capabilities, Container, HostPathVolumeSource, PodSpec, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;

use crate::api::{PodSettings, VpnSpec};
use crate::workload::secret::Marks;
use crate::workload::{env, pod};

const TUN_VOLUME: &str = "dev-net-tun";
const TUN_DEVICE: &str = "/dev/net/tun";

pub fn build(name: &str, spec: &VpnSpec, defaults: &PodSettings, marks: Marks) -> DaemonSet {
    let settings = pod::layered(&pod::layered(&privileged(), Some(defaults)), spec.pod.as_ref());
    let mount = VolumeMount { name: TUN_VOLUME.into(), mount_path: TUN_DEVICE.into(), ..Default::default() };
    let device = HostPathVolumeSource { path: TUN_DEVICE.into(), type_: None };
    let pod_spec = PodSpec {
        containers: vec![Container {
            env: Some(env::with_token_last(&spec.env, &spec.secret_ref)),
            volume_mounts: Some(vec![mount]),
            ..pod::container("vpn", &settings)
        }],
        host_network: Some(true),
        volumes: Some(vec![Volume {
            name: TUN_VOLUME.into(),
            host_path: Some(device),
            ..Default::default()
        }]),
        ..Default::default()
    };
    let selector = BTreeMap::from([(pod::VPN_LABEL.to_owned(), name.to_owned())]);
    DaemonSet {
        metadata: marks.metadata(name),
        spec: Some(DaemonSetSpec {
            selector: LabelSelector { match_labels: Some(selector.clone()), ..Default::default() },
            template: pod::template(selector, marks.pod, &settings, pod_spec),
            ..Default::default()
        }),
        status: None,
    }
}

/// What is missing, unless every node runs a pod that is made from the present template.
pub fn shortfall(daemon_set: &DaemonSet) -> Option<String> {
    let name = daemon_set.name_any();
    let current =
        daemon_set.status.as_ref().filter(|it| it.observed_generation == daemon_set.metadata.generation);
    let starting = || format!("Waiting for the pods of DaemonSet {name} to start");
    let Some(status) = current else { return Some(starting()) };
    let nodes = status.desired_number_scheduled;
    if nodes == 0 {
        Some("No node can run edgevpn; check spec.pod.nodeSelector and spec.pod.tolerations".to_owned())
    } else if status.current_number_scheduled < nodes {
        // Unlike a Deployment, a DaemonSet tells of a refused pod only in its events.
        Some(format!(
            "A node has no pod yet; if that lasts, the events of DaemonSet {name} say why. Pod Security must allow \
             privileged pods here"
        ))
    } else {
        ([status.updated_number_scheduled, status.number_available] != [Some(nodes); 2]).then(starting)
    }
}

fn privileged() -> PodSettings {
    let capabilities = Capabilities { add: Some(vec!["NET_ADMIN".to_owned()]), drop: None };
    let context =
        SecurityContext { privileged: Some(true), capabilities: Some(capabilities), ..Default::default() };
    PodSettings { security_context: Some(context), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_a_current_pod_on_every_node_is_enough() {
        for ([observed, nodes, scheduled, updated, available], expected) in [
            ([2, 3, 3, 3, 3], ""),
            ([1, 3, 3, 3, 3], "Waiting"),
            ([2, 3, 3, 2, 3], "Waiting"),
            ([2, 3, 3, 3, 2], "Waiting"),
            ([2, 3, 2, 2, 2], "A node has no pod"),
            ([2, 0, 0, 0, 0], "No node"),
        ] {
            let status = json!({
                "observedGeneration": observed, "desiredNumberScheduled": nodes, "currentNumberScheduled": scheduled,
                "updatedNumberScheduled": updated, "numberAvailable": available,
            });
            let live =
                serde_json::from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap();
            let said = super::shortfall(&live).unwrap_or_default();
            assert!(said.starts_with(expected) && said.is_empty() == expected.is_empty(), "{status}: {said}");
        }
    }
}
