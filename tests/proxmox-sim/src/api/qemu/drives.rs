//! The volumes behind a VM's drives: checking, allocating, importing and detaching them.

use super::hardware::{self, is_cdrom, is_cloud_init};
use crate::api::{Call, privileges};
use crate::error::{Error, Result, fail_if};
use crate::property::{self, GIB, MIB, Properties};
use crate::storage::{Storages, owner_of, storage_of};
use crate::world::World;
use crate::{Guest, IMAGE_SIZE, Version};

/// The size of a cloud-init drive, and of the disks for EFI variables and TPM state.
pub const SMALL: u64 = 4 * MIB;

/// The storage and the bytes that `<storage>:<GiB>` asks for.
fn request(drive: &Properties) -> Option<(&str, u64)> {
    let (storage, gib) = drive.volume().split_once(':')?;
    let gib = gib.parse::<f64>().ok().filter(|_| gib.starts_with(|c: char| c.is_ascii_digit()))?;
    Some((storage, (gib * GIB as f64) as u64))
}

/// The checks that are made before the reply.
pub fn check(world: &World, call: &Call, option: &str, drive: &Properties) -> Result {
    let refuse = |problem: &str| Err(Error::parameter(option, problem));
    if let Some(source) = drive.get("import-from") {
        if request(drive).is_none_or(|(_, size)| size != 0) {
            return refuse("'import-from' requires special syntax - use <storage ID>:0,import-from=<source>");
        }
        check_import(world, call, option, source)?;
    }
    if let Some((storage, _)) = request(drive) {
        privileges::check_may_allocate(world, call, storage)?;
        return check_holds_images(world, storage);
    }
    match drive.volume() {
        "none" => Ok(()),
        "cdrom" => world.access.require(&call.user, "/", "Sys.Console"),
        volid if volid.ends_with(":cloudinit") => Ok(()),
        path if path.starts_with('/') => privileges::check_may_use_volume(world, call, path),
        volid => {
            privileges::check_may_use_volume(world, call, volid)?;
            match world.storages.content_of(volid)? {
                "iso" if !is_cdrom(drive) && world.options.version >= Version::V8_4 => {
                    refuse("explicit 'media=cdrom' is required for iso images")
                }
                "iso" | "images" => Ok(()),
                _ => refuse("content type needs to be 'images' or 'iso'"),
            }
        }
    }
}

pub fn check_holds_images(world: &World, storage: &str) -> Result {
    if world.storages.holds(storage, "images")? {
        return Ok(());
    }
    Err(Error::parameter("storage", format!("storage '{storage}' does not support vm images")))
}

/// A volume of the wrong type is refused even to root, who may name its path instead.
fn check_import(world: &World, call: &Call, option: &str, source: &str) -> Result {
    if source.starts_with('/') {
        return privileges::check_may_use_volume(world, call, source);
    }
    let knows_import = world.options.version >= Version::V8_4;
    match (world.storages.content_of(source)?, owner_of(source)) {
        ("images", Some(owner)) => world.access.require(&call.user, &format!("/vms/{owner}"), "VM.Clone"),
        ("import", _) if knows_import => privileges::check_may_use_volume(world, call, source),
        (content, _) => {
            let cure = if knows_import { "needs to be 'images' or 'import'" } else { "not an image" };
            Err(Error::parameter(option, format!("{source} has wrong type '{content}' - {cure}")))
        }
    }
}

