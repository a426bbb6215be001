//! A policy's checked spec, at one moment.

use std::collections::BTreeSet;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{GuestObjectKind, VirtualMachineSnapshotPolicy};
use crate::connection::name_in;
use crate::problems::{Problems, is_made_of};
use crate::schedule::{self, Times};
use crate::target::Criteria;

/// Labels a snapshot with the id of the policy that made it.
pub const LABEL: &str = "proxmox.alperen.cloud/snapshot-policy";
/// Holds the policy's `<name>/<id>`. The id is its first UID, which a restore would otherwise lose.
const ID: &str = "proxmox.alperen.cloud/id";
/// A time that is longer ago than this was missed, and is not made up.
const GRACE_SECONDS: i64 = 120;
/// Each costs a list in every pass.
const MOST_NAMESPACES: usize = 100;

pub struct Wanted {
    pub id: String,
    pub criteria: Criteria,
    pub times: Times,
    /// The time that has come and has not been served.
    pub due: Option<Timestamp>,
}

pub fn validate(
    policy: &VirtualMachineSnapshotPolicy,
    floor: Duration,
    now: Timestamp,
) -> Result<Wanted, Outcome> {
    let text = policy.spec.snapshot_schedule.as_deref().unwrap_or_default();
    let times = schedule::times("spec.snapshotSchedule", text, policy, floor, now)?;
    let served = policy.status.as_ref().and_then(|status| status.last_schedule_time.as_ref()?.parse().ok());
    let due =
        times.last.filter(|due| Some(*due) > served && now.as_second() - due.as_second() <= GRACE_SECONDS);
    Ok(Wanted { id: id_of(policy), criteria: criteria(policy)?, times, due })
}

fn criteria(policy: &VirtualMachineSnapshotPolicy) -> Result<Criteria, Outcome> {
    let spec = &policy.spec;
    let Some(labels) = &spec.label_selector else {
        return Err(Outcome::stalled("InvalidSpec", "spec.labelSelector is missing; {} selects every guest"));
    };
    let mut problems = Problems::default();
    let listed = spec.namespace_selector.iter().flat_map(|selector| selector.namespaces.iter().flatten());
    let namespaces: BTreeSet<_> = listed.cloned().collect();
    problems.require(
        namespaces.len() <= MOST_NAMESPACES && namespaces.iter().all(|name| is_made_of(name, "-")),
        format!("spec.namespaceSelector.namespaces must be at most {MOST_NAMESPACES} names of namespaces"),
    );
    problems.or(Criteria {
        kinds: spec
            .kinds
            .clone()
            .filter(|kinds| !kinds.is_empty())
            .unwrap_or(vec![GuestObjectKind::VirtualMachine]),
        labels: reconcile_core::selector("spec.labelSelector", labels)?,
        namespaces: namespaces.into_iter().collect(),
        connection: name_in(spec.connection_ref.as_ref()).map(str::to_owned),
    })
}

pub fn record_id(policy: &mut VirtualMachineSnapshotPolicy, id: &str) {
    let value = format!("{}/{id}", policy.name_any());
    policy.annotations_mut().insert(ID.to_owned(), value);
}

/// A copy under another name has the annotation too, and must not expire the original's snapshots.
fn id_of(policy: &VirtualMachineSnapshotPolicy) -> String {
    match policy.annotations().get(ID).and_then(|value| value.split_once('/')) {
        Some((name, id)) if name == policy.name_any() && !id.is_empty() => id.to_owned(),
        _ => policy.uid().unwrap_or_default(),
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// An hourly policy `p` with this merge patch on it, and what it wants half a minute past the hour.
    pub fn policy(patch: Value) -> (VirtualMachineSnapshotPolicy, Result<Wanted, Outcome>) {
        let metadata = json!({"name": "p", "uid": "1", "creationTimestamp": "2030-01-01T00:10:00Z"});
        let mut policy =
            json!({"metadata": metadata, "spec": {"snapshotSchedule": "@hourly", "labelSelector": {}}});
        json_patch::merge(&mut policy, &patch);
        let policy = serde_json::from_value(policy).unwrap();
        let wanted = validate(&policy, Duration::from_secs(300), "2030-01-01T03:00:30Z".parse().unwrap());
        (policy, wanted)
    }

    #[test]
    fn a_time_is_due_once_and_no_schedule_is_faster_than_the_floor() {
        let schedule = |text: &str| json!({"spec": {"snapshotSchedule": text}});
        for (patch, expected) in [
            (json!({}), Ok(true)),
            (json!({"status": {"lastScheduleTime": "2030-01-01T03:00:00Z"}}), Ok(false)),
            (json!({"metadata": {"creationTimestamp": "2030-01-01T03:00:10Z"}}), Ok(false)),
            (schedule("55 * * * *"), Ok(false)),
            (schedule("@every 5m"), Ok(true)),
            (schedule("*/5 * * * *"), Ok(true)),
            (schedule("@every 299s"), Err("InvalidSpec")),
            (schedule("0,30,58 * * * *"), Err("InvalidSpec")),
        ] {
            let is_due = policy(patch.clone()).1.map(|wanted| wanted.due.is_some());
            assert_eq!(is_due.map_err(|outcome| outcome.reason()), expected, "{patch}");
        }
    }

    #[test]
    fn a_restored_policy_keeps_its_id_and_a_copy_does_not() {
        for (stored, expected) in [("p/0", "0"), ("original/0", "1"), ("p/", "1"), ("", "1")] {
            assert_eq!(policy(json!({"metadata": {"annotations": {ID: stored}}})).1.unwrap().id, expected);
        }
    }
}
