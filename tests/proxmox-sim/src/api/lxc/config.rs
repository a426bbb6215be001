//! Reading and changing a container's configuration.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use super::options::{self, OPTIONS};
use crate::Guest;
use crate::api::guests::AUDIT;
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

/// New values by option. `None` is a removal.
type Changes = BTreeMap<String, Option<String>>;

fn typed(option: &str, value: &str) -> Value {
    let is_numeric = matches!(options::rule(option), Some(Rule::Boolean | Rule::Integer(..)));
    value.parse::<i64>().ok().filter(|_| is_numeric).map_or_else(|| value.into(), Value::from)
}

fn is_raw(option: &str) -> bool {
    option.starts_with("lxc.")
}

/// Pending changes are shown as if they were in force, unless `current` is set.
fn read(world: &mut World, call: &Call) -> Result<Reply> {
    let guest = world.container(call.node(), call.vmid())?;
    let mut shown: Changes =
        guest.config.iter().map(|(option, value)| (option.clone(), Some(value.clone()))).collect();
    if call.flag("current") != Some(true) {
        shown.extend(guest.pending.clone());
    }
    let (raw, plain): (Vec<_>, Vec<_>) = shown
        .into_iter()
        .filter_map(|(option, value)| Some((option, value?)))
        .partition(|(option, _)| is_raw(option));
    let mut data: Map<_, _> =
        plain.iter().map(|(option, value)| (option.clone(), typed(option, value))).collect();
    data.insert("digest".into(), guest.digest().into());
    if !raw.is_empty() {
        data.insert("lxc".into(), json!(raw));
    }
    reply(data)
}

fn pending(world: &mut World, call: &Call) -> Result<Reply> {
    let guest = world.container(call.node(), call.vmid())?;
    let keys: BTreeSet<_> =
        guest.config.keys().chain(guest.pending.keys()).filter(|option| !is_raw(option)).collect();
    let entries = keys.into_iter().map(|option| {
        let mut entry = json!({ "key": option });
        if let Some(value) = guest.get(option) {
            entry["value"] = typed(option, value);
        }
        match guest.pending.get(option) {
            Some(Some(value)) => entry["pending"] = typed(option, value),
            Some(None) => entry["delete"] = 1.into(),
            None => {}
        }
        entry
    });
    reply(entries.chain([json!({ "key": "digest", "value": guest.digest() })]).collect::<Value>())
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
        if !guest.running() || is_new_mount || LIVE.split(' ').any(|live| live == property::family(&option)) {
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
    let check = |option: &'a str| {
        options::check_may_change(world, call, option, None)?;
        match (options::rule(option), call.get(option)) {
            (None, _) => Err(Error::parameter(param, format!("unknown option '{option}'"))),
            (_, Some(_)) => Err(Error::parameter(
                param,
                format!("you can't use '-{option}' and '-{param} {option}' at the same time"),
            )),
            _ => Ok(option),
        }
    };
    property::list(call.text(param)).map(check).collect()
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
    match options::missing_bridge(world, &device)
        .filter(|_| guest.running() && property::family(option) == "net")
    {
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
            let disk = storages.provide(&guest.node, guest.vmid, value)?;
            guest.set(option, &disk);
        }
        (_, Some(value)) => guest.set(option, value),
    }
    let detached = old_volume
        .filter(|old| !old.starts_with('/') && guest.property(option, "volume").as_ref() != Some(old));
    match (property::family(option), detached) {
        ("mp", Some(volid)) => {
            let free_slot =
                (0..256).map(|number| format!("unused{number}")).find(|slot| guest.get(slot).is_none());
            guest.config.extend(free_slot.map(|slot| (slot, volid)));
        }
        ("unused", Some(volid)) => storages.free(&guest.node, &volid),
        _ => {}
    }
    Ok(())
}
