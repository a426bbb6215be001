//! Backing up one guest with vzdump. All that can go wrong with the guest shows only in the task, as `job errors`.

use super::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Rule, optional, required};
use crate::property::GIB;
use crate::storage::BackupInfo;
use crate::task::Job;
use crate::world::{World, unix_time};
use crate::{GuestKind, TaskKind};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/vzdump", back_up)
    .takes(&[&[
        required("vmid", Rule::Vmid),
        required("storage", params::STORAGE),
        optional("mode", Rule::OneOf(&["snapshot"])),
        optional("compress", Rule::OneOf(&["zstd"])),
        optional("notes-template", Rule::Text(0, 1024)),
        optional("remove", Rule::Boolean),
        optional("prune-backups", Rule::NotSimulated),
    ]])
    .needs(&[("/storage/{storage}", "Datastore.AllocateSpace")])];

fn back_up(world: &mut World, call: &Call) -> Result<Reply> {
    let vmid = call.vmid();
    if call.text("notes-template").contains(['\n', '\\']) || call.text("notes-template").contains("{{") {
        return Err(Error::parameter("notes-template", "escapes and variables are not simulated"));
    }
    if world.guests.get(&vmid).is_some_and(|guest| guest.node != call.node()) {
        return reply("OK");
    }
    let (first, second) = (call.clone(), call.clone());
    let job = Job::new(TaskKind::Backup, vmid)
        .opening(move |world| prepare(world, &first))
        .step(move |world| write(world, &second))
        .on_failure("", move |world| unlock(world, vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

fn prepare(world: &mut World, call: &Call) -> Result {
    let storage = call.text("storage");
    fail_if!(
        !world.storages.holds(storage, "backup")?,
        "could not get storage information for '{storage}': can't use storage '{storage}' for backups - wrong content type"
    );
    world.access.require(&call.user, &format!("/vms/{}", call.vmid()), "VM.Backup")?;
    let limit = world.storages.backup_limits.get(storage).filter(|_| call.flag("remove") == Some(false));
    fail_if!(limit.is_some_and(|limit| unprotected(world, call).len() >= *limit), "job errors");
    let guest = world.guests.get_mut(&call.vmid()).filter(|guest| guest.get("lock").is_none());
    guest.ok_or_else(|| Error::failed("job errors"))?.set("lock", "backup");
    Ok(())
}

fn write(world: &mut World, call: &Call) -> Result {
    let (vmid, storage) = (call.vmid(), call.text("storage"));
    let (kind, extension) = match world.guests.get(&vmid).map(|guest| guest.kind) {
        Some(GuestKind::Container) => ("lxc", "tar"),
        _ => ("qemu", "vma"),
    };
    // A real backup takes longer than a second, so no two of one guest have the same time.
    let time = world.storages.backups.values().map(|backup| backup.time + 1).fold(unix_time(), u64::max);
    let volid = format!("{storage}:backup/vzdump-{kind}-{vmid}-{time}.{extension}.zst");
    world.storages.put(call.node(), &volid, GIB, None, None)?;
    let notes = call.get("notes-template").map(str::to_owned);
    world.storages.backups.insert(volid, BackupInfo { vmid, time, notes, protected: false });
    if let Some(&limit) =
        world.storages.backup_limits.get(storage).filter(|_| call.flag("remove") != Some(false))
    {
        for volid in unprotected(world, call).iter().rev().skip(limit) {
            world.storages.free(call.node(), volid);
        }
    }
    unlock(world, vmid);
    Ok(())
}

/// The guest's backups on the storage, oldest first, whoever made them.
fn unprotected(world: &World, call: &Call) -> Vec<String> {
    let prefix = format!("{}:", call.text("storage"));
    let here =
        world.storages.volumes.iter().filter(|it| it.is_on(call.node()) && it.volid.starts_with(&prefix));
    let is_counted = |volid: &String| {
        world
            .storages
            .backups
            .get(volid)
            .is_some_and(|backup| backup.vmid == call.vmid() && !backup.protected)
    };
    here.map(|volume| volume.volid.clone()).filter(is_counted).collect()
}

fn unlock(world: &mut World, vmid: u32) {
    if let Some(guest) = world.guests.get_mut(&vmid) {
        guest.config.remove("lock");
    }
}
