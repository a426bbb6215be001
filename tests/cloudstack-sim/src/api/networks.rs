//! Networks, VPCs, public addresses and tags.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::catalog::{Kind, zone};
use super::listing::Listing;
use super::rows::{self, success};
use super::{Call, jobs};
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Address, Infrastructure, Network, Row, Vpc};
use crate::seed::ZONE_ID;
use crate::state::State;
use crate::world::VmState;

pub(super) fn list_networks(state: &mut State, call: &Call) -> Result<Value> {
    let world = &state.world;
    let networks = &world.infrastructure.networks;
    let name_param = state.settings.is_at_least([4, 22]).then_some("name");
    let listing = Listing::read(&call.params, name_param, |id| networks.any(id).is_some())?;
    call.params.entity("zoneid", zone)?;
    let vpc_id = rows::filter(call, "vpcid", &world.infrastructure.vpcs)?;
    let owners = ScopeParams::read_with_project(&call.params, world)?.owners(&call.user.account, world)?;
    let visible = networks.iter().filter(|row| row.data.shared || owners.include(&row.owner));
    let rows = visible
        .filter(|row| listing.matches(&row.id, &row.name) && (vpc_id.is_none() || row.data.vpc_id == vpc_id));
    listing.reply(&state.settings, "network", rows.map(network_row))
}

fn network_row(row: &Row<Network>) -> Value {
    let network = &row.data;
    let fields = json!({
        "name": row.name,
        "displaytext": row.name,
        "type": if network.shared { "Shared" } else { "Isolated" },
        "state": if network.shared { "Setup" } else { "Allocated" },
        "cidr": network.cidr.to_string(),
        "gateway": network.gateway.to_string(),
        "netmask": network.cidr.netmask().to_string(),
        "vpcid": network.vpc_id,
        "aclid": network.acl_id,
        "ip4routing": network.routed.then_some("Static"),
        "egressdefaultpolicy": false,
        "networkofferingid": "00000000-0000-4000-8000-000000001400",
    });
    rows::with_common_fields(fields, row)
}

/// The only create that is no job. Names need not be unique.
pub(super) fn create_network(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    let name = params.required("name")?;
    params.required_entity("zoneid", zone)?;
    let offering = params.required_entity("networkofferingid", |id| Kind::NetworkOffering.find(id))?;
    let acl_id = params.entity("aclid", |id| Kind::Acl.find(id).map(|_| id.to_owned()))?;
    let owner = rows::new_owner(call, &state.world)?;
    let infrastructure = &mut state.world.infrastructure;
    let vpc =
        params.raw("vpcid").map(|_| rows::operand(call, "vpcid", &infrastructure.vpcs, "VPC")).transpose()?;
    match (&vpc, offering["forvpc"] == true) {
        (None, true) => return Err(ApiError::invalid("Network offering can be used for VPC networks only")),
        (Some(_), false) => return Err(ApiError::invalid("Network offering can't be used for VPC networks")),
        (Some(_), true) if params.raw("gateway").is_none() => {
            return Err(ApiError::invalid("Gateway and netmask are required when create network in VPC"));
        }
        _ => {}
    }
    let address = |param, default| params.raw(param).unwrap_or(default).parse::<Ipv4Addr>();
    let gateway = address("gateway", "10.1.1.1").map_err(|_| ApiError::invalid("Invalid gateway"))?;
    let cidr =
        address("netmask", "255.255.255.0").ok().and_then(|mask| Ipv4Net::with_netmask(gateway, mask).ok());
    let cidr = cidr.ok_or(ApiError::invalid("Invalid netmask"))?.trunc();
    if let Some(vpc) = &vpc {
        if !vpc.data.cidr.contains(&cidr) {
            return Err(ApiError::invalid(format!(
                "Network cidr {cidr} is not within vpc {} cidr",
                vpc.name
            )));
        }
        if infrastructure
            .networks
            .iter()
            .any(|tier| tier.data.vpc_id.as_ref() == Some(&vpc.id) && tier.data.cidr == cidr)
        {
            return Err(ApiError::invalid(format!("Network cidr {cidr} crosses other network cidr")));
        }
    }
    let network = Network {
        shared: offering["guestiptype"] == "Shared",
        routed: offering["networkmode"] == "ROUTED",
        cidr,
        gateway,
        vpc_id: vpc.map(|vpc| vpc.id),
        acl_id,
    };
    Ok(json!({"network": network_row(infrastructure.networks.insert(name, &owner, network))}))
}

