//! What a network's object and its cluster ask for.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use kube::ResourceExt;

use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork, IsolatedNetworkSpec};
use crate::capi::FailureDomain;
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
    /// `None` if this network does not serve the endpoint.
    pub balancer: Option<Balancer>,
}

#[derive(Clone, Default)]
pub struct Balancer {
    /// Each public port with its private one. The endpoint's comes first.
    pub ports: Vec<(i32, i32)>,
    /// Empty if all may connect.
    pub allowed: BTreeSet<String>,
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
        }
    }

    pub fn serve_endpoint(&mut self, cluster: &CloudStackCluster) {
        let endpoint = &cluster.spec.control_plane_endpoint;
        // A host name is for its owner to point at whichever address is taken.
        if endpoint.host.parse::<Ipv4Addr>().is_ok() {
            self.address = endpoint.host.clone();
        }
        let settings = &cluster.spec.api_server_load_balancer;
        let port = endpoint.port_or_default();
        let others: BTreeSet<_> = settings.additional_ports.iter().filter(|other| **other != port).collect();
        let ports = [(port, API_SERVER_PORT)]
            .into_iter()
            .chain(others.into_iter().map(|&port| (port, port)))
            .collect();
        let allowed =
            settings.allowed_cidrs.iter().filter_map(|text| parse_cidr(text)).map(|range| range.to_string());
        self.balancer = Some(Balancer { ports, allowed: allowed.collect() });
    }
}

/// Whether the network of `domain` is the one that serves the cluster's endpoint: the one that does already, or else the
/// first that can. `None` while the kind of an earlier failure domain's network is unknown.
pub fn serves_endpoint(
    domain: &str,
    cluster: &CloudStackCluster,
    domains: &[FailureDomain],
    networks: &[CloudStackIsolatedNetwork],
) -> Option<bool> {
    if cluster.spec.api_server_load_balancer.enabled == Some(false) {
        return Some(false);
    }
    if let Some(serving) =
        networks.iter().find(|network| !network.spec.control_plane_endpoint.host.is_empty())
    {
        return Some(serving.spec.failure_domain_name == domain);
    }
    for earlier in domains.iter().take_while(|other| other.spec.name != domain) {
        if networks.iter().any(|network| network.spec.failure_domain_name == earlier.spec.name) {
            return Some(false);
        }
        // One that is isolated and has no object shares a later one's.
        if earlier.spec.zone.network.kind.is_empty() {
            return None;
        }
    }
    Some(true)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn one_network_serves_the_endpoint_and_goes_on_doing_so() {
        let cluster = CloudStackCluster::new("infra", Default::default());
        let domain = |name, kind| {
            let spec = from_value(json!({"name": name, "zone": {"network": {"type": kind}}})).unwrap();
            FailureDomain { spec, ready: false }
        };
        let network = |name, host| {
            from_value(json!({"metadata": {}, "spec": {"failureDomainName": name, "controlPlaneEndpoint": {"host": host}}})).unwrap()
        };
        for (first_kind, networks, expected) in [
            ("Shared", vec![network("b", "")], Some(true)),
            ("", vec![network("b", "")], None),
            ("", vec![network("a", ""), network("b", "")], Some(false)),
            ("Isolated", vec![network("a", ""), network("b", "192.0.2.1")], Some(true)),
        ] {
            let domains = [domain("a", first_kind), domain("b", "")];
            assert_eq!(serves_endpoint("b", &cluster, &domains, &networks), expected, "{first_kind}");
        }
    }
}
