//! Reconciles a VirtualMachineSnapshot: takes it once, and removes it only when its policy has marked it expired.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use reconcile_core::operation::Followed;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use crate::api::{VirtualMachine, VirtualMachineSnapshot};
use crate::connection::Proxmox;
use crate::guest::{self, Found, Identity, Proof};
use crate::metrics;
use crate::policy::Policy;
use crate::problems::{Problems, given, is_made_of};
use crate::pve::Guest;
use crate::task::{Record, Tracker, Work, explain};

/// Asks for the snapshot to be removed from Proxmox. It works only on one that this object took.
pub const EXPIRED: &str = "proxmox.alperen.cloud/expired";
pub const CREATED: &str = "Created";
pub const REMOVED: &str = "Removed";

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Snapshots(proxmox.clone()))
}

struct Snapshots(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Snapshots {
    type Object = VirtualMachineSnapshot;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSnapshot>) -> Result<Outcome> {
        let expired = is_expired(pass.object());
        let outcome = match pass.object().phase() {
            Some(REMOVED) => return Ok(removed()),
            Some(CREATED) if !expired => return Ok(taken(pass)),
            _ => explain(self.bring_about(pass, expired).await),
        };
        // kubemox's CRD has no conditions, so this field is all that it shows of a failure.
        let failure = outcome
            .as_ref()
            .ok()
            .or(outcome.as_ref().err().and_then(|error| error.downcast_ref::<Outcome>()));
        let failure = failure
            .filter(|it| !it.is_ready() && !matches!(it.reason(), "Snapshotting" | "RemovingSnapshot"));
        pass.object_mut().status.get_or_insert_default().error_message = failure.map(Outcome::to_string);
        outcome
    }

    fn mode(&self, snapshot: &VirtualMachineSnapshot) -> Result<Mode, String> {
        Policy::mode_without_guest(snapshot)
    }

    fn measure(&self, snapshots: impl Iterator<Item = VirtualMachineSnapshot>, gauges: &mut Gauges) {
        let mut by_machine = BTreeMap::<String, usize>::new();
        snapshots
            .for_each(|snapshot| *by_machine.entry(snapshot.spec.virtual_machine_name).or_default() += 1);
        metrics::count(gauges, "virtual_machine_snapshot", by_machine.values().sum());
        for (name, count) in by_machine {
            let help = "Number of snapshot objects of a virtual machine.";
            gauges.add(
                "kubemox_virtual_machine_snapshots",
                help,
                &[("name", &name), ("namespace", "")],
                count as f64,
            );
        }
    }
}

impl Snapshots {
    async fn bring_about(&self, pass: &mut Pass<VirtualMachineSnapshot>, expired: bool) -> Result<Outcome> {
        let name = name_in_proxmox(pass.object())?;
        let (mut tracker, guest) = self.find_guest(pass).await?;
        let (session, at) = (tracker.session.clone(), &guest.at);
        // The description is the proof that this very object took the snapshot.
        let proof = format!("proxmox-operator: snapshot={}", pass.object().uid().unwrap_or_default());
        if let Some(outcome) = guest::busy(&session.client, &guest).await? {
            return Ok(outcome);
        }
        let existing = session.client.snapshot(at, &name).await.context("Listing snapshots")?;
        let phase = match (existing, expired) {
            (Some(snapshot), true)
                if snapshot.description.as_deref().is_some_and(|text| text.contains(&proof)) =>
            {
                pass.confirm().await?;
                let (action, call) =
                    (format!("remove snapshot {name} of {at}"), session.client.delete_snapshot(at, &name));
                let started = tracker.start(pass, Work::RemovingSnapshot, action, call).await?;
                return Ok(started.outcome().unwrap_or_else(removed));
            }
            (_, true) => REMOVED,
            (Some(snapshot), false) if snapshot.snapstate.is_some() => {
                bail!(Outcome::stalled(
                    "SnapshotIncomplete",
                    format!("Snapshot {name} of {at} was cut short; remove it in Proxmox")
                ))
            }
            (Some(_), false) => CREATED,
            (None, false) => {
                let (action, call) = (
                    format!("take snapshot {name} of {at}"),
                    session.client.take_snapshot(at, &name, &proof),
                );
                let started = tracker.start(pass, Work::Snapshotting, action, call).await?;
                return Ok(started.outcome().unwrap_or(Work::Snapshotting.under_way(None)));
            }
        };
        pass.settle(&mut tracker)?;
        // No pass looks at the record once the phase is stored, so the finished task must leave it first.
        pass.checkpoint().await?;
        let status = pass.object_mut().status.get_or_insert_default();
        (status.status, status.snapshot_name) = (Some(phase.to_owned()), Some(name));
        Ok(if expired { removed() } else { taken(pass) })
    }