/// Even a destroyed VM holds its network, until it is expunged.
pub(super) fn delete_network(state: &mut State, call: &Call) -> Result<Value> {
    let id = rows::operand(call, "id", &state.world.infrastructure.networks, "network")?.id;
    jobs::start(state, call, move |world, _| {
        if world.vms.iter().any(|vm| vm.state != VmState::Expunged && vm.is_on(&id)) {
            return Err(ApiError::internal("Failed to delete network"));
        }
        let infrastructure = &mut world.infrastructure;
        infrastructure
            .release_addresses(|row| row.data.vpc_id.is_none() && row.data.network_id.as_ref() == Some(&id));
        infrastructure.rules.remove_if(|rule| rule.data.network_id == id);
        infrastructure.networks.remove_if(|row| row.id == id);
        success()
    })
}

pub(super) fn list_vpcs(state: &mut State, call: &Call) -> Result<Value> {
    let show = |row: &Row<Vpc>| {
        Some(
            json!({"name": row.name, "displaytext": row.name, "cidr": row.data.cidr.to_string(), "state": "Enabled", "vpcofferingid": "00000000-0000-4000-8000-000000001500"}),
        )
    };
    rows::list(state, call, &state.world.infrastructure.vpcs, "vpc", show)
}

/// Starting a VPC gives it a source NAT address.
pub(super) fn create_vpc(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    params.required_entity("zoneid", zone)?;
    params.required_entity("vpcofferingid", |id| Kind::VpcOffering.find(id))?;
    let cidr = params.required("cidr")?;
    let cidr = cidr.parse().map_err(|_| ApiError::invalid(format!("Invalid CIDR specified {cidr}")))?;
    let owner = rows::new_owner(call, &state.world)?;
    let id =
        state.world.infrastructure.vpcs.insert(params.required("name")?, &owner, Vpc { cidr }).id.clone();
    jobs::start_create(state, call, id.clone(), "vpc", move |world| {
        let infrastructure = &mut world.infrastructure;
        let address = infrastructure.free_addresses().next().ok_or_else(no_address)?;
        infrastructure.addresses.insert(
            &address,
            &owner,
            Address { network_id: None, vpc_id: Some(id), source_nat: true },
        );
        Ok(())
    })
}

pub(super) fn delete_vpc(state: &mut State, call: &Call) -> Result<Value> {
    let id = Some(rows::operand(call, "id", &state.world.infrastructure.vpcs, "VPC")?.id);
    jobs::start(state, call, move |world, _| {
        let infrastructure = &mut world.infrastructure;
        let tiers = infrastructure.networks.iter().filter(|tier| tier.data.vpc_id == id).count();
        if tiers > 0 {
            return Err(ApiError::invalid(format!("Can't delete VPC as its used by {tiers} networks")));
        }
        infrastructure.release_addresses(|row| row.data.vpc_id == id);
        infrastructure.vpcs.remove_if(|row| Some(&row.id) == id.as_ref());
        success()
    })
}

pub(super) fn list_addresses(state: &mut State, call: &Call) -> Result<Value> {
    let infrastructure = &state.world.infrastructure;
    let network_id = rows::filter(call, "associatednetworkid", &infrastructure.networks)?;
    let vpc_id = rows::filter(call, "vpcid", &infrastructure.vpcs)?;
    let is_wanted = |address: &str| call.params.raw("ipaddress").is_none_or(|wanted| wanted == address);
    let show = |row: &Row<Address>| {
        let Address { network_id: network, vpc_id: vpc, source_nat } = &row.data;
        let matches =
            (network_id.is_none() || *network == network_id) && (vpc_id.is_none() || *vpc == vpc_id);
        (matches && is_wanted(&row.name)).then(|| {
            json!({
                "ipaddress": row.name,
                "allocated": "2030-01-02T03:04:05+0000",
                "state": "Allocated",
                "associatednetworkid": network,
                "vpcid": vpc,
                "issourcenat": source_nat,
                "isstaticnat": false,
            })
        })
    };
    let mut reply = rows::list(state, call, &infrastructure.addresses, "publicipaddress", show)?;
    if call.params.raw("allocatedonly") == Some("false") && call.params.raw("page").is_none() {
        let free = infrastructure.free_addresses().filter(|address| is_wanted(address));
        let free = free.map(|address| json!({"id": crate::world::new_uuid(), "ipaddress": address, "state": "Free", "zoneid": ZONE_ID, "tags": []}));
        let all: Vec<_> =
            reply["publicipaddress"].as_array().into_iter().flatten().cloned().chain(free).collect();
        if !all.is_empty() {
            reply = json!({"count": all.len(), "publicipaddress": all});
        }
    }
    Ok(reply)
}

