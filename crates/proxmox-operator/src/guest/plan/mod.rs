//! Decides what to do about an existing guest. Nothing here reads or writes.

mod changes;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::changes::{Difference, listed};
use self::changes::{Edit, compare};
use super::{Guest, Slot, Source, Wanted};
use crate::api::{Image, PowerState};
use crate::pve::{Config, Params, param};
use crate::task::Record;

#[derive(Debug, PartialEq)]
pub enum Action {
    Allocate(Params),
    Configure(Params),
    /// Grows a disk to this many GiB.
    Grow(String, u64),
    /// Destroys the guest, so that it is created anew from this image.
    Replace(Image),
}

#[derive(Debug, PartialEq)]
pub enum PowerAction {
    Start,
    Stop,
    Reboot,
    ConvertToTemplate,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub differences: Vec<Difference>,
}

/// `applied` is the image that the guest is known to be made from.
pub fn plan(wanted: &Wanted, guest: &Guest, record: &Record, applied: Option<&Image>) -> Plan {
    let mut plan = Plan::default();
    plan.image(wanted, applied);
    let replacing = !plan.actions.is_empty();
    if !replacing {
        // The tag of an image that the guest does not run would later pass for proof that it does.
        let first_tag = wanted.first_tag.clone().filter(|_| plan.differences.is_empty());
        plan.configuration(&Wanted { first_tag, ..wanted.clone() }, guest, record);
        plan.origin(wanted, guest, record);
    }
    plan.differences.extend(wanted.unsupported.iter().map(|sentence| ("Unsupported", sentence.clone())));
    if (replacing && !wanted.policy.manages()) || (!may_act(wanted, record) && !plan.actions.is_empty()) {
        plan.actions.clear();
        plan.differ(
            "NotManaged",
            format!("The guest differs from the spec, and mode {:?} changes nothing", wanted.policy),
        );
    }
    plan
}

/// What is left to do once the guest is configured. `pending` says whether a change of ours waits for a reboot.
pub fn power(wanted: &Wanted, guest: &Guest, record: &Record, pending: bool) -> Option<PowerAction> {
    if !may_act(wanted, record) {
        return None;
    }
    if wanted.is_template {
        return (record.new && !guest.is_template()).then_some(PowerAction::ConvertToTemplate);
    }
    match (guest.power.is_running(), wanted.power) {
        (true, Some(PowerState::Stopped)) => Some(PowerAction::Stop),
        (true, _) => (pending && wanted.may_reboot).then_some(PowerAction::Reboot),
        (false, Some(state)) => (state == PowerState::Running).then_some(PowerAction::Start),
        (false, None) => (wanted.auto_start || record.new || record.rebooting).then_some(PowerAction::Start),
    }
}

/// The options of a guest that is created with all of them at once.
pub fn from_nothing(wanted: &Wanted) -> Params {
    let (changes, _) = compare(wanted, &Config::default(), &Record { new: true, ..Record::default() });
    let option = |edit| {
        if let Edit::Set(option, value) | Edit::Allocate(option, value) = edit {
            Some((option, value))
        } else {
            None
        }
    };
    changes.into_iter().filter_map(|change| option(change.edit)).collect()
}

/// What a guest lacks of the spec, its CPU and memory aside. kubemox ignored many fields, and applying them when a
/// guest is adopted would make the takeover an event.
pub fn lacking(wanted: &Wanted, config: &Config, record: &Record) -> BTreeMap<String, String> {
    let (changes, _) = compare(wanted, config, record);
    let tolerable = changes.into_iter().filter(|change| !matches!(change.id.as_str(), "cores" | "memory"));
    tolerable.map(|change| (change.id, change.digest)).collect()
}

