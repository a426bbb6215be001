//! Reading and changing a container's configuration.

use serde_json::Value;

use super::options::{self, OPTIONS};
use crate::Guest;
use crate::api::guests::AUDIT;
use crate::api::views::{self, Changes};
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Error, Result, fail_if};
use crate::guest::complete_nic;
use crate::params::{DIGEST, Rule, TEXT, optional};
use crate::property::{self, Properties};
use crate::storage::{Storages, storage_of};
use crate::world::World;

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/lxc/{vmid}/config", read)
        .takes(&[&[optional("current", Rule::Boolean), optional("snapshot", Rule::NotSimulated)]])
        .needs(AUDIT),
    route("GET /nodes/{node}/lxc/{vmid}/pending", pending).needs(AUDIT),
    route("PUT /nodes/{node}/lxc/{vmid}/config", update)
        .takes(&[OPTIONS, &[DIGEST, optional("delete", TEXT), optional("revert", TEXT)]])
        .needs(&[(
            "/vms/{vmid}",
            "VM.Config.Disk|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|VM.Config.Options",
        )]),
];

/// The options that a running container takes at once.
const LIVE: &str =
    "cores cpulimit cpuunits description hostname lock memory net onboot protection startup swap tags unused";

fn read(world: &mut World, call: &Call) -> Result<Reply> {
    reply(views::config(world.container(call.node(), call.vmid())?, call, options::rule))
}

fn pending(world: &mut World, call: &Call) -> Result<Reply> {
    reply(views::pending(world.container(call.node(), call.vmid())?, options::rule))
}

fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let mut changes: Changes =
        options::given(call).into_iter().map(|(option, value)| (option, Some(value))).collect();
    fail_if!(
        changes.is_empty() && call.get("delete").or(call.get("revert")).is_none(),
        "no options specified"
    );
    world.tasks.check_config_file_free(call.vmid())?;
    // The work is done on a copy, because a write that fails changes nothing.
    let mut guest = world.container(call.node(), call.vmid())?.clone();
    guest.check_unlocked()?;
    guest.check_digest(call.get("digest"))?;

    for option in listed(world, call, "revert")? {
        guest.pending.remove(option);
    }
    changes.extend(listed(world, call, "delete")?.into_iter().map(|option| (option.to_owned(), None)));
    for (option, value) in &changes {
        options::check_may_change(world, call, option, value.as_deref())?;
        check_change(world, &guest, option, value.as_deref())?;
    }
    for (option, value) in changes {
        guest.pending.remove(&option);
        if guest.get(&option) == value.as_deref() {
            continue;
        }
        let is_new_mount = property::family(&option) == "mp" && guest.get(&option).is_none();
        if !guest.running() || is_new_mount || property::is_among(property::family(&option), LIVE) {
            apply(&mut world.storages, &mut guest, &option, value.as_deref())?;
        } else {
            guest.pending.insert(option, value);
        }
    }
    world.guests.insert(guest.vmid, guest);
    reply(Value::Null)
}

/// The options named by the parameter `delete` or `revert`.
fn listed<'a>(world: &World, call: &'a Call, param: &str) -> Result<Vec<&'a str>> {
    property::list(call.text(param))
        .try_for_each(|option| options::check_may_change(world, call, option, None))?;
    views::listed(call, param, options::rule)
}

fn check_change(world: &World, guest: &Guest, option: &str, value: Option<&str>) -> Result {
    let Some(value) = value else {
        fail_if!(
            ["memory", "rootfs", "ostype"].contains(&option),
            "unable to delete required option '{option}'"
        );
        fail_if!(option == "unprivileged", "unable to delete read-only option: '{option}'");
        if matches!(property::family(option), "mp" | "unused") {
            guest.check_unprotected(&format!("can't remove CT {} drive '{option}'", guest.vmid))?;
        }
        return Ok(());
    };
    fail_if!(option == "unprivileged", "unable to modify read-only option: '{option}'");
    fail_if!(
        option != "description" && value.contains('\n'),
        "detected invalid newline inside property '{option}'"
    );
    let device = Properties::parse(value);
    if options::is_disk(option) {
        guest.check_unprotected(&format!("can't update CT {} drive '{option}'", guest.vmid))?;
        if !device.volume().starts_with('/') {
            let storage = storage_of(device.volume())?;
            fail_if!(
                !world.storages.holds(storage, "rootdir")?,
                "storage '{storage}' does not allow content type 'rootdir' (Container)"
            );
        }
    }
    match world.missing_bridge(&device).filter(|_| guest.running() && property::family(option) == "net") {
        Some(problem) => Err(Error::parameter(option, format!("unable to hotplug {option}: {problem}\n"))),
        None => Ok(()),
    }
}

/// Puts one change in force. PVE allocates nothing for `rootfs` here: it stores the text as given.
pub fn apply(storages: &mut Storages, guest: &mut Guest, option: &str, value: Option<&str>) -> Result {
    let old_volume = guest.property(option, "volume");
    match (property::family(option), value) {
        (_, None) => drop(guest.config.remove(option)),
        ("net", Some(value)) => guest.set(option, &complete_nic(Properties::parse(value))),
        ("mp", Some(value)) => {
            let mut disk = Properties::parse(&storages.provide(&guest.node, guest.vmid, value)?);
            if !disk.volume().starts_with('/') {
                let size = storages.find(&guest.node, disk.volume())?.size;
                disk = disk.with("size", property::format_size(size));
            }
            guest.set(option, &disk.to_string());
        }
        (_, Some(value)) => guest.set(option, value),
    }
    let detached = old_volume
        .filter(|old| !old.starts_with('/') && guest.property(option, "volume").as_ref() != Some(old));
    match (property::family(option), detached) {
        ("mp", Some(volid)) => guest.keep_unused(&volid),
        ("unused", Some(volid)) if value.is_none() && !guest.is_in_snapshot(&volid) => {
            storages.free(&guest.node, &volid)
        }
        _ => {}
    }
    // Writing the file drops the unused entry of a volume that is attached.
    let attached: Vec<_> = guest.disks().into_iter().map(|(_, disk)| disk.volume().to_owned()).collect();
    guest.config.retain(|option, volid| property::family(option) != "unused" || !attached.contains(volid));
    Ok(())
}
