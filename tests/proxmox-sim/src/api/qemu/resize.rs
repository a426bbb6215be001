//! Growing a VM's disk. Every check is made in the task.

use super::{config, hardware};
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{DIGEST, Rule, SKIP_LOCK, required};
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;
use crate::{GuestKind, TaskKind, property};

pub const ROUTES: &[Route] = &[route("PUT /nodes/{node}/qemu/{vmid}/resize", resize)
    .takes(&[&[
        required("disk", Rule::Pattern(r"(ide|sata|scsi|virtio)\d\d?|efidisk0|tpmstate0")),
        required("size", Rule::Pattern(r"\+?\d+(\.\d+)?[KMGT]?")),
        DIGEST,
        SKIP_LOCK,
    ]])
    .needs(&[("/vms/{vmid}", "VM.Config.Disk")])];

fn resize(world: &mut World, call: &Call) -> Result<Reply> {
    let again = call.clone();
    let job = Job::on(GuestKind::Vm, TaskKind::Resize, call.vmid()).step(move |world| grow(world, &again));
    reply(world.spawn(call.node(), &call.user, job))
}

fn grow(world: &mut World, call: &Call) -> Result {
    let (option, version) = (call.text("disk"), world.options.version);
    let vm = world.vm(call.node(), call.vmid())?;
    config::check_digest(vm, call, version)?;
    vm.check_unlocked()?;
    let drive = vm.get(option).map(hardware::drive);
    let drive = drive.ok_or_else(|| Error::failed(format!("disk '{option}' does not exist")))?;
    fail_if!(hardware::is_cdrom(&drive), "you can't resize a cdrom");
    privileges::check_may_allocate(world, call, storage_of(drive.volume())?)?;

    let volume = world.storages.find(call.node(), drive.volume())?;
    let size = property::resized(volume.size, call.text("size"));
    fail_if!(size < volume.size, "shrinking disks is not supported");
    // The configuration is not written either, even if it has another size.
    if size == volume.size {
        return Ok(());
    }
    volume.size = size;
    let drive = drive.with("size", property::format_size(size));
    world.vm(call.node(), call.vmid())?.set(option, &drive.to_string());
    Ok(())
}
