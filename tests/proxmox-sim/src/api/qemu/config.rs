//! Reading and changing a VM's configuration.
//!
//! Each change is first written as pending, and then put in force if it can be. So a write that
//! fails halfway leaves its earlier changes pending, even on a stopped VM.

use std::collections::BTreeSet;

use serde_json::Value;

use super::options::{self, OPTIONS};
use super::{access, drives, hardware, pending};
use crate::api::guests::AUDIT;
use crate::api::views::{self, Changes};
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::{Result, fail_if};
use crate::params::{DIGEST, Param, Rule, SKIP_LOCK, TEXT, Values, optional};
use crate::task::Job;
use crate::world::World;
use crate::{Guest, GuestKind, TaskKind, Version, property};

const EDITS: &[Param] = &[
    DIGEST,
    SKIP_LOCK,
    optional("delete", TEXT),
    optional("revert", TEXT),
    optional("force", Rule::NotSimulated),
];
const ONLY_IN_A_TASK: &[Param] = &[
    optional("background_delay", Rule::NotSimulated),
    optional("import-working-storage", Rule::NotSimulated).since(Version::V8_4),
];
const CONFIGURE: &[(&str, &str)] = &[(
    "/vms/{vmid}",
    "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|VM.Config.HWType|\
     VM.Config.Options|VM.Config.Cloudinit",
)];

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/qemu/{vmid}/config", |world, call| {
        reply(views::config(world.vm(call.node(), call.vmid())?, call, options::rule))
    })
    .takes(&[&[optional("current", Rule::Boolean), optional("snapshot", Rule::NotSimulated)]])
    .needs(AUDIT),
    route("GET /nodes/{node}/qemu/{vmid}/pending", |world, call| {
        reply(views::pending(world.vm(call.node(), call.vmid())?, options::rule))
    })
    .needs(AUDIT),
    route("PUT /nodes/{node}/qemu/{vmid}/config", update).takes(&[OPTIONS, EDITS]).needs(CONFIGURE),
    route("POST /nodes/{node}/qemu/{vmid}/config", update_in_task)
        .takes(&[OPTIONS, EDITS, ONLY_IN_A_TASK])
        .needs(CONFIGURE),
];

fn update(world: &mut World, call: &Call) -> Result<Reply> {
    let changes = plan(world, call)?;
    world.tasks.check_config_file_free(call.vmid())?;
    write(world, call, changes)?;
    reply(Value::Null)
}

/// A lock, a stale digest and a missing VM are found only by the task.
fn update_in_task(world: &mut World, call: &Call) -> Result<Reply> {
    let (changes, again) = (plan(world, call)?, call.clone());
    let job = Job::on(GuestKind::Vm, TaskKind::Configure, call.vmid())
        .step(move |world| write(world, &again, changes));
    reply(world.spawn(call.node(), &call.user, job))
}

fn plan(world: &World, call: &Call) -> Result<Changes> {
    let given = options::given(call)?;
    let (deleted, reverted) =
        (views::listed(call, "delete", options::rule)?, views::listed(call, "revert", options::rule)?);
    fail_if!(given.is_empty() && deleted.is_empty() && reverted.is_empty(), "no options specified");
    deleted.iter().try_for_each(|option| access::check_option(world, call, option))?;
    check_given(world, call, &given)?;
    let removals =
        deleted.into_iter().map(|option| (if option == "cdrom" { "ide2" } else { option }.to_owned(), None));
    Ok(given.into_iter().map(|(option, value)| (option, Some(value))).chain(removals).collect())
}

/// The checks of new values that need no look at the VM.
pub fn check_given(world: &World, call: &Call, given: &Values) -> Result {
    for (option, value) in given {
        access::check_option(world, call, option)?;
        if hardware::is_drive(option) {
            drives::check(world, call, option, &hardware::drive(value))?;
        } else if property::family(option) == "net" {
            access::check_host_resource(world, call, option, value)?;
        }
    }
    Ok(())
}

pub fn check_digest(vm: &Guest, call: &Call, version: Version) -> Result {
    let mismatch = if version == Version::V8_2 { "missmatch" } else { "mismatch" };
    fail_if!(
        vm.check_digest(call.get("digest")).is_err(),
        "checksum {mismatch} (file change by other user?)"
    );
    Ok(())
}

pub fn write(world: &mut World, call: &Call, mut changes: Changes) -> Result {
    let mut vm = world.vm(call.node(), call.vmid())?.clone();
    check_digest(&vm, call, world.options.version)?;
    vm.check_unlocked()?;
    for option in property::list(call.text("revert")) {
        changes.insert(option.to_owned(), vm.get(option).map(str::to_owned));
    }
    check_balloon(&vm, &changes)?;
    let outcome = stage(world, call, &mut vm, &changes).and_then(|()| settle(world, &mut vm, &changes));
    world.guests.insert(vm.vmid, vm);
    outcome
}

