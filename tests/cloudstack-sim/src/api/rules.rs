//! Load balancer and firewall rules.

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::compute::vm_row;
use super::listing::Listing;
use super::rows::{self, success};
use super::{Call, jobs};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Infrastructure, Purpose, Row, Rule};
use crate::state::State;
use crate::world::VmState;

const EVERYONE: &str = "0.0.0.0/0";

/// Ports are text for a load balancer rule, and numbers for the others.
pub(super) fn list(state: &State, call: &Call, purpose: Purpose) -> Result<Value> {
    let world = &state.world;
    let is_balancing = purpose == Purpose::Balancing;
    let address_param = if is_balancing { "publicipid" } else { "ipaddressid" };
    let address_id = rows::filter(call, address_param, &world.infrastructure.addresses)?;
    let network_id = rows::filter(call, "networkid", &world.infrastructure.networks)?;
    let vm = call.params.entity("virtualmachineid", |id| world.vm(id))?;
    let show = |row: &Row<Rule>| {
        let rule = &row.data;
        let matches = rule.purpose == purpose
            && (address_id.is_none() || rule.address_id == address_id)
            && network_id.as_ref().is_none_or(|id| *id == rule.network_id)
            && vm.is_none_or(|vm| rule.vm_ids.contains(&vm.id));
        let address =
            rule.address_id.as_ref().and_then(|id| world.infrastructure.addresses.any(id)).map(|it| &it.name);
        let mut fields = json!({"networkid": rule.network_id, "protocol": rule.protocol, "state": "Active", address_param: rule.address_id});
        fields["cidrlist"] = json!(rule.cidrs.join(if is_balancing { " " } else { "," }));
        if is_balancing {
            fields["name"] = json!(row.name);
            fields["description"] = json!(rule.description);
            fields["algorithm"] = json!("roundrobin");
            fields["publicip"] = json!(address);
            fields["publicport"] = json!(rule.ports.map(|(port, _)| port.to_string()));
            fields["privateport"] = json!(rule.private_port.map(|port| port.to_string()));
        } else {
            fields["ipaddress"] = json!(address);
            fields["startport"] = json!(rule.ports.map(|(start, _)| start));
            fields["endport"] = json!(rule.ports.map(|(_, end)| end));
        }
        matches.then_some(fields)
    };
    rows::list(
        state,
        call,
        &world.infrastructure.rules,
        if is_balancing { "loadbalancerrule" } else { "firewallrule" },
        show,
    )
}

/// The simulator forwards no ports.
pub(super) fn list_forwarding(state: &mut State, call: &Call) -> Result<Value> {
    rows::filter(call, "ipaddressid", &state.world.infrastructure.addresses)?;
    Ok(json!({}))
}

/// Outside a VPC it also opens the firewall, unless told not to.
pub(super) fn create_balancing(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    let infrastructure = &mut state.world.infrastructure;
    let address = rows::operand(call, "publicipid", &infrastructure.addresses, "ip address")?;
    let network_id =
        rows::filter(call, "networkid", &infrastructure.networks)?.or(address.data.network_id.clone());
    let network_id = network_id.ok_or(ApiError::invalid("Ip address is not associated with any network"))?;
    if address.data.network_id.as_ref().is_some_and(|own| *own != network_id) {
        return Err(ApiError::invalid("Ip address is associated with another network"));
    }
    let opens_firewall =
        params.raw("openfirewall").map_or(address.data.vpc_id.is_none(), |_| params.flag("openfirewall"));
    if opens_firewall && address.data.vpc_id.is_some() {
        return Err(ApiError::invalid("Can't have openFirewall=true when IP address belongs to VPC"));
    }
    params.required("algorithm")?;
    let port = port_param(call, "publicport")?.ok_or(ApiError::invalid("publicPort is an invalid value"))?;
    let rule = Rule {
        purpose: Purpose::Balancing,
        network_id: network_id.clone(),
        address_id: Some(address.id.clone()),
        protocol: params.raw("protocol").unwrap_or("tcp").to_owned(),
        ports: Some((port, port)),
        private_port: port_param(call, "privateport")?,
        cidrs: cidr_param(call)?,
        description: params.text("description")?.map(str::to_owned),
        vm_ids: Vec::new(),
        related: None,
    };
    check_conflict(infrastructure, &rule)?;
    let id = infrastructure.rules.insert(params.required("name")?, &address.owner, rule.clone()).id.clone();
    if opens_firewall {
        let opening = Rule {
            purpose: Purpose::Ingress,
            cidrs: vec![EVERYONE.into()],
            related: Some(id.clone()),
            ..rule
        };
        infrastructure.rules.insert("", &address.owner, opening);
    }
    if let Some(address) = infrastructure.addresses.get_mut(&address.id) {
        address.data.network_id = Some(network_id);
    }
    jobs::start_create(state, call, id, "loadbalancer", |_| Ok(()))
}

