//! Rolls a guest back to a snapshot, once for each request.
//!
//! The guest is stopped first, and started only after the result is on record. Until then the call may be repeated,
//! since a guest that has not run has nothing more to lose. The last request is also kept in the guest's notes, which
//! a rollback leaves alone, and no request counts that is older than its object. So neither a restore of Kubernetes
//! nor an old manifest repeats one.

use std::time::Duration;

use super::action::{Action, Change};
use super::changes::Remark;
use super::power;
use super::result::Plan;
use crate::guest::mark::Summary;
use crate::guest::observation::Existing;
use crate::guest::wanted::{RollbackRequest, Wanted};
use crate::task::{LastRollback, Record, RollbackState};

/// How far a node's clock may be ahead of the requester's.
const CLOCK_TOLERANCE_SECONDS: i64 = 120;
/// How soon to look again for a snapshot or a privilege.
const LATER: Duration = Duration::from_secs(60);

pub fn advance(seen: &Existing, record: &mut Record) {
    let noted = Summary::find(seen.guest.notes()).and_then(|summary| summary.rolled_back);
    let is_ahead = |noted: &i64| record.rollback.as_ref().is_none_or(|last| last.is_before(*noted));
    if let Some(requested_at) = noted.filter(is_ahead) {
        record.rollback = Some(LastRollback { requested_at, snapshot: None, state: RollbackState::Done });
    }
    if let Some(last) = &mut record.rollback
        && last.state == RollbackState::Sent
        && seen.guest.power.is_running()
    {
        let message = "The guest was started before the result of the rollback was known".to_owned();
        last.state = RollbackState::Failed(message);
    }
}

/// Adds the actions, if one is due, and says whether it is.
pub fn plan(plan: &mut Plan, wanted: &Wanted, seen: &Existing, record: &Record) -> bool {
    let Some(request) = &wanted.rollback else { return false };
    let guest = &seen.guest;
    if let Some(last) = record.rollback.as_ref().filter(|last| !last.is_before(request.requested_at)) {
        plan.differences.extend(aftermath(request, last));
        return false;
    }
    if request.is_older_than_object {
        plan.differences.push(refused("spec.rollback.requestedAt is older than this object"));
        return false;
    }
    if request.requested_at > seen.site.now {
        plan.differences.push(("RollbackScheduled", "spec.rollback.requestedAt has yet to come".to_owned()));
        plan.recheck_within(Duration::from_secs(request.requested_at.abs_diff(seen.site.now)));
        return false;
    }
    if let Some(obstacle) = obstacle(request, seen) {
        plan.differences.push(("NotRolledBack", obstacle));
        plan.recheck_within(LATER);
        return false;
    }
    if record.upgrade.is_some() || record.replacement.is_some() {
        plan.differences.push(("NotRolledBack", "The rollback waits for the new root disk".to_owned()));
        return false;
    }
    let stop = Change::StopTemporarily(power::forced(wanted.shutdown_timeout, guest));
    let roll_back =
        Change::RollBack { snapshot: request.snapshot.clone(), requested_at: request.requested_at };
    let changes = guest.power.is_running().then_some(stop).into_iter().chain([roll_back]);
    plan.actions.extend(changes.map(|change| Action::change(guest, change)));
    true
}

/// Checked first, so that a guest is not stopped for nothing.
fn obstacle(request: &RollbackRequest, seen: &Existing) -> Option<String> {
    let name = &request.snapshot;
    let Some(snapshot) = seen.snapshots.iter().find(|it| it.name == *name && it.snapstate.is_none()) else {
        return Some(format!("The guest has no snapshot {name}; correct spec.rollback.snapshotName"));
    };
    let latest = request.requested_at.saturating_add(CLOCK_TOLERANCE_SECONDS).unsigned_abs();
    if snapshot.snaptime.is_some_and(|taken| taken > latest) {
        return Some(refused(&format!("Snapshot {name} is younger than the request")).1);
    }
    (!seen.may_roll_back)
        .then(|| "To roll back, grant the connection VM.Snapshot.Rollback on the guest".to_owned())
}

