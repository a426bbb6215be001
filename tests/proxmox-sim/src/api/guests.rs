//! What containers and VMs have in common: their lists, their status, power and end.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::qemu::{self, hardware};
use super::{Call, Reply, Route, lxc, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::ha::{self, Command};
use crate::params::{Rule, optional};
use crate::property::{self, GIB, MIB};
use crate::storage::owner_of;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, Version};

pub const AUDIT: &[(&str, &str)] = &[("/vms/{vmid}", "VM.Audit")];
pub const POWER: &[(&str, &str)] = &[("/vms/{vmid}", "VM.PowerMgmt")];
pub const HOST_CPUS: u64 = 16;

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/lxc", |world, call| list(world, call, GuestKind::Container)),
    route("GET /nodes/{node}/qemu", |world, call| list(world, call, GuestKind::Vm))
        .takes(&[&[optional("full", Rule::Boolean)]]),
    route("GET /nodes/{node}/lxc/{vmid}/status/current", |world, call| {
        status(world, call, GuestKind::Container)
    })
    .needs(AUDIT),
    route("GET /nodes/{node}/qemu/{vmid}/status/current", |world, call| status(world, call, GuestKind::Vm))
        .needs(AUDIT),
];

/// A guest that the caller may not audit is left out without a word.
pub fn visible<'a>(world: &'a World, call: &Call) -> impl Iterator<Item = &'a Guest> {
    world
        .guests
        .values()
        .filter(|guest| world.access.allows(&call.user, &format!("/vms/{}", guest.vmid), "VM.Audit"))
}

fn list(world: &World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let guests = visible(world, call).filter(|guest| guest.kind == kind && guest.node == call.node());
    let mut entries: Vec<_> = guests.map(|guest| summary(guest, world.options.version)).collect();
    // PVE walks a Perl hash, so the order changes from call to call.
    fastrand::shuffle(&mut entries);
    reply(entries)
}

fn status(world: &mut World, call: &Call, kind: GuestKind) -> Result<Reply> {
    let version = world.options.version;
    let guest = &world.guest(kind, call.node(), call.vmid())?.clone();
    let mut status = summary(guest, version);
    status["ha"] = if guest.ha_managed {
        json!({ "managed": 1, "state": world.ha.state(&ha::sid(guest)) })
    } else {
        json!({ "managed": 0 })
    };
    if kind == GuestKind::Vm {
        status["qmpstatus"] = guest.state().into();
        if hardware::has_agent(guest) {
            status["agent"] = 1.into();
        }
    }
    reply(status)
}

pub fn summary(guest: &Guest, version: Version) -> Value {
    let loose =
        |number: u64| if version == Version::V8_2 { json!(number.to_string()) } else { json!(number) };
    let is_container = guest.kind == GuestKind::Container;
    let (cpus, memory, disk) = sizes(guest);
    let mut entry = json!({
        "vmid": loose(guest.vmid.into()),
        "name": guest.name(),
        "status": if guest.running() { "running" } else { "stopped" },
        "uptime": guest.started.map_or(0, |started| started.elapsed().as_secs()),
        "cpus": cpus,
        "maxmem": memory.saturating_mul(MIB),
        "maxdisk": disk,
        "cpu": 0, "mem": 0, "disk": 0, "diskread": 0, "diskwrite": 0, "netin": 0, "netout": 0,
    });
    if is_container {
        entry["type"] = "lxc".into();
        entry["swap"] = 0.into();
        entry["maxswap"] = guest.number("swap").unwrap_or(0).saturating_mul(MIB).into();
    }
    if guest.running() {
        entry["pid"] = loose(20_000 + guest.serial);
        entry["cpu"] = 0.0125.into();
        entry["mem"] = (12 * MIB).into();
    }
    if guest.is_template() {
        entry["template"] = 1.into();
    }
    add_tags_and_lock(&mut entry, guest);
    entry
}

/// CPUs, MiB of memory and bytes of the boot disk, by the options in force and not the pending ones.
fn sizes(guest: &Guest) -> (u64, u64, u64) {
    let size_of = |option: &str| property::parse_size(&guest.property(option, "size")?);
    match guest.kind {
        GuestKind::Container => (
            guest.number("cores").unwrap_or(HOST_CPUS),
            guest.number("memory").unwrap_or(512),
            size_of("rootfs").unwrap_or(4 * GIB),
        ),
        GuestKind::Vm => (
            guest.number("vcpus").unwrap_or(hardware::cpus(guest).min(HOST_CPUS)),
            hardware::memory(guest.get("memory")),
            hardware::boot_disk(guest).and_then(size_of).unwrap_or(0),
        ),
    }
}

pub fn add_tags_and_lock(entry: &mut Value, guest: &Guest) {
    for option in ["tags", "lock"] {
        if let Some(value) = guest.get(option) {
            entry[option] = value.into();
        }
    }
}

/// Even a resource that the HA manager ignores stands in the way.
pub fn check_no_ha_resource(world: &World, guest: &Guest, purge: bool) -> Result {
    fail_if!(
        !purge && world.ha.resources.contains_key(&ha::sid(guest)),
        "unable to remove {} {} - used in HA resources and purge parameter not set.",
        guest.kind.label(),
        guest.vmid
    );
    Ok(())
}

