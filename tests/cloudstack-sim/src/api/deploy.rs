//! `deployVirtualMachine`. The VM is listed from the first reply on, and stays in the state Error if its job fails.

use std::net::Ipv4Addr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::catalog::{Kind, zone};
use super::compute::vm_row;
use super::{Call, jobs, rows};
use crate::error::{ApiError, Result};
use crate::infrastructure::Volume;
use crate::state::State;
use crate::world::{Account, Nic, Vm, VmState, World, new_uuid, same_name};

const LONGEST_USER_DATA: usize = 32768;

pub(super) fn deploy(state: &mut State, call: &Call) -> Result<Value> {
    let params = &call.params;
    let world = &mut state.world;
    params.required_entity("zoneid", zone)?;
    let offering = params.required_entity("serviceofferingid", |id| Kind::ServiceOffering.find(id))?;
    let template =
        params.required_entity("templateid", |id| world.templates.iter().find(|it| it.id == id))?;
    let template = template.name.clone();
    let disk = params.entity("diskofferingid", |id| Kind::DiskOffering.find(id))?;
    let owner = rows::new_owner(call, world)?;
    let details: std::collections::BTreeMap<_, _> = params.maps("details").into_iter().flatten().collect();
    if offering["iscustomized"] == true
        && ["cpuNumber", "cpuSpeed", "memory"].iter().any(|key| !details.contains_key(*key))
    {
        return Err(ApiError::invalid(
            "Need to specify custom parameter values cpu, cpu speed and memory when using custom offering",
        ));
    }
    if disk.as_ref().is_some_and(|disk| disk["iscustomized"] == true) && params.number("size")?.is_none() {
        return Err(ApiError::invalid("This disk offering requires a custom size specified"));
    }
    if let Some(key_pair) = params.raw("keypair").filter(|name| *name != crate::seed::KEY_PAIR) {
        return Err(ApiError::invalid(format!("Not all specified keypairs exist: {key_pair}")));
    }
    let in_use = world.vms.iter().filter(|vm| {
        vm.owner.id == owner.id
            && !matches!(vm.state, VmState::Destroyed | VmState::Expunged | VmState::Error)
    });
    if in_use.count() >= state.settings.vm_limit {
        let text = format!(
            "Maximum amount of resources of Type = 'user_vm' for Account Name = {} is exceeded",
            owner.name
        );
        return Err(ApiError::new(535, text));
    }
    let nics = nics(call, world, &owner)?;
    let id = new_uuid();
    let name = params.text("name")?.map_or(format!("VM-{id}"), str::to_owned);
    check_name(&name, &nics, world)?;

    let vm = Vm {
        display_name: params.text("displayname")?.unwrap_or(&name).to_owned(),
        state: VmState::Starting,
        template,
        user_data: user_data(call)?,
        affinity_group_ids: groups(call, world)?,
        nics,
        details,
        ..Vm::running(&id, &name, &owner)
    };
    world.vms.push(vm);
    let number = world.vms.len();
    let volumes = &mut world.infrastructure.volumes;
    volumes.insert(&format!("ROOT-{number}"), &owner, Volume { root: true, vm_id: Some(id.clone()) });
    if disk.is_some() {
        volumes.insert(&format!("DATA-{number}"), &owner, Volume { root: false, vm_id: Some(id.clone()) });
    }

    let failure = state.faults.jobs.take(params.command());
    let vm_id = id.clone();
    let mut reply = jobs::start(state, call, move |world, _| {
        world.set_vm_state(&vm_id, if failure.is_some() { VmState::Error } else { VmState::Running });
        failure.map_or_else(|| Ok(json!({"virtualmachine": world.vm(&vm_id).map(vm_row)})), Err)
    })?;
    reply["id"] = json!(id);
    Ok(reply)
}

fn nics(call: &Call, world: &World, owner: &Account) -> Result<Vec<Nic>> {
    let mut wanted: Vec<_> = call
        .params
        .maps("iptonetworklist")
        .into_iter()
        .map(|mut nic| (nic.remove("networkid").unwrap_or_default(), nic.remove("ip")))
        .collect();
    if let Some(ids) = call.params.raw("networkids") {
        if !wanted.is_empty() {
            return Err(ApiError::invalid(
                "ipToNetworkMap can't be specified along with networkIds or ipAddress",
            ));
        }
        wanted = ids.split(',').map(|id| (id.to_owned(), None)).collect();
    }
    if wanted.is_empty() {
        return Err(ApiError::invalid("Please specify networkIds"));
    }
    let nic = |(id, fixed): (String, Option<String>)| {
        let network = world.infrastructure.networks.iter().find(|row| row.id == id);
        let network = network.ok_or(ApiError::invalid(format!("Unable to find network by id {id}")))?;
        if !network.data.shared && network.owner.id != owner.id {
            return Err(ApiError::denied(format!("Unable to use network with id= {id}, permission denied")));
        }
        let live = world.vms.iter().filter(|vm| vm.state != VmState::Expunged).flat_map(|vm| &vm.nics);
        let taken: std::collections::HashSet<_> =
            live.filter(|nic| nic.network_id == id).filter_map(|nic| nic.address).collect();
        let is_fixed = |address: &Ipv4Addr| fixed.as_ref().is_none_or(|fixed| *fixed == address.to_string());
        let address = network
            .data
            .cidr
            .hosts()
            .find(|it| *it != network.data.gateway && !taken.contains(it) && is_fixed(it));
        let address = address.ok_or(ApiError::new(
            533,
            format!("Unable to acquire Guest IP address for network {}", network.name),
        ))?;
        Ok(Nic { network_id: id, address: Some(address) })
    };
    wanted.into_iter().map(nic).collect()
}

/// A destroyed VM keeps its name until it is expunged.
fn check_name(name: &str, nics: &[Nic], world: &World) -> Result<()> {
    let has_valid_characters = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if name.len() > 63
        || !has_valid_characters
        || !name.starts_with(|c: char| c.is_ascii_alphabetic())
        || name.ends_with('-')
    {
        return Err(ApiError::invalid(
            "Invalid name. Vm name can contain ASCII letters 'a' through 'z', the digits '0' through '9', and the hyphen ('-')",
        ));
    }
    let mut namesakes =
        world.vms.iter().filter(|vm| vm.state != VmState::Expunged && same_name(&vm.name, name));
    if namesakes.any(|vm| nics.iter().any(|nic| vm.is_on(&nic.network_id))) {
        return Err(ApiError::invalid(format!(
            "The vm with hostName {name} already exists in the network domain"
        )));
    }
    Ok(())
}

fn user_data(call: &Call) -> Result<Vec<u8>> {
    let encoded = call.params.raw("userdata").unwrap_or_default();
    if encoded.len() > LONGEST_USER_DATA {
        return Err(ApiError::invalid(format!(
            "User data has exceeded configurable max length : {LONGEST_USER_DATA}"
        )));
    }
    BASE64_STANDARD.decode(encoded).map_err(|_| ApiError::invalid("User data is not base64 encoded"))
}

fn groups(call: &Call, world: &World) -> Result<Vec<String>> {
    if call.params.raw("affinitygroupids").is_none() {
        return Ok(Vec::new());
    }
    let groups =
        call.params.required_entities("affinitygroupids", |id| world.infrastructure.groups.any(id))?;
    match groups.iter().find(|group| group.removed) {
        Some(group) => Err(ApiError::invalid(format!("Unable to find affinity group {}", group.id))),
        None => Ok(groups.iter().map(|group| group.id.clone()).collect()),
    }
}
