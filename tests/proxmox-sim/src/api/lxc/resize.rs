//! Growing a container's disk.

use super::options;
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{DIGEST, Rule, required};
use crate::property::{self, Properties};
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;
use crate::{GuestKind, TaskKind};

pub const ROUTES: &[Route] = &[route("PUT /nodes/{node}/lxc/{vmid}/resize", resize)
    .takes(&[&[
        required("disk", Rule::Pattern(r"rootfs|mp\d{1,3}")),
        required("size", Rule::Pattern(r"\+?\d+(\.\d+)?[KMGT]?")),
        DIGEST,
    ]])
    .needs(&[("/vms/{vmid}", "VM.Config.Disk")])];

/// The checks are made twice: before the reply, and again in the task.
fn resize(world: &mut World, call: &Call) -> Result<Reply> {
    plan(world, call)?;
    let again = call.clone();
    let job = Job::on(GuestKind::Container, TaskKind::Resize, call.vmid()).step(move |world| {
        let (disk, size) = plan(world, &again)?;
        world.storages.find(again.node(), disk.volume())?.size = size;
        let disk = disk.with("size", property::format_size(size)).to_string();
        world.container(again.node(), again.vmid())?.set(again.text("disk"), &disk);
        Ok(())
    });
    reply(world.spawn(call.node(), &call.user, job))
}

/// Returns the disk and its new size.
fn plan(world: &mut World, call: &Call) -> Result<(Properties, u64)> {
    let guest = world.container(call.node(), call.vmid())?.clone();
    guest.check_unlocked()?;
    // PVE runs the parameters `disk` and `size` through its check for options, where they count as "other".
    options::check_may_change(world, call, "size", None)?;
    guest.check_digest(call.get("digest"))?;
    let disk =
        guest.get(call.text("disk")).map(Properties::parse).ok_or_else(|| Error::failed("format error"))?;
    privileges::check_may_allocate(world, call, storage_of(disk.volume())?)?;

    let current = world.storages.find(call.node(), disk.volume())?.size;
    let size = property::resized(current, call.text("size"));
    fail_if!(size < current, "unable to shrink disk size");
    fail_if!(size == current, "disk is already at specified size");
    Ok((disk, size))
}
