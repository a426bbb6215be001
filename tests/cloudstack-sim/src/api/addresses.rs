//! Public addresses.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::catalog::zone;
use super::listing::Listing;
use super::rows::{self, success};
use super::{Call, jobs};
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Address, Infrastructure, Row};
use crate::seed::ZONE_ID;
use crate::state::State;
use crate::world::{Role, World};

/// With `allocatedonly=false` the free addresses are listed too, and a root admin sees everyone's.
pub(super) fn list(state: &mut State, call: &Call) -> Result<Value> {
    let (world, params, caller) = (&state.world, &call.params, &call.user.account);
    let Infrastructure { addresses, networks, vpcs, .. } = &world.infrastructure;
    let listing = Listing::read(params, Some("ipaddress"), |id| addresses.any(id).is_some())?;
    params.entity("zoneid", zone)?;
    let network_id = rows::filter(call, "associatednetworkid", networks)?;
    let vpc_id = rows::filter(call, "vpcid", vpcs)?;
    let owners = ScopeParams::read_with_project(params, world)?.owners(caller, world)?;
    let with_free = params.raw("allocatedonly").is_some() && !params.flag("allocatedonly");
    let sees_all = with_free && caller.is(Role::RootAdmin) && params.raw("domainid").is_none();

    let mut found: Vec<_> = addresses
        .with_removed()
        .filter(|row| if row.removed { with_free } else { sees_all || owners.include(&row.owner) })
        .filter(|row| listing.matches(&row.id, &row.name))
        .filter(|row| params.raw("state").is_none_or(|wanted| wanted.eq_ignore_ascii_case(state_of(row))))
        .filter(|row| network_id.is_none() || row.data.network_id == network_id)
        .filter(|row| vpc_id.is_none() || row.data.vpc_id == vpc_id)
        .collect();
    found.sort_by_key(|row| row.name.parse::<Ipv4Addr>().ok());
    listing.reply(&state.settings, "publicipaddress", found.into_iter().map(address_row))
}

fn state_of(row: &Row<Address>) -> &'static str {
    match (row.removed, row.data.is_placed()) {
        (true, _) => "Free",
        (false, false) => "Allocating",
        (false, true) => "Allocated",
    }
}

fn address_row(row: &Row<Address>) -> Value {
    if row.removed {
        return json!({"id": row.id, "ipaddress": row.name, "state": state_of(row), "zoneid": ZONE_ID, "issourcenat": false, "tags": []});
    }
    let fields = json!({
        "ipaddress": row.name,
        "allocated": "2030-01-02T03:04:05+0000",
        "state": state_of(row),
        "associatednetworkid": row.data.network_id,
        "vpcid": row.data.vpc_id,
        "issourcenat": row.data.source_nat,
        "isstaticnat": false,
        "forvirtualnetwork": true,
    });
    rows::with_common_fields(fields, row)
}

/// The call takes the address, and only its job gives it to the network or the VPC.
pub(super) fn associate(state: &mut State, call: &Call) -> Result<Value> {
    let project = call.params.entity("projectid", |id| state.world.project(id))?;
    let infrastructure = &mut state.world.infrastructure;
    let (place, place_owner) = if call.params.raw("vpcid").is_some() {
        let vpc = rows::operand(call, "vpcid", &infrastructure.vpcs, "VPC")?;
        (Address { vpc_id: Some(vpc.id), ..Address::default() }, vpc.owner)
    } else {
        let network = rows::operand(call, "networkid", &infrastructure.networks, "network")?;
        (Address { network_id: Some(network.id), ..Address::default() }, network.owner)
    };
    let owner = project.unwrap_or(place_owner);
    access::check_owner(&call.user.account, &owner)?;
    let id = infrastructure.take_address(call.params.raw("ipaddress"), &owner, Address::default())?;
    jobs::start_create(state, call, id, |world, id| put(world, id, place), release)
}

/// The first address of an isolated network becomes its source NAT address.
fn put(world: &mut World, id: &str, mut place: Address) -> Result<Value> {
    let infrastructure = &mut world.infrastructure;
    if let Some(network_id) = &place.network_id {
        let network = infrastructure.networks.get(network_id);
        let network = &network.ok_or(ApiError::invalid("Invalid network id is given"))?.data;
        if network.vpc_id.is_some() {
            return Err(ApiError::invalid(
                "Can't assign ip to the network directly when network belongs to VPC.Specify vpcId to associate ip address to VPC",
            ));
        }
        if !network.needs_source_nat() {
            return Err(ApiError::invalid("The network does not support public IP addresses"));
        }
        place.source_nat = !infrastructure.has_source_nat(network_id);
    }
    let row =
        infrastructure.addresses.get_mut(id).ok_or(ApiError::internal("Failed to assign IP address"))?;
    row.data = place;
    Ok(json!({"ipaddress": address_row(row)}))
}

/// Releasing a free address succeeds. A source NAT address can be released only before its network's first VM starts.
pub(super) fn disassociate(state: &mut State, call: &Call) -> Result<Value> {
    let address = call.params.required_entity("id", |id| state.world.infrastructure.addresses.any(id))?;
    if !address.removed {
        access::check_owner(&call.user.account, &address.owner)?;
    }
    let id = address.id.clone();
    jobs::start(state, call, move |world, _| {
        let Infrastructure { addresses, networks, .. } = &world.infrastructure;
        let Some(Row { data: address, .. }) = addresses.get(&id) else { return success() };
        let network = address.network_id.as_ref().and_then(|id| networks.get(id));
        if address.source_nat && (address.vpc_id.is_some() || network.is_some_and(|it| it.data.implemented)) {
            return Err(ApiError::internal(
                "IP address is used for source nat purposes and can not be disassociated.",
            ));
        }
        release(world, &id);
        success()
    })
}

fn release(world: &mut World, id: &str) {
    world.infrastructure.release_addresses(|row| row.id == id);
}
