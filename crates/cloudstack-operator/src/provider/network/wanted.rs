//! What a network's object and its cluster ask for.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork, IsolatedNetworkSpec};
use crate::capi::FailureDomain;
use crate::cloudstack::network::Network;
use crate::provider::cluster::parse_cidr;

/// Begins the description of each load balancer rule that the provider makes.
pub const RULE_MARK: &str = "Kubernetes API of ";
const API_SERVER_PORT: i32 = 6443;

#[derive(Clone, Default)]
pub struct Wanted {
    pub spec: IsolatedNetworkSpec,
    pub zone_id: String,
    pub cluster_tag: String,
    /// The description of this cluster's load balancer rules.
    pub rule_mark: String,
    /// The public address of the endpoint, or empty if it has none yet.
    pub address: String,
    /// `None` if the cluster leaves its endpoint to the user.
    pub balancer: Option<Balancer>,
    /// Whether the load balancer belongs on this network.
    pub serves_endpoint: bool,
}

#[derive(Clone, Default)]
pub struct Balancer {
    /// Each public port with its private one. The endpoint's comes first.
    pub ports: Vec<(i32, i32)>,
    /// Empty if all may connect.
    pub allowed: BTreeSet<String>,
    /// Where the machines on the cluster's other networks connect from.
    pub other_networks: BTreeSet<String>,
}

impl Wanted {
    /// Without a load balancer.
    pub fn new(
        object: &CloudStackIsolatedNetwork,
        cluster: &str,
        zone_id: String,
        cluster_tag: String,
    ) -> Self {
        Self {
            spec: object.spec.clone(),
            zone_id,
            cluster_tag,
            rule_mark: format!("{RULE_MARK}{}/{cluster}", object.namespace().unwrap_or_default()),
            address: object.spec.control_plane_endpoint.host.clone(),
            balancer: None,
            serves_endpoint: false,
        }
    }

    pub fn add_endpoint(
        &mut self,
        cluster: &CloudStackCluster,
        serves_endpoint: bool,
        networks: &[CloudStackIsolatedNetwork],
    ) {
        let settings = &cluster.spec.api_server_load_balancer;
        if settings.enabled == Some(false) {
            return;
        }
        self.serves_endpoint = serves_endpoint;
        if let Some(address) = given_address(cluster).filter(|_| serves_endpoint) {
            self.address = address.to_owned();
        }
        let endpoint = &cluster.spec.control_plane_endpoint;
        let port = endpoint.port_or_default();
        let others: BTreeSet<_> = settings.additional_ports.iter().filter(|other| **other != port).collect();
        let ports = [(port, API_SERVER_PORT)]
            .into_iter()
            .chain(others.into_iter().map(|&port| (port, port)))
            .collect();
        let allowed =
            settings.allowed_cidrs.iter().filter_map(|text| parse_cidr(text)).map(|range| range.to_string());
        let neighbours =
            networks.iter().filter(|it| it.spec.failure_domain_name != self.spec.failure_domain_name);
        let other_networks = neighbours.flat_map(|it| it.spec.outbound_cidrs.clone()).collect();
        self.balancer = Some(Balancer { ports, allowed: allowed.collect(), other_networks });
    }

    /// The ports that this network has to let in. A control-plane machine can be on any routed network.
    pub fn balancer_on(&self, network: &Network) -> Option<&Balancer> {
        self.balancer.as_ref().filter(|_| self.serves_endpoint || network.is_routed())
    }

    pub fn is_restricted(&self) -> bool {
        self.balancer.as_ref().is_some_and(|balancer| !balancer.allowed.is_empty())
    }
}

