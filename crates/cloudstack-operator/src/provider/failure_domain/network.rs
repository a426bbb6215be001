//! Decides which CloudStackIsolatedNetwork a failure domain uses.

use kube::ResourceExt;

use crate::api::{CloudStackIsolatedNetwork, FailureDomainSpec, IsolatedNetworkSpec};
use crate::capi::CLUSTER_LABEL;

#[derive(Debug)]
pub enum Choice<'a> {
    /// Its own object, which may exist already.
    Own(Box<CloudStackIsolatedNetwork>),
    /// The object of another failure domain that has the same network.
    Shared(&'a CloudStackIsolatedNetwork),
}

/// `same_place` names the cluster's other failure domains that have this zone and identity.
pub fn choose<'a>(
    domain: &FailureDomainSpec,
    cluster: &str,
    cloudstack_cluster: &str,
    existing: &'a [CloudStackIsolatedNetwork],
    same_place: &[&str],
) -> Choice<'a> {
    let network = &domain.zone.network;
    let own = existing.iter().find(|other| other.spec.failure_domain_name == domain.name);
    let shared = existing.iter().find(|other| {
        other.spec.name.to_lowercase() == network.name.to_lowercase()
            && same_place.contains(&other.spec.failure_domain_name.as_str())
    });
    let plain_name = object_name(&format!("{cloudstack_cluster}-{}", network.name));
    let name = match (own, shared) {
        (Some(own), _) => own.name_any(),
        (None, Some(shared)) => return Choice::Shared(shared),
        (None, None) if existing.iter().all(|other| other.name_any() != plain_name) => plain_name,
        (None, None) => object_name(&format!("{plain_name}-{}", domain.name)),
    };
    let spec = IsolatedNetworkSpec {
        name: network.name.to_lowercase(),
        id: network.id.clone(),
        failure_domain_name: domain.name.clone(),
        control_plane_endpoint: Default::default(),
        gateway: network.gateway.clone(),
        netmask: network.netmask.clone(),
        offering: network.offering.clone(),
        vpc: network.vpc.clone(),
        outbound_cidrs: Vec::new(),
    };
    let mut child = CloudStackIsolatedNetwork::new(&name, spec);
    child.labels_mut().insert(CLUSTER_LABEL.to_owned(), cluster.to_owned());
    Choice::Own(Box::new(child))
}

/// Lower case, with one hyphen for each run of characters that a name cannot have.
pub fn object_name(text: &str) -> String {
    let text = text.to_lowercase();
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|part| !part.is_empty());
    parts.collect::<Vec<_>>().join("-").trim_end_matches('-').to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn choice<'a>(name: &str, existing: &'a [CloudStackIsolatedNetwork], same_place: &[&str]) -> Choice<'a> {
        let domain = from_value(json!({"name": name, "zone": {"network": {"name": "My Net (1)"}}})).unwrap();
        choose(&domain, "cluster", "infra", existing, same_place)
    }

    #[test]
    fn equal_names_share_an_object_only_within_one_zone() {
        let Choice::Own(first) = choice("a", &[], &[]) else { panic!("nothing exists to share") };
        assert_eq!(first.name_any(), "infra-my-net-1");
        let existing = [*first];
        assert!(
            matches!(choice("a", &existing, &["b"]), Choice::Own(own) if own.name_any() == "infra-my-net-1")
        );
        assert!(matches!(choice("b", &existing, &["a"]), Choice::Shared(_)));
        assert!(
            matches!(choice("b", &existing, &[]), Choice::Own(own) if own.name_any() == "infra-my-net-1-b")
        );
    }
}
