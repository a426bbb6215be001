//! Handing a volume from one container to another.

use super::config;
use crate::TaskKind;
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::params::{DIGEST, Rule, optional, required};
use crate::property::{self, Properties};
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;

const SLOT: Rule = Rule::Pattern(r"rootfs|(mp|unused)(1?\d?\d|2[0-4]\d|25[0-5])");

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/lxc/{vmid}/move_volume", move_volume)
    .takes(&[&[
        required("volume", SLOT),
        optional("target-vmid", Rule::Vmid),
        optional("target-volume", SLOT),
        DIGEST,
        optional("target-digest", Rule::NotSimulated),
        optional("storage", Rule::NotSimulated),
        optional("delete", Rule::NotSimulated),
        optional("bwlimit", Rule::NotSimulated),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Config.Disk")])];

struct Move {
    disk: Properties,
    target: u32,
    slot: String,
}

/// The checks are made twice: before the reply, and again in the task.
fn move_volume(world: &mut World, call: &Call) -> Result<Reply> {
    let Move { disk, target, slot } = check(world, call)?;
    privileges::check_may_allocate(world, call, storage_of(disk.volume())?)?;
    let id = format!("{}-{}>{target}-{slot}", call.vmid(), call.text("volume"));
    let again = call.clone();
    let job = Job::new(TaskKind::MoveVolume, id).step(move |world| rename(world, &again));
    reply(world.spawn(call.node(), &call.user, job))
}

fn check(world: &mut World, call: &Call) -> Result<Move> {
    let target = call.number("target-vmid").ok_or_else(|| {
        Error::parameter("target-vmid", "both 'storage' and 'target-vmid' missing, either needs to be set")
    })?;
    privileges::require_on(world, call, target, "VM.Config.Disk")?;
    let option = call.text("volume");
    let slot = call.get("target-volume").unwrap_or(option);
    let is_unused = |option| property::family(option) == "unused";
    fail_if!(option == "rootfs" || slot == "rootfs", "Cannot move to/from 'rootfs'");
    fail_if!(is_unused(option) && !is_unused(slot), "Moving an unused volume to a used one is not possible");
    let receiver =
        world.guests.get(&target).ok_or_else(|| Error::failed(format!("could not find CT {target}")))?;
    let receiver = receiver.clone();
    let source = world.container(call.node(), call.vmid())?;
    fail_if!(
        source.node != receiver.node,
        "Both containers need to be on the same node ({} != {})",
        source.node,
        receiver.node
    );
    source.check_unlocked()?;
    receiver.check_unlocked()?;
    fail_if!(source.is_template() || receiver.is_template(), "Can't move volumes from or to template CT");
    source.check_digest(call.get("digest"))?;
    let missing =
        || Error::failed(format!("volume '{option}' for container '{}' does not exist", source.vmid));
    let disk = source.get(option).map(Properties::parse).ok_or_else(missing)?;
    fail_if!(
        receiver.get(slot).is_some(),
        "Target volume key '{slot}' is already in use for container '{target}'"
    );
    fail_if!(
        source.is_in_snapshot(disk.volume()),
        "Cannot move volume used by a snapshot to another container"
    );
    fail_if!(disk.volume().starts_with('/'), "Cannot move a bindmount or device mount to another container");
    fail_if!(
        source.running() && !is_unused(option),
        "Cannot move in-use volume while the source CT is running - detach or shutdown first"
    );
    Ok(Move { disk, target, slot: slot.to_owned() })
}

fn rename(world: &mut World, call: &Call) -> Result {
    let Move { disk, target, slot } = check(world, call)?;
    let node = call.node();
    let old = world.storages.find(node, disk.volume())?.clone();
    let volid = world.storages.allocate(node, storage_of(&old.volid)?, target, old.size)?;
    world.storages.find(node, &volid)?.take_over(&old);
    world.storages.free(node, &old.volid);
    world.container(node, call.vmid())?.config.remove(call.text("volume"));
    let value =
        if property::family(&slot) == "unused" { volid } else { disk.with("volume", volid).to_string() };
    let mut receiver = world.container(node, target)?.clone();
    config::apply(&mut world.storages, &mut receiver, &slot, Some(&value))?;
    world.guests.insert(target, receiver);
    Ok(())
}
