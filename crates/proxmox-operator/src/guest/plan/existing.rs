//! The plan for a guest that exists.

use std::time::Duration;

use reconcile_core::Outcome;

use super::action::{Action, Binding, Change};
use super::binding::{self, POWER};
use super::changes::{Remark, compare};
use super::migration::Step;
use super::result::Plan;
use super::settings::Edit;
use super::{ha, migration, power, reach, replacement, rollback, upgrade, user_data};
use crate::guest::identity::{Identity, Proof};
use crate::guest::mark::{Mark, Summary};
use crate::guest::observation::Existing;
use crate::guest::wanted::{IMAGE_FIELD, TEMPLATE_FIELD, Wanted};
use crate::pve::{Guest, GuestKind, Params, param, resource_id};
use crate::task::{Record, SOON, Work};

/// How soon to look again at what only a person can mend.
const LATER: Duration = Duration::from_secs(60);

pub fn plan(
    wanted: &Wanted,
    identity: &Identity,
    seen: &Existing,
    record: Record,
    finished: Option<Work>,
) -> Plan {
    let guest = &seen.guest;
    let mut binding = binding::bind(wanted, identity, seen, record);
    advance(wanted, seen, &mut binding);
    let mut plan = Plan::of(outcome(wanted, guest, &binding));
    plan.reboot_pending = power::reboot_pending(wanted, seen, &binding.record);
    plan.siblings = ha::siblings(wanted, identity, seen);
    changes(&mut plan, wanted, identity, seen, &binding);

    // Without management, the only work is to finish a guest that was just created.
    let may_act = wanted.policy.manages() || (binding.record.new && wanted.policy.creates());
    if !may_act && std::mem::take(&mut plan.actions).iter().any(|action| !is_power(action)) {
        let message =
            format!("The guest differs from the spec, and mode {:?} changes nothing", wanted.policy);
        plan.differences.push(("NotManaged", message));
    }
    if let Some(work) = finished {
        check_finished(&mut plan, wanted, guest, &binding.record, work);
    }
    plan.is_settled = plan.actions.is_empty() && plan.failure.is_none() && !is_under_way(&plan.outcome);
    if plan.is_settled {
        settle(&mut binding.record);
    }
    if wanted.policy.manages() {
        update_notes(&mut plan, identity, seen, &binding);
    }
    // Until the guest is marked, the absence of a record is part of the proof that it is ours.
    plan.binding = (seen.proof == Proof::Marked).then_some(binding);
    plan
}

/// Puts on record what has come of work that takes several steps.
fn advance(wanted: &Wanted, seen: &Existing, binding: &mut Binding) {
    upgrade::advance(wanted, seen, binding);
    let record = &mut binding.record;
    replacement::advance(wanted, seen, record);
    rollback::advance(seen, record);
    migration::advance(wanted, seen, record);
    user_data::advance(seen, record);
    let at = &seen.guest.at;
    record.high_availability = wanted.high_availability.is_some()
        || seen.ha.as_ref().is_some_and(|config| !ha::removal(config, at.kind, at.vmid).is_empty());
}

fn changes(plan: &mut Plan, wanted: &Wanted, identity: &Identity, seen: &Existing, binding: &Binding) {
    let guest = &seen.guest;
    let record = &binding.record;
    if move_new_clone(plan, wanted, seen, record) || rollback::plan(plan, wanted, seen, record) {
        return;
    }
    let upgrade = upgrade::plan(wanted, identity, seen, binding);
    plan.differences.extend(upgrade.refusal.map(|why| ("ImageNotApplied", why)));
    plan.notes.extend(upgrade.note);
    if upgrade.is_exclusive {
        if upgrade.actions.is_empty() {
            plan.outcome = Work::Starting.under_way(None).recheck_after(SOON / 2);
        }
        plan.actions.extend(upgrade.actions);
    } else {
        upkeep(plan, wanted, identity, seen, binding, upgrade.actions);
    }
    plan.differences.extend(settled_at_creation(wanted, guest, record));
    plan.differences.extend(migration::difference(wanted, seen, record));
    plan.differences.extend(ha::obstacle(wanted, seen));
    plan.differences.extend(wanted.unsupported.iter().map(|sentence| ("Unsupported", sentence.clone())));
}

