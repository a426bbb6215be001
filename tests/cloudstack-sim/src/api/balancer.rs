//! Load balancer rules and their members.

use serde_json::{Value, json};

use super::catalog::Kind;
use super::compute::vm_row;
use super::listing::Listing;
use super::rows::{self, success};
use super::rules::{self, EVERYONE};
use super::{Call, jobs};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Address, Infrastructure, Purpose, Row, Rule};
use crate::state::State;
use crate::world::{Vm, VmState, World};

pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    let (world, infrastructure) = (&state.world, &state.world.infrastructure);
    let address_id = rows::filter(call, "publicipid", &infrastructure.addresses)?;
    let network_id = rows::filter(call, "networkid", &infrastructure.networks)?;
    let vm = call.params.entity("virtualmachineid", |id| world.vm(id))?;
    let show = |row: &Row<Rule>| {
        let rule = &row.data;
        let matches = rule.purpose == Purpose::Balancing
            && (address_id.is_none() || rule.address_id == address_id)
            && network_id.as_ref().is_none_or(|id| *id == rule.network_id)
            && vm.is_none_or(|vm| rule.vm_ids.contains(&vm.id));
        matches.then(|| rule_row(infrastructure, row))
    };
    rows::list(state, call, &infrastructure.rules, "loadbalancerrule", Some("name"), show)
}

/// Its ports are text, and its CIDRs have spaces between them.
fn rule_row(infrastructure: &Infrastructure, row: &Row<Rule>) -> Value {
    let rule = &row.data;
    let fields = json!({
        "name": row.name,
        "description": rule.description,
        "algorithm": rule.algorithm,
        "protocol": rule.protocol,
        "networkid": rule.network_id,
        "publicipid": rule.address_id,
        "publicip": rules::address(infrastructure, rule),
        "publicport": rule.ports.map(|(port, _)| port.to_string()),
        "privateport": rule.private_port.map(|port| port.to_string()),
        "cidrlist": rule.cidrs.join(" "),
        "state": rules::state(rule),
    });
    rows::with_common_fields(fields, row)
}

/// Outside a VPC it also opens the firewall, unless told not to. The rule stays in the state Add until it gets a member.
pub(super) fn create(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    let infrastructure = &mut state.world.infrastructure;
    let address = rows::operand(call, "publicipid", &infrastructure.addresses, "ip address")?;
    let network_id = network_of(call, infrastructure, &address)?;
    let in_vpc = address.data.vpc_id.is_some();
    let opens_firewall = params.raw("openfirewall").map_or(!in_vpc, |_| params.flag("openfirewall"));
    if opens_firewall && in_vpc {
        return Err(ApiError::invalid("Can't have openFirewall=true when IP address belongs to VPC"));
    }
    let algorithm = params.required("algorithm")?;
    if !["roundrobin", "leastconn", "source"].contains(&algorithm) {
        return Err(ApiError::invalid(format!("Invalid algorithm: {algorithm}")));
    }
    for name in ["publicport", "privateport"] {
        params.required(name)?;
    }
    let rule = Rule {
        address_id: Some(address.id.clone()),
        protocol: params.raw("protocol").unwrap_or("tcp").to_lowercase(),
        ports: rules::port(call, "publicport")?.map(|port| (port, port)),
        private_port: rules::port(call, "privateport")?,
        algorithm: Some(algorithm.into()),
        cidrs: rules::cidrs(call)?,
        description: params.text("description")?.map(str::to_owned),
        ..Rule::new(Purpose::Balancing, &network_id)
    };
    rules::check_conflict(infrastructure, &rule)?;
    let row = infrastructure.rules.insert(params.required("name")?, &address.owner, rule).clone();
    if opens_firewall {
        open_firewall(infrastructure, &row);
    }
    if let Some(address) = infrastructure.addresses.get_mut(&address.id) {
        address.data.network_id = Some(network_id);
    }
    let result = json!({"loadbalancer": rule_row(infrastructure, &row)});
    jobs::start_create(state, call, row.id, |_, _| Ok(result), rules::remove)
}

