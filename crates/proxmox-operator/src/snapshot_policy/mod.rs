//! Reconciles a VirtualMachineSnapshotPolicy. It only creates, expires and deletes VirtualMachineSnapshot objects,
//! which do the work in Proxmox.

mod observe;
mod plan;
mod report;
mod wanted;

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};
use serde_json::json;

use self::plan::Plan;
use crate::api::{VirtualMachineSnapshot, VirtualMachineSnapshotPolicy};
use crate::metrics;
use crate::policy::Policy;
use crate::settings::Settings;
use crate::snapshot::EXPIRED;

pub fn controller(settings: &Settings) -> Controller {
    Controller::new(Policies { min_interval: settings.min_snapshot_interval })
        .transient_conditions(&["SpecHonoured"])
}

struct Policies {
    min_interval: Duration,
}

#[async_trait]
impl Reconciler for Policies {
    type Object = VirtualMachineSnapshotPolicy;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSnapshotPolicy>) -> Result<Outcome> {
        let wanted = wanted::validate(pass.object(), self.min_interval, Timestamp::now());
        let wanted = wanted.inspect_err(|refusal| pass.note(refusal.to_string()))?;
        wanted::record_id(pass.object_mut(), &wanted.id);
        let observed = observe::observe(pass, &wanted).await?;
        act(pass, plan::plan(pass.object(), &wanted, &observed)).await?;
        Ok(report::report(pass, &wanted, &observed))
    }

    fn mode(&self, policy: &VirtualMachineSnapshotPolicy) -> Result<Mode, String> {
        Policy::mode_without_guest(policy)
    }

    fn measure(&self, policies: impl Iterator<Item = VirtualMachineSnapshotPolicy>, gauges: &mut Gauges) {
        metrics::count(gauges, "virtual_machine_snapshot_policy", policies.count());
    }
}

async fn act(pass: &mut Pass<VirtualMachineSnapshotPolicy>, plan: Plan<'_>) -> Result<()> {
    let mut all_created = true;
    for snapshot in plan.create {
        all_created &= create(pass, snapshot).await?;
    }
    if let Some(due) = plan.due.filter(|_| all_created) {
        pass.object_mut().status.get_or_insert_default().last_schedule_time = Some(due.to_string());
    }
    if !plan.expire.is_empty() {
        pass.confirm().await?;
    }
    for snapshot in plan.expire {
        let patch = json!({"metadata": {"annotations": {EXPIRED: "true"}}});
        pass.amend(snapshot, format!("expire VirtualMachineSnapshot {}", snapshot.name_any()), patch).await?;
    }
    for snapshot in plan.delete {
        pass.delete(snapshot).await?;
    }
    Ok(())
}

/// It is no child, since an owner reference would delete it with the policy. Returns whether it exists now.
async fn create(
    pass: &mut Pass<VirtualMachineSnapshotPolicy>,
    mut snapshot: VirtualMachineSnapshot,
) -> Result<bool> {
    if !pass.approve_one(format!("create VirtualMachineSnapshot {}", snapshot.name_any())) {
        return Ok(false);
    }
    snapshot.labels_mut().extend(pass.selected_labels());
    let snapshots = Api::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default());
    match snapshots.create(&PostParams::default(), &snapshot).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(true),
        created => created.map(|_| true).context("Creating a VirtualMachineSnapshot"),
    }
}