/// The image that a guest is made from, as far as status and its tags tell.
pub fn applied_image(
    wanted: &Wanted,
    guest: &Guest,
    reported: Option<Image>,
    adopting: bool,
) -> Option<Image> {
    let Source::Image(image) = &wanted.source else { return reported };
    let tagged = |image: &Image| guest.config.tags().any(|tag| tag == image.tag());
    let is_wanted = match &reported {
        // kubemox writes status only after the fact, so the tag may be ahead of it.
        Some(reported) => tagged(image) && !tagged(reported),
        None => tagged(image) || (adopting && guest.config.tags().next().is_none()),
    };
    if is_wanted { Some(image.clone()) } else { reported }
}

/// Without management, the only work is to finish a guest that was just created.
fn may_act(wanted: &Wanted, record: &Record) -> bool {
    wanted.policy.manages() || (record.new && wanted.policy.creates())
}

impl Plan {
    fn image(&mut self, wanted: &Wanted, applied: Option<&Image>) {
        let Source::Image(image) = &wanted.source else { return };
        let refusal = match applied {
            Some(applied) if applied == image => return,
            Some(_) if wanted.protected => {
                "replacing it would destroy its disk, which spec.deletionProtection forbids"
            }
            Some(_) if wanted.disks.iter().any(|disk| matches!(disk.slot, Slot::Mount(_))) => {
                "replacing it would destroy its spec.template.mountPoints too; remove them to allow that"
            }
            Some(_) => return self.actions.push(Action::Replace(image.clone())),
            None => {
                "what it is made from is unknown, so it is not replaced; destroy it in Proxmox to have a new one"
            }
        };
        self.differ("ImageNotApplied", format!("The guest does not run {}: {refusal}", image.reference));
    }

    /// New disks come first, since other options can refer to them.
    fn configuration(&mut self, wanted: &Wanted, guest: &Guest, record: &Record) {
        let (changes, differences) = compare(wanted, &guest.config, record);
        let (tolerated, due): (Vec<_>, Vec<_>) =
            changes.into_iter().partition(|change| record.tolerated.get(&change.id) == Some(&change.digest));
        if !tolerated.is_empty() {
            let ids = tolerated.iter().map(|change| change.id.as_str()).collect::<Vec<_>>().join(", ");
            let message = format!(
                "These differed when the guest was adopted, and stay until the spec changes them: {ids}"
            );
            self.differ("AdoptedAsIs", message);
        }
        self.differences.extend(differences);

        let (mut allocations, mut options, mut deletions, mut growth) =
            (Params::new(), Params::new(), Vec::new(), Vec::new());
        options.extend(
            (!guest.is_named(&wanted.name)).then(|| param(guest.at.kind.name_option(), &wanted.name)),
        );
        for change in due {
            match change.edit {
                Edit::Allocate(option, value) => allocations.push((option, value)),
                Edit::Set(option, value) => options.push((option, value)),
                Edit::Delete(option) => deletions.push(option),
                Edit::Grow(option, gib) => growth.push(Action::Grow(option, gib)),
            }
        }
        options.extend((!deletions.is_empty()).then(|| param("delete", deletions.join(","))));
        self.actions.extend((!allocations.is_empty()).then_some(Action::Allocate(allocations)));
        self.actions.extend((!options.is_empty()).then_some(Action::Configure(options)));
        self.actions.extend(growth);
    }

    /// What was settled when the guest was made.
    fn origin(&mut self, wanted: &Wanted, guest: &Guest, record: &Record) {
        for (field, _) in
            wanted.fixed.iter().filter(|(field, digest)| record.fixed.get(*field) != Some(digest))
        {
            self.differ(
                "OnlyAtCreation",
                format!("{field} has changed, and counts only when a guest is created"),
            );
        }
        if wanted.vmids.as_ref().is_some_and(|vmids| !vmids.contains(&guest.at.vmid)) {
            self.differ(
                "OnlyAtCreation",
                format!("The guest has VMID {}, which cannot be changed", guest.at.vmid),
            );
        }
        if guest.at.node != wanted.node {
            let node = &guest.at.node;
            self.differ(
                "OnAnotherNode",
                format!("The guest is on node {node} and is not moved; migrate it or change the spec's node"),
            );
        }
    }

    fn differ(&mut self, reason: &'static str, message: String) {
        self.differences.push((reason, message));
    }
}