fn is_ha_managed(world: &World, call: &Call) -> bool {
    world.guests.get(&call.vmid()).is_some_and(|guest| guest.ha_managed)
}

/// Starts a task that changes the power state.
///
/// For an HA resource the caller's task only files a request, which the HA manager then carries out.
pub fn submit(world: &mut World, call: &Call, job: Job) -> Result<Reply> {
    if call.flag("overrule-shutdown") == Some(true) {
        if is_ha_managed(world, call) {
            return Err(Error::parameter("overrule-shutdown", "Not applicable for HA resources."));
        }
        world.overrule_shutdowns(call.vmid());
    }
    let job = match world.guests.get(&call.vmid()).filter(|guest| guest.ha_managed) {
        Some(guest) if job.kind() == TaskKind::Start => ha_start_job(guest),
        Some(guest) if job.kind() == TaskKind::Stop => ha_stop_job(guest, 0),
        Some(guest) => ha_stop_job(guest, timeout(world, call)),
        None => job,
    };
    reply(world.spawn(call.node(), &call.user, job))
}

fn ha_start_job(guest: &Guest) -> Job {
    let sid = ha::sid(guest);
    Job::new(TaskKind::HaStart, guest.vmid).step(move |world| {
        let failure = format!("command 'ha-manager set {sid} --state started' failed: exit code 255");
        world.ha.check_not_in_error(&sid).map_err(|error| error.behind(&failure))?;
        world.ha.request(&sid, "started");
        Ok(())
    })
}

fn ha_stop_job(guest: &Guest, timeout: u64) -> Job {
    let sid = ha::sid(guest);
    Job::new(TaskKind::HaStop, guest.vmid).step(move |world| {
        world.ha.commands.push((sid, Command::Stop(timeout)));
        Ok(())
    })
}

/// Starts the guest itself, HA resource or not.
pub fn start_job(guest: &Guest) -> Job {
    match guest.kind {
        GuestKind::Container => lxc::power::start_job(&guest.node, guest.vmid),
        GuestKind::Vm => qemu::power::start_job(&guest.node, guest.vmid),
    }
}

/// Shuts the guest down and cuts its power after `timeout` seconds, or with zero at once.
pub fn forced_stop_job(guest: &Guest, timeout: u64) -> Job {
    let kind = if timeout == 0 { TaskKind::Stop } else { TaskKind::Shutdown };
    match guest.kind {
        GuestKind::Container => lxc::power::stop_job(kind, &guest.node, guest.vmid, timeout, true),
        GuestKind::Vm => qemu::power::stop_job(kind, &guest.node, guest.vmid, timeout, true),
    }
}

/// Starts a guest as a call of the API would: in a task of its own, and through the HA manager if it has one.
pub fn start(world: &mut World, user: &str, vmid: u32) {
    let Some(guest) = world.guests.get(&vmid).cloned() else { return };
    let job = if guest.ha_managed { ha_start_job(&guest) } else { start_job(&guest) };
    world.spawn(&guest.node, user, job);
}

/// Heeds the parameter `start`. The caller is not told of that task.
pub fn start_if_asked(world: &mut World, call: &Call) {
    if call.flag("start") == Some(true) {
        start(world, &call.user, call.vmid());
    }
}

/// Whether a stop or shutdown ends a guest that does not go down by itself.
pub fn is_forced(call: &Call, kind: TaskKind) -> bool {
    kind == TaskKind::Stop || call.flag("forceStop") == Some(true)
}

/// The time that a guest is given to shut down. Only a VM that is not an HA resource has a default of its own.
pub fn timeout(world: &World, call: &Call) -> u64 {
    let vm = world.guests.get(&call.vmid()).filter(|guest| guest.kind == GuestKind::Vm && !guest.ha_managed);
    let own = vm.and_then(|vm| vm.property("startup", "down")?.parse().ok());
    call.number("timeout").or(own).unwrap_or(60)
}

/// The first half of destroying a guest. Its VMID stays taken by a husk without name or description.
///
/// Only the volumes that the guest both names and owns are removed. A container's must all exist.
pub fn hollow_out(world: &mut World, guest: &Guest) -> Result {
    let is_own = |volid: &String| owner_of(volid) == Some(guest.vmid);
    for volid in BTreeSet::from_iter(guest.volumes().into_iter().filter(is_own)) {
        if guest.kind == GuestKind::Container {
            world.storages.find(&guest.node, &volid)?;
        } else if world.faults.stuck_volumes.contains(&volid) {
            world.storages.find(&guest.node, &volid)?.vmid = None;
            world
                .tasks
                .output
                .push(format!("Could not remove disk '{volid}', check manually: volume is in use"));
            continue;
        }
        world.storages.free(&guest.node, &volid);
    }
    let husk = world.guest(guest.kind, &guest.node, guest.vmid)?;
    husk.started = None;
    husk.config = [("lock".into(), "destroyed".into())].into();
    Ok(())
}

pub fn remove_husk(world: &mut World, vmid: u32, purge: bool) -> Result {
    world.access.acl.remove(&format!("/vms/{vmid}"));
    world.access.pool_members.remove(&vmid);
    world.purge_ha_resource(vmid);
    world.attachments.remove(vmid, purge);
    world.guests.remove(&vmid);
    Ok(())
}
