//! Backing up one guest with vzdump. All that can go wrong with the guest shows only in the task, as `job errors`.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::qemu::hardware;
use super::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{self, Rule, TEXT, optional, required};
use crate::property::{self, GIB};
use crate::storage::BackupInfo;
use crate::task::Job;
use crate::world::{World, unix_time};
use crate::{GuestKind, TaskKind};

/// What is escaped in the comments of a configuration file.
const ESCAPED: &AsciiSet = &CONTROLS.add(b':').add(b'%');

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/vzdump/extractconfig", extract_config).takes(&[&[required("volume", TEXT)]]),
    route("POST /nodes/{node}/vzdump", back_up)
        .takes(&[&[
            required("vmid", Rule::Vmid),
            required("storage", params::STORAGE),
            optional("mode", Rule::OneOf(&["snapshot"])),
            optional("compress", Rule::OneOf(&["zstd"])),
            optional("notes-template", Rule::Text(0, 1024)),
            optional("remove", Rule::Boolean),
            optional("prune-backups", Rule::NotSimulated),
        ]])
        .needs(&[("/storage/{storage}", "Datastore.AllocateSpace")]),
];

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

/// Saves a guest's options and disks, and returns the archive's volume id.
pub fn archive(
    world: &mut World,
    vmid: u32,
    storage: &str,
    notes: Option<String>,
    now: u64,
) -> Result<String> {
    let guest = world
        .guests
        .get(&vmid)
        .cloned()
        .ok_or_else(|| Error::failed(format!("unable to find VM '{vmid}'")))?;
    let mut disks = BTreeMap::new();
    for (option, disk) in guest.disks().into_iter().filter(|(_, disk)| disk.volume().contains(':')) {
        let is_saved = match property::family(&option) {
            "mp" => disk.is_on("backup"),
            _ => !hardware::is_cdrom(&disk) && !disk.is_off("backup"),
        };
        // A stopped VM is started for its backup, which needs every drive.
        if is_saved || (guest.kind == GuestKind::Vm && !guest.running()) {
            let volume = world.storages.find(&guest.node, disk.volume())?.clone();
            disks.extend(is_saved.then(|| (volume.volid.clone(), volume)));
        }
    }
    let mut config = guest.config;
    config.retain(|option, _| !matches!(property::family(option), "lock" | "unused"));
    let kind = guest.kind;
    let extension = if kind == GuestKind::Vm { "vma" } else { "tar" };
    // A real backup takes longer than a second, so no two of one guest have the same time.
    let time = world.storages.backups.values().map(|backup| backup.time + 1).fold(now, u64::max);
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(time)).to_string();
    let date = date.replace(['-', ':'], "_").replace('T', "-").replace('Z', "");
    let volid = format!("{storage}:backup/vzdump-{}-{vmid}-{date}.{extension}.zst", kind.api_name());
    world.storages.put(&guest.node, &volid, GIB, None, None)?;
    let backup = BackupInfo { kind, vmid, config, disks, time, notes, protected: false };
    world.storages.backups.insert(volid.clone(), backup);
    Ok(volid)
}

/// Only the name is checked here. That the archive is missing shows in the task.
pub fn check_may_restore(world: &World, call: &Call, volid: &str) -> Result {
    fail_if!(
        world.storages.content_of(volid)? != "backup",
        "unable to use volume {volid} - content type needs to be 'backup'"
    );
    privileges::check_may_use_volume(world, call, volid)
}

fn find(world: &mut World, node: &str, volid: &str) -> Result<BackupInfo> {
    world.storages.find(node, volid)?;
    world
        .storages
        .backups
        .get(volid)
        .cloned()
        .ok_or_else(|| Error::failed("archive contains no configuration file"))
}

/// Reads an archive for a restore.
pub fn open(world: &mut World, node: &str, volid: &str, kind: GuestKind) -> Result<BackupInfo> {
    let backup = find(world, node, volid)?;
    fail_if!(backup.kind != kind, "ERROR: file '{volid}' is not a backup of a {}", kind.label());
    Ok(backup)
}

/// The configuration file in an archive, with the description as comments at its top.
fn extract_config(world: &mut World, call: &Call) -> Result<Reply> {
    check_may_restore(world, call, call.text("volume"))?;
    let mut backup = find(world, call.node(), call.text("volume"))?;
    world.access.require(&call.user, &format!("/vms/{}", backup.vmid), "VM.Backup")?;
    let description = backup.config.remove("description").unwrap_or_default();
    let comments = description.lines().map(|line| format!("#{}\n", utf8_percent_encode(line, ESCAPED)));
    let options = backup.config.iter().map(|(option, value)| format!("{option}: {value}\n"));
    reply(comments.chain(options).collect::<String>())
}

fn write(world: &mut World, call: &Call) -> Result {
    let (vmid, storage) = (call.vmid(), call.text("storage"));
    let notes = call.get("notes-template").map(str::to_owned);
    archive(world, vmid, storage, notes, unix_time()).map_err(|error| error.behind("job errors"))?;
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
