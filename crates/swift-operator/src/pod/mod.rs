//! What the pods of storage, proxies and memcached have in common, and what can be read from a live one.

mod containers;
mod deployment;
mod volumes;

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Pod, PodAffinityTerm, PodAntiAffinity, PodSecurityContext, PodSpec, PodTemplateSpec,
    SeccompProfile, Service, WeightedPodAffinityTerm,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

pub use self::containers::{
    SWIFT_DIR, container, daemon, http_probe, new_container, requests, serving, tcp_probe, variable,
};
pub use self::deployment::{awaited, is_rolled_out};
pub use self::volumes::{CONFIG_HASH, Inputs, Volumes, config_maps, secret_volume, secrets, swift_conf};
use crate::api::PodOptions;
use crate::checks::given;

pub type Labels = BTreeMap<String, String>;

pub const EARLY_LABEL: &str = "app.kubernetes.io/name";
pub const INSTANCE_LABEL: &str = "app.kubernetes.io/instance";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// On a pod template or config that we wrote, as opposed to the Go operator.
const OWN: &str = "swift.openstack.org/layout";
const NETWORKS: &str = "k8s.v1.cni.cncf.io/networks";
/// The user and group `swift` of the images.
const SWIFT_ID: i64 = 42445;

/// The fields of a spec that say where pods run.
pub struct Placement<'a> {
    pub node_selector: &'a Labels,
    pub options: &'a PodOptions,
    pub has_topology: bool,
    pub has_networks: bool,
}

impl Placement<'_> {
    /// The fields that need another operator, and what happens instead.
    pub fn ignored(&self) -> Vec<String> {
        let topology = "spec.topologyRef is not supported, so pods keep the placement that they have";
        let networks = "spec.networkAttachments is not supported, so pods keep the networks that they have and no \
                        DNSData is written";
        let all = [(self.has_topology, topology), (self.has_networks, networks)];
        all.into_iter().filter(|(is_set, _)| *is_set).map(|(_, text)| text.to_owned()).collect()
    }
}

/// A template without containers or volumes, whose pods avoid others that `selector` matches.
pub fn template(
    selector: &LabelSelector,
    placement: &Placement,
    live: Option<&PodTemplateSpec>,
) -> (ObjectMeta, PodSpec) {
    let live_pod = live.and_then(|live| live.spec.as_ref());
    let options = placement.options;
    let mut pod = PodSpec {
        // Swift needs no token, but an account that is in use may carry pull secrets or the right to this user id.
        automount_service_account_token: Some(false),
        service_account_name: live_pod.and_then(|live| live.service_account_name.clone()),
        enable_service_links: Some(false),
        security_context: Some(security_context()),
        node_selector: Some(placement.node_selector.clone()).filter(|labels| !labels.is_empty()),
        affinity: Some(spread(selector)),
        tolerations: Some(options.tolerations.clone()).filter(|all| !all.is_empty()),
        priority_class_name: given(&options.priority_class_name).map(str::to_owned),
        image_pull_secrets: Some(options.image_pull_secrets.clone()).filter(|all| !all.is_empty()),
        ..Default::default()
    };
    if let Some(live) = live_pod.filter(|_| placement.has_topology) {
        pod.affinity.clone_from(&live.affinity);
        pod.topology_spread_constraints.clone_from(&live.topology_spread_constraints);
    }
    if let Some(asked) = options.affinity.clone() {
        let pod_anti_affinity = asked.pod_anti_affinity.or(spread(selector).pod_anti_affinity);
        pod.affinity = Some(Affinity { pod_anti_affinity, ..asked });
    }
    let mut annotations = own_mark();
    let networks = live.and_then(|live| live.metadata.as_ref()?.annotations.as_ref()?.get(NETWORKS));
    if let Some(networks) = networks.filter(|_| placement.has_networks) {
        annotations.insert(NETWORKS.to_owned(), networks.clone());
    }
    let labels = selector.match_labels.clone();
    (ObjectMeta { labels, annotations: Some(annotations), ..Default::default() }, pod)
}

/// Lets a drain of Nodes take one pod at a time, and any that is broken anyway.
pub fn disruption_budget(name: &str, selector: &LabelSelector) -> PodDisruptionBudget {
    let spec = PodDisruptionBudgetSpec {
        selector: Some(selector.clone()),
        max_unavailable: Some(IntOrString::Int(1)),
        unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
        min_available: None,
    };
    let metadata = named(name, selector.match_labels.clone().unwrap_or_default());
    PodDisruptionBudget { metadata, spec: Some(spec), status: None }
}

pub fn named(name: &str, labels: Labels) -> ObjectMeta {
    ObjectMeta { name: Some(name.to_owned()), labels: Some(labels), ..Default::default() }
}

pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}

pub fn selecting(labels: Labels) -> LabelSelector {
    LabelSelector { match_labels: Some(labels), match_expressions: None }
}

pub fn own_mark() -> Labels {
    labels([(OWN, "1")])
}

pub fn is_own(metadata: &ObjectMeta) -> bool {
    metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(OWN))
}

pub fn image<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a str> {
    container(pod, name)?.image.as_deref()
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

pub fn has_ipv6(service: &Service) -> bool {
    service.spec.iter().flat_map(|spec| spec.ip_families.iter().flatten()).any(|family| family == "IPv6")
}

fn security_context() -> PodSecurityContext {
    PodSecurityContext {
        run_as_non_root: Some(true),
        run_as_user: Some(SWIFT_ID),
        run_as_group: Some(SWIFT_ID),
        fs_group: Some(SWIFT_ID),
        fs_group_change_policy: Some("OnRootMismatch".to_owned()),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        ..Default::default()
    }
}

fn spread(selector: &LabelSelector) -> Affinity {
    let terms = [("kubernetes.io/hostname", 100), (ZONE_LABEL, 50)].map(|(key, weight)| {
        let pod_affinity_term = PodAffinityTerm {
            label_selector: Some(selector.clone()),
            topology_key: key.to_owned(),
            ..Default::default()
        };
        WeightedPodAffinityTerm { weight, pod_affinity_term }
    });
    let apart = PodAntiAffinity {
        preferred_during_scheduling_ignored_during_execution: Some(terms.into()),
        ..Default::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Default::default() }
}
