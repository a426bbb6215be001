//! Snapshots of containers and VMs. Nearly every refusal comes in the task.

use serde_json::json;

use super::guests::AUDIT;
use super::{Call, Reply, Route, reply, route};
use crate::GuestKind::{self, Container, Vm};
use crate::error::{Result, fail_if};
use crate::params::{Param, Rule, TEXT, optional, required};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, Snapshot, TaskKind};

pub const NAME: Param =
    required("snapname", Rule::Format(r"(?i)[a-z][\w-]{1,39}", "invalid configuration ID"));
const CREATE: &[Param] = &[NAME, optional("description", TEXT)];
const FORCE: &[&[Param]] = &[&[optional("force", Rule::Boolean)]];
const SNAPSHOT: &[(&str, &str)] = &[("/vms/{vmid}", "VM.Snapshot")];

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/lxc/{vmid}/snapshot", |world, call| list(world, call, Container)).needs(AUDIT),
    route("GET /nodes/{node}/qemu/{vmid}/snapshot", |world, call| list(world, call, Vm)).needs(AUDIT),
    route("POST /nodes/{node}/lxc/{vmid}/snapshot", |world, call| create(world, call, Container))
        .takes(&[CREATE])
        .needs(SNAPSHOT),
    route("POST /nodes/{node}/qemu/{vmid}/snapshot", |world, call| create(world, call, Vm))
        .takes(&[CREATE, &[optional("vmstate", Rule::Boolean)]])
        .needs(SNAPSHOT),
    route("DELETE /nodes/{node}/lxc/{vmid}/snapshot/{snapname}", |world, call| {
        delete(world, call, Container)
    })
    .takes(FORCE)
    .needs(SNAPSHOT),
    route("DELETE /nodes/{node}/qemu/{vmid}/snapshot/{snapname}", |world, call| delete(world, call, Vm))
        .takes(FORCE)
        .needs(SNAPSHOT),
];

fn list(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let guest = world.guest(kind, call.node(), call.vmid())?;
    let describe = |snapshot: &Snapshot| {
        let mut entry =
            json!({ "name": snapshot.name, "description": snapshot.description, "snaptime": snapshot.time });
        if kind == Vm {
            entry["vmstate"] = u8::from(snapshot.has_memory).into();
        }
        for (key, value) in [("parent", snapshot.parent.as_deref()), ("snapstate", snapshot.state)] {
            if let Some(value) = value {
                entry[key] = value.into();
            }
        }
        entry
    };
    let mut entries: Vec<_> = guest.snapshots.iter().map(describe).collect();
    fastrand::shuffle(&mut entries);
    let mut current = json!({
        "name": "current", "description": "You are here!", "running": u8::from(guest.running()), "digest": guest.digest(),
    });
    if let Some(parent) = &guest.parent_snapshot {
        current["parent"] = parent.as_str().into();
    }
    entries.push(current);
    reply(entries)
}

fn create(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let (vmid, name) = (call.vmid(), call.text("snapname").to_owned());
    let reserved = if kind == Vm { "pending" } else { "vzdump" };
    fail_if!(
        name == "current" || name.eq_ignore_ascii_case(reserved),
        "unable to use snapshot name '{name}' (reserved name)"
    );
    let again = call.clone();
    let job = Job::on(kind, TaskKind::Snapshot, vmid)
        .opening(move |world| prepare(world, &again, kind))
        .step(move |world| {
            release(world, vmid, None);
            Ok(())
        })
        .on_failure("", move |world| release(world, vmid, Some(&name)));
    reply(world.spawn(call.node(), &call.user, job))
}

fn prepare(world: &mut World, call: &Call, kind: GuestKind) -> Result {
    let mut guest = world.guest(kind, call.node(), call.vmid())?.clone();
    let name = call.text("snapname");
    fail_if!(guest.is_template(), "you can't take a snapshot if it's a template");
    guest.check_unlocked()?;
    fail_if!(guest.snapshots.iter().any(|other| other.name == name), "snapshot name '{name}' already used");
    let has_raw_file = guest.disks().iter().any(|(_, disk)| disk.volume().ends_with(".raw"));
    fail_if!(has_raw_file, "snapshot feature is not available");
    let has_memory = guest.running() && call.flag("vmstate") == Some(true);
    guest.take_snapshot(&mut world.storages, name, call.text("description"), has_memory);
    begin(&mut guest, name, "prepare", "snapshot")?;
    world.guests.insert(guest.vmid, guest);
    Ok(())
}

fn delete(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let (vmid, name, again) = (call.vmid(), call.text("snapname").to_owned(), call.clone());
    let job = Job::on(kind, TaskKind::DeleteSnapshot, vmid)
        .opening(move |world| {
            begin(world.guest(kind, again.node(), vmid)?, again.text("snapname"), "delete", "snapshot-delete")
        })
        .step(move |world| {
            release(world, vmid, Some(&name));
            Ok(())
        })
        .on_failure("", move |world| release(world, vmid, None));
    reply(world.spawn(call.node(), &call.user, job))
}

/// Locks the guest and marks the snapshot that is being worked on.
fn begin(guest: &mut Guest, name: &str, state: &'static str, lock: &str) -> Result {
    fail_if!(guest.snapshots.iter().all(|other| other.name != name), "snapshot '{name}' does not exist");
    guest.check_unlocked()?;
    guest.set("lock", lock);
    for snapshot in guest.snapshots.iter_mut().filter(|snapshot| snapshot.name == name) {
        snapshot.state = Some(state);
    }
    Ok(())
}

/// Unlocks the guest, after taking the snapshot `removed` out of the chain.
fn release(world: &mut World, vmid: u32, removed: Option<&str>) {
    let Some(guest) = world.guests.get_mut(&vmid) else { return };
    guest.config.remove("lock");
    removed.into_iter().for_each(|name| guest.remove_snapshot(name));
    guest.snapshots.iter_mut().for_each(|snapshot| snapshot.state = None);
}
