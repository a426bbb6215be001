//! Handing a disk from one VM to another.

use super::{config, drives, hardware, pending};
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{DIGEST, Rule, optional, required};
use crate::property::{self, Properties};
use crate::storage::{format_of, storage_of};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, TaskKind};

const SLOT: Rule = Rule::Pattern(r"(ide|sata|scsi|virtio|unused)\d{1,3}|efidisk0|tpmstate0");

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/qemu/{vmid}/move_disk", move_disk)
    .takes(&[&[
        required("disk", SLOT),
        optional("target-vmid", Rule::Vmid),
        optional("target-disk", SLOT),
        optional("target-digest", Rule::Text(0, 40)),
        DIGEST,
        optional("storage", Rule::NotSimulated),
        optional("format", Rule::NotSimulated),
        optional("delete", Rule::NotSimulated),
        optional("bwlimit", Rule::NotSimulated),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Config.Disk")])];

struct Move {
    source: Guest,
    target: Guest,
    drive: Properties,
}

fn slot(call: &Call) -> &str {
    call.get("target-disk").unwrap_or(call.text("disk"))
}

/// The checks are made twice: before the reply, and again in the task.
fn move_disk(world: &mut World, call: &Call) -> Result<Reply> {
    let Move { source, target, drive } = check(world, call)?;
    privileges::check_may_allocate(world, call, storage_of(drive.volume())?)?;
    let id = format!("{}-{}>{}-{}", source.vmid, call.text("disk"), target.vmid, slot(call));
    let again = call.clone();
    let job = Job::new(TaskKind::MoveDisk, id).step(move |world| rename(world, &again));
    reply(world.spawn(call.node(), &call.user, job))
}

fn check(world: &mut World, call: &Call) -> Result<Move> {
    let refuse = |problem| Error::parameter("target-vmid", problem);
    let target_id = call.number("target-vmid");
    let target_id = target_id
        .ok_or_else(|| refuse("both 'storage' and 'target-vmid' missing, either needs to be set"))?;
    privileges::require_on(world, call, target_id, "VM.Config.Disk")?;
    if target_id == call.vmid() {
        return Err(refuse("must be different than source VMID to reassign disk"));
    }
    let source = world.vm(call.node(), call.vmid())?.clone();
    let unknown = || Error::failed(format!("could not find target VM {target_id}"));
    let node = world.guests.get(&target_id).ok_or_else(unknown)?.node.clone();
    fail_if!(node != source.node, "Both VMs need to be on the same node ({} != {node})", source.node);
    let target = world.vm(&node, target_id)?.clone();
    for (vm, digest) in [(&source, "digest"), (&target, "target-digest")] {
        vm.check_unlocked()?;
        fail_if!(vm.is_template(), "Can't move disks from or to template VMs");
        vm.check_digest(call.get(digest))
            .map_err(|error| Error::failed(format!("VM {}: {}", vm.vmid, error.headline())))?;
    }
    let (option, slot) = (call.text("disk"), slot(call));
    let missing = || Error::failed(format!("Disk '{option}' for VM '{}' does not exist", source.vmid));
    let drive = source.get(option).map(hardware::drive).ok_or_else(missing)?;
    fail_if!(target.get(slot).is_some(), "Target disk key '{slot}' is already in use for VM '{target_id}'");
    fail_if!(
        hardware::is_cdrom(&drive) && !hardware::is_cloud_init(&drive),
        "CD drive contents can't be moved to another VM"
    );
    fail_if!(drive.volume().starts_with('/'), "Volume '{}' not managed by PVE", drive.volume());
    fail_if!(source.is_in_snapshot(drive.volume()), "Can't move disk used by a snapshot to another VM");
    fail_if!(
        source.running() && property::family(option) != "unused",
        "Cannot move disk to another VM while the source VM is running - detach first"
    );
    Ok(Move { source, target, drive })
}

/// The source lets go first, so a target that then refuses the drive leaves the volume in no configuration.
fn rename(world: &mut World, call: &Call) -> Result {
    let Move { mut source, target, drive } = check(world, call)?;
    let (option, slot) = (call.text("disk"), slot(call));
    let old = world.storages.find(call.node(), drive.volume())?.clone();
    let storage = storage_of(&old.volid)?;
    let volid = drives::allocate(&mut world.storages, &target, storage, format_of(&old.volid), old.size)?;
    world.storages.find(call.node(), &volid)?.take_over(&old);
    world.storages.free(call.node(), &old.volid);
    source.config.remove(option);
    if !source.running() {
        config::set_bootable(&mut source, option, false);
        pending::apply_all(&mut world.storages, &mut source);
    }
    world.guests.insert(source.vmid, source);
    if property::family(slot) == "unused" {
        world.vm(call.node(), target.vmid)?.set(slot, &volid);
        return Ok(());
    }
    let mut update = call.clone();
    update.values = [("node".into(), target.node), ("vmid".into(), target.vmid.to_string())].into();
    config::write(world, &update, [(slot.to_owned(), Some(drive.with("volume", volid).to_string()))].into())
}