fn check_balloon(vm: &Guest, changes: &Changes) -> Result {
    let wanted = |option: &str| changes.get(option).map_or_else(|| vm.upcoming(option), Option::as_deref);
    let balloon: u64 = wanted("balloon").and_then(|balloon| balloon.parse().ok()).unwrap_or(0);
    fail_if!(
        (changes.contains_key("memory") || changes.contains_key("balloon"))
            && balloon > hardware::memory(wanted("memory")),
        "balloon value too large (must be smaller than assigned memory)"
    );
    Ok(())
}

/// Writes the removals as pending, and then the new values.
fn stage(world: &mut World, call: &Call, vm: &mut Guest, changes: &Changes) -> Result {
    for (option, _) in changes.iter().filter(|(_, value)| value.is_none()) {
        stage_removal(world, call, vm, option)?;
    }
    for (option, value) in changes.iter().filter_map(|(option, value)| Some((option, value.as_deref()?))) {
        for device in hardware::boot_order(Some(value).filter(|_| option == "boot")) {
            let exists = changes.get(device).map_or_else(|| vm.upcoming(device).is_some(), Option::is_some);
            fail_if!(!exists, "invalid bootorder: device '{device}' does not exist'");
        }
        stage_value(world, call, vm, option, value)?;
        let drive = Some(value).filter(|_| hardware::is_drive(option)).map(hardware::drive);
        let is_medium =
            drive.is_some_and(|drive| hardware::is_cdrom(&drive) && !hardware::is_cloud_init(&drive));
        if is_medium && !changes.contains_key("boot") {
            set_bootable(vm, option, true);
        }
    }
    Ok(())
}

/// Removing an option that is not set is no error.
fn stage_removal(world: &mut World, call: &Call, vm: &mut Guest, option: &str) -> Result {
    let Some(old) = vm.get(option).or(vm.upcoming(option)).map(str::to_owned) else { return Ok(()) };
    access::check_value(world, call, option, &old)?;
    if property::family(option) == "unused" {
        drives::erase(world, call, vm, &old)?;
        vm.config.remove(option);
        return Ok(());
    }
    if hardware::is_drive(option) {
        vm.check_unprotected(&format!("can't remove drive '{option}'"))?;
    }
    set_bootable(vm, option, false);
    replace_pending(world, vm, option, None);
    Ok(())
}

fn stage_value(world: &mut World, call: &Call, vm: &mut Guest, option: &str, value: &str) -> Result {
    vm.get(option)
        .into_iter()
        .chain([value])
        .try_for_each(|value| access::check_value(world, call, option, value))?;
    let value = match option {
        "tags" => property::unique_tags(value),
        _ if hardware::is_drive(option) => {
            drives::provide(&mut world.storages, vm, option, hardware::drive(value))?
        }
        _ => value.to_owned(),
    };
    replace_pending(world, vm, option, Some(value));
    Ok(())
}

/// A disk that was only ever pending is detached like any other.
fn replace_pending(world: &mut World, vm: &mut Guest, option: &str, value: Option<String>) {
    let kept = [vm.get(option), value.as_deref()]
        .map(|drive| drive.map(|drive| hardware::drive(drive).volume().to_owned()));
    let dropped =
        vm.pending.insert(option.to_owned(), value).flatten().filter(|_| hardware::is_drive(option));
    if let Some(drive) = dropped.as_deref().map(hardware::drive)
        && !kept.contains(&Some(drive.volume().to_owned()))
    {
        drives::detach(&mut world.storages, vm, &drive);
    }
}

/// Adds a device to the end of the boot order or takes it out, if there is such an order.
pub fn set_bootable(vm: &mut Guest, device: &str, bootable: bool) {
    let mut order = hardware::boot_order(vm.upcoming("boot"));
    if order.is_empty() || order.contains(&device) == bootable {
        return;
    }
    order.retain(|other| *other != device);
    order.extend(bootable.then_some(device));
    let boot = if order.is_empty() { String::new() } else { format!("order={}", order.join(";")) };
    vm.pending.insert("boot".into(), Some(boot));
}

fn settle(world: &mut World, vm: &mut Guest, changes: &Changes) -> Result {
    let Guest { config, pending, .. } = vm;
    pending.retain(|option, value| config.get(option) != value.as_ref());
    if vm.running() {
        return pending::hot_plug(world, vm, &changes.keys().cloned().collect::<BTreeSet<_>>());
    }
    let had_cloud_init = hardware::has_cloud_init(vm);
    pending::apply_all(&mut world.storages, vm);
    if had_cloud_init { Ok(()) } else { drives::check_snippets(&mut world.storages, vm) }
}
