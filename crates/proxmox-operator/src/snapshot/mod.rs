//! Reconciles a VirtualMachineSnapshot: takes it once, and removes it only when it has been marked as expired.

mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use kube::ResourceExt;
use reconcile_core::operation::Followed;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

pub use self::plan::{CREATED, EXPIRED, REMOVED, is_expired};
use self::plan::{Step, Wanted};
use crate::api::VirtualMachineSnapshot;
use crate::connection::{Proxmox, name_in};
use crate::metrics;
use crate::policy::Policy;
use crate::problems::given;
use crate::pve::Location;
use crate::target::Target;
use crate::task::{Tracker, Work, explain};

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Snapshots(proxmox.clone())).transient_conditions(&["SpecHonoured"])
}

struct Snapshots(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Snapshots {
    type Object = VirtualMachineSnapshot;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSnapshot>) -> Result<Outcome> {
        if plan::is_finished(pass.object()) {
            restore_owner(pass).await?;
            return Ok(report(pass));
        }
        let result = explain(self.converge(pass).await);
        // kubemox's CRD has no conditions, so this field is all that it shows of a failure.
        let outcome = result.as_ref().map_or_else(|error| error.downcast_ref::<Outcome>(), Some);
        let failure = outcome
            .filter(|it| !it.is_ready() && !matches!(it.reason(), "Snapshotting" | "RemovingSnapshot"));
        pass.object_mut().status.get_or_insert_default().error_message = failure.map(Outcome::to_string);
        result
    }

    fn mode(&self, snapshot: &VirtualMachineSnapshot) -> Result<Mode, String> {
        Policy::mode_without_guest(snapshot)
    }

    fn measure(&self, snapshots: impl Iterator<Item = VirtualMachineSnapshot>, gauges: &mut Gauges) {
        let mut by_guest = BTreeMap::<String, usize>::new();
        snapshots
            .for_each(|snapshot| *by_guest.entry(snapshot.spec.guest_name().to_owned()).or_default() += 1);
        metrics::count(gauges, "virtual_machine_snapshot", by_guest.values().sum());
        for (name, count) in by_guest {
            let help = "Number of snapshot objects of a virtual machine.";
            let labels = [("name", name.as_str()), ("namespace", "")];
            gauges.add("kubemox_virtual_machine_snapshots", help, &labels, count as f64);
        }
    }
}

impl Snapshots {
    async fn converge(&self, pass: &mut Pass<VirtualMachineSnapshot>) -> Result<Outcome> {
        let wanted = plan::validate(pass.object())?;
        let target = find_target(pass).await?;
        let mut tracker = Tracker::new(target.session(pass, &self.0).await?, &self.0.settings);
        if let Followed::Running(outcome) | Followed::Failed(outcome) = tracker.follow(pass).await? {
            return Ok(outcome);
        }
        let at = match target.idle_guest(pass, &self.0, tracker.client()).await? {
            Ok(guest) => guest.at,
            Err(waiting) => return Ok(waiting),
        };
        let existing = tracker.client().snapshot(&at, &wanted.name).await.context("Listing snapshots")?;
        let step = plan::plan(&wanted, &at, existing.as_ref())?;
        act(pass, &mut tracker, &wanted, &at, step).await
    }
}

async fn find_target(pass: &mut Pass<VirtualMachineSnapshot>) -> Result<Target> {
    let spec = pass.object().spec.clone();
    let kind = spec.guest_kind();
    let name = spec.guest_name();
    let Some(target) = Target::read(pass, kind, given(&spec.guest_namespace), name).await? else {
        bail!(plan::not_found(kind, name));
    };
    if let Some(refusal) = target.refusal(pass).await? {
        pass.note(refusal.to_string());
        bail!(refusal);
    }
    let connection = name_in(target.connection()).unwrap_or_default();
    if name_in(spec.connection_ref.as_ref()).is_some_and(|own| own != connection) {
        let message =
            format!("spec.connectionRef is not the connection of {}; make it {connection:?}", target.title());
        bail!(Outcome::stalled("InvalidSpec", message));
    }
    // Snapshots go with their guest, so the object goes with the guest's. No owner can be in another namespace.
    let can_own = target.meta().namespace.is_none() || target.meta().namespace == pass.object().namespace();
    if can_own && pass.object().owner_references().is_empty() {
        pass.object_mut().owner_references_mut().extend(target.owner_reference());
    }
    Ok(target)
}

/// `kubectl replace` drops the owner reference, and the object would then outlive its guest and its snapshot.
async fn restore_owner(pass: &mut Pass<VirtualMachineSnapshot>) -> Result<()> {
    if !pass.object().owner_references().is_empty() {
        return Ok(());
    }
    match find_target(pass).await {
        // A guest that is gone, or no longer allows snapshots, changes nothing about one that was taken.
        Err(error) if error.is::<Outcome>() => Ok(()),
        found => found.map(drop),
    }
}

async fn act(
    pass: &mut Pass<VirtualMachineSnapshot>,
    tracker: &mut Tracker,
    wanted: &Wanted,
    at: &Location,
    step: Step,
) -> Result<Outcome> {
    let session = tracker.session.clone();
    let name = &wanted.name;
    let (work, started) = match step {
        Step::Take => {
            let description = wanted.description();
            let call = session.client.take_snapshot(at, name, &description);
            let action = format!("take snapshot {name} of {at}");
            (Work::Snapshotting, tracker.start(pass, Work::Snapshotting, action, call).await?)
        }
        Step::Remove => {
            pass.confirm().await?;
            let call = session.client.delete_snapshot(at, name);
            let action = format!("remove snapshot {name} of {at}");
            (Work::RemovingSnapshot, tracker.start(pass, Work::RemovingSnapshot, action, call).await?)
        }
        Step::Finish(phase) => {
            pass.settle(tracker)?;
            // No pass looks at the record once the phase is stored, so the finished task must leave it first.
            plan::record_name(pass.object_mut(), name);
            pass.checkpoint().await?;
            let status = pass.object_mut().status.get_or_insert_default();
            status.status = Some(phase.to_owned());
            status.snapshot_name = Some(name.clone());
            return Ok(report(pass));
        }
    };
    Ok(started.outcome().unwrap_or_else(|| work.under_way(None)))
}

fn report(pass: &mut Pass<VirtualMachineSnapshot>) -> Outcome {
    let snapshot = pass.object();
    if snapshot.phase() == Some(REMOVED) {
        return Outcome::ready(REMOVED, "No snapshot that this object took is left; it takes no other");
    }
    let asked = snapshot.spec.snapshot_name.clone().filter(|name| !name.is_empty());
    if let Some(taken) = snapshot.status.as_ref().and_then(|status| status.snapshot_name.clone()) {
        plan::record_name(pass.object_mut(), &taken);
        if asked.is_some_and(|asked| asked != taken) {
            let message = "spec.snapshotName has changed since the snapshot was taken; create another object for another one";
            pass.set_condition("SpecHonoured", false, "OnlyAtCreation", message);
        }
    }
    Outcome::ready(CREATED, "The snapshot was taken")
}
