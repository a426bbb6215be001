//! Cloning a container.
//!
//! By the time of the reply the clone has every option but its disks, and `lock: create`. The
//! source has `lock: disk` until the task ends, so it can be cloned only once at a time.

use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Result, fail_if};
use crate::guest::complete_nic;
use crate::params::{self, Rule, TEXT, optional, required};
use crate::property::{self, Properties};
use crate::storage::storage_of;
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, StorageKind, TaskKind};

pub const ROUTES: &[Route] = &[route("POST /nodes/{node}/lxc/{vmid}/clone", clone)
    .takes(&[&[
        required("newid", Rule::Vmid),
        optional("hostname", params::DNS_NAME),
        optional("description", TEXT),
        optional("full", Rule::Boolean),
        optional("storage", params::STORAGE),
        optional("target", params::NODE),
        optional("bwlimit", Rule::Number),
        params::POOL,
        optional("snapname", Rule::NotSimulated),
    ]])
    .needs(&[("/vms/{vmid}", "VM.Clone")])];

/// One disk to be copied or linked.
struct DiskCopy {
    option: String,
    disk: Properties,
    storage: String,
    is_linked: bool,
}

fn clone(world: &mut World, call: &Call) -> Result<Reply> {
    let (node, vmid, newid) = (call.node().to_owned(), call.vmid(), call.number("newid").unwrap_or_default());
    let target = call.get("target").unwrap_or(&node).to_owned();
    let pool = call.get("pool").map(str::to_owned);
    privileges::require_on(world, call, newid, "VM.Allocate")?;
    world.access.check_pool_exists(pool.as_deref())?;
    world.check_node_exists(&target)?;
    if let Some(storage) = call.get("storage") {
        let is_shared = world.storages.kind(storage)? == StorageKind::Nfs;
        fail_if!(target != node && !is_shared, "can't clone to non-shared storage '{storage}'");
    }
    world.tasks.check_config_file_free(vmid)?;
    let source = world.container(&node, vmid)?.clone();
    source.check_unlocked()?;
    world.race_for_vmid(&node, newid)?;
    world.check_vmid_unused(newid)?;
    source
        .devices("net")
        .iter()
        .try_for_each(|(_, nic)| privileges::check_may_use_bridge(world, call, nic))?;
    let copies = plan_copies(world, call, &source, &target)?;

    world.container(&node, vmid)?.set("lock", "disk");
    inherit(world.add_guest(GuestKind::Container, &node, newid)?, &source, call);
    let job = Job::on(GuestKind::Container, TaskKind::Clone, vmid)
        .step(move |world| copies.into_iter().try_for_each(|copy| copy_disk(world, &node, newid, copy)))
        .step(move |world| {
            unlock(world, vmid);
            unlock(world, newid);
            world.access.join_pool(newid, pool.as_deref());
            world.move_guest(newid, &target);
            Ok(())
        })
        .on_failure("clone failed: ", move |world| {
            unlock(world, vmid);
            world.remove_guest(newid);
        });
    reply(world.spawn(call.node(), &call.user, job))
}

fn plan_copies(world: &World, call: &Call, source: &Guest, target: &str) -> Result<Vec<DiskCopy>> {
    let is_linked = !call.flag("full").unwrap_or(!source.is_template());
    fail_if!(is_linked && call.get("storage").is_some(), "parameter 'storage' not allowed for linked clones");
    let plan = |(option, disk): (String, Properties)| {
        let volid = disk.volume();
        fail_if!(volid.starts_with('/'), "unable to clone mountpoint '{option}' (type bind)");
        let storage = call.get("storage").unwrap_or(storage_of(volid)?).to_owned();
        let is_shared = world.storages.kind(&storage)? == StorageKind::Nfs;
        privileges::check_may_allocate(world, call, &storage)?;
        fail_if!(
            !is_linked && source.running(),
            "Full clone of a running container is only possible from a snapshot"
        );
        fail_if!(is_linked && !source.is_template(), "Linked clone feature for '{volid}' is not available");
        fail_if!(
            target != source.node && !is_shared,
            "can't clone CT to node '{target}' (CT uses local storage)"
        );
        Ok(DiskCopy { option, disk, storage, is_linked })
    };
    source.disks().into_iter().map(plan).collect()
}

/// Tags, description and even `protection` and `onboot` are inherited. MAC addresses are not.
fn inherit(clone: &mut Guest, source: &Guest, call: &Call) {
    clone.config = source.config.clone();
    clone.installed_keys = source.installed_keys.clone();
    clone
        .config
        .retain(|option, _| !matches!(property::family(option), "rootfs" | "mp" | "unused" | "template"));
    for (option, mut nic) in source.devices("net") {
        nic.0.remove("hwaddr");
        clone.set(&option, &complete_nic(nic));
    }
    for option in ["hostname", "description"].into_iter().filter(|option| !call.text(option).is_empty()) {
        clone.set(option, call.text(option));
    }
    clone.set("lock", "create");
}

fn copy_disk(world: &mut World, node: &str, newid: u32, copy: DiskCopy) -> Result {
    fail_if!(
        world.container(node, newid)?.get("lock") != Some("create"),
        "Lost 'create' config lock, aborting."
    );
    let size = copy.disk.get("size").and_then(property::parse_size).unwrap_or_default();
    let volid = world.storages.allocate(node, &copy.storage, newid, size)?;
    let data =
        world.storages.find(node, copy.disk.volume()).map(|disk| disk.data.clone()).unwrap_or_default();
    let volume = world.storages.find(node, &volid)?;
    volume.origin = copy.is_linked.then(|| copy.disk.volume().to_owned());
    volume.data = data;
    world.container(node, newid)?.set(&copy.option, &copy.disk.with("volume", volid).to_string());
    Ok(())
}

fn unlock(world: &mut World, vmid: u32) {
    if let Some(guest) = world.guests.get_mut(&vmid) {
        guest.config.remove("lock");
    }
}
