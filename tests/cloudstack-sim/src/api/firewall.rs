//! Firewall rules: on a public address, out of an isolated network, and into or out of a routed one.

use serde_json::{Value, json};

use super::listing::Listing;
use super::rows::{self, success};
use super::rules::{self, EVERYONE};
use super::{Call, jobs};
use crate::access::ScopeParams;
use crate::error::{ApiError, Result};
use crate::infrastructure::{Infrastructure, Network, Purpose, Row, Rule};
use crate::state::State;
use crate::world::World;

/// The newest comes first. `None` lists both directions.
pub(super) fn list(state: &State, call: &Call, purpose: Option<Purpose>) -> Result<Value> {
    let world = &state.world;
    let Infrastructure { addresses, networks, rules, .. } = &world.infrastructure;
    let listing = Listing::read(&call.params, None, |id| rules.any(id).is_some())?;
    let owners = ScopeParams::read_with_project(&call.params, world)?.owners(&call.user.account, world)?;
    let network_id = rows::filter(call, "networkid", networks)?;
    let address_id = rows::filter(call, "ipaddressid", addresses)?;
    if let Some(id) = address_id.as_ref().filter(|id| addresses.get(id).is_none_or(|it| !it.data.is_placed()))
    {
        return Err(ApiError::invalid(format!("Ip address id={id} not ready for firewall rules yet")));
    }
    let found = rules
        .iter()
        .rev()
        .filter(|row| owners.include(&row.owner) && listing.matches(&row.id, ""))
        .filter(|row| {
            row.data.purpose != Purpose::Balancing && purpose.is_none_or(|it| it == row.data.purpose)
        })
        .filter(|row| address_id.is_none() || row.data.address_id == address_id)
        .filter(|row| network_id.as_ref().is_none_or(|id| *id == row.data.network_id));
    listing.reply(&state.settings, "firewallrule", found.map(|row| rule_row(&world.infrastructure, row)))
}

pub(super) fn list_routing(state: &mut State, call: &Call) -> Result<Value> {
    list(state, call, traffic_type(call)?)
}

/// Unlike other rows, it names no owner and no zone.
fn rule_row(infrastructure: &Infrastructure, row: &Row<Rule>) -> Value {
    let rule = &row.data;
    json!({
        "id": row.id,
        "protocol": rule.protocol,
        "networkid": rule.network_id,
        "ipaddressid": rule.address_id,
        "ipaddress": rules::address(infrastructure, rule),
        "startport": rule.ports.map(|(start, _)| start),
        "endport": rule.ports.map(|(_, end)| end),
        "icmptype": rule.icmp.map(|(kind, _)| kind),
        "icmpcode": rule.icmp.map(|(_, code)| code),
        "cidrlist": rule.cidrs.join(","),
        "traffictype": format!("{:?}", rule.purpose),
        "state": rules::state(rule),
        "tags": [],
    })
}

pub(super) fn create_ingress(state: &mut State, call: &Call) -> Result<Value> {
    let Infrastructure { addresses, networks, .. } = &state.world.infrastructure;
    let address = rows::operand(call, "ipaddressid", addresses, "ip address")?;
    let network = address.data.network_id.as_ref().and_then(|id| networks.get(id)).cloned();
    let network = network.ok_or(ApiError::invalid(
        "Unable to create firewall rule ; ip with specified id is not associated with any network",
    ))?;
    let rule = Rule { address_id: Some(address.id), ..read(call, Purpose::Ingress, &network)? };
    create(state, call, &network, rule)
}

/// A source of "everyone" is stored as the network's own range.
pub(super) fn create_egress(state: &mut State, call: &Call) -> Result<Value> {
    let network = rows::operand(call, "networkid", &state.world.infrastructure.networks, "network")?;
    if network.data.routed {
        return Err(ApiError::internal(
            "Unable to create routing firewall rule. Please use routing firewall API instead.",
        ));
    }
    let mut rule = read(call, Purpose::Egress, &network)?;
    for cidr in rule.cidrs.iter_mut().filter(|cidr| *cidr == EVERYONE) {
        *cidr = network.data.cidr.to_string();
    }
    create(state, call, &network, rule)
}

