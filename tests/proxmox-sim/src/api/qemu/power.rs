//! Starting and stopping a VM.
//!
//! Only a reboot checks anything before the reply. Stopping a VM that does not run is a success.

use std::time::Instant;

use super::{drives, hardware, pending};
use crate::api::guests::{self, HOST_CPUS, POWER, submit};
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{COUNT, Param, Rule, SKIP_LOCK, optional};
use crate::property::boolean_word;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, USER};

const TIMEOUT: &[Param] = &[optional("timeout", COUNT)];
const KEEP_ACTIVE: Param = optional("keepActive", Rule::NotSimulated);

pub const ROUTES: &[Route] = &[
    route("POST /nodes/{node}/qemu/{vmid}/status/start", |world, call| {
        submit(world, call, start_job(call.node(), call.vmid()))
    })
    .takes(&[TIMEOUT, &[SKIP_LOCK, optional("machine", Rule::NotSimulated)]])
    .needs(POWER),
    route("POST /nodes/{node}/qemu/{vmid}/status/stop", |world, call| stop(world, call, TaskKind::Stop))
        .takes(&[TIMEOUT, &[SKIP_LOCK, KEEP_ACTIVE, optional("overrule-shutdown", Rule::Boolean)]])
        .needs(POWER),
    route("POST /nodes/{node}/qemu/{vmid}/status/shutdown", |world, call| {
        stop(world, call, TaskKind::Shutdown)
    })
    .takes(&[TIMEOUT, &[SKIP_LOCK, KEEP_ACTIVE, optional("forceStop", Rule::Boolean)]])
    .needs(POWER),
    route("POST /nodes/{node}/qemu/{vmid}/status/reboot", reboot).takes(&[TIMEOUT]).needs(POWER),
];

pub fn start_job(node: &str, vmid: u32) -> Job {
    let node = node.to_owned();
    Job::on(GuestKind::Vm, TaskKind::Start, vmid).step(move |world| {
        let vm = world.vm(&node, vmid)?;
        fail_if!(vm.is_template(), "you can't start a vm if it's a template");
        vm.check_unlocked_or_hibernated()?;
        fail_if!(vm.running(), "VM {vmid} already running");
        vm.config.remove("lock");
        boot(world, &node, vmid)
    })
}

fn stop(world: &mut World, call: &Call, kind: TaskKind) -> Result<Reply> {
    let (node, vmid, is_forced) = (call.node(), call.vmid(), guests::is_forced(call, kind));
    let is_paused =
        world.vm(node, vmid).is_ok_and(|vm| matches!(vm.state(), "paused" | "prelaunch" | "suspended"));
    fail_if!(is_paused && !is_forced, "VM is paused - cannot shutdown");
    let job = stop_job(kind, node, vmid, guests::timeout(world, call), is_forced);
    submit(world, call, job)
}

pub fn stop_job(kind: TaskKind, node: &str, vmid: u32, timeout: u64, is_forced: bool) -> Job {
    let node = node.to_owned();
    Job::on(GuestKind::Vm, kind, vmid).step(move |world| power_down(world, &node, vmid, timeout, is_forced))
}

/// The caller's task only shuts the VM down. PVE then starts it in a task of root's.
fn reboot(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid) = (call.node().to_owned(), call.vmid());
    fail_if!(!world.vm(&node, vmid)?.running(), "VM {vmid} not running");
    let timeout = guests::timeout(world, call);
    let job = Job::on(GuestKind::Vm, TaskKind::Reboot, vmid).step(move |world| {
        if world.vm(&node, vmid)?.running() {
            power_down(world, &node, vmid, timeout, false)?;
            guests::start(world, USER, vmid);
        }
        Ok(())
    });
    reply(world.spawn(call.node(), &call.user, job))
}

fn power_down(world: &mut World, node: &str, vmid: u32, timeout: u64, is_forced: bool) -> Result {
    let Some(vm) = world.vm(node, vmid).ok().filter(|vm| vm.running()) else { return Ok(()) };
    vm.check_unlocked()?;
    fail_if!(!vm.goes_down(timeout, is_forced), "VM quit/powerdown failed - got timeout");
    halt(world, node, vmid)
}

/// Stops the VM and applies its pending changes.
pub fn halt(world: &mut World, node: &str, vmid: u32) -> Result {
    let mut vm = world.vm(node, vmid)?.clone();
    vm.started = None;
    vm.halted = None;
    pending::apply_all(&mut world.storages, &mut vm);
    world.guests.insert(vmid, vm);
    Ok(())
}

/// Applies pending changes and starts the VM, unless it is running.
pub fn boot(world: &mut World, node: &str, vmid: u32) -> Result {
    if world.vm(node, vmid)?.running() {
        return Ok(());
    }
    halt(world, node, vmid)?;
    let vm = world.vm(node, vmid)?.clone();
    check_hardware(world, &vm)?;
    let vm = world.vm(node, vmid)?;
    vm.started = Some(Instant::now());
    vm.boots.push(vm.config.clone());
    Ok(())
}

/// Much that a write accepts is refused only now.
fn check_hardware(world: &mut World, vm: &Guest) -> Result {
    drives::check_snippets(&mut world.storages, vm)?;
    for (_, drive) in vm.disks().iter().filter(|(_, drive)| drive.volume().contains(':')) {
        world.storages.find(&vm.node, drive.volume())?;
    }
    for (_, device) in vm.devices("hostpci") {
        if let Some(mapping) = device.get("mapping") {
            fail_if!(!world.pci_mappings.contains(mapping), "PCI device mapping not found for '{mapping}'");
        }
        let is_q35 = vm.get("machine").is_some_and(|machine| machine.contains("q35"));
        fail_if!(
            device.get("pcie").map(boolean_word) == Some("1") && !is_q35,
            "q35 machine model is not enabled"
        );
    }
    fail_if!(hardware::cpus(vm) > HOST_CPUS, "MAX {HOST_CPUS} vcpus allowed per VM on this node");
    match vm.devices("net").iter().find_map(|(_, nic)| world.missing_bridge(nic)) {
        Some(problem) => Err(Error::failed(format!("start failed: QEMU exited with code 1\n{problem}"))),
        None => Ok(()),
    }
}
