//! Cloning a VM.
//!
//! The target does not exist at the time of the reply. The task first makes it with `lock: clone`
//! and no name. Its options appear with its first drive, and the lock goes after its last.

use super::{access, drives, hardware};
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Result, fail_if};
use crate::guest::Config;
use crate::params::{self, COUNT, Rule, TEXT, optional, required};
use crate::property::{self, Properties};
use crate::storage::{format_of, storage_of};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, StorageKind, TaskKind, Volume};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/qemu/{vmid}/clone", clone)
    .takes(&[&[
        required("newid", Rule::Vmid),
        optional("name", params::DNS_NAME),
        optional("description", TEXT),
        optional("full", Rule::Boolean),
        optional("format", Rule::OneOf(&["raw", "qcow2", "vmdk"])),
        optional("storage", params::STORAGE),
        optional("target", params::NODE),
        optional("bwlimit", COUNT),
        params::POOL,
        optional("snapname", Rule::NotSimulated),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Clone")])];

fn clone(world: &mut World, call: &Call) -> Result<Reply> {
    let (vmid, newid) = (call.vmid(), new_id(call));
    privileges::require_on(world, call, newid, "VM.Allocate")?;
    let source = check(world, call)?;
    let is_taken_here = world.vm(call.node(), newid).is_ok();
    fail_if!(is_taken_here, "unable to create VM {newid}: config file already exists");

    let again = call.clone();
    let mut job = Job::on(GuestKind::Vm, TaskKind::Clone, vmid)
        .holding(&[vmid, newid])
        .opening(move |world| claim(world, &again));
    let mut options = Some(inherited(&source, call));
    for (option, drive) in copied_drives(&source) {
        let (again, options, is_full) = (call.clone(), options.take(), is_full(&source, call));
        job = job.step(move |world| {
            let drive = copy(world, &again, drive, is_full)?;
            let target = world.vm(again.node(), newid)?;
            options.into_iter().for_each(|options| target.config = options);
            target.set(&option, &drive);
            Ok(())
        });
    }
    let again = call.clone();
    job = job.step(move |world| finish(world, &again, options));
    job = job.on_failure("clone failed: ", move |world| world.remove_guest(newid));
    reply(world.spawn(call.node(), &call.user, job))
}

fn new_id(call: &Call) -> u32 {
    call.number("newid").unwrap_or_default()
}

fn is_full(source: &Guest, call: &Call) -> bool {
    call.flag("full").unwrap_or(!source.is_template())
}

fn copied_drives(source: &Guest) -> Vec<(String, Properties)> {
    let mut drives = source.disks();
    drives.retain(|(_, drive)| !hardware::is_cdrom(drive) || hardware::is_cloud_init(drive));
    drives.sort_by(|(a, _), (b, _)| a.cmp(b));
    drives
}

/// The checks that are made before the reply and again in the task. Returns the source.
fn check(world: &mut World, call: &Call) -> Result<Guest> {
    world.access.check_pool_exists(call.get("pool"))?;
    let target = call.get("target").filter(|target| *target != call.node());
    target.map_or(Ok(()), |target| world.check_node_exists(target))?;
    if let Some(storage) = call.get("storage") {
        drives::check_holds_images(world, storage)?;
        let is_shared = world.storages.kind(storage)? == StorageKind::Nfs;
        fail_if!(target.is_some() && !is_shared, "can't clone to non-shared storage '{storage}'");
    }
    let source = world.vm(call.node(), call.vmid())?.clone();
    source.check_unlocked()?;
    let is_linked = !is_full(&source, call);
    for param in ["storage", "format"] {
        fail_if!(is_linked && call.get(param).is_some(), "parameter '{param}' not allowed for linked clones");
    }
    for (option, drive) in
        source.disks().iter().filter(|(_, drive)| !matches!(drive.volume(), "none" | "cdrom"))
    {
        let (volid, storage) = (drive.volume(), storage_of(drive.volume())?);
        if let Some(target) = target {
            let is_shared = world.storages.kind(storage)? == StorageKind::Nfs;
            fail_if!(!is_shared, "can't clone VM to node '{target}' (VM uses local storage)");
        }
        if !hardware::is_cdrom(drive) {
            privileges::check_may_allocate(world, call, call.get("storage").unwrap_or(storage))?;
            fail_if!(
                is_linked && !source.is_template(),
                "Linked clone feature is not supported for '{volid}' ({option})"
            );
        }
    }
    source
        .config
        .iter()
        .try_for_each(|(option, value)| access::check_host_resource(world, call, option, value))?;
    Ok(source)
}

/// Takes the new VMID. Only a stopped source can be cloned by several tasks at once.
fn claim(world: &mut World, call: &Call) -> Result {
    let newid = new_id(call);
    let source = check(world, call)?;
    if source.running() {
        world.tasks.check_config_file_free(source.vmid)?;
    }
    world.race_for_vmid(call.node(), newid)?;
    world.tasks.check_config_file_free(newid)?;
    fail_if!(world.guests.contains_key(&newid), "unable to create VM {newid}: config file already exists");
    let target = world.add_guest(GuestKind::Vm, call.node(), newid)?;
    target.runs_agent = source.runs_agent;
    target.set("description", " qmclone temporary file");
    target.set("lock", "clone");
    Ok(())
}

/// The target's options without its copied drives. It gets new MACs and UUIDs.
fn inherited(source: &Guest, call: &Call) -> Config {
    let mut target = source.clone();
    target.config.retain(|option, _| !matches!(property::family(option), "unused" | "template"));
    for (option, _) in copied_drives(source) {
        target.config.remove(&option);
    }
    for (_, nic) in target.config.iter_mut().filter(|(option, _)| property::family(option) == "net") {
        *nic = hardware::complete_nic(nic, true);
    }
    target.config.entry("vmgenid".into()).and_modify(|id| *id = hardware::random_uuid());
    target.set("smbios1", &format!("uuid={}", hardware::random_uuid()));
    let original = source.get("name").map_or_else(|| source.vmid.to_string(), str::to_owned);
    target.set("name", call.get("name").unwrap_or(&format!("Copy-of-VM-{original}")));
    if !call.text("description").is_empty() {
        target.set("description", call.text("description"));
    }
    target.set("lock", "clone");
    target.config
}

/// Copies or links a drive's volume, and returns the target's drive.
fn copy(world: &mut World, call: &Call, drive: Properties, is_full: bool) -> Result<String> {
    let (target, original) = (world.vm(call.node(), new_id(call))?.clone(), drive.volume().to_owned());
    let storage = call.get("storage").unwrap_or(storage_of(&original)?);
    let Volume { size, data, .. } = world.storages.find(call.node(), &original)?.clone();
    let volid = if hardware::is_cloud_init(&drive) {
        drives::allocate_cloud_init(&mut world.storages, &target, storage)?
    } else {
        let format = if is_full { call.get("format").unwrap_or(format_of(&original)) } else { "qcow2" };
        let volid = drives::allocate(&mut world.storages, &target, storage, format, size)?;
        let copy = world.storages.find(call.node(), &volid)?;
        copy.origin = (!is_full).then(|| original.clone());
        copy.data = data;
        volid
    };
    Ok(drive.with("volume", volid).with("size", property::format_size(size)).to_string())
}

/// `options` are still to be written if there was no drive to copy.
fn finish(world: &mut World, call: &Call, options: Option<Config>) -> Result {
    let newid = new_id(call);
    let target = world.vm(call.node(), newid)?;
    options.into_iter().for_each(|options| target.config = options);
    target.config.remove("lock");
    world.move_guest(newid, call.get("target").unwrap_or(call.node()));
    world.access.join_pool(newid, call.get("pool"));
    Ok(())
}
