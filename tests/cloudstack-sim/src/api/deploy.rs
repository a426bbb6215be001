//! `deployVirtualMachine`. The VM is listed from the first reply on, at first as Stopped.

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
use crate::world::{Account, Nic, Vm, VmState, World, new_uuid};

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
        state: VmState::Stopped,
        template,
        user_data: user_data(call)?,
        affinity_group_ids: groups(call, world, &owner)?,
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

    let should_start = params.raw("startvm").is_none() || params.flag("startvm");
    let vm_id = id.clone();
    let job = jobs::start_fallible(state, call, move |world, failure| {
        if should_start {
            start(world, &vm_id, failure)?;
        }
        Ok(json!({"virtualmachine": world.vm(&vm_id).map(vm_row)}))
    });
    if should_start {
        job.starts(&id);
    }
    Ok(json!({"id": id, "jobid": job.id}))
}

/// A VM that does not start stays in the state Error, and loses its disks.
fn start(world: &mut World, vm_id: &str, failure: Option<ApiError>) -> Result<()> {
    let vm = world.vm(vm_id).filter(|vm| matches!(vm.state, VmState::Stopped | VmState::Starting));
    let nics = vm.ok_or(ApiError::internal("Failed to deploy VM"))?.nics.clone();
    let implement = || nics.iter().try_for_each(|nic| world.infrastructure.implement(&nic.network_id));
    let outcome = failure.map_or_else(implement, Err);
    if outcome.is_err() {
        world.infrastructure.volumes.remove_if(|volume| volume.data.vm_id.as_deref() == Some(vm_id));
    }
    world.set_vm_state(vm_id, if outcome.is_ok() { VmState::Running } else { VmState::Error });
    outcome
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
        wanted[0].1 = call.params.raw("ipaddress").map(str::to_owned);
    }
    if wanted.is_empty() {
        return Err(ApiError::invalid("Please specify networkIds"));
    }
    let nic = |(id, fixed): (String, Option<String>)| {
        let network = world.infrastructure.networks.get(&id);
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

/// A name is taken in its networks and in all tiers of their VPCs, to the letter, until its VM is expunged.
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
    let vpc_of = |nic: &Nic| world.infrastructure.networks.get(&nic.network_id)?.data.vpc_id.as_ref();
    let is_near = |other: &Nic| {
        nics.iter().any(|nic| {
            nic.network_id == other.network_id || (vpc_of(nic).is_some() && vpc_of(nic) == vpc_of(other))
        })
    };
    let mut namesakes = world.vms.iter().filter(|vm| vm.state != VmState::Expunged && vm.name == name);
    if namesakes.any(|vm| vm.nics.iter().any(is_near)) {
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

fn groups(call: &Call, world: &World, owner: &Account) -> Result<Vec<String>> {
    if call.params.raw("affinitygroupids").is_none() {
        return Ok(Vec::new());
    }
    let groups =
        call.params.required_entities("affinitygroupids", |id| world.infrastructure.groups.any(id))?;
    match groups.iter().find(|group| group.owner.id != owner.id) {
        Some(group) => {
            Err(ApiError::denied(format!("Affinity Group {} does not belong to the VM's account", group.id)))
        }
        None => Ok(groups.iter().map(|group| group.id.clone()).collect()),
    }
}
