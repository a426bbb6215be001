//! The plan for the guest of a deleted object. It is done only when the guest is proven gone, or not to be ours, and
//! nothing that was made for it is left.

use reconcile_core::Outcome;

use super::action::{Action, Change};
use super::result::Plan;
use super::{ha, helper, power};
use crate::guest::identity::Identity;
use crate::guest::observation::{Leftovers, Remains};
use crate::pve::{Guest, HaConfig};
use crate::task::SOON;

pub fn deletion(identity: &Identity, remains: &Remains, shutdown_timeout: Option<u64>) -> Plan {
    let (guest, leftovers, may_destroy) = match remains {
        Remains::Guest { guest, leftovers, may_destroy } => (guest, leftovers, *may_destroy),
        Remains::Nothing(leftovers) => {
            let actions =
                [tidy_up(identity, leftovers), file_removals(leftovers)].into_iter().flatten().collect();
            return Plan { actions, ..Plan::of(Outcome::ready("Deleted", "The guest is gone")) };
        }
        Remains::Busy(outcome) => return Plan::of(outcome.clone()),
        Remains::Namesake => {
            let message =
                format!("The guest named {} is not provably this object's, so it stays", identity.name);
            let outcome = Outcome::ready("Deleted", "The object had no guest of its own");
            return Plan { warnings: vec![("GuestNotOwned", message)], ..Plan::of(outcome) };
        }
    };
    if let Some(refusal) = refusal(guest, leftovers.ha.as_ref(), may_destroy) {
        return Plan::of(refusal);
    }
    let mut actions = Vec::from_iter(leftovers.helper.iter().flat_map(helper::discard));
    // Outside HA, the guest can be stopped whatever state the HA manager has it in.
    let removal = leftovers.ha.iter().flat_map(|config| ha::removal(config, guest.at.kind, guest.at.vmid));
    actions.extend(removal.map(Action::Ha));
    if guest.power.is_running() {
        actions.push(Action::change(guest, Change::Stop(power::forced(shutdown_timeout, guest))));
    }
    actions.push(Action::change(guest, Change::Destroy));
    actions.extend(file_removals(leftovers));
    let reason = if identity.is_template { "VMTemplateDeleting" } else { "Deleting" };
    let events = vec![(reason, format!("Deleting {} on node {}", guest.at, guest.at.node))];
    Plan { actions, events, ..Plan::of(Outcome::ready("Deleted", "The guest would be gone")) }
}

/// Removes what would be forgotten once the object has another guest, or none.
pub fn tidy_up(identity: &Identity, leftovers: &Leftovers) -> Vec<Action> {
    let ha = leftovers.ha.iter().zip(identity.vmid()).flat_map(|(config, vmid)| ha::leftovers(config, vmid));
    leftovers.helper.iter().flat_map(helper::discard).chain(ha.map(Action::Ha)).collect()
}

fn file_removals(leftovers: &Leftovers) -> Vec<Action> {
    let files = leftovers.files.iter();
    files.map(|(file, node)| Action::RemoveFile { node: node.clone(), file: file.clone() }).collect()
}

/// Checked before the guest is stopped, so that one that will not be destroyed keeps running. Replication jobs are
/// no refusal, since the deletion purges them, and a lock holds up the stop as well.
fn refusal(guest: &Guest, ha: Option<&HaConfig>, may_destroy: bool) -> Option<Outcome> {
    let at = &guest.at;
    if !may_destroy {
        let message = format!("Proxmox would refuse to destroy {at}; grant the connection VM.Allocate on it");
        return Some(Outcome::failed("Forbidden", message));
    }
    let has_foreign_ha =
        guest.power.is_ha_managed() && !ha.is_some_and(|ha| ha::is_ours(ha, at.kind, at.vmid));
    let cure = match (guest.config.flag("protection"), has_foreign_ha) {
        (true, _) => "turn off its protection option in Proxmox",
        (false, true) => "remove it from the HA resources in Proxmox",
        (false, false) => return None,
    };
    let message = format!("Proxmox protects {at}; {cure}, or set spec.deletionProtection to keep it");
    Some(Outcome::stalled("GuestProtected", message).recheck_after(15 * SOON))
}