/// Makes or finds the volume that a drive names, and returns the drive as PVE stores it.
pub fn provide(storages: &mut Storages, vm: &Guest, option: &str, mut drive: Properties) -> Result<String> {
    let (volid, format) = (drive.volume().to_owned(), drive.0.remove("format"));
    if let Some(storage) = volid.strip_suffix(":cloudinit") {
        check_no_other_cloud_init(vm, option)?;
        let volid = allocate_cloud_init(storages, vm, storage)?;
        return Ok(drive.with("volume", volid).with("media", "cdrom").to_string());
    }
    if volid == "none" || volid == "cdrom" || volid.starts_with('/') {
        return Ok(drive.to_string());
    }
    let source = drive.0.remove("import-from");
    let Some((storage, asked)) = request(&drive) else {
        let size = storages.find(&vm.node, &volid).map_or(0, |volume| volume.size);
        fail_if!(size == 0, "volume {volid} does not exist");
        return Ok(drive.with("size", property::format_size(size)).to_string());
    };
    let size = match &source {
        Some(source) => imported_size(storages, &vm.node, source)?,
        None if matches!(property::family(option), "efidisk" | "tpmstate") => SMALL,
        None => asked,
    };
    fail_if!(size == 0, "unable to create a disk of size 0 on storage '{storage}'");
    let volid = allocate(storages, vm, storage, format.as_deref().unwrap_or("raw"), size)?;
    storages.find(&vm.node, &volid)?.origin = source;
    Ok(drive.with("volume", volid).with("size", property::format_size(size)).to_string())
}

pub fn allocate(
    storages: &mut Storages,
    vm: &Guest,
    storage: &str,
    format: &str,
    size: u64,
) -> Result<String> {
    let name = storages.free_disk_name(storage, vm.vmid);
    storages.allocate_named(&vm.node, storage, vm.vmid, (&name, format), size)
}

pub fn allocate_cloud_init(storages: &mut Storages, vm: &Guest, storage: &str) -> Result<String> {
    storages.allocate_named(
        &vm.node,
        storage,
        vm.vmid,
        (&format!("vm-{}-cloudinit", vm.vmid), "qcow2"),
        SMALL,
    )
}

fn check_no_other_cloud_init(vm: &Guest, option: &str) -> Result {
    let pending = vm.pending.iter().filter_map(|(other, value)| Some((other, value.as_ref()?)));
    for (other, value) in vm.config.iter().chain(pending) {
        fail_if!(
            other != option && hardware::is_drive(other) && is_cloud_init(&hardware::drive(value)),
            "{option} - cloud-init drive is already attached at '{other}'"
        );
    }
    Ok(())
}

fn imported_size(storages: &Storages, node: &str, source: &str) -> Result<u64> {
    let is_named = |volid: &str| volid == source || storages.path(volid).is_some_and(|path| path == source);
    match storages.volumes.iter().find(|volume| volume.is_on(node) && is_named(&volume.volid)) {
        Some(disk) if disk.vmid.is_some() => Ok(disk.size),
        Some(_) => Ok(IMAGE_SIZE),
        None if source.starts_with('/') => Err(Error::failed(format!("can't find file '{source}'"))),
        None => {
            Err(Error::failed(format!("cannot import from '{source}' - could not get size of '{source}'")))
        }
    }
}

/// A disk that leaves its slot is kept as unused. A cloud-init drive is erased.
pub fn detach(storages: &mut Storages, vm: &mut Guest, drive: &Properties) {
    if is_cloud_init(drive) {
        storages.free(&vm.node, drive.volume());
    } else if !is_cdrom(drive) && owner_of(drive.volume()) == Some(vm.vmid) {
        vm.keep_unused(drive.volume());
    }
}

/// Erases the disk behind an `unused` key.
pub fn erase(world: &mut World, call: &Call, vm: &Guest, volid: &str) -> Result {
    vm.check_unprotected(&format!("can't remove unused disk '{volid}'"))?;
    privileges::check_may_allocate(world, call, storage_of(volid)?)?;
    fail_if!(vm.is_in_snapshot(volid), "unable to delete '{volid}' - volume is still in use (snapshot?)");
    world.storages.free(&vm.node, volid);
    Ok(())
}

/// Generating the cloud-init drive reads the snippets that `cicustom` names.
pub fn check_snippets(storages: &mut Storages, vm: &Guest) -> Result {
    let custom = vm.get("cicustom").filter(|_| hardware::has_cloud_init(vm)).unwrap_or_default();
    property::items(custom).try_for_each(|(_, volid)| storages.find(&vm.node, volid).map(drop))
}
