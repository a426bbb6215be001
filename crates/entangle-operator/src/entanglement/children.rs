//! The Deployment and the Service.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy};
use k8s_openapi::api::core::v1::{Container, PodSpec, Service, ServiceSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};

use super::tunnel::{Direction, Tunnel};
use crate::edgevpn;
use crate::settings::Settings;
use crate::workload::secret::Marks;
use crate::workload::{env, pod};

pub fn deployment(tunnel: &Tunnel, settings: &Settings, marks: Marks) -> Deployment {
    let pod_settings = pod::layered(&settings.tunnel_pod(), tunnel.pod.as_ref());
    let verb =
        if matches!(tunnel.direction, Direction::Consume(_)) { edgevpn::CONSUME } else { edgevpn::PUBLISH };
    let container = Container {
        args: Some(edgevpn::arguments(
            verb,
            &settings.service_log_level,
            &tunnel.network_name,
            &tunnel.address(),
        )),
        env: Some(env::with_token_last(&tunnel.env, &tunnel.secret)),
        ..pod::container(pod::TUNNEL_CONTAINER, &pod_settings)
    };
    let needs_cluster_dns = tunnel.host_network && matches!(tunnel.direction, Direction::PublishService(_));
    let pod_spec = PodSpec {
        containers: vec![container],
        host_network: tunnel.host_network.then_some(true),
        dns_policy: needs_cluster_dns.then(|| "ClusterFirstWithHostNet".to_owned()),
        ..Default::default()
    };
    Deployment {
        metadata: marks.metadata(&tunnel.name),
        spec: Some(DeploymentSpec {
            replicas: Some(1),
            selector: LabelSelector { match_labels: Some(selector(tunnel)), ..Default::default() },
            // Two publishers would fight over the name, and two listeners on the host's network over the port.
            strategy: Some(DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }),
            template: pod::template(selector(tunnel), marks.pod, &pod_settings, pod_spec),
            ..Default::default()
        }),
        status: None,
    }
}

pub fn service(tunnel: &Tunnel, spec: &ServiceSpec) -> Service {
    Service {
        metadata: ObjectMeta { name: Some(tunnel.name.clone()), ..Default::default() },
        spec: Some(ServiceSpec { selector: Some(selector(tunnel)), ..spec.clone() }),
        status: None,
    }
}

fn selector(tunnel: &Tunnel) -> BTreeMap<String, String> {
    [(pod::TUNNEL_LABEL.to_owned(), tunnel.name.clone())].into()
}
