//! Moves a VM to another template by giving it a new root disk.
//!
//! The VM keeps its VMID, and with it its other disks, MAC addresses, snapshots, backups and HA resource.
//!
//! 1. A helper is cloned from the template, and moved to the VM's node. It is never started.
//! 2. Its root disk moves to the VM, where it is unused, and the helper is destroyed. Up to here the VM runs undisturbed.
//! 3. The VM is stopped and takes that disk. It is then configured and started like any other.
//! 4. The old root disk stays, unused, and comes back if the spec returns to its template. Older ones are erased once
//!    the VM has come up on the new one.

use std::time::Duration;

use reconcile_core::Outcome;

use super::action::{Action, Change, Creation, Purpose};
use super::result::Plan;
use super::{creation, helper, power};
use crate::guest::identity::{Identity, Scope};
use crate::guest::observation::Existing;
use crate::guest::wanted::{TEMPLATE_FIELD, Wanted, short_digest};
use crate::pve::{Config, Guest, GuestKind, Properties, is_drive, is_numbered, param};
use crate::task::{FormerRoot, Record, Replacement, Swap};

/// Without an agent, only time tells that a root disk works: nobody has replaced or restarted it for this long.
const PROVEN_AFTER_SECONDS: u64 = 24 * 3600;

#[derive(Default)]
pub struct Steps {
    pub actions: Vec<Action>,
    /// Why the replacement cannot begin. The guest does not count as ready, so that a set's rollout halts.
    pub obstacle: Option<Outcome>,
    pub note: Option<String>,
}

/// Notes a replacement that has ended, or that the spec no longer asks for and that has left nothing behind.
pub fn advance(wanted: &Wanted, seen: &Existing, record: &mut Record) {
    let config = &seen.guest.config;
    let is_attached = |swap: &Swap| config.disk_with(&swap.new).is_some();
    if let Some(done) = record.replacement.take_if(|it| it.swap.as_ref().is_some_and(is_attached))
        && let Some(swap) = done.swap
    {
        let template = record.fixed.insert(TEMPLATE_FIELD.to_owned(), short_digest(&done.template));
        record.former_roots.extend(config.unused_slot_of(&swap.old).map(|slot| FormerRoot {
            template: template.unwrap_or_default(),
            slot: slot.to_owned(),
            volume: swap.old.clone(),
            last_snapshot: swap.last_snapshot,
        }));
    }
    note_rollback(seen, record);
    // A migration can rename volumes, so a name alone could come to stand for a detached data disk.
    record
        .former_roots
        .retain(|root| is_numbered(&root.slot, "unused") && config.get(&root.slot) == Some(&root.volume));
    if wanted.fixed.get(TEMPLATE_FIELD) == record.fixed.get(TEMPLATE_FIELD) {
        record.restored_under = None;
    }
    let is_abandoned =
        record.replacement.as_ref().is_some_and(|it| wanted.replacement_for(record) != Some(&it.template));
    if is_abandoned
        && seen.helper.is_none()
        && !seen.is_helper_offline
        && cloned_root(config, record).is_none()
    {
        record.replacement = None;
    }
}

pub fn plan(wanted: &Wanted, identity: &Identity, seen: &Existing, record: &Record) -> Steps {
    let guest = &seen.guest;
    let template = wanted.replacement_for(record);
    let current = record.replacement.as_ref().filter(|it| Some(it.template.as_str()) == template);
    let steps = |actions| Steps { actions, ..Steps::default() };
    let cloned = cloned_root(&guest.config, record);

    if seen.is_helper_offline {
        let message = format!(
            "The replacement of the root disk of {} waits for its helper, whose node is off",
            guest.at
        );
        let wait = Outcome::waiting("NodeOffline", message).recheck_after(creation::LATER);
        return Steps { obstacle: template.map(|_| wait), ..Steps::default() };
    }
    // A container's helper belongs to its upgrade.
    if let Some(clone) = seen.helper.as_ref().filter(|it| it.at.kind == GuestKind::VirtualMachine) {
        let is_useful = current.is_some_and(|it| it.helper == Some(clone.at.vmid)) && cloned.is_none();
        let handover = hand_over(clone, guest).filter(|_| is_useful && !clone.power.is_running());
        return steps(handover.map_or_else(|| helper::discard(clone), |it| vec![Action::change(clone, it)]));
    }
    if let (Some(slot), None) = (cloned, current) {
        return steps(vec![erase(guest, slot)]);
    }
    let Some(template) = template else { return Steps::default() };
    let former = record.former_roots.iter().rev().find(|root| root.template == short_digest(template));
    let result = match cloned.or(former.map(|root| root.slot.as_str())) {
        Some(slot) => swap(wanted, seen, template, slot),
        None => clone(wanted, identity, seen, record, template),
    };
    let note =
        format!("{} would be restarted on a root disk from {template}. Its other disks would stay", guest.at);
    match result {
        Ok(actions) => Steps { actions, obstacle: None, note: Some(note) },
        Err(obstacle) => Steps { obstacle: Some(obstacle), ..Steps::default() },
    }
}

