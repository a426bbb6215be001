//! Guest networks.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::catalog::{Kind, zone};
use super::listing::Listing;
use super::rows::{self, success};
use super::{Call, jobs};
use crate::access::ScopeParams;
use crate::error::{ApiError, Result};
use crate::infrastructure::{Infrastructure, Network, Row, Vpc};
use crate::state::State;
use crate::world::{Role, VmState};

const DEFAULT_GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 1, 1, 1);

/// The newest comes first.
pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    let world = &state.world;
    let networks = &world.infrastructure.networks;
    let name_param = state.settings.is_at_least([4, 22]).then_some("name");
    let listing = Listing::read(&call.params, name_param, |id| networks.any(id).is_some())?;
    call.params.entity("zoneid", zone)?;
    let vpc_id = rows::filter(call, "vpcid", &world.infrastructure.vpcs)?;
    let owners =
        ScopeParams::read_with_project(&call.params, world)?.network_owners(&call.user.account, world)?;
    let visible = networks.iter().rev().filter(|row| row.data.shared || owners.include(&row.owner));
    let rows = visible
        .filter(|row| listing.matches(&row.id, &row.name) && (vpc_id.is_none() || row.data.vpc_id == vpc_id));
    listing.reply(&state.settings, "network", rows.map(network_row))
}

fn network_row(row: &Row<Network>) -> Value {
    let network = &row.data;
    let state = if network.implemented { "Implemented" } else { "Allocated" };
    let fields = json!({
        "name": row.name,
        "displaytext": row.name,
        "type": if network.shared { "Shared" } else { "Isolated" },
        "acltype": if network.shared { "Domain" } else { "Account" },
        "state": if network.shared { "Setup" } else { state },
        "cidr": network.cidr.to_string(),
        "gateway": network.gateway.to_string(),
        "netmask": network.cidr.netmask().to_string(),
        "vpcid": network.vpc_id,
        "aclid": network.acl_id,
        "ip4routing": network.routed.then_some("Static"),
        "egressdefaultpolicy": false,
        "networkofferingid": network.offering_id,
    });
    rows::with_common_fields(fields, row)
}

/// The only create that is no job. Names need not be unique.
pub(super) fn create(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    let name = params.required("name")?;
    params.required_entity("zoneid", zone)?;
    let offering = params.required_entity("networkofferingid", |id| Kind::NetworkOffering.find(id))?;
    let acl_id = params.entity("aclid", |id| Kind::Acl.find(id).map(|_| id.to_owned()))?;
    let owner = rows::new_owner(call, &state.world)?;
    let infrastructure = &mut state.world.infrastructure;
    let vpc =
        params.raw("vpcid").map(|_| rows::operand(call, "vpcid", &infrastructure.vpcs, "VPC")).transpose()?;
    let routed = offering["networkmode"] == "ROUTED";
    let given = given_range(call)?;
    match (&vpc, offering["forvpc"] == true) {
        (None, true) => return Err(ApiError::invalid("Network offering can be used for VPC networks only")),
        (Some(_), false) => return Err(ApiError::invalid("Network offering can't be used for VPC networks")),
        (Some(vpc), true) => check_tier(infrastructure, vpc, given)?,
        (None, false) => {}
    }
    let range = range(call, given, routed)?;
    let network = Network {
        shared: offering["guestiptype"] == "Shared",
        routed,
        implemented: false,
        cidr: range.trunc(),
        gateway: range.addr(),
        offering_id: offering["id"].as_str().unwrap_or_default().to_owned(),
        vpc_id: vpc.map(|vpc| vpc.id),
        acl_id,
    };
    Ok(json!({"network": network_row(infrastructure.networks.insert(name, &owner, network))}))
}

/// The gateway with its netmask.
fn given_range(call: &Call) -> Result<Option<Ipv4Net>> {
    let Some((gateway, netmask)) = call.params.raw("gateway").zip(call.params.raw("netmask")) else {
        return Ok(None);
    };
    let gateway = gateway.parse().map_err(|_| ApiError::invalid("Invalid gateway"))?;
    let range = netmask.parse().ok().and_then(|netmask| Ipv4Net::with_netmask(gateway, netmask).ok());
    range.map(Some).ok_or(ApiError::invalid("Invalid netmask"))
}

/// A routed network has no default range, and only a root admin may choose one.
fn range(call: &Call, given: Option<Ipv4Net>, routed: bool) -> Result<Ipv4Net> {
    let refusal = match (given, call.params.number("cidrsize")?) {
        (Some(_), Some(_)) => "network cidr and cidr size are mutually exclusive",
        (Some(_), None) if routed && !call.user.account.is(Role::RootAdmin) => {
            "Only root admin can set the gateway/netmask of Isolated networks with ROUTED mode"
        }
        (Some(given), None) => return Ok(given),
        (None, None) if routed => {
            "network cidr or cidr size is required for Isolated networks with ROUTED mode"
        }
        (None, None) => return Ok(Ipv4Net::new_assert(DEFAULT_GATEWAY, 24)),
        (None, Some(_)) if !routed => {
            "network cidr size is only applicable on Isolated networks with ROUTED mode"
        }
        (None, Some(size @ 24..=30)) => return Ok(Ipv4Net::new_assert(DEFAULT_GATEWAY, size as u8)),
        (None, Some(..24)) => "network cidr size cannot be smaller than minimum cidr size 24",
        (None, Some(_)) => "network cidr size cannot be bigger than maximum cidr size 30",
    };
    Err(ApiError::invalid(refusal))
}

fn check_tier(infrastructure: &Infrastructure, vpc: &Row<Vpc>, range: Option<Ipv4Net>) -> Result<()> {
    let range =
        range.ok_or(ApiError::invalid("Gateway and netmask are required when create network in VPC"))?;
    let cidr = range.trunc();
    if !vpc.data.cidr.contains(&cidr) {
        return Err(ApiError::invalid(format!("Network cidr {cidr} is not within vpc {} cidr", vpc.name)));
    }
    if infrastructure
        .tiers(&vpc.id)
        .any(|tier| tier.data.cidr.contains(&cidr) || cidr.contains(&tier.data.cidr))
    {
        return Err(ApiError::invalid(format!("Network cidr {cidr} crosses other network cidr")));
    }
    Ok(())
}

/// Even a destroyed VM holds its network, until it is expunged. A tier's addresses stay with the VPC.
pub(super) fn delete(state: &mut State, call: &Call) -> Result<Value> {
    let id = rows::operand(call, "id", &state.world.infrastructure.networks, "network")?.id;
    jobs::start(state, call, move |world, _| {
        if world.vms.iter().any(|vm| vm.state != VmState::Expunged && vm.is_on(&id)) {
            return Err(ApiError::internal("Failed to delete network"));
        }
        let infrastructure = &mut world.infrastructure;
        infrastructure
            .release_addresses(|row| row.data.vpc_id.is_none() && row.data.network_id.as_ref() == Some(&id));
        infrastructure.remove_rules(|rule| rule.data.network_id == id);
        infrastructure.networks.remove_if(|row| row.id == id);
        success()
    })
}
