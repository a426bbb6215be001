//! A memcached for a store that has no other. It holds what the proxies know of accounts and containers, encrypted,
//! and a restart may lose it.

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

pub struct Observed {
    has_resource: bool,
    has_service: bool,
    /// The Services that a Swift made. They are known by their label, since a restore drops owners.
    own_services: Vec<String>,
}

#[derive(Debug, PartialEq)]
pub struct Plan {
    runs_own: bool,
    stale_services: Vec<String>,
}

pub async fn observe(pass: &mut Pass<Swift>) -> Result<Observed> {
    let instance = instance(&pass.object().spec).to_owned();
    let (group, kind) = MEMCACHED_RESOURCE;
    Ok(Observed {
        has_resource: pass.get_any_version(group, kind, &instance).await?.is_some(),
        has_service: pass.get::<Service>(&instance).await?.is_some(),
        own_services: pass
            .list::<Service>(COMPONENT.0, COMPONENT.1)
            .await?
            .iter()
            .map(Service::name_any)
            .collect(),
    })
}

pub fn plan(spec: &SwiftSpec, observed: Observed) -> Plan {
    let instance = instance(spec);
    let mut stale_services = observed.own_services;
    let is_foreign = observed.has_service && !stale_services.iter().any(|name| name == instance);
    let runs_own = !observed.has_resource && !is_foreign;
    stale_services.retain(|name| !runs_own || name != instance);
    Plan { runs_own, stale_services }
}

pub async fn apply(pass: &mut Pass<Swift>, plan: Plan, image: &str) -> Result<Outcome> {
    let spec = pass.object().spec.clone();
    let name = parts::name(pass.object(), "memcached");
    for stale in plan.stale_services {
        pass.prune::<Service>(&stale).await?;
    }
    if !plan.runs_own {
        pass.prune::<Deployment>(&name).await?;
        pass.prune::<NetworkPolicy>(&name).await?;
        return Ok(Outcome::ready("Provided", format!("Using the Memcached or Service {}", instance(&spec))));
    }

    let own = labels([("service", "swift"), COMPONENT, (INSTANCE_LABEL, &name)]);
    pass.apply(network_policy(&name, &own)).await?;
    pass.apply(service(instance(&spec), &own)).await?;
    let workload = pass.apply(deployment(&name, &own, image, &spec)).await?;
    let waiting = pod::awaited(pass, &workload, COMPONENT).await?;
    Ok(waiting.unwrap_or(Outcome::ready("Ready", format!("Deployment {name} runs memcached"))))
}

fn instance(spec: &SwiftSpec) -> &str {
    given(&spec.memcached_instance).unwrap_or("memcached")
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_store_runs_memcached_unless_someone_else_does() {
        let names = |all: &[&str]| all.iter().map(|&name| name.to_owned()).collect();
        let cases: [(_, _, &[&str], _, &[&str]); 5] = [
            (false, false, &[], true, &[]),
            (false, true, &["memcached"], true, &[]),
            (false, false, &["earlier"], true, &["earlier"]),
            (false, true, &["earlier"], false, &["earlier"]),
            (true, true, &["memcached"], false, &["memcached"]),
        ];
        for (has_resource, has_service, own, runs_own, stale) in cases {
            let observed = Observed { has_resource, has_service, own_services: names(own) };
            let expected = Plan { runs_own, stale_services: names(stale) };
            assert_eq!(plan(&from_value(json!({})).unwrap(), observed), expected, "{has_resource} {own:?}");
        }
    }
}
