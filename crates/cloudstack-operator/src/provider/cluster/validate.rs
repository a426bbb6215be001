//! What can be seen to be wrong with a CloudStackCluster without asking CloudStack.

use ipnet::Ipv4Net;
use reconcile_core::Outcome;

use crate::api::ClusterSpec;

pub fn validate(spec: &ClusterSpec) -> Result<(), Outcome> {
    let mut problems = Vec::new();
    if spec.failure_domains.is_empty() {
        problems.push("spec.failureDomains is empty; add a failure domain".to_owned());
    }
    for (index, domain) in spec.failure_domains.iter().enumerate() {
        let network = &domain.zone.network;
        let is_repeated = spec.failure_domains[..index].iter().any(|earlier| earlier.name == domain.name);
        let checks = [
            (domain.name.is_empty(), "name is empty; name the failure domain"),
            (is_repeated, "name is that of an earlier failure domain; choose another"),
            (
                domain.acs_endpoint.name.is_empty(),
                "acsEndpoint.name is empty; name the Secret with the credentials",
            ),
            (domain.zone.id.is_empty() && domain.zone.name.is_empty(), "zone needs a name or an id"),
            (network.id.is_empty() && network.name.is_empty(), "zone.network needs a name or an id"),
            (
                network.gateway.is_empty() != network.netmask.is_empty(),
                "zone.network needs both gateway and netmask, or neither",
            ),
            (
                network.vpc.as_ref().is_some_and(|vpc| vpc.id.is_empty() && vpc.name.is_empty()),
                "zone.network.vpc needs a name or an id",
            ),
        ];
        let failed = checks.into_iter().filter(|(is_wrong, _)| *is_wrong);
        problems.extend(failed.map(|(_, problem)| format!("spec.failureDomains[{index}].{problem}")));
    }
    if !(0..=65535).contains(&spec.control_plane_endpoint.port) {
        problems.push("spec.controlPlaneEndpoint.port must be from 1 to 65535".to_owned());
    }
    for cidr in spec.api_server_load_balancer.allowed_cidrs.iter().filter(|cidr| parse_cidr(cidr).is_none()) {
        problems.push(format!(
            "spec.apiServerLoadBalancer.allowedCIDRs has {cidr:?}; write a range like 192.0.2.0/24"
        ));
    }
    Outcome::check_spec(problems)
}

/// A lone address is a range of one.
pub fn parse_cidr(text: &str) -> Option<Ipv4Net> {
    let text = text.trim();
    let range = text.parse().ok().or_else(|| text.parse::<std::net::Ipv4Addr>().ok().map(Ipv4Net::from));
    range.map(|range: Ipv4Net| range.trunc())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_problem_names_its_field() {
        let good = json!({"name": "a", "acsEndpoint": {"name": "s"}, "zone": {"name": "z", "network": {"name": "n"}}});
        assert_eq!(validate(&from_value(json!({"failureDomains": [good]})).unwrap()), Ok(()));

        let balancer = json!({"allowedCIDRs": ["192.0.2.1", "office"]});
        let spec = json!({"failureDomains": [good, {"name": "a"}], "apiServerLoadBalancer": balancer});
        let message = validate(&from_value(spec).unwrap()).unwrap_err().to_string();
        for field in
            ["[1].name", "[1].acsEndpoint.name", "[1].zone needs", "[1].zone.network needs", "\"office\""]
        {
            assert!(message.contains(field), "{message}");
        }
        assert!(!message.contains("[0]") && !message.contains("192.0.2.1"), "{message}");
    }

    #[test]
    fn a_range_is_read_as_people_type_it() {
        for (text, range) in [(" 192.0.2.7/24 ", "192.0.2.0/24"), ("192.0.2.7", "192.0.2.7/32")] {
            assert_eq!(parse_cidr(text).unwrap().to_string(), range);
        }
    }
}
