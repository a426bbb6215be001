//! The zone, the network and VMs.

use serde_json::{Value, json};

use super::listing::Listing;
use super::{Call, jobs};
use crate::access::{self, ScopeParams};
use crate::error::{ApiError, Result};
use crate::seed::{NETWORK_ID, NETWORK_NAME, ZONE_ID, ZONE_NAME};
use crate::state::State;
use crate::world::{Account, Role, Vm, VmState};

const DESTROY_CLASS: &str = "org.apache.cloudstack.api.command.user.vm.DestroyVMCmd";

pub(super) fn list_zones(state: &mut State, call: &Call) -> Result<Value> {
    let listing = Listing::read(&call.params, Some("name"), |id| id == ZONE_ID)?;
    let row =
        json!({"id": ZONE_ID, "name": ZONE_NAME, "networktype": "Advanced", "allocationstate": "Enabled"});
    listing.reply(&state.settings, "zone", listing.matches(ZONE_ID, ZONE_NAME).then_some(row).into_iter())
}

pub(super) fn list_networks(state: &mut State, call: &Call) -> Result<Value> {
    let name_param = state.settings.is_at_least([4, 22]).then_some("name");
    let listing = Listing::read(&call.params, name_param, |id| id == NETWORK_ID)?;
    call.params.entity("zoneid", zone)?;
    let row = json!({
        "id": NETWORK_ID,
        "name": NETWORK_NAME,
        "type": "Shared",
        "state": "Setup",
        "cidr": "192.0.2.0/24",
        "zoneid": ZONE_ID,
        "zonename": ZONE_NAME,
    });
    let rows = listing.matches(NETWORK_ID, NETWORK_NAME).then_some(row).into_iter();
    listing.reply(&state.settings, "network", rows)
}

pub(super) fn list_vms(state: &mut State, call: &Call) -> Result<Value> {
    let (world, caller) = (&state.world, &call.user.account);
    let listing = Listing::read(&call.params, Some("name"), |id| world.vm(id).is_some())?;
    let owners = ScopeParams::read_with_project(&call.params, world)?.owners(caller, world)?;
    let visible = |vm: &Vm| match vm.state {
        VmState::Running => true,
        VmState::Destroyed => !caller.is(Role::User),
        VmState::Expunged => false,
    };
    let vms = world.vms.iter().filter(|vm| visible(vm) && owners.include(&vm.owner));
    let rows = vms.filter(|vm| listing.matches(&vm.id, &vm.name)).map(vm_row);
    listing.reply(&state.settings, "virtualmachine", rows)
}

/// The VMs here have no volumes. CAPC asks for them before it destroys a VM.
pub(super) fn list_volumes(state: &mut State, call: &Call) -> Result<Value> {
    call.params.entity("virtualmachineid", |id| state.world.vm(id))?;
    Listing::read(&call.params, Some("name"), |_| false)?.reply(&state.settings, "volume", std::iter::empty())
}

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
    let end = end_state(call);
    let job = jobs::submit(state, call, DESTROY_CLASS, move |world, _| {
        let end = end?;
        world.destroy_vm(&vm.id, end);
        Ok(json!({"virtualmachine": vm_row(&Vm { state: end, ..vm })}))
    });
    Ok(json!({"jobid": job}))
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

pub(super) fn zone(id: &str) -> Option<&'static str> {
    (id == ZONE_ID).then_some(ZONE_ID)
}

pub(super) fn network(id: &str) -> Option<&'static str> {
    (id == NETWORK_ID).then_some(NETWORK_ID)
}

pub(super) fn vm_row(vm: &Vm) -> Value {
    let state = match vm.state {
        VmState::Running => "Running",
        VmState::Destroyed => "Destroyed",
        VmState::Expunged => "Expunging",
    };
    let row = json!({
        "id": vm.id,
        "name": vm.name,
        "displayname": vm.name,
        "state": state,
        "zoneid": ZONE_ID,
        "zonename": ZONE_NAME,
        "nic": [{"networkid": NETWORK_ID, "networkname": NETWORK_NAME, "isdefault": true, "deviceid": "0"}],
        "tags": [],
    });
    owned_by(row, &vm.owner)
}

/// Adds the fields that name an owner. A project's resources have no `account`.
pub(super) fn owned_by(mut row: Value, owner: &Account) -> Value {
    if owner.is_project() {
        row["projectid"] = json!(owner.id);
        row["project"] = json!(owner.name);
    } else {
        row["account"] = json!(owner.name);
    }
    row["domainid"] = json!(owner.domain.id);
    row["domain"] = json!(owner.domain.name);
    row
}
