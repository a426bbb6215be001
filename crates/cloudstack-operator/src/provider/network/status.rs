//! What a CloudStackIsolatedNetwork records about its network.

use super::observed::Observed;
use super::wanted::{RULE_MARK, Wanted};
use crate::api::{CloudStackIsolatedNetwork, Endpoint};

pub fn record(object: &mut CloudStackIsolatedNetwork, wanted: &Wanted, observed: &Observed) {
    let Some(network) = &observed.network else { return };
    let spec = &mut object.spec;
    spec.id = network.named.id.clone();
    spec.gateway = network.gateway.clone();
    spec.netmask = network.netmask.clone();
    spec.outbound_cidrs = observed.outbound_cidrs().into_iter().collect();
    if let (Some(vpc), Some(found)) = (&mut spec.vpc, &observed.vpc) {
        vpc.id = found.named.id.clone();
    }
    let ports = wanted.balancer_on(network).map_or(&[][..], |balancer| &balancer.ports);
    if let (Some(address), Some(&(port, _))) = (&observed.address, ports.first()) {
        spec.control_plane_endpoint = Endpoint { host: address.ipaddress.clone(), port };
    }

    let status = object.status.get_or_insert_default();
    status.public_ip_id = observed.address.as_ref().map(|address| address.id.clone()).unwrap_or_default();
    status.routing_mode = network.ip4routing.clone();
}

/// The rule that CAPC made, while the status is still CAPC's. Only this provider writes the list of rules.
pub fn capcs_rule(object: &CloudStackIsolatedNetwork) -> Option<&str> {
    let status = object.status.as_ref().filter(|status| status.load_balancer_rule_ids.is_empty())?;
    Some(status.load_balancer_rule_id.as_str()).filter(|id| !id.is_empty())
}

pub fn record_rules(object: &mut CloudStackIsolatedNetwork, wanted: &Wanted, observed: &Observed) {
    let Some(network) = &observed.network else { return };
    let ports = wanted.balancer_on(network).map_or(&[][..], |balancer| &balancer.ports);
    let rule_on = |port: i32| observed.balancer_rules.iter().find(|rule| rule.publicport == Some(port));
    // Machines must never join the rule of another cluster.
    let rules = ports.iter().filter_map(|(port, _)| rule_on(*port));
    let rules =
        rules.filter(|rule| rule.description == wanted.rule_mark || !rule.description.starts_with(RULE_MARK));
    let status = object.status.get_or_insert_default();
    status.load_balancer_rule_ids = rules.map(|rule| rule.id.clone()).collect();
    status.load_balancer_rule_id = status.load_balancer_rule_ids.first().cloned().unwrap_or_default();
}

pub fn record_provisioned(object: &mut CloudStackIsolatedNetwork) {
    let status = object.status.get_or_insert_default();
    status.ready = true;
    status.firewall_rules_opened = true;
}