/// The first address of an isolated network becomes its source NAT address.
pub(super) fn associate(state: &mut State, call: &Call) -> Result<Value> {
    let owner = rows::new_owner(call, &state.world)?;
    let infrastructure = &mut state.world.infrastructure;
    let address = if call.params.raw("vpcid").is_some() {
        let vpc = rows::operand(call, "vpcid", &infrastructure.vpcs, "VPC")?;
        Address { network_id: None, vpc_id: Some(vpc.id), source_nat: false }
    } else {
        let network = rows::operand(call, "networkid", &infrastructure.networks, "network")?;
        if network.data.vpc_id.is_some() || network.data.routed || network.data.shared {
            return Err(ApiError::invalid("Can't assign ip to the network directly"));
        }
        let network_id = Some(network.id);
        let source_nat = infrastructure.addresses.iter().all(|other| other.data.network_id != network_id);
        Address { network_id, vpc_id: None, source_nat }
    };
    let wanted = call.params.raw("ipaddress");
    let free = infrastructure.free_addresses().find(|free| wanted.is_none_or(|wanted| wanted == free));
    let id = infrastructure.addresses.insert(&free.ok_or_else(no_address)?, &owner, address).id.clone();
    jobs::start_create(state, call, id, "ipaddress", |_| Ok(()))
}

pub(super) fn disassociate(state: &mut State, call: &Call) -> Result<Value> {
    let address = rows::operand(call, "id", &state.world.infrastructure.addresses, "ip address")?;
    jobs::start(state, call, move |world, _| {
        if address.data.source_nat {
            return Err(ApiError::invalid(
                "ip address is used for source nat purposes and can not be disassociated.",
            ));
        }
        world.infrastructure.release_addresses(|row| row.id == address.id);
        success()
    })
}

fn no_address() -> ApiError {
    ApiError::new(533, "Insufficient address capacity")
}

pub(super) fn create_tags(state: &mut State, call: &Call) -> Result<Value> {
    edit_tags(state, call, |tags, given| {
        for tag in given {
            let key = tag.get("key").ok_or(ApiError::invalid("A tag needs a key"))?;
            let value = tag
                .get("value")
                .ok_or(ApiError::invalid(format!("Value for the key {key} is either null or empty")))?;
            if tags.insert(key.clone(), value.clone()).is_some() {
                return Err(ApiError::internal(format!("tag {key} already on the resource")));
            }
        }
        Ok(())
    })
}

/// Without any tag in the request, all are deleted.
pub(super) fn delete_tags(state: &mut State, call: &Call) -> Result<Value> {
    edit_tags(state, call, |tags, given| {
        let before = tags.len();
        tags.retain(|key, _| !given.is_empty() && given.iter().all(|tag| tag.get("key") != Some(key)));
        if tags.len() == before {
            return Err(ApiError::invalid(
                "Unable to find any tags which conform to specified delete parameters.",
            ));
        }
        Ok(())
    })
}

type Tags = BTreeMap<String, String>;

fn edit_tags(state: &mut State, call: &Call, edit: fn(&mut Tags, &[Tags]) -> Result<()>) -> Result<Value> {
    let kind = call.params.required("resourcetype")?.to_lowercase();
    let id = call.params.required("resourceids")?.to_owned();
    let given = call.params.maps("tags");
    let caller = call.user.account.clone();
    jobs::start(state, call, move |world, _| {
        let Infrastructure { networks, vpcs, addresses, .. } = &mut world.infrastructure;
        let found = match kind.as_str() {
            "network" => networks.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            "vpc" => vpcs.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            "publicipaddress" => addresses.get_mut(&id).map(|row| (&row.owner, &mut row.tags)),
            _ => None,
        };
        let (owner, tags) = found
            .ok_or(ApiError::invalid(format!("Unable to find resource by uuid {id} and type {kind}")))?;
        access::check_owner(&caller, owner)?;
        edit(tags, &given)?;
        success()
    })
}

pub(super) fn list_tags(state: &mut State, call: &Call) -> Result<Value> {
    let Infrastructure { networks, vpcs, addresses, .. } = &state.world.infrastructure;
    let id = call.params.required("resourceid")?;
    let tags = networks
        .any(id)
        .map(|row| &row.tags)
        .or(vpcs.any(id).map(|row| &row.tags))
        .or(addresses.any(id).map(|row| &row.tags));
    let rows =
        tags.into_iter().flatten().map(|(key, value)| json!({"key": key, "value": value, "resourceid": id}));
    Listing::read(&call.params, None, |_| false)?.reply(&state.settings, "tag", rows)
}