/// Devices and storages can differ from node to node, so a clone is configured only once it is on its own. Says whether
/// it is still elsewhere.
fn move_new_clone(plan: &mut Plan, wanted: &Wanted, seen: &Existing, record: &Record) -> bool {
    let guest = &seen.guest;
    if !record.new
        || guest.at.kind != GuestKind::VirtualMachine
        || guest.power.is_running()
        || guest.power.is_ha_managed()
    {
        return false;
    }
    let node = match wanted.nodes.is_empty() {
        true => Ok(wanted.node.clone()),
        false => seen.site.cluster.first_node(wanted, record.chosen_node.as_deref()),
    };
    match node {
        Ok(node) if node == guest.at.node => return false,
        Ok(node) => plan.actions.push(Action::change(guest, Change::Migrate(node))),
        Err(obstacle) => plan.outcome = obstacle,
    }
    true
}

/// In the order in which one thing needs another, with tidying up last, so that its failure holds up nothing.
fn upkeep(
    plan: &mut Plan,
    wanted: &Wanted,
    identity: &Identity,
    seen: &Existing,
    binding: &Binding,
    upgrade: Vec<Action>,
) {
    let guest = &seen.guest;
    let record = &binding.record;
    let replacement = replacement::plan(wanted, identity, seen, record);
    // A new root disk restarts the guest anyway.
    let restarts = !upgrade.is_empty() || !replacement.actions.is_empty();
    let is_needed =
        |change: &Change| !restarts || !matches!(change, Change::Reboot(_) | Change::RebootOutsideHa(_));
    let has_ha_error = guest.power.ha_state() == Some("error");
    let power = power::change(wanted, seen, record).filter(|change| is_needed(change) && !has_ha_error);
    let migration = migration::plan(wanted, seen, record);
    let is_leaving = matches!(migration, Step::Move(_) | Step::Wait(_)) && power.is_none() && !restarts;

    if !restarts && power::is_about_to_be_stopped_by_ha(wanted, guest, record) {
        plan.actions.push(Action::change(guest, Change::Start));
    }
    // The tag of an image that the guest does not run would later pass for proof that it does.
    let runs_image = wanted.image().is_none_or(|image| binding.applied_image.as_ref() == Some(image));
    let first_tag = wanted.first_tag.clone().filter(|_| runs_image);
    let configuration = configuration(plan, &Wanted { first_tag, ..wanted.clone() }, seen, record);
    plan.actions.extend(configuration.into_iter().map(|change| Action::change(guest, change)));
    user_data::insertion(plan, wanted, seen, is_leaving);
    plan.actions.extend(replacement.actions);
    plan.notes.extend(replacement.note);
    plan.actions.extend(power.map(|change| Action::change(guest, change)));
    plan.actions.extend(upgrade);
    let destination = migration::destination(wanted, seen, record);
    plan.actions.extend(ha::plan(wanted, identity, seen, destination).into_iter().map(Action::Ha));
    match migration {
        Step::Move(change) if !has_ha_error => plan.actions.push(Action::change(guest, change)),
        Step::Stay | Step::Move(_) => {}
        Step::Wait(outcome) => plan.outcome = outcome,
        Step::Postponed { remark, retry_after } => {
            plan.differences.push(remark);
            plan.recheck_within(retry_after);
        }
    }
    plan.actions.extend(user_data::removals(wanted, seen, record));
    replacement::erasures(plan, wanted, seen, record);
    if seen.is_helper_offline {
        plan.recheck_within(LATER);
    }
    if let Some(obstacle) = replacement.obstacle {
        plan.outcome = obstacle;
    }
}

