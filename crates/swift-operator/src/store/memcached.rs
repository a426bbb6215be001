//! A memcached for a store that has no other. It holds tokens and listings, which a restart may lose.

use anyhow::Result;
use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec};
use k8s_openapi::api::core::v1::{PodTemplateSpec, Service, ServicePort, ServiceSpec};
use k8s_openapi::api::networking::v1::{
    NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec,
};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::parts;
use crate::api::{Swift, SwiftSpec};
use crate::checks::given;
use crate::inputs::{MEMCACHED_PORT, MEMCACHED_RESOURCE};
use crate::pod::{self, INSTANCE_LABEL, Labels, Placement, labels, selecting};
use crate::proxy;

const COMPONENT: (&str, &str) = ("component", "swift-memcached");

pub async fn provide(pass: &mut Pass<Swift>, image: &str) -> Result<Outcome> {
    let (spec, name) = (pass.object().spec.clone(), parts::name(pass.object(), "memcached"));
    let (instance, (group, kind)) =
        (given(&spec.memcached_instance).unwrap_or("memcached"), MEMCACHED_RESOURCE);
    let is_provided = pass.get_any_version(group, kind, instance).await?.is_some()
        || pass.get::<Service>(instance).await?.is_some_and(|it| !is_ours(pass, &it));

    for stale in pass.list::<Service>(COMPONENT.0, COMPONENT.1).await? {
        if is_provided || stale.name_any() != instance {
            pass.prune::<Service>(&stale.name_any()).await?;
        }
    }
    if is_provided {
        pass.prune::<Deployment>(&name).await?;
        pass.prune::<NetworkPolicy>(&name).await?;
        return Ok(Outcome::ready("Provided", format!("Using the Memcached or Service {instance}")));
    }

    let own = labels([("service", "swift"), COMPONENT, (INSTANCE_LABEL, &name)]);
    pass.apply(network_policy(&name, &own)).await?;
    pass.apply(service(instance, &own)).await?;
    let workload = pass.apply(deployment(&name, &own, image, &spec)).await?;
    let waiting = pod::awaited(pass, &workload, COMPONENT).await?;
    Ok(waiting.unwrap_or(Outcome::ready("Ready", format!("Deployment {name} runs memcached"))))
}

/// One that an earlier namesake left is about to go, and so is no memcached to rely on.
fn is_ours(pass: &Pass<Swift>, service: &Service) -> bool {
    service
        .owner_references()
        .iter()
        .any(|owner| owner.kind == "Swift" && owner.name == pass.object().name_any())
}

fn deployment(name: &str, own: &Labels, image: &str, spec: &SwiftSpec) -> Deployment {
    let selector = selecting(own.clone());
    let placement = Placement {
        node_selector: &spec.node_selector,
        options: &spec.pod_options,
        has_topology: false,
        has_networks: false,
    };
    let (metadata, mut pod) = pod::template(&selector, &placement, None);
    let container = pod::new_container("memcached", image, &["memcached", "--memory-limit=64"]);
    pod.containers =
        vec![pod::serving(container, ("memcached", MEMCACHED_PORT), pod::tcp_probe(MEMCACHED_PORT))];
    let template = PodTemplateSpec { metadata: Some(metadata), spec: Some(pod) };
    let spec = DeploymentSpec { replicas: Some(1), selector, template, ..Default::default() };
    Deployment { metadata: pod::named(name, own.clone()), spec: Some(spec), status: None }
}

fn service(name: &str, own: &Labels) -> Service {
    let port = ServicePort { port: MEMCACHED_PORT, protocol: Some("TCP".to_owned()), ..Default::default() };
    let spec = ServiceSpec { selector: Some(own.clone()), ports: Some(vec![port]), ..Default::default() };
    Service { metadata: pod::named(name, own.clone()), spec: Some(spec), status: None }
}

/// Whoever can write to memcached can make a token for any account.
fn network_policy(name: &str, own: &Labels) -> NetworkPolicy {
    let clients = [proxy::shared_labels(), labels([("service", "swift"), ("component", "swift-storage")])];
    let peers =
        clients.map(|it| NetworkPolicyPeer { pod_selector: Some(selecting(it)), ..Default::default() });
    let spec = NetworkPolicySpec {
        pod_selector: selecting(own.clone()).into(),
        policy_types: Some(vec!["Ingress".to_owned()]),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(peers.into()), ports: None }]),
        egress: None,
    };
    NetworkPolicy { metadata: pod::named(name, own.clone()), spec: Some(spec) }
}
