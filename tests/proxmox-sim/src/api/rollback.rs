//! Rolling a guest back to a snapshot. Every check is made in the task.
//!
//! The guest loses its power without the HA manager being told, and gets all of the snapshot's options.

use super::qemu::{self, hardware};
use super::{Call, Reply, Route, guests, privileges, reply, route};
use crate::GuestKind::{self, Container, Vm};
use crate::error::{Error, Result, fail_if};
use crate::params::{Param, Rule, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, Snapshot, TaskKind, admin, property};

const START: &[&[Param]] = &[&[optional("start", Rule::Boolean)]];
const ROLL_BACK: &[(&str, &str)] = &[("/vms/{vmid}", "VM.Snapshot|VM.Snapshot.Rollback")];

pub const ROUTES: &[Route] = &[
    route("POST /nodes/{node}/lxc/{vmid}/snapshot/{snapname}/rollback", |world, call| {
        roll_back(world, call, Container)
    })
    .takes(START)
    .needs(ROLL_BACK),
    route("POST /nodes/{node}/qemu/{vmid}/snapshot/{snapname}/rollback", |world, call| {
        roll_back(world, call, Vm)
    })
    .takes(START)
    .needs(ROLL_BACK),
];

/// A failure after the first step leaves the guest locked.
fn roll_back(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    if call.flag("start") == Some(true) {
        privileges::require(world, call, "VM.PowerMgmt")?;
    }
    let (first, second) = (call.clone(), call.clone());
    let job = Job::on(kind, TaskKind::Rollback, call.vmid())
        .opening(move |world| prepare(world, &first, kind))
        .step(move |world| finish(world, &second, kind));
    reply(world.spawn(call.node(), &call.user, job))
}

fn snapshot(guest: &Guest, call: &Call) -> Result<Snapshot> {
    let name = call.text("snapname");
    let snapshot = guest.snapshots.iter().find(|snapshot| snapshot.name == name);
    snapshot.cloned().ok_or_else(|| Error::failed(format!("snapshot '{name}' does not exist")))
}

fn prepare(world: &mut World, call: &Call, kind: GuestKind) -> Result {
    let guest = world.guest(kind, call.node(), call.vmid())?;
    fail_if!(guest.is_template(), "you can't rollback if vm is a template");
    if let Some(state) = snapshot(guest, call)?.state {
        return Err(Error::failed(format!(
            "unable to rollback to incomplete snapshot (snapstate = {state})"
        )));
    }
    guest.check_unlocked()?;
    guest.started = None;
    guest.set("lock", "rollback");
    if kind == Vm { qemu::power::halt(world, call.node(), call.vmid()) } else { Ok(()) }
}

fn finish(world: &mut World, call: &Call, kind: GuestKind) -> Result {
    let (node, vmid) = (call.node(), call.vmid());
    let mut guest = world.guest(kind, node, vmid)?.clone();
    let snapshot = snapshot(&guest, call)?;
    for (volid, data) in &snapshot.data {
        world.storages.find(node, volid)?.data = data.clone();
    }
    for (_, disk) in guest.disks() {
        if !hardware::is_cdrom(&disk) && !snapshot.data.contains_key(disk.volume()) {
            guest.keep_unused(disk.volume());
        }
    }
    guest.config.retain(|option, value| {
        option == "description"
            || (property::family(option) == "unused" && !snapshot.data.contains_key(value))
    });
    guest.config.extend(snapshot.config);
    guest.config.entry("vmgenid".into()).and_modify(|id| *id = hardware::random_uuid());
    guest.pending.clear();
    guest.parent_snapshot = Some(snapshot.name);
    world.guests.insert(vmid, guest);
    if snapshot.has_memory {
        return admin::boot(world, kind, node, vmid);
    }
    guests::start_if_asked(world, call);
    Ok(())
}
