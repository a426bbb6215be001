//! Moving a stopped VM to another node. What is wrong with its disks shows only in the task.

use super::hardware;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Rule, optional, required};
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;
use crate::{GuestKind, StorageKind, TaskKind};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/qemu/{vmid}/migrate", migrate)
    .takes(&[&[
        required("target", params::NODE),
        optional("online", Rule::NotSimulated),
        optional("with-local-disks", Rule::NotSimulated),
        optional("targetstorage", Rule::NotSimulated),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Migrate")])];

fn migrate(world: &mut World, call: &Call) -> Result<Reply> {
    let vmid = call.vmid();
    let target = call.text("target").to_owned();
    if target == call.node() {
        return Err(Error::parameter("target", "target is local node."));
    }
    world.check_node_exists(&target)?;
    let guest = world.vm(call.node(), vmid)?;
    guest.check_unlocked()?;
    fail_if!(guest.running(), "can't migrate running VM without --online");

    let again = call.clone();
    let job = Job::new(TaskKind::Migrate, vmid)
        .opening(move |world| prepare(world, &again))
        .step(move |world| {
            world.move_guest(vmid, &target);
            unlock(world, vmid);
            Ok(())
        })
        .on_failure("", move |world| unlock(world, vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

fn prepare(world: &mut World, call: &Call) -> Result {
    fail_if!(!world.is_online(call.text("target")), "migration aborted");
    let guest = world.vm(call.node(), call.vmid())?.clone();
    guest.check_unlocked()?;
    for (_, drive) in guest.disks().iter().filter(|(_, drive)| !matches!(drive.volume(), "none" | "cdrom")) {
        let kind = world.storages.kind(storage_of(drive.volume())?)?;
        let is_image = hardware::is_cdrom(drive) && !hardware::is_cloud_init(drive);
        // A thin volume's name does not tell its base, so Proxmox copies such a linked clone in full.
        let is_linked_file = kind == StorageKind::Directory
            && world
                .storages
                .find(call.node(), drive.volume())?
                .origin
                .as_ref()
                .is_some_and(|it| it.contains("base-"));
        fail_if!(kind != StorageKind::Nfs && (is_image || is_linked_file), "migration aborted");
    }
    world.vm(call.node(), call.vmid())?.set("lock", "migrate");
    Ok(())
}

fn unlock(world: &mut World, vmid: u32) {
    if let Some(guest) = world.guests.get_mut(&vmid).filter(|guest| guest.kind == GuestKind::Vm) {
        guest.config.remove("lock");
    }
}
