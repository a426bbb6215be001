//! VMs, their volumes and affinity groups.

use serde_json::{Value, json};

use super::catalog::zone;
use super::listing::Listing;
use super::rows::{self, owned_by, success};
use super::{Call, jobs};
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::infrastructure::{Group, Row, Volume};
use crate::seed::{ZONE_ID, ZONE_NAME};
use crate::state::State;
use crate::world::{Role, Vm, VmState, World, same_name};

pub(super) fn list_vms(state: &mut State, call: &Call) -> Result<Value> {
    let world = &state.world;
    let caller = &call.user.account;
    let listing = Listing::read(&call.params, Some("name"), |id| world.vm(id).is_some())?;
    let owners = ScopeParams::read_with_project(&call.params, world)?.owners(caller, world)?;
    call.params.entity("zoneid", zone)?;
    let network_id = rows::filter(call, "networkid", &world.infrastructure.networks)?;
    let visible = |vm: &Vm| match vm.state {
        VmState::Destroyed => !caller.is(Role::User),
        VmState::Expunged => false,
        _ => true,
    };
    let vms = world.vms.iter().filter(|vm| visible(vm) && owners.include(&vm.owner));
    let rows = vms
        .filter(|vm| listing.matches(&vm.id, &vm.name) && network_id.as_ref().is_none_or(|id| vm.is_on(id)));
    listing.reply(&state.settings, "virtualmachine", rows.map(vm_row))
}

pub(super) fn list_volumes(state: &mut State, call: &Call) -> Result<Value> {
    let vm_id = call.params.entity("virtualmachineid", |id| state.world.vm(id).map(|vm| vm.id.clone()))?;
    let show = |row: &Row<Volume>| {
        let kind = if row.data.root { "ROOT" } else { "DATADISK" };
        let matches = (vm_id.is_none() || row.data.vm_id == vm_id)
            && call.params.raw("type").is_none_or(|it| it == kind);
        let fields = json!({"name": row.name, "type": kind, "virtualmachineid": row.data.vm_id, "state": "Ready", "size": 1 << 30});
        matches.then(|| rows::with_common_fields(fields, row))
    };
    rows::list(state, call, &state.world.infrastructure.volumes, "volume", Some("name"), show)
}

/// It is no job.
pub(super) fn delete_volume(state: &mut State, call: &Call) -> Result<Value> {
    let volume = rows::operand(call, "id", &state.world.infrastructure.volumes, "volume")?;
    if volume.data.vm_id.is_some() {
        return Err(ApiError::invalid("Please specify a volume that is not attached to any VM."));
    }
    state.world.infrastructure.volumes.remove_if(|row| row.id == volume.id);
    success()
}

/// It stops the VM, detaches every data disk, destroys the VM, and only then deletes the disks that `volumeids` names.
pub(super) fn destroy_vm(state: &mut State, call: &Call) -> Result<Value> {
    let vm = call.params.required_entity("id", |id| state.world.vm(id))?.clone();
    access::check_owner(&call.user.account, &vm.owner)?;
    // The server fails as it describes the job. Clients read this text as "already gone".
    if vm.state == VmState::Expunged {
        return Err(ApiError::invalid(format!(
            "Unable to find UUID for id [{}] of type [VirtualMachine]",
            vm.id
        )));
    }
    let volumes = &state.world.infrastructure.volumes;
    let named = call.params.raw("volumeids").filter(|ids| !ids.is_empty());
    let doomed = named
        .map(|_| call.params.required_entities("volumeids", |id| volumes.any(id).map(|it| it.id.clone())))
        .transpose()?
        .unwrap_or_default();
    let end = end_state(call);
    let job = jobs::start_fallible(state, call, move |world, failure| {
        let end = end?;
        check_data_disks(world, &vm.id, &doomed)?;
        if world.vm(&vm.id).is_some_and(|vm| vm.state == VmState::Running) {
            world.set_vm_state(&vm.id, VmState::Stopped);
        }
        world.infrastructure.detach_data_disks(&vm.id);
        failure.map_or(Ok(()), Err)?;
        world.set_vm_state(&vm.id, end);
        world.infrastructure.volumes.remove_if(|volume| doomed.contains(&volume.id));
        Ok(json!({"virtualmachine": vm_row(&Vm { state: end, ..vm })}))
    });
    Ok(json!({"jobid": job.id}))
}

