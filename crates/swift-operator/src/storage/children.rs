//! The Service, the NetworkPolicy, the ConfigMap and the StatefulSet.

use k8s_openapi::api::apps::v1::{
    RollingUpdateStatefulSetStrategy, StatefulSet, StatefulSetPersistentVolumeClaimRetentionPolicy,
    StatefulSetSpec, StatefulSetUpdateStrategy,
};
use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicyPort, NetworkPolicySpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::config::{self, Files, RSYNC_PORT, SERVERS};
use super::observe::Observed;
use super::shape::Shape;
use super::validate::Storage;
use crate::pod::{self, EARLY_LABEL, Labels, labels, selecting};
use crate::reporter;

/// Between two pods of a rollout. Cluster DNS may give a pod's old address for this long.
const SETTLE_SECONDS: i32 = 30;

/// Our pods have probes, and a replicator must resolve its own name before they pass. The Go operator's have none.
pub fn service(shape: &Shape, has_inherited_pods: bool) -> Service {
    let ports = SERVERS.into_iter().chain([("rsync", RSYNC_PORT)]).map(|(name, port)| ServicePort {
        name: Some(name.to_owned()),
        port,
        protocol: Some("TCP".to_owned()),
        ..Default::default()
    });
    let spec = ServiceSpec {
        cluster_ip: Some("None".to_owned()),
        selector: Some(shape.labels()),
        ports: Some(ports.collect()),
        publish_not_ready_addresses: (!has_inherited_pods).then_some(true),
        ..Default::default()
    };
    Service { metadata: named(shape.service_name.clone(), shape), spec: Some(spec), status: None }
}

/// Swift's own ports have no authentication, so this is their only guard.
pub fn network_policy(storage: &Storage, seen: &Observed, has_inherited_pods: bool) -> NetworkPolicy {
    let rules = seen.policy.iter().filter_map(|policy| policy.spec.as_ref()?.ingress.as_ref()).flatten();
    let admitted: Vec<_> = rules.flat_map(|rule| rule.from.iter().flatten()).collect();

    let mut peers = vec![pods(seen.shape.shared_labels())];
    if !storage.spec.network_attachments.is_empty() {
        // The Go operator admitted the range of the storage network, where disks outside the cluster are.
        peers.extend(admitted.iter().copied().filter(|peer| peer.ip_block.is_some()).cloned());
    }
    let clients = if seen.shape.has_early_labels() {
        let ring = Some(pods(labels([(EARLY_LABEL, "SwiftRing")]))).filter(|ring| admitted.contains(&ring));
        [pods(labels([(EARLY_LABEL, "SwiftProxy")]))].into_iter().chain(ring).collect()
    } else {
        let proxy = labels([("service", "swift"), ("component", "swift-proxy")]);
        vec![pods(proxy), pods(labels([("job-name", "swift-ring-rebalance")]))]
    };
    let servers = SERVERS.map(|(_, port)| port);
    let mut rules = vec![rule(peers, servers.into_iter().chain([RSYNC_PORT])), rule(clients, servers)];
    if !has_inherited_pods {
        let operator = NetworkPolicyPeer {
            namespace_selector: Some(LabelSelector::default()),
            ..pods(labels([("app.kubernetes.io/name", "swift-operator")]))
        };
        // A pod that has been away asks the others when they ran.
        rules.push(rule(vec![operator, pods(seen.shape.shared_labels())], [reporter::PORT]));
    }
    let spec = NetworkPolicySpec {
        pod_selector: seen.shape.selector.clone().into(),
        policy_types: Some(vec!["Ingress".to_owned()]),
        ingress: Some(rules),
        egress: None,
    };
    NetworkPolicy { metadata: named(storage.policy_name(), &seen.shape), spec: Some(spec) }
}

pub fn config_map(storage: &Storage, seen: &Observed, mut files: Files) -> ConfigMap {
    // During a rollout, an early pod that is lost comes back as it was, and reads its files under their old names.
    let live = seen.config.iter().flat_map(|config| config.data.iter().flatten());
    let is_early = |key: &str| key.strip_suffix(".conf").is_some_and(|stem| config::SERVICES.contains(&stem));
    files.extend(live.filter(|(key, _)| is_early(key)).map(|(key, text)| (key.clone(), text.clone())));
    let metadata =
        ObjectMeta { annotations: Some(pod::own_mark()), ..named(storage.config_name(), &seen.shape) };
    ConfigMap { metadata, data: Some(files), ..Default::default() }
}

/// Only the pods from the ordinal `partition` upwards get the template.
pub fn stateful_set(shape: &Shape, pods: i32, template: PodTemplateSpec, partition: i32) -> StatefulSet {
    let rolling = RollingUpdateStatefulSetStrategy { partition: Some(partition), max_unavailable: None };
    let retain = || Some("Retain".to_owned());
    let spec = StatefulSetSpec {
        replicas: Some(pods),
        update_strategy: Some(StatefulSetUpdateStrategy {
            type_: Some("RollingUpdate".to_owned()),
            rolling_update: Some(rolling),
        }),
        selector: shape.selector.clone(),
        service_name: shape.service_name.clone().into(),
        pod_management_policy: shape.pod_management.clone(),
        volume_claim_templates: Some(shape.claim_templates.clone()),
        persistent_volume_claim_retention_policy: Some(StatefulSetPersistentVolumeClaimRetentionPolicy {
            when_deleted: retain(),
            when_scaled: retain(),
        }),
        min_ready_seconds: Some(SETTLE_SECONDS),
        template,
        ..Default::default()
    };
    StatefulSet { metadata: named(shape.name.clone(), shape), spec: Some(spec), status: None }
}

fn rule(from: Vec<NetworkPolicyPeer>, ports: impl IntoIterator<Item = i32>) -> NetworkPolicyIngressRule {
    let port = |port| NetworkPolicyPort {
        port: Some(IntOrString::Int(port)),
        protocol: Some("TCP".to_owned()),
        end_port: None,
    };
    NetworkPolicyIngressRule { from: Some(from), ports: Some(ports.into_iter().map(port).collect()) }
}

fn pods(labels: Labels) -> NetworkPolicyPeer {
    NetworkPolicyPeer { pod_selector: Some(selecting(labels)), ..Default::default() }
}

fn named(name: String, shape: &Shape) -> ObjectMeta {
    pod::named(&name, shape.labels())
}