/// New disks come first, since other options can refer to them.
fn configuration(plan: &mut Plan, wanted: &Wanted, seen: &Existing, record: &Record) -> Vec<Change> {
    let guest = &seen.guest;
    let comparison = compare(wanted, &guest.config, record, &seen.pending);
    let (tolerated, due): (Vec<_>, Vec<_>) =
        comparison.mismatches.into_iter().partition(|it| record.tolerated.get(&it.id) == Some(&it.digest));
    let mut ids: Vec<_> = tolerated.iter().map(|mismatch| mismatch.id.as_str()).collect();
    ids.extend(record.tolerated.contains_key(POWER).then_some(POWER));
    if !ids.is_empty() {
        let message = format!(
            "These differed when the guest was adopted, and stay until the spec changes them: {}",
            ids.join(", ")
        );
        plan.differences.push(("AdoptedAsIs", message));
    }
    plan.differences.extend(comparison.differences);

    let mut allocations = Params::new();
    let mut options = Params::new();
    let mut deletions = Vec::new();
    let mut growth = Vec::new();
    // Under the name that is meant for a new image, the old one would replace the root disks of whole sets.
    if !guest.is_named(&wanted.name) && !wanted.has_other_image(record) {
        options.push(param(guest.at.kind.name_option(), &wanted.name));
    }
    for mismatch in due {
        let option = mismatch.option;
        if let Edit::Set(value) | Edit::Allocate(value) = &mismatch.edit
            && wanted.settings.contains_key(&option)
            && let Some(why) =
                reach::refusal(wanted, &option, value, Some(guest.at.vmid), seen.site.is_root_login)
        {
            plan.notes.push(why.clone());
            plan.differences.push(("NotAllowed", why));
            continue;
        }
        match mismatch.edit {
            Edit::Allocate(value) => allocations.push((option, value)),
            Edit::Set(value) => options.push((option, value)),
            Edit::Delete => deletions.push(option),
            Edit::Grow(gib) => growth.push(Change::Grow(option, gib)),
        }
    }
    options.extend((!deletions.is_empty()).then(|| param("delete", deletions.join(","))));

    // If one of a container's new disks fails, Proxmox forgets those that it has made in the same call.
    let per_call = if guest.at.kind == GuestKind::Container { 1 } else { usize::MAX };
    let mut changes: Vec<_> =
        allocations.chunks(per_call).map(|disks| Change::Allocate(disks.to_vec())).collect();
    if !options.is_empty() {
        let sets_password = options.iter().any(|(option, _)| option == "cipassword");
        let password_version = wanted.password_version().filter(|_| sets_password);
        changes.push(Change::Configure { options, password_version });
    }
    changes.extend(growth);
    changes
}

fn settled_at_creation(wanted: &Wanted, guest: &Guest, record: &Record) -> Vec<Remark> {
    let changed = wanted.fixed.iter().filter(|(field, digest)| record.fixed.get(*field) != Some(digest));
    let remark = |(field, digest): (&String, &String)| {
        if field == IMAGE_FIELD {
            let message = "spec.imageConfig has changed, but the template keeps its image and its name. Undo the \
                edit, and create a second VirtualMachineTemplate with its own spec.name and imageConfig.filename. \
                Then name that in the VMs or sets, with template.replaceOnChange";
            return Some(("OnlyAtCreation", message.to_owned()));
        }
        if field == TEMPLATE_FIELD && record.restored_under.as_ref() == Some(digest) {
            let message = "The root disk was restored from a backup, and is not known to be from spec.template.name. \
                It stays; with replaceOnChange, the next change of that name replaces it";
            return Some(("RestoredRoot", message.to_owned()));
        }
        if field != TEMPLATE_FIELD || wanted.required_template.is_none() || !record.fixed.contains_key(field)
        {
            return Some((
                "OnlyAtCreation",
                format!("{field} has changed, and counts only when a guest is created"),
            ));
        }
        let message = "The root disk is not replaced while spec.deletionProtection is set or spec.rebootPolicy is Manual";
        wanted.replacement_for(record).is_none().then(|| ("ReplacementHeld", message.to_owned()))
    };
    let mut differences: Vec<_> = changed.filter_map(remark).collect();
    if wanted.vmids.as_ref().is_some_and(|vmids| !vmids.contains(&guest.at.vmid)) {
        differences.push((
            "OnlyAtCreation",
            format!("The guest has VMID {}, which cannot be changed", guest.at.vmid),
        ));
    }
    differences
}

fn check_finished(plan: &mut Plan, wanted: &Wanted, guest: &Guest, record: &Record, work: Work) {
    let at = &guest.at;
    let created = format!("Created {at} on node {}", at.node);
    let complaint = match (work, guest.power.is_running()) {
        (Work::Starting, false) => "The guest stopped right after it was started",
        (Work::Stopping, true) => "The guest is still running after it was stopped",
        (Work::Creating, _)
            if !wanted.is_template && record.upgrade.is_none() && record.replacement.is_none() =>
        {
            return plan.events.push(("Created", created));
        }
        (Work::Converting, _) => return plan.events.push(("VMTemplateCreated", created)),
        _ => return,
    };
    plan.actions.clear();
    if guest.power.is_ha_managed() {
        // The task has only filed a request with the HA manager.
        plan.outcome = work.under_way(None).recheck_after(5 * SOON);
    } else {
        plan.failure = Some(format!("{complaint}; see its console in Proxmox"));
    }
}