/// Whether the cluster names another address than the one that the network has taken for it.
pub fn has_wrong_address(
    object: &CloudStackIsolatedNetwork,
    cluster: &CloudStackCluster,
) -> Result<bool, Outcome> {
    let taken = &object.spec.control_plane_endpoint.host;
    let is_enabled = cluster.spec.api_server_load_balancer.enabled != Some(false);
    let differs =
        is_enabled && !taken.is_empty() && given_address(cluster).is_some_and(|given| given != taken);
    if differs && cluster.is_ready() {
        let message = format!(
            "The cluster's certificates name {taken}; set spec.controlPlaneEndpoint.host back to that"
        );
        return Err(Outcome::stalled("InvalidSpec", message));
    }
    Ok(differs)
}

/// A host name is for its owner to point at whichever address is taken.
fn given_address(cluster: &CloudStackCluster) -> Option<&str> {
    let host = cluster.spec.control_plane_endpoint.host.as_str();
    host.parse::<Ipv4Addr>().is_ok().then_some(host)
}

/// Whether the network of `domain` is the one that serves the cluster's endpoint: the one that does already, or else the
/// first that can. `None` while the kind of an earlier failure domain's network is unknown.
pub fn serves_endpoint(
    domain: &str,
    domains: &[FailureDomain],
    networks: &[CloudStackIsolatedNetwork],
) -> Option<bool> {
    if let Some(serving) =
        networks.iter().find(|network| !network.spec.control_plane_endpoint.host.is_empty())
    {
        return Some(serving.spec.failure_domain_name == domain);
    }
    let own = domains.iter().find(|other| other.spec.name == domain);
    for earlier in domains.iter().take_while(|other| other.spec.name != domain) {
        if networks.iter().any(|network| network.spec.failure_domain_name == earlier.spec.name) {
            return Some(false);
        }
        // One that shares this network learns its kind only once the network is made.
        let shares_it = own.is_some_and(|own| own.spec.names_same_network_as(&earlier.spec));
        if earlier.spec.zone.network.kind.is_empty() && !shares_it {
            return None;
        }
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn network(domain: &str, host: &str) -> CloudStackIsolatedNetwork {
        let spec = json!({"failureDomainName": domain, "controlPlaneEndpoint": {"host": host}});
        from_value(json!({"metadata": {}, "spec": spec})).unwrap()
    }

    #[test]
    fn one_network_serves_the_endpoint_and_goes_on_doing_so() {
        let domain = |name, network, kind| {
            let spec = json!({"name": name, "zone": {"id": "z", "network": {"name": network, "type": kind}}});
            FailureDomain { spec: from_value(spec).unwrap(), ready: false }
        };
        for (first, networks, expected) in [
            (domain("a", "other", "Shared"), vec![network("b", "")], Some(true)),
            (domain("a", "other", ""), vec![network("b", "")], None),
            (domain("a", "Shop", ""), vec![network("b", "")], Some(true)),
            (domain("a", "other", ""), vec![network("a", ""), network("b", "")], Some(false)),
            (domain("a", "other", "Isolated"), vec![network("a", ""), network("b", "192.0.2.1")], Some(true)),
        ] {
            let domains = [first, domain("b", "shop", "")];
            assert_eq!(serves_endpoint("b", &domains, &networks), expected, "{:?}", domains[0].spec.zone);
        }
    }

    #[test]
    fn an_address_is_given_up_only_before_the_cluster_is_provisioned() {
        for (taken, given, ready, expected) in [
            ("", "192.0.2.2", false, Some(false)),
            ("192.0.2.1", "", true, Some(false)),
            ("192.0.2.1", "api.example.com", true, Some(false)),
            ("192.0.2.1", "192.0.2.1", true, Some(false)),
            ("192.0.2.1", "192.0.2.2", false, Some(true)),
            ("192.0.2.1", "192.0.2.2", true, None),
        ] {
            let spec = json!({"controlPlaneEndpoint": {"host": given}});
            let cluster =
                from_value(json!({"metadata": {}, "spec": spec, "status": {"ready": ready}})).unwrap();
            assert_eq!(has_wrong_address(&network("a", taken), &cluster).ok(), expected, "{taken} {given}");
        }
    }
}
