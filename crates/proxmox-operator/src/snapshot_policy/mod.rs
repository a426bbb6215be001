//! Reconciles a VirtualMachineSnapshotPolicy. It only creates, expires and deletes VirtualMachineSnapshot objects,
//! which do the work in Proxmox.

mod schedule;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, PostParams, Preconditions};
use kube::core::Selector;
use kube::{Api, ResourceExt};
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait, digest};
use serde_json::json;

use self::schedule::Schedule;
use crate::api::{
    VirtualMachine, VirtualMachineSnapshot, VirtualMachineSnapshotPolicy, VirtualMachineSnapshotSpec,
};
use crate::metrics;
use crate::policy::Policy;
use crate::snapshot::{CREATED, EXPIRED, REMOVED, is_expired};

/// Holds the UID of the policy that made a snapshot. An owner reference would delete the snapshots with it.
const LABEL: &str = "proxmox.alperen.cloud/snapshot-policy";
/// A time that is longer ago than this was missed, and is not made up.
const GRACE_SECONDS: i64 = 120;
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

pub fn controller() -> Controller {
    Controller::new(Policies)
}

struct Policies;

#[async_trait]
impl Reconciler for Policies {
    type Object = VirtualMachineSnapshotPolicy;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSnapshotPolicy>) -> Result<Outcome> {
        let (policy, now) = (pass.object().clone(), Timestamp::now());
        let invalid = |problem: String| Outcome::stalled("InvalidSpec", problem);
        let created = policy.creation_timestamp().map_or(0, |time| time.0.as_second());
        let schedule = Schedule::parse(policy.spec.snapshot_schedule.as_deref().unwrap_or_default(), created)
            .map_err(|problem| invalid(format!("spec.snapshotSchedule {problem}")))?;
        let next = schedule
            .next(now.as_second())
            .ok_or_else(|| invalid("spec.snapshotSchedule names no real date".into()))?;
        let selector = policy.spec.label_selector.clone().ok_or_else(|| {
            invalid("spec.labelSelector is missing; {} selects every VirtualMachine".into())
        })?;
        let selector = reconcile_core::selector("spec.labelSelector", &selector)?;

        let made = pass.list::<VirtualMachineSnapshot>(LABEL, &policy.uid().unwrap_or_default()).await?;
        let machines = selected(pass, &selector).await?;
        let done = policy
            .status
            .as_ref()
            .and_then(|status| status.last_schedule_time.as_ref()?.parse::<Timestamp>().ok());
        let is_fresh = |due: &i64| {
            *due > done.map_or(created, Timestamp::as_second) && now.as_second() - due <= GRACE_SECONDS
        };
        if let Some(due) =
            schedule.last(now.as_second()).filter(is_fresh).map(Timestamp::from_second).transpose()?
        {
            // Requests that piled up would all be met at once, and push every older snapshot out.
            let idle = machines.iter().filter(|machine| outstanding(&made, machine).is_none());
            for snapshot in idle.map(|machine| snapshot_of(&policy, machine, due)) {
                if made.iter().all(|other| other.name_any() != snapshot.name_any()) {
                    create(pass, snapshot).await?;
                }
            }
            if !pass.is_dry_run() {
                pass.object_mut().status.get_or_insert_default().last_schedule_time = Some(due.to_string());
            }
        }
        retain(pass, &made, policy.spec.keep).await?;

        let next = Timestamp::from_second(next)?;
        pass.object_mut().status.get_or_insert_default().next_schedule_time = Some(next.to_string());
        // A pass can come early, and then asks again for what remains.
        let pause =
            Duration::try_from(next.duration_since(Timestamp::now())).unwrap_or_default().max(SHORTEST_PAUSE);
        Ok(verdict(&made, &machines, pause))
    }

    fn mode(&self, policy: &VirtualMachineSnapshotPolicy) -> Result<Mode, String> {
        Policy::mode_without_guest(policy)
    }

    fn measure(&self, policies: impl Iterator<Item = VirtualMachineSnapshotPolicy>, gauges: &mut Gauges) {
        metrics::count(gauges, "virtual_machine_snapshot_policy", policies.count());
    }
}

fn verdict(made: &[VirtualMachineSnapshot], machines: &[VirtualMachine], pause: Duration) -> Outcome {
    let overdue = machines.iter().filter_map(|machine| outstanding(made, machine)).find_map(|snapshot| {
        let (name, why) = (snapshot.name_any(), snapshot.status.as_ref()?.error_message.as_ref()?);
        Some(format!(
            "Its VM gets no other snapshot until VirtualMachineSnapshot {name} is taken or deleted: {why}"
        ))
    });
    match (overdue, machines.len()) {
        (Some(message), _) => Outcome::waiting("SnapshotOverdue", message).recheck_after(pause),
        (None, 0) => {
            let message = "No VirtualMachine matches spec.labelSelector and spec.connectionRef";
            Outcome::ready("NothingSelected", message).recheck_after(pause.min(Duration::from_secs(10)))
        }
        (None, count) => Outcome::ready("Scheduled", format!("Taking snapshots of {count} VirtualMachines"))
            .recheck_after(pause),
    }
}

/// The snapshot of this VM that was asked for and has not been taken.
fn outstanding<'a>(
    made: &'a [VirtualMachineSnapshot],
    machine: &VirtualMachine,
) -> Option<&'a VirtualMachineSnapshot> {
    let name = machine.name_any();
    made.iter().find(|it| it.spec.virtual_machine_name == name && it.phase().is_none() && !is_expired(it))
}