fn settle(record: &mut Record) {
    record.new = false;
    record.chosen_node = None;
    record.growing = None;
    if record.written.is_empty() {
        record.shutdown_timed_out = None;
    }
    // A guest that was too slow for the timeout may still go down, and must then be started.
    record.rebooting &= record.shutdown_timed_out.is_some();
}

/// The mark comes before any change, and the summary after all.
fn update_notes(plan: &mut Plan, identity: &Identity, seen: &Existing, binding: &Binding) {
    let guest = &seen.guest;
    let summary = Summary::of(&binding.record);
    let mark = Mark { owner: identity.owner.clone(), vmid: guest.at.vmid };
    let notes = mark.written_into(guest.notes(), Some(&summary));
    if seen.proof != Proof::Marked {
        let binding = Box::new(binding.clone());
        return plan.actions.insert(0, Action::change(guest, Change::Mark { notes, binding }));
    }
    let stored = Summary::find(guest.notes());
    let is_due = (stored.is_some() || binding.record.changed) && stored != Summary::find(&notes);
    if is_due && plan.is_settled && guest.lock().is_none() {
        plan.actions.push(Action::change(guest, Change::Summarise(notes)));
        plan.is_settled = false;
    }
}

fn is_power(action: &Action) -> bool {
    matches!(action, Action::Change(_, change) if matches!(change.work(), Work::Starting | Work::Stopping))
}

fn is_under_way(outcome: &Outcome) -> bool {
    matches!(
        outcome.reason(),
        "Starting" | "Stopping" | "Migrating" | "NodeOffline" | "NodeNotFound" | "HaError"
    )
}

fn outcome(wanted: &Wanted, guest: &Guest, binding: &Binding) -> Outcome {
    let vmid = guest.at.vmid;
    let node = &guest.at.node;
    let noun = if guest.at.kind == GuestKind::Container { "Container" } else { "VM" };
    if let Some(setback) = &binding.record.failed_upgrade {
        return Outcome::stalled("UpgradeFailed", &setback.message);
    }
    if guest.power.ha_state() == Some("error") {
        let id = resource_id(guest.at.kind, vmid);
        let message = format!(
            "HA has given up on {noun} {vmid}; fix the cause that its tasks show, and run `ha-manager set {id} --state disabled`"
        );
        return Outcome::stalled("HaError", message).recheck_after(LATER);
    }
    match (wanted.is_template, guest.power.halted()) {
        (true, _) if guest.is_template() => {
            Outcome::ready("Available", format!("Template {vmid} is on node {node}"))
        }
        (true, _) => {
            Outcome::stalled("NotATemplate", format!("VM {vmid} is not a template; convert it in Proxmox"))
        }
        (false, None) if guest.power.is_running() => {
            Outcome::ready("Running", format!("{noun} {vmid} is running on node {node}"))
        }
        // A backup of a stopped VM runs it paused.
        (false, Some("prelaunch")) if guest.lock() == Some("backup") => {
            Outcome::ready("Stopped", format!("{noun} {vmid} is stopped on node {node}"))
        }
        (false, None) => Outcome::ready("Stopped", format!("{noun} {vmid} is stopped on node {node}")),
        (false, Some(state)) => halted(vmid, state).recheck_after(LATER),
    }
}

fn halted(vmid: u32, state: &str) -> Outcome {
    let cure = match state {
        "io-error" => "free or repair its storage, and resume it in Proxmox",
        "paused" | "suspended" | "prelaunch" => "resume it in Proxmox",
        "inmigrate" | "finish-migrate" | "postmigrate" | "save-vm" | "restore-vm" => {
            let message = format!("VM {vmid} is paused while its memory is copied ({state})");
            return Outcome::waiting("GuestHalted", message);
        }
        _ => "see its console, and reset it in Proxmox",
    };
    Outcome::stalled("GuestHalted", format!("VM {vmid} is halted in the state {state}; {cure}"))
}