/// Erases the former root disks but the last. Proxmox keeps one that a snapshot needs.
pub fn erasures(plan: &mut Plan, wanted: &Wanted, seen: &Existing, record: &Record) {
    let [older @ .., _] = &record.former_roots[..] else { return };
    let is_protected = wanted.protected || seen.guest.config.flag("protection");
    if older.is_empty()
        || is_protected
        || wanted.replacement_for(record).is_some()
        || !seen.guest.power.is_running()
    {
        return;
    }
    // Until then, an older root disk may be the last one that worked.
    if !has_come_up(seen) {
        return plan.recheck_within(Duration::from_secs(1 + seen.guest.power.uptime.unwrap_or(0) / 2));
    }
    let oldest_snapshot = seen.snapshots.iter().filter_map(|snapshot| snapshot.snaptime).min();
    let is_free = |root: &&FormerRoot| oldest_snapshot.is_none_or(|oldest| Some(oldest) > root.last_snapshot);
    plan.actions.extend(older.iter().filter(is_free).map(|root| erase(&seen.guest, &root.slot)));
}

/// Whether the VM works on the root disk that its configuration names.
fn has_come_up(seen: &Existing) -> bool {
    let guest = &seen.guest;
    let is_pending = root_slot(&guest.config).is_some_and(|slot| seen.pending.contains(&slot));
    let has_lasted = guest.power.uptime.is_some_and(|uptime| uptime >= PROVEN_AFTER_SECONDS);
    !is_pending && if guest.has_agent() { seen.agent_answers } else { has_lasted }
}

/// A rollback to a snapshot from before a replacement brings the former root disk back, and detaches the present one.
fn note_rollback(seen: &Existing, record: &mut Record) {
    let config = &seen.guest.config;
    let Some(slot) = root_slot(config) else { return };
    let Some(displaced) = record.detached.get(&slot).map(|disk| Properties::parse(&disk.value)) else {
        return;
    };
    let attached = Properties::parse(config.get(&slot).unwrap_or_default());
    let Some(back) = record.former_roots.iter().find(|root| attached.volume() == Some(&root.volume)) else {
        return;
    };
    let template = record.fixed.insert(TEMPLATE_FIELD.to_owned(), back.template.clone());
    let volume = displaced.volume().unwrap_or_default();
    record.former_roots.extend(config.unused_slot_of(volume).map(|unused| FormerRoot {
        template: template.unwrap_or_default(),
        slot: unused.to_owned(),
        volume: volume.to_owned(),
        last_snapshot: Some(seen.site.now.unsigned_abs()),
    }));
    record.detached.remove(&slot);
}

/// The slot in which the helper's root disk has arrived.
fn cloned_root<'a>(config: &Config, record: &'a Record) -> Option<&'a str> {
    record.replacement.as_ref()?.slot.as_deref().filter(|slot| config.get(slot).is_some())
}

/// The disk that a VM boots from.
fn root_slot(config: &Config) -> Option<String> {
    let is_disk = |slot: &&str| {
        let drive = config.properties(slot).filter(|_| is_drive(slot));
        drive.is_some_and(|it| it.get("media") != Some("cdrom") && !it.to_string().contains("cloudinit"))
    };
    let boot = config.properties("boot");
    let order = boot.as_ref().and_then(|boot| boot.get("order")).or(config.get("bootdisk"));
    order.unwrap_or("scsi0;virtio0;sata0;ide0").split(';').find(is_disk).map(str::to_owned)
}

