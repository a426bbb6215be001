//! Putting a VM's pending changes in force: all of them while it is stopped, or those that can be hot-plugged.

use std::collections::BTreeSet;

use super::access::CLOUD_INIT;
use super::{drives, hardware};
use crate::Guest;
use crate::error::{Error, Result};
use crate::params::Values;
use crate::property::{self, Properties, is_among};
use crate::storage::Storages;
use crate::world::World;

/// The options that need no device to be plugged.
const LIVE: &str = "cpulimit cpuunits description hookscript lock migrate_downtime migrate_speed name onboot \
                    protection shares startup tags vmstatestorage";
/// The keys of a disk that QEMU reads only at start.
const FIXED_DISK_KEYS: [&str; 7] = ["aio", "cache", "discard", "iothread", "queues", "ro", "ssd"];

pub fn apply_all(storages: &mut Storages, vm: &mut Guest) {
    for (option, value) in std::mem::take(&mut vm.pending) {
        apply(storages, vm, &option, value.as_deref());
    }
}

/// Tries the options in `written`. One that fails stays pending, like one that cannot be hot-plugged.
pub fn hot_plug(world: &mut World, vm: &mut Guest, written: &BTreeSet<String>) -> Result {
    let mut problems = Values::new();
    for (option, value) in vm.pending.clone().into_iter().filter(|(option, _)| written.contains(option)) {
        if !can_hot_plug(vm, &option, value.as_deref()) {
            continue;
        }
        let nic = value.as_deref().filter(|_| property::family(&option) == "net").map(Properties::parse);
        if let Some(problem) = nic.and_then(|nic| world.missing_bridge(&nic)) {
            problems.insert(option, format!("hotplug problem - {problem}\n"));
        } else {
            vm.pending.remove(&option);
            apply(&mut world.storages, vm, &option, value.as_deref());
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::parameters(problems)) }
}

fn apply(storages: &mut Storages, vm: &mut Guest, option: &str, value: Option<&str>) {
    let old = vm.config.remove(option);
    value.into_iter().for_each(|value| vm.set(option, value));
    if hardware::is_drive(option) {
        let volid = vm.property(option, "volume");
        if let Some(old) =
            old.as_deref().map(hardware::drive).filter(|old| old.get("volume") != volid.as_deref())
        {
            drives::detach(storages, vm, &old);
        }
        vm.config.retain(|key, unused| property::family(key) != "unused" || Some(&*unused) != volid.as_ref());
    }
}

fn allows(vm: &Guest, feature: &str) -> bool {
    let features = vm.get("hotplug").filter(|features| *features != "1").unwrap_or("network,disk,usb");
    property::list(features).any(|allowed| allowed == feature)
}

fn can_hot_plug(vm: &Guest, option: &str, new: Option<&str>) -> bool {
    let old = vm.get(option);
    match property::family(option) {
        family if is_among(family, LIVE) || is_among(family, CLOUD_INIT) => true,
        "balloon" => (old == Some("0")) == (new == Some("0")),
        "hotplug" => {
            !old.into_iter().chain(new).any(|value| value.contains("cpu") || value.contains("memory"))
        }
        "memory" => allows(vm, "memory"),
        "vcpus" => allows(vm, "cpu"),
        "tablet" | "usb" => allows(vm, "usb"),
        "net" => {
            let is_same_card = |(old, new)| {
                agree(&hardware::nic(old), &hardware::nic(new), &["model", "macaddr", "mtu", "queues"])
            };
            allows(vm, "network") || old.zip(new).is_some_and(is_same_card)
        }
        bus @ ("ide" | "sata" | "scsi" | "virtio") => {
            match (old.map(hardware::drive), new.map(hardware::drive)) {
                (Some(old), Some(new)) if hardware::is_cdrom(&old) => hardware::is_cdrom(&new),
                (Some(old), Some(new)) if old.volume() == new.volume() => agree(&old, &new, &FIXED_DISK_KEYS),
                _ => allows(vm, "disk") && is_among(bus, "scsi virtio"),
            }
        }
        _ => false,
    }
}

fn agree(old: &Properties, new: &Properties, keys: &[&str]) -> bool {
    keys.iter().all(|key| old.get(key) == new.get(key))
}
