//! What keeps a tunnel from working, as far as that can be known without asking the peer network.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, ServicePort};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use reconcile_core::{Outcome, pod_refusal};

use super::plan::{Observed, has_running_pod};
use super::tunnel::{Direction, Tunnel};
use crate::edgevpn;
use crate::workload;
use crate::workload::finding::Finding;

/// Whether every pod is up, and is made from the present template.
pub fn is_rolled_out(tunnel: &Tunnel, deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && [status.replicas, status.updated_replicas, status.available_replicas]
                == [Some(tunnel.replicas); 3]
    })
}

/// Why the tunnel is not rolled out.
pub fn pod_shortfall(tunnel: &Tunnel, deployment: &Deployment, pods: &[Pod]) -> Option<Outcome> {
    if is_rolled_out(tunnel, deployment) {
        return None;
    }
    Some(match pod_refusal(deployment) {
        Some(cause) => Outcome::stalled("PodRefused", format!("The edgevpn pod cannot be created: {cause}")),
        None => {
            workload::waiting_for(pods, format!("Waiting for the pod of Deployment {} to start", tunnel.name))
        }
    })
}

/// Why running pods carry no traffic. Such a tunnel is left running, since its owner may know a way to use it.
pub fn known_fault(tunnel: &Tunnel, observed: &Observed) -> Option<Outcome> {
    let is_own_pod = tunnel.host.is_empty() || edgevpn::is_loopback(&tunnel.host);
    if tunnel.publishes() && is_own_pod && !tunnel.host_network {
        let message = "edgevpn publishes a port of its own pod, where nothing listens; set spec.host or \
                       spec.serviceRef, or spec.hostNetwork to publish a port of the node";
        return Some(Outcome::stalled("NothingToPublish", message));
    }
    let duplicate = observed.publishers.iter().find_map(|other| duplicate(tunnel, other));
    duplicate.or_else(|| observed.token.validity.stall()).or_else(|| service_reachable(tunnel)?.stall())
}

/// Whether another running publisher has one of the tunnel's names. A name with a variable may differ from its equal.
fn duplicate(tunnel: &Tunnel, other: &Deployment) -> Option<Outcome> {
    let rival = other.name_any();
    if rival == tunnel.name || !has_running_pod(other) {
        return None;
    }
    let containers = &other.spec.as_ref()?.template.spec.as_ref()?.containers;
    let mut names = containers.iter().filter_map(|container| edgevpn::service(container.args.as_deref()?));
    let name =
        names.find(|name| !name.contains("$(") && tunnel.ports.iter().any(|port| port.name == *name))?;
    let message = format!(
        "Entanglement {rival} publishes {name} on this network too, and only one can have a name; change that \
         serviceUUID in one of them, or delete it"
    );
    Some(Outcome::stalled("DuplicatePublisher", message))
}

/// Whether connections to an inbound tunnel's Service reach edgevpn.
///
/// This is reported and never corrected: widening a listener would expose what its owner may have meant to hide.
pub fn service_reachable(tunnel: &Tunnel) -> Option<Finding> {
    let Direction::Consume(service) = &tunnel.direction else { return None };
    let host = &tunnel.host;
    if edgevpn::is_loopback(host) {
        let message =
            format!("edgevpn listens on {host} only, which the Service cannot reach; leave spec.host empty");
        return Some(Finding::new(false, "LoopbackListener", message));
    }
    if service.type_.as_deref() == Some("ExternalName") {
        let message = "A Service of type ExternalName leads to no pod; remove spec.serviceSpec.type";
        return Some(Finding::new(false, "ExternalName", message));
    }
    let mut ports = service.ports.iter().flatten().enumerate();
    let problem = ports.find_map(|(index, port)| port_problem(tunnel, index, port));
    Some(problem.unwrap_or_else(|| Finding::new(true, "Listening", "The Service leads to the listener")))
}