fn clone(
    wanted: &Wanted,
    identity: &Identity,
    seen: &Existing,
    record: &Record,
    template: &str,
) -> Result<Vec<Action>, Outcome> {
    let guest = &seen.guest;
    let here = Wanted { node: guest.at.node.clone(), ..wanted.clone() };
    let (source, mut options) = creation::clone_request(&here, &seen.site, template)?;
    if root_slot(&source.config).is_none_or(|slot| Some(slot) != root_slot(&guest.config)) {
        return Err(unknown_root(guest, template));
    }
    options.push(param("name", wanted.helper_name()));
    options.extend(identity.scope.pool.iter().map(|pool| param("pool", pool)));
    let replacement = Replacement {
        template: template.to_owned(),
        helper: None,
        helper_node: Some(source.at.node.clone()),
        slot: None,
        swap: None,
    };
    let creation = Creation {
        owner: identity.owner.of_helper(),
        scope: Scope { creating_on: Some(source.at.node.clone()), ..identity.scope.clone() },
        name: wanted.helper_name(),
        node: here.node,
        origin: template.to_owned(),
        source: Some(source.clone()),
        image: None,
        options,
        vmids: None,
        recorded_vmid: record.replacement.as_ref().and_then(|it| it.helper),
        blocked_vmids: record.blocked_vmids.clone(),
        purpose: Purpose::Replacement { replacement: Box::new(replacement), of: guest.at.clone() },
    };
    Ok(vec![Action::Create(Box::new(creation))])
}

/// `None` if the helper has no root disk to give.
fn hand_over(clone: &Guest, guest: &Guest) -> Option<Change> {
    let disk = root_slot(&clone.config)?;
    if clone.at.node != guest.at.node {
        return Some(Change::Migrate(guest.at.node.clone()));
    }
    Some(Change::MoveDisk { disk, to: guest.at.vmid, slot: helper::high_unused_slot(&guest.config)? })
}

/// `unused` is the slot of the disk that is to become the root.
fn swap(wanted: &Wanted, seen: &Existing, template: &str, unused: &str) -> Result<Vec<Action>, Outcome> {
    let guest = &seen.guest;
    let slot = root_slot(&guest.config).ok_or_else(|| unknown_root(guest, template))?;
    let old = Properties::parse(guest.config.get(&slot).unwrap_or_default());
    let swap = Swap {
        old: old.volume().unwrap_or_default().to_owned(),
        new: guest.config.get(unused).unwrap_or_default().to_owned(),
        last_snapshot: seen.snapshots.iter().filter_map(|snapshot| snapshot.snaptime).max(),
    };
    let drive = old.without("file").without("size").without("format").with_volume(&swap.new).to_string();
    let stop = Change::StopTemporarily(power::forced(wanted.shutdown_timeout, guest));
    let attach = Change::AttachRoot { slot, drive, template: template.to_owned(), swap };
    let changes = guest.power.is_running().then_some(stop).into_iter().chain([attach]);
    Ok(changes.map(|change| Action::change(guest, change)).collect())
}

fn erase(guest: &Guest, slot: &str) -> Action {
    let volume = guest.config.get(slot).unwrap_or_default().to_owned();
    Action::change(guest, Change::EraseRoot { slot: slot.to_owned(), volume })
}