pub(super) fn create_firewall(state: &mut State, call: &Call, purpose: Purpose) -> Result<Value> {
    let infrastructure = &mut state.world.infrastructure;
    let address = (purpose == Purpose::Ingress)
        .then(|| rows::operand(call, "ipaddressid", &infrastructure.addresses, "ip address"));
    let address = address.transpose()?;
    let network = match &address {
        Some(address) => {
            address.data.network_id.as_ref().and_then(|id| infrastructure.networks.any(id)).cloned()
        }
        None => Some(rows::operand(call, "networkid", &infrastructure.networks, "network")?),
    };
    let is_supported = |network: &Row<crate::infrastructure::Network>| {
        network.data.vpc_id.is_none()
            && !network.data.shared
            && network.data.routed == (purpose == Purpose::Routing)
    };
    let network = network
        .filter(is_supported)
        .ok_or(ApiError::invalid("Service Firewall is not supported in the network"))?;
    let protocol = call.params.required("protocol")?.to_lowercase();
    if protocol == "icmp" && (call.params.raw("icmptype").is_none() || call.params.raw("icmpcode").is_none())
    {
        return Err(ApiError::invalid("Invalid ICMP type/code specified"));
    }
    let start = port_param(call, "startport")?;
    let mut cidrs = cidr_param(call)?;
    if cidrs.is_empty() {
        cidrs.push(if purpose == Purpose::Ingress {
            EVERYONE.to_owned()
        } else {
            network.data.cidr.to_string()
        });
    }
    let rule = Rule {
        purpose,
        network_id: network.id,
        address_id: address.map(|address| address.id),
        protocol,
        ports: start.zip(port_param(call, "endport")?.or(start)),
        private_port: None,
        cidrs,
        description: None,
        vm_ids: Vec::new(),
        related: None,
    };
    check_conflict(infrastructure, &rule)?;
    let id = infrastructure.rules.insert("", &network.owner, rule).id.clone();
    jobs::start_create(state, call, id, "firewallrule", |_| Ok(()))
}

pub(super) fn delete(state: &mut State, call: &Call, purpose: Purpose) -> Result<Value> {
    let rule = rows::operand(call, "id", &state.world.infrastructure.rules, "rule")?;
    if rule.data.purpose != purpose {
        return Err(ApiError::invalid(format!("Unable to find {} having purpose {purpose:?}", rule.id)));
    }
    jobs::start(state, call, move |world, _| {
        world
            .infrastructure
            .rules
            .remove_if(|other| other.id == rule.id || other.data.related.as_ref() == Some(&rule.id));
        success()
    })
}

/// Assigning a VM twice fails, and so does removing one that is not assigned.
pub(super) fn set_member(state: &mut State, call: &Call, is_member: bool) -> Result<Value> {
    let rule_id = rows::operand(call, "id", &state.world.infrastructure.rules, "load balancer rule")?.id;
    let vms = call.params.required_entities("virtualmachineids", |id| state.world.vm(id).cloned())?;
    jobs::start(state, call, move |world, _| {
        let rule = world
            .infrastructure
            .rules
            .get_mut(&rule_id)
            .ok_or(ApiError::invalid("The load balancer was not found"))?;
        for vm in vms {
            if !vm.is_on(&rule.data.network_id) || matches!(vm.state, VmState::Destroyed | VmState::Expunged)
            {
                return Err(ApiError::invalid(format!(
                    "VM {} cannot be added because it doesn't belong in the same network.",
                    vm.id
                )));
            }
            match (is_member, rule.data.vm_ids.contains(&vm.id)) {
                (true, false) => rule.data.vm_ids.push(vm.id),
                (false, true) => rule.data.vm_ids.retain(|other| *other != vm.id),
                (true, true) => {
                    return Err(ApiError::invalid(format!(
                        "VM {} is already mapped to load balancer.",
                        vm.id
                    )));
                }
                (false, false) => {
                    return Err(ApiError::invalid(format!(
                        "The instance id: {} is not configured for LB rule",
                        vm.id
                    )));
                }
            }
        }
        success()
    })
}

pub(super) fn list_members(state: &mut State, call: &Call) -> Result<Value> {
    let world = &state.world;
    let rule = rows::operand(call, "id", &world.infrastructure.rules, "load balancer rule")?;
    let rows = rule.data.vm_ids.iter().filter_map(|id| world.vm(id)).map(vm_row);
    Listing::read(&call.params, None, |_| true)?.reply(&state.settings, "loadbalancerruleinstance", rows)
}

/// Firewall rules conflict only if they have a CIDR in common, to the letter.
fn check_conflict(infrastructure: &Infrastructure, new: &Rule) -> Result<()> {
    let range = |rule: &Rule| rule.ports.unwrap_or((1, 65535));
    let conflicts = |old: &&Row<Rule>| {
        let old = &old.data;
        let is_same_place = (old.purpose, &old.address_id, &old.network_id)
            == (new.purpose, &new.address_id, &new.network_id);
        let shares_ports =
            old.protocol == new.protocol && range(old).0 <= range(new).1 && range(new).0 <= range(old).1;
        is_same_place
            && shares_ports
            && (new.purpose == Purpose::Balancing || old.cidrs.iter().any(|cidr| new.cidrs.contains(cidr)))
    };
    match infrastructure.rules.iter().find(conflicts) {
        Some(old) => Err(ApiError::new(
            537,
            format!("The range specified, {}-{}, conflicts with rule {}", range(new).0, range(new).1, old.id),
        )),
        None => Ok(()),
    }
}

fn port_param(call: &Call, name: &str) -> Result<Option<i64>> {
    match call.params.number(name)? {
        Some(port) if !(1..=65535).contains(&port) => {
            Err(ApiError::invalid(format!("{name} is an invalid value: {port}")))
        }
        port => Ok(port),
    }
}

fn cidr_param(call: &Call) -> Result<Vec<String>> {
    let cidrs = call.params.raw("cidrlist").unwrap_or_default().split(',').filter(|cidr| !cidr.is_empty());
    let checked = |cidr: &str| {
        cidr.parse::<Ipv4Net>()
            .map(|_| cidr.to_owned())
            .map_err(|_| ApiError::invalid(format!("Source CIDRs formatting error {cidr}")))
    };
    cidrs.map(checked).collect()
}
