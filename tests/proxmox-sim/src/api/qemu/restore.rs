//! Restoring a backup as a new VM.
//!
//! The VM has no name until the task ends, and a task that fails leaves it behind like that, unlocked.

use super::{access, drives, hardware};
use crate::api::{Call, backups, guests, privileges};
use crate::error::{Error, Result, fail_if};
use crate::params::Values;
use crate::property::{self, Properties};
use crate::storage::{BackupInfo, format_of, storage_of};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind};

/// The checks that are made before the reply.
pub fn check(world: &World, call: &Call, given: &Values) -> Result {
    if let Some(option) = given.keys().find(|option| hardware::is_drive(option)) {
        return Err(Error::parameter(option, "option conflicts with option 'archive'"));
    }
    call.get("storage").map_or(Ok(()), |storage| privileges::check_may_allocate(world, call, storage))?;
    backups::check_may_restore(world, call, call.text("archive"))
}

pub fn job(call: &Call, given: Values) -> Job {
    let (vmid, first, second) = (call.vmid(), call.clone(), call.clone());
    Job::on(GuestKind::Vm, TaskKind::Restore, vmid)
        .step(move |world| {
            backups::open(world, first.node(), first.text("archive"), GuestKind::Vm)?;
            world.vm(first.node(), vmid)?.config = [("memory".into(), "128".into())].into();
            Ok(())
        })
        .step(move |world| restore(world, &second, given))
        .on_failure("", move |world| {
            world.free_disks(vmid);
            world.guests.entry(vmid).and_modify(|vm| drop(vm.config.remove("lock")));
        })
}

fn restore(world: &mut World, call: &Call, given: Values) -> Result {
    let backup = backups::open(world, call.node(), call.text("archive"), GuestKind::Vm)?;
    let is_unique = call.flag("unique") == Some(true);
    let mut vm = world.vm(call.node(), call.vmid())?.clone();
    vm.config.clear();
    for (option, value) in &backup.config {
        let value = match property::family(option) {
            _ if hardware::is_drive(option) => match hardware::drive(value) {
                drive if drive.is_off("backup") => continue,
                drive => restore_drive(world, call, &vm, &backup, drive)?,
            },
            "net" => hardware::complete_nic(value, is_unique),
            "smbios" if is_unique => format!("uuid={}", hardware::random_uuid()),
            "vmgenid" => hardware::random_uuid(),
            _ => value.clone(),
        };
        vm.set(option, &value);
    }
    given.iter().for_each(|(option, value)| vm.set(option, value));
    vm.config
        .iter()
        .try_for_each(|(option, value)| access::check_host_resource(world, call, option, value))?;
    world.guests.insert(vm.vmid, vm);
    world.access.join_pool(call.vmid(), call.get("pool"));
    guests::start_if_asked(world, call);
    Ok(())
}

/// A CD-ROM keeps naming its image, whether or not that still exists.
fn restore_drive(
    world: &mut World,
    call: &Call,
    vm: &Guest,
    backup: &BackupInfo,
    drive: Properties,
) -> Result<String> {
    let saved = backup.disks.get(drive.volume());
    if saved.is_none() && !hardware::is_cloud_init(&drive) {
        return Ok(drive.to_string());
    }
    let storage = call.get("storage").unwrap_or(storage_of(drive.volume())?);
    fail_if!(
        !world.storages.holds(storage, "images")?,
        "Content type 'images' is not available on storage '{storage}'"
    );
    privileges::check_may_allocate(world, call, storage)?;
    let volid = match saved {
        Some(saved) => {
            let volid =
                drives::allocate(&mut world.storages, vm, storage, format_of(&saved.volid), saved.size)?;
            world.storages.find(&vm.node, &volid)?.data = saved.data.clone();
            volid
        }
        None => drives::allocate_cloud_init(&mut world.storages, vm, storage)?,
    };
    Ok(drive.with("volume", volid).to_string())
}