    async fn find_guest(&self, pass: &mut Pass<VirtualMachineSnapshot>) -> Result<(Tracker, Guest)> {
        let name = pass.object().spec.virtual_machine_name.clone();
        let Some(machine) = pass.get_cluster_scoped::<VirtualMachine>(&name).await? else {
            let message =
                format!("VirtualMachine {name} does not exist; create it or correct spec.virtualMachineName");
            bail!(Outcome::waiting("VirtualMachineNotFound", message));
        };
        let session = self.0.sessions.resolve_for(pass, &machine).await?;
        let connection = machine.spec.connection_ref.clone().unwrap_or_default().name;
        if pass
            .object()
            .spec
            .connection_ref
            .as_ref()
            .is_some_and(|own| !own.name.is_empty() && own.name != connection)
        {
            let message = format!(
                "spec.connectionRef is not the connection of VirtualMachine {name}; make it {connection:?}"
            );
            bail!(Outcome::stalled("InvalidSpec", message));
        }
        // Snapshots go with their guest, so the object goes with the VirtualMachine.
        if pass.object().owner_references().is_empty() {
            let owner = machine
                .controller_owner_ref(&())
                .map(|owner| OwnerReference { block_owner_deletion: None, ..owner });
            pass.object_mut().owner_references_mut().extend(owner);
        }
        let mut tracker = Tracker::new(session, &self.0.settings);
        if let Followed::Running(outcome) | Followed::Failed(outcome) = tracker.follow(pass).await? {
            bail!(outcome);
        }
        let identity = Identity::of(&machine, self.0.cluster_id(pass.client()).await?);
        let unfinished = Record::of(&machine).new;
        match guest::find(pass.client(), tracker.client(), &identity).await? {
            Found::Ours(guest, Proof::Marked | Proof::Inherited) if !unfinished => Ok((tracker, *guest)),
            _ => bail!(Outcome::waiting(
                "WaitingForGuest",
                format!("VirtualMachine {name} has no finished guest of its own yet")
            )),
        }
    }
}

pub fn is_expired(snapshot: &VirtualMachineSnapshot) -> bool {
    snapshot.annotations().get(EXPIRED).is_some_and(|value| value == "true")
}

/// The same on every attempt, so that a retry finds the snapshot instead of taking another.
fn name_in_proxmox(snapshot: &VirtualMachineSnapshot) -> Result<String, Outcome> {
    let taken_as = snapshot.status.as_ref().and_then(|status| given(&status.snapshot_name));
    let name = taken_as.or(given(&snapshot.spec.snapshot_name)).map_or_else(
        || {
            snapshot
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default()
                .strftime("snapshot_%Y_%m_%dT%H_%M_%S")
                .to_string()
        },
        str::to_owned,
    );
    let mut problems = Problems::default();
    let well_formed = (2..=40).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && is_made_of(&name, "_-");
    problems.require(
        well_formed && !matches!(name.to_lowercase().as_str(), "current" | "pending"),
        "spec.snapshotName must be 2 to 40 letters, digits, '_' and '-', start with a letter, and not be current or pending",
    );
    problems.or(name)
}

fn taken(pass: &mut Pass<VirtualMachineSnapshot>) -> Outcome {
    let snapshot = pass.object();
    let names = (
        snapshot.status.as_ref().and_then(|status| given(&status.snapshot_name)),
        given(&snapshot.spec.snapshot_name),
    );
    if matches!(names, (Some(taken), Some(wanted)) if taken != wanted) {
        let message = "spec.snapshotName has changed since the snapshot was taken; create another object for another one";
        pass.set_condition("SpecHonoured", false, "OnlyAtCreation", message);
    }
    Outcome::ready(CREATED, "The snapshot was taken")
}

fn removed() -> Outcome {
    Outcome::ready(REMOVED, "The snapshot has expired, and none that this object took is left")
}