fn check_data_disks(world: &World, vm_id: &str, volume_ids: &[String]) -> Result<()> {
    let is_attached = |volume: &Row<Volume>| !volume.data.root && volume.data.vm_id.as_deref() == Some(vm_id);
    match volume_ids.iter().find(|id| !world.infrastructure.volumes.get(id).is_some_and(is_attached)) {
        Some(id) => Err(ApiError::invalid(format!(
            "The following supplied volumes are not DATADISK attached to the VM: {id}"
        ))),
        None => Ok(()),
    }
}

/// The state in which a destroying call leaves a VM. Only admins may expunge.
pub(super) fn end_state(call: &Call) -> Result<VmState> {
    match (call.params.flag("expunge"), call.user.account.is(Role::User)) {
        (false, _) => Ok(VmState::Destroyed),
        (true, false) => Ok(VmState::Expunged),
        (true, true) => Err(ApiError::denied(
            "Parameter expunge can be passed by Admin only. Or when the allow.user.expunge.recover.vm key is set.",
        )),
    }
}

pub(super) fn list_groups(state: &mut State, call: &Call) -> Result<Value> {
    let world = &state.world;
    let show = |row: &Row<Group>| {
        call.params.raw("type").is_none_or(|kind| kind == row.data.kind).then(|| group_row(&world.vms, row))
    };
    rows::list(state, call, &world.infrastructure.groups, "affinitygroup", Some("name"), show)
}

fn group_row(vms: &[Vm], row: &Row<Group>) -> Value {
    let members = vms.iter().filter(|vm| vm.affinity_group_ids.contains(&row.id));
    let members = Some(members.map(|vm| &vm.id).collect::<Vec<_>>()).filter(|ids| !ids.is_empty());
    owned_by(
        json!({"id": row.id, "name": row.name, "type": row.data.kind, "virtualmachineIds": members}),
        &row.owner,
    )
}

pub(super) fn create_group(state: &mut State, call: &Call) -> Result<Value> {
    let name = call.params.required("name")?;
    let kind = call.params.required("type")?;
    if !["host affinity", "host anti-affinity", "non-strict host affinity", "non-strict host anti-affinity"]
        .contains(&kind)
    {
        return Err(ApiError::invalid(format!(
            "Unable to create affinity group, invalid affinity group type: {kind}"
        )));
    }
    let owner = rows::new_owner(call, &state.world)?;
    let groups = &mut state.world.infrastructure.groups;
    if groups.iter().any(|group| group.owner.id == owner.id && same_name(&group.name, name)) {
        return Err(ApiError::invalid(format!(
            "Unable to create affinity group, a group with name {name} already exists."
        )));
    }
    let row = groups.insert(name, &owner, Group { kind: kind.into() });
    let (id, result) = (row.id.clone(), json!({"affinitygroup": group_row(&[], row)}));
    jobs::start_create(state, call, id, |_, _| Ok(result), |_, _| ())
}

/// Its VMs simply leave it. Unlike other rows it is dropped, so that its UUID no longer resolves.
pub(super) fn delete_group(state: &mut State, call: &Call) -> Result<Value> {
    let id = rows::operand(call, "id", &state.world.infrastructure.groups, "affinity group")?.id;
    jobs::start(state, call, move |world, _| {
        world.vms.iter_mut().for_each(|vm| vm.affinity_group_ids.retain(|other| *other != id));
        world.infrastructure.groups.expunge(&id);
        success()
    })
}

pub(super) fn vm_row(vm: &Vm) -> Value {
    let state =
        if vm.state == VmState::Expunged { "Expunging".to_owned() } else { format!("{:?}", vm.state) };
    let nic = |(index, nic): (usize, &crate::world::Nic)| {
        let address = nic.address.map(|address| address.to_string());
        json!({"networkid": nic.network_id, "ipaddress": address, "isdefault": index == 0, "deviceid": index.to_string()})
    };
    let row = json!({
        "id": vm.id,
        "name": vm.name,
        "displayname": vm.display_name,
        "state": state,
        "zoneid": ZONE_ID,
        "zonename": ZONE_NAME,
        "templatename": vm.template,
        "details": vm.details,
        "affinitygroup": vm.affinity_group_ids.iter().map(|id| json!({"id": id})).collect::<Vec<_>>(),
        "nic": vm.nics.iter().enumerate().map(nic).collect::<Vec<_>>(),
        "tags": [],
    });
    owned_by(row, &vm.owner)
}
