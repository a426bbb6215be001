//! What the children say about the tunnel. edgevpn has no health endpoint, so that ends at "its pod runs".

use std::net::IpAddr;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, ServiceSpec};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use reconcile_core::{Outcome, pod_refusal};

use super::tunnel::Tunnel;
use crate::workload;

/// Whether the one pod is up, and is made from the present template.
pub fn is_running(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && [status.replicas, status.updated_replicas, status.available_replicas] == [Some(1); 3]
    })
}

pub fn why_not_running(deployment: &Deployment, pods: &[Pod]) -> Outcome {
    if let Some(cause) = pod_refusal(deployment) {
        return Outcome::stalled("PodRefused", format!("The edgevpn pod cannot be created: {cause}"));
    }
    workload::waiting_for(
        pods,
        format!("Waiting for the pod of Deployment {} to start", deployment.name_any()),
    )
}

/// Why connections to the Service would not reach edgevpn, as a reason and a message.
///
/// This is reported and never corrected: widening a listener would expose what its owner may have meant to hide.
pub fn service_problem(tunnel: &Tunnel, service: &ServiceSpec) -> Option<(&'static str, String)> {
    let host = &tunnel.host;
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()) {
        let message =
            format!("edgevpn listens on {host} only, which the Service cannot reach; leave spec.host empty");
        return Some(("LoopbackListener", message));
    }
    service.ports.iter().flatten().enumerate().find_map(|(index, port)| {
        let field = format!("spec.serviceSpec.ports[{index}]");
        let target = port.target_port.clone().filter(|target| *target != IntOrString::Int(0));
        if port.protocol.as_deref().is_some_and(|protocol| protocol != "TCP") {
            Some(("UnsupportedProtocol", format!("edgevpn carries only TCP; change {field}.protocol")))
        } else if target.unwrap_or(IntOrString::Int(port.port)) != IntOrString::Int(tunnel.port.into()) {
            Some((
                "WrongTargetPort",
                format!("edgevpn listens on port {0}; set {field}.targetPort to {0}", tunnel.port),
            ))
        } else {
            None
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tunnel::tests::entanglement;
    use super::*;

    #[test]
    fn a_service_that_misses_the_listener_is_noticed() {
        for (host, port, expected) in [
            ("", json!({"port": 5432}), None),
            ("0.0.0.0", json!({"port": 80, "targetPort": 5432, "protocol": "TCP"}), None),
            ("127.0.0.1", json!({"port": 5432}), Some("LoopbackListener")),
            ("::1", json!({"port": 5432}), Some("LoopbackListener")),
            ("", json!({"port": 80}), Some("WrongTargetPort")),
            ("", json!({"port": 5432, "targetPort": "db"}), Some("WrongTargetPort")),
            ("", json!({"port": 5432, "protocol": "UDP"}), Some("UnsupportedProtocol")),
        ] {
            let object =
                entanglement("a", json!({"inbound": true, "host": host, "serviceSpec": {"ports": [port]}}));
            let problem = service_problem(
                &Tunnel::validate(&object).unwrap(),
                object.spec.service_spec.as_ref().unwrap(),
            );
            assert_eq!(problem.map(|(reason, _)| reason), expected, "{host} {port}");
        }
    }

    #[test]
    fn an_old_pod_does_not_count_as_running() {
        for (observed, updated, expected) in [(2, 1, true), (1, 1, false), (2, 0, false)] {
            let status = json!({"observedGeneration": observed, "replicas": 1, "updatedReplicas": updated, "availableReplicas": 1});
            let deployment =
                serde_json::from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap();
            assert_eq!(is_running(&deployment), expected);
        }
    }
}