fn unknown_root(guest: &Guest, template: &str) -> Outcome {
    let message = format!(
        "{} and template {template} do not boot from the same slot, so no disk is replaced; correct their boot orders",
        guest.at
    );
    Outcome::stalled("Unsupported", message).recheck_after(creation::LATER)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::guest::plan::tests::{plan_for, record, seen, vm_guest, with};
    use crate::virtual_machine::tests::validate;

    #[test]
    fn only_disks_that_were_roots_are_erased_and_a_rollback_is_not_taken_for_the_new_template() {
        let former = |template: &str, slot: &str, volume: &str| json!({"template": short_digest(template), "slot": slot, "volume": volume, "lastSnapshot": 50});
        let two = json!({"formerRoots": [former("a", "unused0", "s:a"), former("b", "unused1", "s:b")]});
        let abandoned = json!({"replacement": {"template": "other", "slot": "unused0"}});
        let rolled_back = json!({
            "formerRoots": [former("a", "unused0", "lvm:vm-100-disk-0")],
            "detached": {"scsi0": {"option": "scsi0", "value": "s:b,size=4G"}},
        });
        for (record, first_unused, snapshot, expected) in [
            (&two, "s:a", None, "erase the detached root disk s:a of VM 100"),
            (&two, "s:a", Some(60), "erase the detached root disk s:a of VM 100"),
            (&two, "s:a", Some(50), ""),
            (&two, "s:data", None, ""),
            (&abandoned, "s:new", None, "erase the detached root disk s:new of VM 100"),
            (&rolled_back, "", None, "stop VM 100, give VM 100 its root disk from debian"),
        ] {
            let wanted = validate(json!({"template": {"replaceOnChange": true}})).unwrap();
            let mut stored: Value = json!({"vmid": 100, "fixed": wanted.fixed, "originals": {}});
            json_patch::merge(&mut stored, record);
            let mut seen = seen(&with(&vm_guest(), &[("unused0", first_unused), ("unused1", "s:b")]));
            seen.guest.power.uptime = Some(PROVEN_AFTER_SECONDS);
            seen.snapshots.extend(
                snapshot.map(|time: u64| from_value(json!({"name": "s", "snaptime": time})).unwrap()),
            );
            let actions = plan_for(&wanted, seen, &from_value(stored).unwrap()).actions;
            assert_eq!(
                Vec::from_iter(actions.iter().map(Action::to_string)).join(", "),
                expected,
                "{record}"
            );
        }
    }

    #[test]
    fn an_older_root_stays_until_the_present_one_has_come_up() {
        for (agent, agent_answers, uptime, pending, erasures) in [
            ("1", true, 5, "", 1),
            ("1", true, 5, "scsi0", 0),
            ("1", false, PROVEN_AFTER_SECONDS, "", 0),
            ("0", false, 3600, "", 0),
            ("0", false, PROVEN_AFTER_SECONDS, "", 1),
        ] {
            let roots = [0, 1]
                .map(|n| json!({"template": "t", "slot": format!("unused{n}"), "volume": format!("s:{n}")}));
            let record =
                Record { former_roots: from_value(json!(roots)).unwrap(), ..record(validate(json!({}))) };
            let guest = with(&vm_guest(), &[("unused0", "s:0"), ("unused1", "s:1"), ("agent", agent)]);
            let mut seen = Existing { agent_answers, pending: vec![pending.into()], ..seen(&guest) };
            seen.guest.power.uptime = Some(uptime);
            let plan = plan_for(&validate(json!({})).unwrap(), seen, &record);
            assert_eq!(
                (plan.actions.len(), plan.recheck.is_some()),
                (erasures, erasures == 0),
                "{agent} {uptime}"
            );
        }
    }

    #[test]
    fn a_helper_on_a_node_that_is_off_holds_up_only_the_replacement_and_is_remembered() {
        for (template, reason) in [("next", "NodeOffline"), ("debian", "Running")] {
            let wanted = validate(json!({"template": {"name": template, "replaceOnChange": true}})).unwrap();
            let replacement = from_value(json!({"template": "next", "helper": 101})).unwrap();
            let record = Record { replacement, ..record(validate(json!({}))) };
            let held = || Existing { is_helper_offline: true, ..seen(&vm_guest()) };
            let mut stopped = held();
            stopped.guest.power.status = "stopped".into();
            let plan = plan_for(&wanted, stopped, &record);
            assert_eq!(Vec::from_iter(plan.actions.iter().map(Action::to_string)), ["start VM 100"]);
            assert_eq!(plan.binding.unwrap().record.replacement, record.replacement);
            assert_eq!(plan_for(&wanted, held(), &record).outcome.reason(), reason);
        }
    }
}
