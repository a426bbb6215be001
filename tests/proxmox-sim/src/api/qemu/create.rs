//! Creating a VM from scratch.
//!
//! The new VM has no option but `lock: create` until its disks are made. Then all of them appear.

use super::options::{self, OPTIONS};
use super::{access, config, drives, hardware, restore};
use crate::api::{Call, Reply, Route, guests, privileges, reply, route};
use crate::error::{Error, Result};
use crate::params::{self, COUNT, Rule, Values, optional, required};
use crate::task::Job;
use crate::world::{World, unix_time};
use crate::{Guest, GuestKind, TaskKind, Version};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/qemu", create).takes(&[
    OPTIONS,
    &[
        required("vmid", Rule::Vmid),
        params::POOL,
        optional("start", Rule::Boolean),
        optional("bwlimit", COUNT),
        optional("archive", Rule::Text(0, 255)),
        optional("force", Rule::NotSimulated),
        optional("ha-managed", Rule::NotSimulated).since(Version::V9_1),
        optional("import-working-storage", Rule::NotSimulated).since(Version::V8_4),
        optional("live-restore", Rule::NotSimulated),
        optional("storage", params::STORAGE),
        optional("unique", Rule::Boolean),
    ],
])];

fn create(world: &mut World, call: &Call) -> Result<Reply> {
    let (vmid, wanted) = (call.vmid(), options::given(call)?);
    privileges::check_may_create(world, call)?;
    let is_restore = call.get("archive").is_some();
    if is_restore {
        restore::check(world, call, &wanted)?;
    } else if call.get("storage").or(call.get("unique")).is_some() {
        return Err(Error::new(501, "the simulator does not model 'storage' or 'unique' without 'archive'"));
    }
    if wanted.contains_key("tags") {
        privileges::check_may_tag(world, call)?;
    }
    config::check_given(world, call, &wanted)?;
    wanted.iter().try_for_each(|(option, value)| access::check_device(world, call, option, value))?;
    world.race_for_vmid(call.node(), vmid)?;
    let prefix = format!("unable to {} VM {vmid} - ", if is_restore { "restore" } else { "create" });
    let vm = world.add_guest(GuestKind::Vm, call.node(), vmid);
    vm.map_err(|error| Error::failed(format!("{prefix}{}", error.headline())))?.set("lock", "create");
    if is_restore {
        return reply(world.spawn(call.node(), &call.user, restore::job(call, wanted)));
    }

    let again = call.clone();
    let job = Job::on(GuestKind::Vm, TaskKind::Create, vmid)
        .step(move |world| {
            build(world, again.node(), vmid, wanted)?;
            world.access.join_pool(vmid, again.get("pool"));
            guests::start_if_asked(world, &again);
            Ok(())
        })
        .on_failure(&prefix, move |world| world.remove_guest(vmid));
    reply(world.spawn(call.node(), &call.user, job))
}

/// Adds a complete, stopped Linux VM.
pub fn by_hand(world: &mut World, node: &str, vmid: u32, name: &str) -> Result {
    let options = [
        ("agent", "1"),
        ("boot", "order=scsi0"),
        ("cores", "1"),
        ("ide2", "local-lvm:cloudinit"),
        ("memory", "1024"),
        ("name", name),
        ("net0", &hardware::complete_nic("virtio,bridge=vmbr0", true)),
        ("ostype", "l26"),
        ("scsi0", "local-lvm:4"),
        ("scsihw", "virtio-scsi-pci"),
        ("sockets", "1"),
    ];
    world.add_guest(GuestKind::Vm, node, vmid)?;
    build(
        world,
        node,
        vmid,
        options.into_iter().map(|(option, value)| (option.into(), value.into())).collect(),
    )
}

/// Unlike a later write, this one keeps tags as they are given.
fn build(world: &mut World, node: &str, vmid: u32, wanted: Values) -> Result {
    let mut vm = world.vm(node, vmid)?.clone();
    vm.config.clear();
    for (option, mut value) in wanted {
        if hardware::is_drive(&option) {
            value = drives::provide(&mut world.storages, &vm, &option, hardware::drive(&value))?;
        }
        vm.set(&option, &value);
    }
    let defaults = [
        ("boot", default_boot_order(&vm)),
        ("meta", format!("creation-qemu=9.0.2,ctime={}", unix_time())),
        ("smbios1", format!("uuid={}", hardware::random_uuid())),
        ("vmgenid", hardware::random_uuid()),
    ];
    for (option, default) in defaults {
        if vm.get(option).is_none() {
            vm.set(option, &default);
        }
    }
    world.guests.insert(vmid, vm);
    Ok(())
}

/// The first disk, the first CD-ROM and the first network device.
fn default_boot_order(vm: &Guest) -> String {
    let drives = ["ide", "scsi", "virtio", "sata"].map(|bus| vm.devices(bus)).concat();
    let first = |is_cdrom| drives.iter().find(|(_, drive)| hardware::is_cdrom(drive) == is_cdrom);
    let nics = vm.devices("net");
    let devices: Vec<_> = [first(false), first(true), nics.first()]
        .into_iter()
        .flatten()
        .map(|(option, _)| option.as_str())
        .collect();
    if devices.is_empty() { String::new() } else { format!("order={}", devices.join(";")) }
}