fn aftermath(request: &RollbackRequest, last: &LastRollback) -> Option<Remark> {
    let is_same = last.requested_at == request.requested_at
        && last.snapshot.as_ref().is_none_or(|snapshot| *snapshot == request.snapshot);
    match &last.state {
        _ if !is_same => {
            Some(refused("spec.rollback.requestedAt is not later than that of the last rollback"))
        }
        RollbackState::Failed(error) => Some(refused(error)),
        RollbackState::Sent | RollbackState::Done => None,
    }
}

fn refused(why: &str) -> Remark {
    let message = format!(
        "{why}. To roll back, set spec.rollback.requestedAt to the present; else remove spec.rollback"
    );
    ("NotRolledBack", message)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::guest::plan::tests::{plan_for, record, seen, vm_guest, with};
    use crate::virtual_machine::tests::validate;

    #[test]
    fn a_request_is_carried_out_only_if_nothing_says_that_it_was_or_is_stale() {
        let last = |time: i64, state: &str| json!({"requestedAt": time, "snapshot": "good", "state": state});
        for (requested_at, recorded, noted, status, is_due) in [
            (1000, json!(null), None, "running", true),
            (1000, last(900, "Done"), Some(900), "running", true),
            (1000, last(1000, "Sent"), None, "stopped", true),
            (1000, last(1000, "Sent"), None, "running", false),
            (1000, last(1000, "Done"), None, "stopped", false),
            (1000, last(1100, "Done"), None, "running", false),
            // Kubernetes has been restored to a time before or during the rollback.
            (1000, json!(null), Some(1000), "running", false),
            (1000, last(1000, "Sent"), Some(1000), "stopped", false),
            // Before the object, before the snapshot, and in the future.
            (100, json!(null), None, "running", false),
            (300, json!(null), None, "running", false),
            (3000, json!(null), None, "running", false),
        ] {
            let request = RollbackRequest {
                snapshot: "good".into(),
                requested_at,
                is_older_than_object: requested_at <= 100,
            };
            let wanted = Wanted { rollback: Some(request), ..validate(json!({})).unwrap() };
            let notes = format!("<!-- proxmox-operator {} -->", json!({"rolledBack": noted}));
            let mut seen = seen(&with(&vm_guest(), &[("description", &notes)]));
            seen.guest.power.status = status.to_owned();
            seen.snapshots = from_value(json!([{"name": "good", "snaptime": 500}])).unwrap();
            seen.may_roll_back = true;
            seen.site.now = 2000;
            let record =
                Record { rollback: from_value(recorded.clone()).unwrap(), ..record(validate(json!({}))) };
            let actions = plan_for(&wanted, seen, &record).actions;
            let rolls_back =
                actions.iter().any(|it| matches!(it, Action::Change(_, Change::RollBack { .. })));
            assert_eq!(rolls_back, is_due, "{requested_at} {recorded} {noted:?} {status}");
        }
    }

    #[test]
    fn ha_is_told_first_of_all_to_keep_a_vm_that_the_rollback_has_started() {
        for (ha_state, power, expected) in [
            ("stopped", "Running", "start VM 100"),
            ("started", "Running", "set cores=3 on VM 100"),
            ("stopped", "Stopped", "set cores=3 on VM 100"),
        ] {
            let wanted = validate(json!({"powerState": power, "template": {"cores": 3}})).unwrap();
            let rollback = from_value(json!({"requestedAt": 1, "state": "Done"})).unwrap();
            let mut seen = seen(&vm_guest());
            seen.guest.power =
                from_value(json!({"status": "running", "ha": {"managed": 1, "state": ha_state}})).unwrap();
            let plan = plan_for(&wanted, seen, &Record { rollback, ..record(validate(json!({}))) });
            assert_eq!(plan.actions[0].to_string(), expected, "{ha_state} {power}");
        }
    }
}
