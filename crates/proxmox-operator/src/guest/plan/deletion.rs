//! The plan for the guest of a deleted object. It is done only when the guest is proven gone, or not to be ours.

use reconcile_core::Outcome;

use super::action::{Action, Change};
use super::power;
use super::result::Plan;
use crate::guest::identity::Identity;
use crate::guest::observation::Remains;
use crate::pve::Guest;
use crate::task::SOON;

pub fn deletion(identity: &Identity, remains: &Remains, shutdown_timeout: Option<u64>) -> Plan {
    let (guest, helper, may_destroy) = match remains {
        Remains::Guest { guest, helper, may_destroy } => (guest, helper, *may_destroy),
        Remains::Nothing => return Plan::of(Outcome::ready("Deleted", "The guest is gone")),
        Remains::Busy(outcome) => return Plan::of(outcome.clone()),
        Remains::Namesake => {
            let message =
                format!("The guest named {} is not provably this object's, so it stays", identity.name);
            let outcome = Outcome::ready("Deleted", "The object had no guest of its own");
            return Plan { warnings: vec![("GuestNotOwned", message)], ..Plan::of(outcome) };
        }
    };
    if let Some(refusal) = refusal(guest, may_destroy) {
        return Plan::of(refusal);
    }
    let mut actions = Vec::from_iter(helper.iter().map(|helper| Action::change(helper, Change::Destroy)));
    if guest.power.is_running() {
        actions.push(Action::change(guest, Change::Stop(power::forced(shutdown_timeout, guest))));
    }
    actions.push(Action::change(guest, Change::Destroy));
    let reason = if identity.is_template { "VMTemplateDeleting" } else { "Deleting" };
    let events = vec![(reason, format!("Deleting {} on node {}", guest.at, guest.at.node))];
    Plan { actions, events, ..Plan::of(Outcome::ready("Deleted", "The guest would be gone")) }
}

/// Checked before the guest is stopped, so that one that will not be destroyed keeps running. Replication jobs are
/// no refusal, since the deletion purges them, and a lock holds up the stop as well.
fn refusal(guest: &Guest, may_destroy: bool) -> Option<Outcome> {
    let at = &guest.at;
    if !may_destroy {
        let message = format!("Proxmox would refuse to destroy {at}; grant the connection VM.Allocate on it");
        return Some(Outcome::failed("Forbidden", message));
    }
    let cure = match (guest.config.flag("protection"), guest.power.is_ha_managed()) {
        (true, _) => "turn off its protection option in Proxmox",
        (false, true) => "remove it from the HA resources in Proxmox",
        (false, false) => return None,
    };
    let message = format!("Proxmox protects {at}; {cure}, or set spec.deletionProtection to keep it");
    Some(Outcome::stalled("GuestProtected", message).recheck_after(15 * SOON))
}
