//! Destroying a VM.

use crate::api::{Call, Reply, Route, guests, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{Rule, SKIP_LOCK, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind};

pub const ROUTES: &[Route] = &[route("DELETE /nodes/{node}/qemu/{vmid}", destroy)
    .takes(&[&[
        SKIP_LOCK,
        optional("purge", Rule::Boolean),
        optional("destroy-unreferenced-disks", Rule::Boolean),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Allocate")])];

/// A lock and linked clones are found only by the task.
fn destroy(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid, purge) = (call.node().to_owned(), call.vmid(), call.flag("purge") == Some(true));
    world.attachments.check_may_destroy(vmid, purge)?;
    let vm = world.vm(&node, vmid)?.clone();
    check(world, &vm, purge)?;
    let job = Job::on(GuestKind::Vm, TaskKind::Destroy, vmid).step(move |world| {
        let vm = world.vm(&node, vmid)?.clone();
        check(world, &vm, purge)?;
        vm.check_unlocked_or_hibernated()?;
        check_no_linked_clones(world, &vm)?;
        guests::hollow_out(world, &vm)
    });
    reply(world.spawn(
        call.node(),
        &call.user,
        job.step(move |world| guests::remove_husk(world, vmid, purge)),
    ))
}

fn check(world: &World, vm: &Guest, purge: bool) -> Result {
    let vmid = vm.vmid;
    vm.check_unprotected(&format!("can't remove VM {vmid}"))?;
    guests::check_no_ha_resource(world, vm, purge)?;
    fail_if!(vm.running(), "VM {vmid} is running - destroy failed");
    Ok(())
}

/// A linked clone depends on its base only if that is a file: thin volumes stand alone.
fn check_no_linked_clones(world: &World, vm: &Guest) -> Result {
    for (_, drive) in vm.disks().iter().filter(|(_, drive)| drive.volume().contains("/base-")) {
        let volid = drive.volume();
        let is_used = world.storages.volumes.iter().any(|volume| volume.origin.as_deref() == Some(volid));
        fail_if!(is_used, "base volume '{volid}' is still in use by linked cloned");
    }
    Ok(())
}
