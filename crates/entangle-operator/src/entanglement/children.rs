//! The tunnel's Deployment, Service and PodDisruptionBudget.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy, RollingUpdateDeployment};
use k8s_openapi::api::core::v1::{
    Affinity, Container, PodAffinityTerm, PodAntiAffinity, PodSecurityContext, PodSpec, Service, ServiceSpec,
};
use k8s_openapi::api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use reconcile_core::digest;

use super::identity::{self, Identities};
use super::tunnel::{Direction, Tunnel};
use crate::api::PodSettings;
use crate::edgevpn;
use crate::workload::baseline::Baseline;
use crate::workload::env;
use crate::workload::pod::{self, Defaults};
use crate::workload::restricted::{self, User};
use crate::workload::secret::Token;

/// On a publisher's Deployment. Two that have the same value publish the same first name on one network.
pub const PUBLISHES_LABEL: &str = "entangle.kairos.io/publishes";
/// On the Deployment of a publisher that has further names. Its value stands for the network.
pub const PUBLISHES_MORE_LABEL: &str = "entangle.kairos.io/publishes-more";

/// Restarts a publisher whose Secret was lost, so that it runs with the identity that status shows.
const IDENTITY_DIGEST: &str = "entangle.kairos.io/identity-digest";
/// The time that a new replica gets to find its publisher before the next one is replaced.
const SECONDS_TO_CONNECT: i32 = 30;

/// All that the Deployment is made from.
pub struct Blueprint<'a> {
    pub tunnel: &'a Tunnel,
    pub defaults: &'a Defaults,
    pub baseline: &'a Baseline,
    pub token: &'a Token,
    /// Those that the pod uses.
    pub identities: Option<&'a Identities>,
}

impl Blueprint<'_> {
    pub fn deployment(&self) -> Deployment {
        let tunnel = self.tunnel;
        let settings = self.pod_settings();
        let mut annotations = self.baseline.template_annotations();
        annotations
            .extend(self.identities.map(|it| (IDENTITY_DIGEST.to_owned(), digest(it.peer_ids.concat()))));
        let labels = tunnel.publishes().then(|| publisher_labels(tunnel, self.token));
        Deployment {
            metadata: ObjectMeta { labels, ..self.baseline.workload_metadata(&tunnel.name) },
            spec: Some(DeploymentSpec {
                replicas: Some(tunnel.replicas),
                min_ready_seconds: (tunnel.replicas > 1).then_some(SECONDS_TO_CONNECT),
                selector: selector(tunnel),
                strategy: Some(strategy(tunnel)),
                template: pod::template(pod_labels(tunnel), annotations, &settings, self.pod_spec(&settings)),
                ..Default::default()
            }),
            status: None,
        }
    }

    fn pod_settings(&self) -> PodSettings {
        let chosen = self.baseline.pod_settings(self.defaults, self.tunnel.pod.as_ref());
        if self.baseline.is_legacy {
            return chosen;
        }
        let needs_root = self.tunnel.host_network && listens_on_low_port(self.tunnel);
        restricted::settings(&chosen, if needs_root { User::RootForLowPort } else { User::Unprivileged })
    }

    fn pod_spec(&self, settings: &PodSettings) -> PodSpec {
        let tunnel = self.tunnel;
        let needs_cluster_dns =
            tunnel.host_network && matches!(tunnel.direction, Direction::PublishService(_));
        let needs_sysctl = !self.baseline.is_legacy && !tunnel.host_network && listens_on_low_port(tunnel);
        PodSpec {
            containers: (0..tunnel.ports.len()).map(|index| self.container(index, settings)).collect(),
            host_network: tunnel.host_network.then_some(true),
            dns_policy: needs_cluster_dns.then(|| "ClusterFirstWithHostNet".to_owned()),
            affinity: (tunnel.host_network && tunnel.replicas > 1).then(|| one_for_each_node(tunnel)),
            security_context: needs_sysctl.then(|| PodSecurityContext {
                sysctls: Some(vec![restricted::low_ports_sysctl()]),
                ..Default::default()
            }),
            volumes: self.identities.map(|_| vec![identity::volume(tunnel)]),
            ..Default::default()
        }
    }

    /// The edgevpn of the port at `index`.
    fn container(&self, index: usize, settings: &PodSettings) -> Container {
        let tunnel = self.tunnel;
        let port = &tunnel.ports[index];
        let name = match index {
            0 => pod::TUNNEL_CONTAINER.to_owned(),
            _ => format!("{}-{}", pod::TUNNEL_CONTAINER, port.number),
        };
        let verb = if tunnel.publishes() { edgevpn::PUBLISH } else { edgevpn::CONSUME };
        let address = edgevpn::address(&tunnel.host, port.number);

        let mut variables = env::over_defaults(self.defaults, &tunnel.env);
        if let Some(port) = port.peer_port {
            let addresses = format!("/ip4/0.0.0.0/tcp/{port},/ip6/::/tcp/{port}");
            variables.push(env::literal(edgevpn::LISTEN_VARIABLE, &addresses));
        }
        if self.identities.is_some() {
            variables.extend(identity::variables(index));
        }
        Container {
            args: Some(edgevpn::arguments(verb, &self.baseline.log_level, &port.name, &address)),
            env: Some(env::with_token_last(&variables, &tunnel.secret)),
            volume_mounts: self.identities.map(|_| vec![identity::mount()]),
            ..pod::container(&name, settings)
        }
    }
}

