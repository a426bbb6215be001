//! Decides whether a network whose object is being deleted is still in use.

use crate::api::{
    CloudStackCluster, CloudStackFailureDomain, CloudStackMachine, FailureDomainSpec, IsolatedNetworkSpec,
};
use crate::provider::domains;

/// Whether a failure domain that the cluster lists has the network.
pub fn is_listed(
    network: &IsolatedNetworkSpec,
    cluster: &CloudStackCluster,
    objects: &[CloudStackFailureDomain],
) -> bool {
    let has_it = |listed: &FailureDomainSpec| match objects.iter().find(|it| it.spec.name == listed.name) {
        Some(object) => domains::is_wanted(object, cluster) && is_network_of(network, &object.spec),
        None => is_network_of(network, listed),
    };
    !network.id.is_empty() && cluster.spec.failure_domains.iter().any(has_it)
}

pub fn has_machines(
    network: &IsolatedNetworkSpec,
    objects: &[CloudStackFailureDomain],
    machines: &[CloudStackMachine],
) -> bool {
    let sharing = objects.iter().filter(|object| is_network_of(network, &object.spec));
    let mut names = sharing.map(|object| &object.spec.name).chain([&network.failure_domain_name]);
    !network.id.is_empty() && names.any(|name| machines.iter().any(|it| it.spec.failure_domain_name == *name))
}

fn is_network_of(network: &IsolatedNetworkSpec, domain: &FailureDomainSpec) -> bool {
    let named = &domain.zone.network;
    let has_name = domain.name == network.failure_domain_name
        && named.name.to_lowercase() == network.name.to_lowercase();
    has_name || named.id == network.id
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_network_stays_while_a_listed_failure_domain_has_it() {
        let network = from_value(json!({"id": "1", "name": "shop", "failureDomainName": "a"})).unwrap();
        let item = |name, zone| json!({"name": name, "zone": {"name": zone, "network": {"name": "Shop"}}});
        let object = |item: &Value| {
            let mut object = domains::desired(&from_value(item.clone()).unwrap(), "c");
            object.spec.zone.network.id = "1".into();
            object
        };
        let a = item("a", "first");
        let b = item("b", "first");
        for (case, listed, objects, expected) in [
            ("the network's object was deleted by mistake", json!([a]), vec![object(&a)], true),
            ("so was the failure domain's", json!([a]), vec![], true),
            ("another failure domain has the network", json!([b]), vec![object(&a), object(&b)], true),
            ("the failure domain was removed", json!([]), vec![object(&a)], false),
            ("its zone was corrected", json!([item("a", "second")]), vec![object(&a)], false),
        ] {
            let cluster = from_value(json!({"metadata": {}, "spec": {"failureDomains": listed}})).unwrap();
            assert_eq!(is_listed(&network, &cluster, &objects), expected, "{case}");
        }
    }
}
