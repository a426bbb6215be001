//! The DaemonSet, and what its status says.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{DaemonSet, DaemonSetSpec};
use k8s_openapi::api::core::v1::{
    Capabilities, ConfigMapVolumeSource, Container, EnvVar, EnvVarSource, HostPathVolumeSource,
    ObjectFieldSelector, PodSpec, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::ResourceExt;
use reconcile_core::digest;

use super::addresses::Addressing;
use crate::api::{PodSettings, Vpn};
use crate::edgevpn::identity;
use crate::workload::baseline::Baseline;
use crate::workload::pod::{self, Defaults};
use crate::workload::{env, restricted};

const TUN_VOLUME: &str = "dev-net-tun";
const TUN_DEVICE: &str = "/dev/net/tun";
const STATE_VOLUME: &str = "state";
const STATE_FOLDER: &str = "/var/lib/edgevpn";
const ADDRESSES_VOLUME: &str = "addresses";
/// Restarts the pods when their addresses are to come from another network.
const POOL_ANNOTATION: &str = "entangle.kairos.io/address-pool";

const START_SCRIPT: &str = include_str!("start.sh");
/// edgevpn creates the interface once it has an address.
const HAS_INTERFACE: &str = r#"test -e "/sys/class/net/${IFACE:-edgevpn0}""#;

/// What the pod needs beside the spec's own variables.
struct Parts {
    volumes: Vec<Volume>,
    mounts: Vec<VolumeMount>,
    env: Vec<EnvVar>,
}

pub fn addresses_name(vpn: &Vpn) -> String {
    format!("{}-edgevpn-addresses", vpn.name_any())
}

pub fn build(vpn: &Vpn, addressing: Addressing, defaults: &Defaults, baseline: &Baseline) -> DaemonSet {
    let mut built_in = privileged();
    let mut annotations = baseline.template_annotations();
    let device = HostPathVolumeSource { path: TUN_DEVICE.into(), type_: None };
    let mut parts = Parts {
        volumes: vec![Volume { name: TUN_VOLUME.into(), host_path: Some(device), ..Default::default() }],
        mounts: vec![VolumeMount {
            name: TUN_VOLUME.into(),
            mount_path: TUN_DEVICE.into(),
            ..Default::default()
        }],
        env: Vec::new(),
    };
    if !baseline.is_legacy {
        built_in.resources = Some(restricted::requests());
        keep_state(vpn, &mut parts);
    }
    let settings = pod::layered(&built_in, Some(&baseline.pod_settings(defaults, vpn.spec.pod.as_ref())));
    let mut container = pod::container("vpn", &settings);
    if let Addressing::Assigned(pool) = addressing {
        read_address(vpn, &mut parts);
        container.command = Some(pod::shell(START_SCRIPT, &[]));
        annotations.insert(POOL_ANNOTATION.to_owned(), format!("{} in {}", pool.range, pool.subnet));
    }
    let waits_for_address = match addressing {
        Addressing::Assigned(_) => true,
        Addressing::Dhcp | Addressing::IndirectDhcp => !baseline.is_legacy,
        Addressing::PerNode | Addressing::Same => false,
    };

    parts.env.extend(env::over_defaults(defaults, &vpn.spec.env));
    let pod_spec = PodSpec {
        containers: vec![Container {
            env: Some(env::with_token_last(&parts.env, &vpn.spec.secret_ref)),
            volume_mounts: Some(parts.mounts),
            readiness_probe: waits_for_address.then(|| pod::probe(pod::shell(HAS_INTERFACE, &[]))),
            ..container
        }],
        host_network: Some(true),
        volumes: Some(parts.volumes),
        ..Default::default()
    };
    let selector = BTreeMap::from([(pod::VPN_LABEL.to_owned(), vpn.name_any())]);
    DaemonSet {
        metadata: baseline.workload_metadata(&vpn.name_any()),
        spec: Some(DaemonSetSpec {
            selector: LabelSelector { match_labels: Some(selector.clone()), ..Default::default() },
            template: pod::template(selector, annotations, &settings, pod_spec),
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
    let starting = || format!("Waiting for the pods of DaemonSet {name} to start and get their addresses");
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

/// Mounts a folder of the node, in which edgevpn keeps its identity and a lease. From v0.35 an address belongs to
/// the identity that announced it, so a restart under a new one would cut the node off for eight minutes.
fn keep_state(vpn: &Vpn, parts: &mut Parts) {
    let path = format!("/var/lib/entangle/{}/{}", vpn.namespace().unwrap_or_default(), vpn.name_any());
    let folder = HostPathVolumeSource { path, type_: Some("DirectoryOrCreate".to_owned()) };
    parts.volumes.push(Volume { name: STATE_VOLUME.into(), host_path: Some(folder), ..Default::default() });
    parts.mounts.push(VolumeMount {
        name: STATE_VOLUME.into(),
        mount_path: STATE_FOLDER.into(),
        ..Default::default()
    });
    parts.env.extend(identity::variables(STATE_FOLDER).map(|(name, value)| env::literal(name, value)));
    // A lease must not outlast an edit of the network that it was taken from.
    let network = env::effective(&vpn.spec.env)
        .find(|entry| entry.name == "ADDRESS")
        .and_then(|it| it.value.as_deref());
    let leases = format!("{STATE_FOLDER}/leases-{}", digest(network.unwrap_or_default()));
    parts.env.push(env::literal("DHCPLEASEDIR", &leases));
}

/// Mounts the ConfigMap of addresses, and tells the start script which entry is its node's.
fn read_address(vpn: &Vpn, parts: &mut Parts) {
    let addresses = ConfigMapVolumeSource { name: addresses_name(vpn), ..Default::default() };
    parts.volumes.push(Volume {
        name: ADDRESSES_VOLUME.into(),
        config_map: Some(addresses),
        ..Default::default()
    });
    parts.mounts.push(pod::read_only_mount(ADDRESSES_VOLUME, "/etc/entangle/addresses"));
    let node =
        ObjectFieldSelector { api_version: Some("v1".to_owned()), field_path: "spec.nodeName".to_owned() };
    parts.env.push(EnvVar {
        name: "ENTANGLE_NODE".to_owned(),
        value_from: Some(EnvVarSource { field_ref: Some(node), ..Default::default() }),
        value: None,
    });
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
