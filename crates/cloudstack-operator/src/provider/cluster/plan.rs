//! Decides a CloudStackCluster's failure domain objects, endpoint and status.

use kube::ResourceExt;
use reconcile_core::{Outcome, Readiness};
use serde_json::{Value, json};

use crate::api::{CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork, Endpoint};
use crate::capi::{self, Contract};
use crate::provider::domains;

#[derive(Debug, Default)]
pub struct Plan {
    /// The objects that are missing, or have lost their owner.
    pub create: Vec<CloudStackFailureDomain>,
    /// The names of objects to delete.
    pub delete: Vec<String>,
}

pub fn failure_domains(
    object: &CloudStackCluster,
    cluster: &str,
    existing: &[CloudStackFailureDomain],
) -> Plan {
    let unwanted = existing.iter().filter(|live| !domains::is_wanted(live, object));
    let needs_nothing = |live: &CloudStackFailureDomain| {
        capi::is_owner(object, live) || capi::is_deleting(live) || !domains::is_wanted(live, object)
    };
    let mut create: Vec<_> =
        object.spec.failure_domains.iter().map(|listed| domains::desired(listed, cluster)).collect();
    create.retain(|child| {
        !existing.iter().any(|live| live.name_any() == child.name_any() && needs_nothing(live))
    });
    Plan { create, delete: unwanted.map(ResourceExt::name_any).collect() }
}

/// The spec's endpoint, completed by the network that serves it.
pub fn endpoint(object: &CloudStackCluster, networks: &[CloudStackIsolatedNetwork]) -> Endpoint {
    let given = &object.spec.control_plane_endpoint;
    let served = networks
        .iter()
        .filter(|network| network.is_ready())
        .map(|network| &network.spec.control_plane_endpoint);
    match [given].into_iter().chain(served).find(|endpoint| !endpoint.host.is_empty()) {
        Some(endpoint) => Endpoint { host: endpoint.host.clone(), port: given.port_or_default() },
        None => given.clone(),
    }
}

/// `status.failureDomains`. A load balancer reaches only its own network, so the control plane must stay there.
pub fn status_domains(
    object: &CloudStackCluster,
    cluster: &str,
    domains: &[CloudStackFailureDomain],
    networks: &[CloudStackIsolatedNetwork],
    contract: Contract,
) -> Value {
    let balanced = networks.iter().find(|network| !network.spec.control_plane_endpoint.host.is_empty());
    let fields = |name: &str| {
        let network_id = domains.iter().find(|it| it.spec.name == name).map(|it| &it.spec.zone.network.id);
        let control_plane = balanced.is_none_or(|balanced| {
            balanced.spec.failure_domain_name == name || network_id.is_some_and(|id| *id == balanced.spec.id)
        });
        json!({"controlPlane": control_plane, "attributes": {"MetaHashName": CloudStackFailureDomain::name_for(name, cluster)}})
    };
    let mut names: Vec<_> = object.spec.failure_domains.iter().map(|domain| domain.name.as_str()).collect();
    names.sort_unstable();
    match contract {
        Contract::V1Beta1 => {
            Value::Object(names.into_iter().map(|name| (name.to_owned(), fields(name))).collect())
        }
        Contract::V1Beta2 => {
            let item = |name| {
                let mut item = fields(name);
                item["name"] = json!(name);
                item
            };
            names.into_iter().map(item).collect()
        }
    }
}

/// Why the cluster is not ready, if it is not.
pub fn obstacle(
    object: &CloudStackCluster,
    domains: &[CloudStackFailureDomain],
    endpoint: &Endpoint,
) -> Option<Outcome> {
    for name in object.spec.failure_domains.iter().map(|listed| &listed.name) {
        let live = domains.iter().find(|live| live.spec.name == *name);
        let readiness =
            live.and_then(|live| Some(live.status.as_ref()?.reported.readiness(live.metadata.generation)));
        match readiness {
            Some(Readiness::Ready { .. }) => {}
            Some(Readiness::NotReady { message, stalled: true, .. }) => {
                return Some(Outcome::stalled(
                    "FailureDomainStalled",
                    format!("Failure domain {name}: {message}"),
                ));
            }
            Some(Readiness::NotReady { message, .. }) => {
                return Some(Outcome::waiting(
                    "WaitingForFailureDomain",
                    format!("Failure domain {name}: {message}"),
                ));
            }
            _ => return Some(domains::not_ready(name)),
        }
    }
    let message =
        "No load balancer of the provider's serves this cluster; set spec.controlPlaneEndpoint.host";
    endpoint.host.is_empty().then(|| Outcome::stalled("EndpointMissing", message))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn cluster(host: &str, domains: Value) -> CloudStackCluster {
        from_value(json!({"metadata": {}, "spec": {"controlPlaneEndpoint": {"host": host}, "failureDomains": domains}})).unwrap()
    }

    fn network(domain: &str, host: &str) -> CloudStackIsolatedNetwork {
        let spec = json!({"id": domain, "failureDomainName": domain, "controlPlaneEndpoint": {"host": host}});
        from_value(json!({"metadata": {}, "spec": spec, "status": {"ready": true}})).unwrap()
    }

    #[test]
    fn an_object_is_replaced_only_if_it_never_worked() {
        let made = |zone: &str| {
            failure_domains(&cluster("", json!([{"name": "a", "zone": {"name": zone}}])), "c", &[]).create
        };
        let mut existing = made("typo");
        let corrected = cluster("", json!([{"name": "a", "zone": {"name": "zone"}}]));
        let counts = |plan: Plan| (plan.create.len(), plan.delete.len());
        assert_eq!(counts(failure_domains(&corrected, "c", &made("zone"))), (1, 0));
        assert_eq!(counts(failure_domains(&corrected, "c", &existing)), (0, 1));
        existing[0].status = from_value(json!({"ready": true})).unwrap();
        assert_eq!(counts(failure_domains(&corrected, "c", &existing)), (1, 0));
        assert_eq!(counts(failure_domains(&cluster("", json!([{"name": "b"}])), "c", &existing)), (1, 1));
    }

    #[test]
    fn only_a_missing_host_is_taken_from_the_network() {
        let networks = [network("a", ""), network("b", "192.0.2.1")];
        for (given, expected) in [("", "192.0.2.1"), ("api.example.com", "api.example.com")] {
            assert_eq!(
                endpoint(&cluster(given, json!([])), &networks),
                Endpoint { host: expected.into(), port: 6443 }
            );
        }
    }

    #[test]
    fn failure_domains_have_the_contracts_shape_and_the_control_plane_stays_with_the_balancer() {
        let object = cluster("", json!([{"name": "b"}, {"name": "a"}]));
        let networks = [network("a", ""), network("b", "192.0.2.1")];
        let list = status_domains(&object, "c", &[], &networks, Contract::V1Beta2);
        assert_eq!(
            [&list[0]["name"], &list[0]["controlPlane"], &list[1]["controlPlane"]],
            [&json!("a"), &json!(false), &json!(true)]
        );
        let map = status_domains(&object, "c", &[], &[], Contract::V1Beta1);
        assert_eq!(map["a"]["controlPlane"], true);
    }
}