async fn selected(
    pass: &Pass<VirtualMachineSnapshotPolicy>,
    selector: &Selector,
) -> Result<Vec<VirtualMachine>> {
    let connection = pass.object().spec.connection_ref.clone().unwrap_or_default().name;
    let listed = Api::<kube::core::DeserializeGuard<VirtualMachine>>::all(pass.client())
        .list(&ListParams::default().labels_from(selector))
        .await;
    let machines = listed
        .context("Listing VirtualMachines by spec.labelSelector")?
        .into_iter()
        .filter_map(|machine| machine.0.ok());
    let is_reachable = |machine: &VirtualMachine| {
        connection.is_empty() || machine.spec.connection_ref.as_ref().is_some_and(|it| it.name == connection)
    };
    Ok(machines
        .filter(|machine| machine.metadata.deletion_timestamp.is_none() && is_reachable(machine))
        .collect())
}

/// Both names follow from the policy, the VM and the time, so that a pass that is repeated makes nothing twice.
fn snapshot_of(
    policy: &VirtualMachineSnapshotPolicy,
    machine: &VirtualMachine,
    due: Timestamp,
) -> VirtualMachineSnapshot {
    let (uid, machine_name) = (policy.uid().unwrap_or_default(), machine.name_any());
    let suffix = &digest(format!("{uid}/{machine_name}"))[..6];
    let stem = machine_name[..machine_name.len().min(200)].trim_end_matches(['.', '-']);
    let spec = VirtualMachineSnapshotSpec {
        snapshot_name: Some(format!("snapshot_{}_{suffix}", due.strftime("%Y_%m_%dT%H_%M_%S"))),
        connection_ref: machine.spec.connection_ref.clone(),
        virtual_machine_name: machine_name.clone(),
        timestamp: None,
    };
    let mut snapshot =
        VirtualMachineSnapshot::new(&format!("{stem}-{}-{suffix}", due.strftime("%Y%m%d-%H%M%S")), spec);
    snapshot.labels_mut().insert(LABEL.to_owned(), uid);
    snapshot
}

async fn create(
    pass: &mut Pass<VirtualMachineSnapshotPolicy>,
    mut snapshot: VirtualMachineSnapshot,
) -> Result<()> {
    snapshot.labels_mut().extend(pass.selected_labels());
    let api = snapshots(pass);
    let effect = async {
        match api.create(&PostParams::default(), &snapshot).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
            created => created.map(drop).context("Creating a VirtualMachineSnapshot"),
        }
    };
    pass.act(format!("create VirtualMachineSnapshot {}", snapshot.name_any()), effect).await.map(drop)
}

/// Marks the snapshots beyond `keep` as expired, and deletes the objects of those that have been removed.
async fn retain(
    pass: &mut Pass<VirtualMachineSnapshotPolicy>,
    made: &[VirtualMachineSnapshot],
    keep: Option<i64>,
) -> Result<()> {
    let api = snapshots(pass);
    for snapshot in keep.map(|keep| surplus(made, keep.max(1) as usize)).unwrap_or_default() {
        pass.confirm().await?;
        let patch = json!({"metadata": {"annotations": {EXPIRED: "true"}}});
        pass.amend(snapshot, format!("expire VirtualMachineSnapshot {}", snapshot.name_any()), patch).await?;
    }
    for snapshot in made.iter().filter(|snapshot| snapshot.phase() == Some(REMOVED)) {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: snapshot.uid(), resource_version: None });
        let name = snapshot.name_any();
        let effect =
            async { api.delete(&name, &params).await.context("Deleting an expired snapshot's object") };
        pass.act(format!("delete VirtualMachineSnapshot {name}"), effect).await?;
    }
    Ok(())
}

/// For each VM, those that are older than its `keep` newest good ones. A run of failures thus costs no good one.
fn surplus(made: &[VirtualMachineSnapshot], keep: usize) -> Vec<&VirtualMachineSnapshot> {
    let mut newest_first: Vec<_> = made.iter().filter(|snapshot| !is_expired(snapshot)).collect();
    newest_first.sort_by_key(|snapshot| std::cmp::Reverse(&snapshot.spec.snapshot_name));
    let mut kept = BTreeMap::<&str, usize>::new();
    newest_first.retain(|snapshot| {
        let kept = kept.entry(&snapshot.spec.virtual_machine_name).or_default();
        let is_surplus = *kept >= keep;
        *kept += usize::from(snapshot.phase() == Some(CREATED));
        is_surplus
    });
    newest_first
}

fn snapshots(pass: &Pass<VirtualMachineSnapshotPolicy>) -> Api<VirtualMachineSnapshot> {
    Api::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_good_snapshots_count_toward_what_is_kept() {
        let made = [
            ("a", "1", CREATED),
            ("a", "2", ""),
            ("a", "3", CREATED),
            ("a", "4", CREATED),
            ("a", "5", ""),
            ("b", "1", CREATED),
        ];
        let made = made.map(|(machine, name, phase)| {
            let spec = json!({"virtualMachineName": machine, "snapshotName": name});
            serde_json::from_value(json!({"metadata": {"name": format!("{machine}{name}")}, "spec": spec, "status": {"status": phase}})).unwrap()
        });
        assert_eq!(surplus(&made, 2).iter().map(|it| it.name_any()).collect::<Vec<_>>(), ["a2", "a1"]);
    }
}