/// Without `traffictype` the rule lets traffic in.
pub(super) fn create_routing(state: &mut State, call: &Call) -> Result<Value> {
    let network = rows::operand(call, "networkid", &state.world.infrastructure.networks, "network")?;
    let rule = read(call, traffic_type(call)?.unwrap_or(Purpose::Ingress), &network)?;
    create(state, call, &network, rule)
}

fn create(state: &mut State, call: &Call, network: &Row<Network>, rule: Rule) -> Result<Value> {
    if network.data.vpc_id.is_some() || network.data.shared {
        return Err(ApiError::invalid("Service Firewall is not supported in the network"));
    }
    let infrastructure = &mut state.world.infrastructure;
    rules::check_conflict(infrastructure, &rule)?;
    let id = infrastructure.rules.insert("", &network.owner, rule).id.clone();
    let apply = |world: &mut World, id: &str| {
        let row = world.infrastructure.rules.get_mut(id);
        let row = row.ok_or(ApiError::internal("Failed to create firewall rule"))?;
        row.data.active = true;
        let row = row.clone();
        Ok(json!({"firewallrule": rule_row(&world.infrastructure, &row)}))
    };
    jobs::start_create(state, call, id, apply, rules::remove)
}

fn read(call: &Call, purpose: Purpose, network: &Row<Network>) -> Result<Rule> {
    let protocol = call.params.required("protocol")?.trim().to_lowercase();
    let start = rules::port(call, "startport")?;
    let ports = start.zip(rules::port(call, "endport")?.or(start));
    let (kind, code) = (call.params.number("icmptype")?, call.params.number("icmpcode")?);
    let is_icmp = protocol == "icmp";
    let is_known =
        is_icmp || ["tcp", "udp"].contains(&&*protocol) || (protocol == "all" && purpose == Purpose::Egress);
    if !is_known {
        return Err(ApiError::invalid(format!("Protocol {protocol} is not supported in zone")));
    }
    if ports.is_some_and(|(start, end)| start > end) {
        return Err(ApiError::invalid("Start port can't be bigger than end port"));
    }
    if !is_icmp && kind.or(code).is_some() {
        return Err(ApiError::invalid("Can specify icmpCode and icmpType for ICMP protocol only"));
    }
    if is_icmp && ports.is_some() {
        return Err(ApiError::invalid("Can't specify start/end port when protocol is ICMP"));
    }
    let mut cidrs = rules::cidrs(call)?;
    if cidrs.is_empty() {
        cidrs.push(EVERYONE.into());
    }
    let icmp = is_icmp.then(|| (kind.unwrap_or(-1), code.unwrap_or(-1)));
    Ok(Rule { protocol, ports, icmp, cidrs, ..Rule::new(purpose, &network.id) })
}

fn traffic_type(call: &Call) -> Result<Option<Purpose>> {
    match call.params.raw("traffictype") {
        None => Ok(None),
        Some(given) if given.eq_ignore_ascii_case("ingress") => Ok(Some(Purpose::Ingress)),
        Some(given) if given.eq_ignore_ascii_case("egress") => Ok(Some(Purpose::Egress)),
        Some(given) => Err(ApiError::invalid(format!("Invalid traffic type {given}"))),
    }
}

/// Each of the three commands deletes a firewall rule of any sort.
pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    let rule = rows::operand(call, "id", &state.world.infrastructure.rules, "rule")?;
    if rule.data.purpose == Purpose::Balancing {
        return Err(ApiError::invalid(format!("Unable to find {} having purpose Firewall", rule.id)));
    }
    jobs::start(state, call, move |world, _| {
        rules::remove(world, &rule.id);
        success()
    })
}