fn port_problem(tunnel: &Tunnel, index: usize, port: &ServicePort) -> Option<Finding> {
    let field = format!("spec.serviceSpec.ports[{index}]");
    if port.protocol.as_deref().is_some_and(|protocol| protocol != "TCP") {
        let message = format!("edgevpn carries only TCP; change {field}.protocol");
        return Some(Finding::new(false, "UnsupportedProtocol", message));
    }
    let target = port.target_port.clone().filter(|target| *target != IntOrString::Int(0));
    let target = target.unwrap_or(IntOrString::Int(port.port));
    if tunnel.ports.iter().any(|port| target == IntOrString::Int(port.number.into())) {
        return None;
    }
    let listeners = tunnel.ports.iter().map(|port| port.number.to_string()).collect::<Vec<_>>().join(" or ");
    let message = format!("edgevpn does not listen where {field} leads; set its targetPort to {listeners}");
    Some(Finding::new(false, "WrongTargetPort", message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::plan::plan;
    use super::super::plan::tests::observed;
    use super::*;

    fn consumer(host: &str, port: Value) -> Value {
        let additional = json!([{"serviceUUID": "web", "port": "8080"}]);
        json!({"inbound": true, "host": host, "additionalPorts": additional, "serviceSpec": {"ports": [port]}})
    }

    #[test]
    fn what_cannot_carry_traffic_is_noticed() {
        for (fields, expected) in [
            (consumer("", json!({"port": 5432})), None),
            (consumer("", json!({"port": 8080})), None),
            (consumer("0.0.0.0", json!({"port": 80, "targetPort": 5432, "protocol": "TCP"})), None),
            (consumer("127.0.0.1", json!({"port": 5432})), Some("LoopbackListener")),
            (consumer("::1", json!({"port": 5432})), Some("LoopbackListener")),
            (consumer("", json!({"port": 80})), Some("WrongTargetPort")),
            (consumer("", json!({"port": 5432, "targetPort": "db"})), Some("WrongTargetPort")),
            (consumer("", json!({"port": 5432, "protocol": "UDP"})), Some("UnsupportedProtocol")),
            (json!({}), Some("NothingToPublish")),
            (json!({"host": "localhost"}), Some("NothingToPublish")),
            (json!({"hostNetwork": true}), None),
            (json!({"serviceRef": "db"}), None),
        ] {
            let (tunnel, observed) = observed(fields.clone(), json!(null), json!(null));
            assert_eq!(known_fault(&tunnel, &observed).map(|fault| fault.reason()), expected, "{fields}");
        }
    }

    #[test]
    fn any_name_of_another_running_publisher_is_a_duplicate() {
        let publisher = |[first, second]: [&str; 2]| {
            let additional = json!([{"serviceUUID": second, "port": "8080"}]);
            let env = json!([{"name": "A", "value": "a"}]);
            let fields =
                json!({"host": "db", "serviceUUID": first, "additionalPorts": additional, "env": env});
            observed(fields, json!(null), json!(null))
        };
        for (own, others, owner, running, is_duplicate) in [
            (["db", "web"], ["db", "mail"], "b", 1, true),
            (["db", "web"], ["web", "mail"], "b", 1, true),
            (["db", "web"], ["mail", "web"], "b", 1, true),
            (["db", "web"], ["mail", "dns"], "b", 1, false),
            (["db", "web"], ["db", "web"], "b", 0, false),
            (["db", "web"], ["db", "web"], "a", 1, false),
            (["db", "$(A)"], ["mail", "$(A)"], "b", 1, false),
        ] {
            let (other, of_other) = publisher(others);
            let mut deployment = plan(&other, &of_other, &Default::default()).unwrap().deployment;
            deployment.metadata.name = Some(owner.to_owned());
            deployment.status.get_or_insert_default().available_replicas = Some(running);
            assert_eq!(
                duplicate(&publisher(own).0, &deployment).is_some(),
                is_duplicate,
                "{own:?} {others:?}"
            );
        }
    }

    #[test]
    fn an_old_pod_does_not_count_as_running() {
        let (tunnel, _) = observed(json!({}), json!(null), json!(null));
        for (seen, updated, expected) in [(2, 1, true), (1, 1, false), (2, 0, false)] {
            let status = json!({"observedGeneration": seen, "replicas": 1, "updatedReplicas": updated, "availableReplicas": 1});
            let deployment =
                serde_json::from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap();
            assert_eq!(is_rolled_out(&tunnel, &deployment), expected);
        }
    }
}
