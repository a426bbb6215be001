//! Starting and stopping a container.
//!
//! The call itself checks only whether the container runs. A lock, a template or a missing
//! container is found by the task.

use std::time::Instant;

use super::config;
use crate::api::guests::{self, POWER, submit};
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{COUNT, Param, Rule, SKIP_LOCK, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind};

const TIMEOUT: Param = optional("timeout", COUNT);

pub const ROUTES: &[Route] = &[
    route("POST /nodes/{node}/lxc/{vmid}/status/start", start)
        .takes(&[&[SKIP_LOCK, optional("debug", Rule::Boolean)]])
        .needs(POWER),
    route("POST /nodes/{node}/lxc/{vmid}/status/stop", |world, call| stop(world, call, TaskKind::Stop))
        .takes(&[&[SKIP_LOCK, optional("overrule-shutdown", Rule::Boolean)]])
        .needs(POWER),
    route("POST /nodes/{node}/lxc/{vmid}/status/shutdown", |world, call| {
        stop(world, call, TaskKind::Shutdown)
    })
    .takes(&[&[TIMEOUT, optional("forceStop", Rule::Boolean)]])
    .needs(POWER),
    route("POST /nodes/{node}/lxc/{vmid}/status/reboot", reboot).takes(&[&[TIMEOUT]]).needs(POWER),
];

fn is_running(world: &mut World, call: &Call) -> bool {
    world.container(call.node(), call.vmid()).is_ok_and(|guest| guest.running())
}

fn start(world: &mut World, call: &Call) -> Result<Reply> {
    fail_if!(is_running(world, call), "CT {} already running", call.vmid());
    submit(world, call, start_job(call.node(), call.vmid()))
}

fn stop(world: &mut World, call: &Call, kind: TaskKind) -> Result<Reply> {
    fail_if!(!is_running(world, call), "CT {} not running", call.vmid());
    let job =
        stop_job(kind, call.node(), call.vmid(), guests::timeout(world, call), guests::is_forced(call, kind));
    submit(world, call, job)
}

fn reboot(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid) = (call.node().to_owned(), call.vmid());
    // PVE does say "VM" here.
    fail_if!(!is_running(world, call), "VM {vmid} not running");
    let job = stop_job(TaskKind::Reboot, &node, vmid, guests::timeout(world, call), true)
        .step(move |world| boot(world, &node, vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

pub fn start_job(node: &str, vmid: u32) -> Job {
    let node = node.to_owned();
    Job::on(GuestKind::Container, TaskKind::Start, vmid).step(move |world| {
        let guest = world.container(&node, vmid)?;
        fail_if!(guest.is_template(), "you can't start a CT if it's a template");
        check_lock(guest, TaskKind::Start)?;
        boot(world, &node, vmid)
    })
}

pub fn stop_job(kind: TaskKind, node: &str, vmid: u32, timeout: u64, is_forced: bool) -> Job {
    let node = node.to_owned();
    Job::on(GuestKind::Container, kind, vmid).step(move |world| {
        let guest = world.container(&node, vmid)?;
        check_lock(guest, kind)?;
        fail_if!(guest.running() && !guest.goes_down(timeout, is_forced), "container did not stop");
        guest.started = None;
        Ok(())
    })
}

/// A reboot heeds no lock. Start and stop heed all but `mounted`.
fn check_lock(guest: &Guest, kind: TaskKind) -> Result {
    match (kind, guest.get("lock")) {
        (TaskKind::Reboot, _) | (TaskKind::Start | TaskKind::Stop, Some("mounted")) => Ok(()),
        _ => guest.check_unlocked(),
    }
}

/// Applies pending changes and starts the container, unless it is running.
pub fn boot(world: &mut World, node: &str, vmid: u32) -> Result {
    let mut guest = world.container(node, vmid)?.clone();
    if guest.running() {
        return Ok(());
    }
    for (option, value) in std::mem::take(&mut guest.pending) {
        config::apply(&mut world.storages, &mut guest, &option, value.as_deref())?;
    }
    let rootfs = world.storages.find(node, &guest.property("rootfs", "volume").unwrap_or_default());
    let root_problem = match rootfs.map(|volume| volume.origin.clone().unwrap_or_default()) {
        Ok(image) => {
            world.faults.broken_images.contains(&image).then(|| "Failed to exec the entrypoint".to_owned())
        }
        Err(missing) => Some(missing.headline().to_owned()),
    };
    let problem =
        root_problem.or_else(|| guest.devices("net").iter().find_map(|(_, nic)| world.missing_bridge(nic)));
    if problem.is_none() {
        guest.started = Some(Instant::now());
        guest.boots.push(guest.config.clone());
    }
    world.guests.insert(vmid, guest);
    problem.map_or(Ok(()), |problem| {
        Err(Error::failed(format!("startup for container '{vmid}' failed\n{problem}")))
    })
}