/// An address serves its own network, whichever is named. One of a VPC joins the tier of its first rule.
fn network_of(call: &Call, infrastructure: &Infrastructure, address: &Row<Address>) -> Result<String> {
    let Address { network_id, vpc_id, source_nat } = &address.data;
    let named = rows::filter(call, "networkid", &infrastructure.networks)?;
    let network = network_id.as_ref().or(named.as_ref()).and_then(|id| infrastructure.networks.get(id));
    let network = network.filter(|it| address.data.is_placed() && it.data.vpc_id == *vpc_id);
    let network = network
        .ok_or(ApiError::invalid(format!("Ip address {} is not assigned to the network", address.name)))?;
    if vpc_id.is_some() && *source_nat {
        return Err(ApiError::invalid(format!(
            "The IP {} is already used as SourceNat rather than Lb",
            address.name
        )));
    }
    if !Kind::offers_balancing(&network.data.offering_id) {
        return Err(ApiError::invalid("LB service is not supported in specified network id"));
    }
    Ok(network.id.clone())
}

/// A rule for just this port is taken as the opening, however few it lets in.
fn open_firewall(infrastructure: &mut Infrastructure, balancer: &Row<Rule>) {
    let opening = Rule {
        address_id: balancer.data.address_id.clone(),
        ports: balancer.data.ports,
        cidrs: vec![EVERYONE.into()],
        related: Some(balancer.id.clone()),
        active: true,
        ..Rule::new(Purpose::Ingress, &balancer.data.network_id)
    };
    let key = |rule: &Rule| (rule.purpose, rule.address_id.clone(), rule.protocol.clone(), rule.ports);
    if !infrastructure.rules.iter().any(|other| key(&other.data) == key(&opening)) {
        infrastructure.rules.insert("", &balancer.owner, opening);
    }
}

pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    let id = operand(state, call)?.id;
    jobs::start(state, call, move |world, _| {
        rules::remove(world, &id);
        success()
    })
}

/// Assigning a VM twice fails.
pub(super) fn assign(state: &mut State, call: &Call) -> Result<Value> {
    change_members(state, call, |rule, vm| {
        let id = &vm.id;
        if matches!(vm.state, VmState::Destroyed | VmState::Expunged) {
            return Err(ApiError::invalid("Invalid instance id specified"));
        }
        if !vm.is_on(&rule.network_id) {
            let text = format!("VM {id} cannot be added because it doesn't belong in the same network.");
            return Err(ApiError::invalid(text));
        }
        if rule.vm_ids.contains(id) {
            return Err(ApiError::invalid(format!("VM {id} is already mapped to load balancer.")));
        }
        rule.vm_ids.push(id.clone());
        Ok(())
    })
}

/// Removing a VM that is no member succeeds.
pub(super) fn unassign(state: &mut State, call: &Call) -> Result<Value> {
    change_members(state, call, |rule, vm| {
        rule.vm_ids.retain(|id| *id != vm.id);
        Ok(())
    })
}

fn change_members(state: &mut State, call: &Call, change: fn(&mut Rule, &Vm) -> Result<()>) -> Result<Value> {
    let rule_id = operand(state, call)?.id;
    let vm_ids = call
        .params
        .required_entities("virtualmachineids", |id| state.world.vm(id).map(|vm| vm.id.clone()))?;
    jobs::start(state, call, move |World { vms, infrastructure, .. }, _| {
        let row = infrastructure
            .rules
            .get_mut(&rule_id)
            .ok_or(ApiError::invalid("The load balancer was not found"))?;
        let mut rule = Rule { active: true, ..row.data.clone() };
        vms.iter().filter(|vm| vm_ids.contains(&vm.id)).try_for_each(|vm| change(&mut rule, vm))?;
        row.data = rule;
        success()
    })
}

pub(super) fn list_members(state: &mut State, call: &Call) -> Result<Value> {
    let rule = operand(state, call)?;
    let rows = rule.data.vm_ids.iter().filter_map(|id| state.world.vm(id)).map(vm_row);
    Listing::read(&call.params, None, |_| true)?.reply(&state.settings, "loadbalancerruleinstance", rows)
}

fn operand(state: &State, call: &Call) -> Result<Row<Rule>> {
    let rule = rows::operand(call, "id", &state.world.infrastructure.rules, "load balancer rule")?;
    if rule.data.purpose != Purpose::Balancing {
        return Err(ApiError::invalid(format!("Unable to find load balancer rule {}", rule.id)));
    }
    Ok(rule)
}
