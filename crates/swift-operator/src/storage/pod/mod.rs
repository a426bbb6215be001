//! The pod template, and what can be read from a live one.

mod containers;
mod volumes;

use k8s_openapi::api::core::v1::{
    Affinity, Container, PodAffinityTerm, PodAntiAffinity, PodSecurityContext, PodSpec, PodTemplateSpec,
    SeccompProfile, Sysctl, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub use self::containers::{MEMCACHED, SHARDER};
pub use self::volumes::{config_maps, secrets, swift_conf};
use super::config::RSYNC_PORT;
use super::inherited;
use super::observe::Observed;
use super::shape::Shape;
use super::validate::Storage;

/// The user and group `swift` of the default images.
const SWIFT_ID: i64 = 42445;
const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";

pub fn template(storage: &Storage, seen: &Observed, config_hash: &str) -> PodTemplateSpec {
    let (spec, live) = (&storage.spec, seen.pod());
    // The unpacker also passes bare rings through, so it stays and their arrival restarts nothing.
    let unpacks_rings = seen.inputs.rings.only_archived
        || live.is_some_and(|live| image(live, containers::RING_SYNC).is_some());
    let volumes = volumes::Volumes::new(storage, seen, unpacks_rings);
    let (init_containers, containers) =
        containers::all(storage, seen, &volumes.mounts, unpacks_rings, config_hash);

    let mut pod = PodSpec {
        init_containers: Some(init_containers),
        containers,
        volumes: Some(volumes.sources),
        // Swift needs no token, but an account that is in use may carry pull secrets or the right to this user id.
        automount_service_account_token: Some(false),
        service_account_name: live.and_then(|live| live.service_account_name.clone()),
        security_context: Some(security_context()),
        node_selector: Some(spec.node_selector.clone()).filter(|labels| !labels.is_empty()),
        affinity: Some(spread(&seen.shape)),
        ..Default::default()
    };
    if let Some(live) = live.filter(|_| spec.topology_ref.is_some()) {
        pod.affinity.clone_from(&live.affinity);
        pod.topology_spread_constraints.clone_from(&live.topology_spread_constraints);
    }
    let mut annotations = inherited::own_mark();
    let networks =
        seen.template().and_then(|live| live.metadata.as_ref()?.annotations.as_ref()?.get(NETWORKS));
    if let Some(networks) = networks.filter(|_| !spec.network_attachments.is_empty()) {
        annotations.insert(NETWORKS.to_owned(), networks.clone());
    }
    let metadata = ObjectMeta {
        labels: Some(seen.shape.labels()),
        annotations: Some(annotations),
        ..Default::default()
    };
    PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) }
}

pub fn container<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a Container> {
    pod.containers.iter().find(|container| container.name == name)
}

pub fn image<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a str> {
    container(pod, name)?.image.as_deref()
}

fn security_context() -> PodSecurityContext {
    let low_ports =
        Sysctl { name: "net.ipv4.ip_unprivileged_port_start".to_owned(), value: RSYNC_PORT.to_string() };
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(SWIFT_ID),
        run_as_group: Some(SWIFT_ID),
        fs_group: Some(SWIFT_ID),
        fs_group_change_policy: Some("OnRootMismatch".to_owned()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        sysctls: Some(vec![low_ports]),
        ..Default::default()
    }
}

fn spread(shape: &Shape) -> Affinity {
    let pod_affinity_term = PodAffinityTerm {
        label_selector: Some(shape.selector.clone()),
        topology_key: "kubernetes.io/hostname".to_owned(),
        ..Default::default()
    };
    let preferred = vec![WeightedPodAffinityTerm { weight: 100, pod_affinity_term }];
    let apart = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(preferred),
        ..Default::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Default::default() }
}