pub fn service(tunnel: &Tunnel, spec: &ServiceSpec) -> Service {
    Service {
        metadata: ObjectMeta { name: Some(tunnel.name.clone()), ..Default::default() },
        spec: Some(ServiceSpec { selector: Some(pod_labels(tunnel)), ..spec.clone() }),
        status: None,
    }
}

pub fn budget(tunnel: &Tunnel) -> PodDisruptionBudget {
    PodDisruptionBudget {
        metadata: ObjectMeta { name: Some(tunnel.name.clone()), ..Default::default() },
        spec: Some(PodDisruptionBudgetSpec {
            max_unavailable: Some(IntOrString::Int(1)),
            selector: Some(selector(tunnel)),
            // Otherwise pods that all crash would hold up a drain.
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
            ..Default::default()
        }),
        status: None,
    }
}

/// The value of [`PUBLISHES_LABEL`] for a first name.
pub fn publication(name: &str, token: &Token) -> String {
    digest(format!("{}/{name}", token.network))
}

fn publisher_labels(tunnel: &Tunnel, token: &Token) -> BTreeMap<String, String> {
    let mut labels =
        BTreeMap::from([(PUBLISHES_LABEL.to_owned(), publication(&tunnel.ports[0].name, token))]);
    if tunnel.ports.len() > 1 {
        labels.insert(PUBLISHES_MORE_LABEL.to_owned(), token.network.clone());
    }
    labels
}

/// No pod starts before its predecessor has gone: two publishers would fight over the name, and two listeners on
/// the node's network over the port.
fn strategy(tunnel: &Tunnel) -> DeploymentStrategy {
    if tunnel.replicas == 1 {
        return DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None };
    }
    let one_at_a_time = RollingUpdateDeployment {
        max_surge: Some(IntOrString::Int(0)),
        max_unavailable: Some(IntOrString::Int(1)),
    };
    DeploymentStrategy { type_: Some("RollingUpdate".to_owned()), rolling_update: Some(one_at_a_time) }
}

fn one_for_each_node(tunnel: &Tunnel) -> Affinity {
    let term = PodAffinityTerm {
        label_selector: Some(selector(tunnel)),
        topology_key: "kubernetes.io/hostname".to_owned(),
        ..Default::default()
    };
    let apart = PodAntiAffinity {
        required_during_scheduling_ignored_during_execution: Some(vec![term]),
        ..Default::default()
    };
    Affinity { pod_anti_affinity: Some(apart), ..Default::default() }
}

fn listens_on_low_port(tunnel: &Tunnel) -> bool {
    !tunnel.publishes() && tunnel.ports.iter().any(|port| restricted::is_low_port(port.number))
}

fn selector(tunnel: &Tunnel) -> LabelSelector {
    LabelSelector { match_labels: Some(pod_labels(tunnel)), ..Default::default() }
}

fn pod_labels(tunnel: &Tunnel) -> BTreeMap<String, String> {
    [(pod::TUNNEL_LABEL.to_owned(), tunnel.name.clone())].into()
}
