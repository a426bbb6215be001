//! Reconciles a VirtualMachineSet. It only writes VirtualMachines, which do the work in Proxmox.

mod health;
mod inheritance;
mod members;
mod observe;
mod placement;
mod plan;
mod report;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::ResourceExt;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use self::observe::{Observed, observe};
use self::plan::{Action, plan};
use crate::api::VirtualMachineSet;
use crate::connection::Proxmox;
use crate::policy::Policy;
use crate::problems::ensure_readable;
use crate::task::explain;
use crate::{api_error, deletion, metrics};

/// The set's own write to a member does not wake it, and the member may have nothing new to report.
const AFTER_A_WRITE: Duration = Duration::from_millis(250);

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Sets(proxmox.clone()))
        .finalizer("virtualmachineset.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
        .transient_conditions(&["Deleting", "ScalingDown", "RebootPending", "SpecHonoured"])
        // kubemox's CRD prints the type of the first condition.
        .condition_order(&["Deleting", "ScalingDown", "Reconciling", "Stalled", "Available"])
}

struct Sets(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Sets {
    type Object = VirtualMachineSet;

    async fn reconcile(&self, pass: &mut Pass<VirtualMachineSet>) -> Result<Outcome> {
        let wanted = members::validate(pass.object())?;
        let mut observed = observe(pass, wanted.members, &wanted.nodes).await?;
        let placed = self.place(pass, &wanted.nodes, &mut observed).await;
        let actions = plan(pass.object(), &observed, wanted.max_unavailable);
        let acted = act(pass, &observed, actions).await;
        let outcome = report::report(pass, &observed, wanted.max_unavailable);
        explain(
            placed
                .and(acted)
                .map(|changed| if changed { outcome.recheck_after(AFTER_A_WRITE) } else { outcome }),
        )
    }

    async fn cleanup(&self, pass: &mut Pass<VirtualMachineSet>) -> Result<Outcome> {
        pass.set_condition("Deleting", None, "Deleting", "The object is being deleted");
        if pass.object().finalizers().iter().any(|finalizer| finalizer == "orphan") {
            let message = "The VirtualMachines stay, since the deletion orphans them";
            return Ok(Outcome::ready("Deleted", message));
        }
        ensure_readable(pass, &["spec.deletionProtection"])?;
        let observed = match observe(pass, Vec::new(), &[]).await {
            // The members went with their CRD.
            Err(error) if api_error::is_not_served(&error) => Observed::default(),
            observed => observed?,
        };
        if observed.surplus.is_empty() {
            return Ok(Outcome::ready("Deleted", "The VirtualMachines are gone"));
        }
        if plan::destroys_guests(pass.object(), &observed) {
            let connection = pass.object().spec.connection_ref.clone();
            // The members read the set's own `keep`, and must go before it does.
            let objection = deletion::objection(pass, connection.as_ref(), "guests").await?;
            if let Some(stranded) = objection.filter(|outcome| !outcome.is_ready()) {
                return Ok(stranded);
            }
        }
        let actions = plan(pass.object(), &observed, 0);
        act(pass, &observed, actions).await?;
        Ok(Outcome::waiting("Deleting", report::still_to_go(&observed.surplus)))
    }

    fn mode(&self, set: &VirtualMachineSet) -> Result<Mode, String> {
        Policy::mode_without_guest(set)
    }

    fn measure(&self, sets: impl Iterator<Item = VirtualMachineSet>, gauges: &mut Gauges) {
        metrics::describe(gauges, "virtual_machine_set", sets, |set| {
            let hardware = set.spec.template.clone().unwrap_or_default().hardware;
            [
                ("cpu_cores", hardware.cores),
                ("memory", hardware.memory),
                ("replicas", Some(set.spec.replicas)),
            ]
        });
    }
}

impl Sets {
    /// Gives the missing members a node, if the set lists several. Those that get none are not created.
    async fn place(
        &self,
        pass: &mut Pass<VirtualMachineSet>,
        listed: &[String],
        observed: &mut Observed,
    ) -> Result<()> {
        if listed.is_empty() || observed.missing.is_empty() {
            return Ok(());
        }
        let session = self.0.sessions.resolve(pass, pass.object().spec.connection_ref.clone()).await?;
        let nodes = session.client.nodes().await.context("Listing nodes")?;
        let guests = session.client.guests().await.context("Listing guests")?;
        let occupied = observed.members.iter().map(|member| health::node(&member.live)).collect();
        let cluster = placement::Cluster { nodes: &nodes, guests: &guests, occupied };
        let names: Vec<_> = observed.missing.iter().map(ResourceExt::name_any).collect();
        let mib = pass.object().spec.template.as_ref().and_then(|template| template.hardware.memory);
        let drained = session.drained_nodes();
        let listed: Vec<_> = listed.iter().filter(|node| !drained.contains(*node)).cloned().collect();
        let chosen = placement::place(
            &listed,
            &cluster,
            &names,
            mib.unwrap_or(0).unsigned_abs().saturating_mul(1 << 20),
        )?;
        for (member, node) in observed.missing.iter_mut().zip(chosen) {
            *member = members::on_node(member.clone(), &node);
        }
        Ok(())
    }
}

/// Returns whether a member has changed. One that cannot be written does not hold up the others.
async fn act(pass: &mut Pass<VirtualMachineSet>, observed: &Observed, actions: Vec<Action>) -> Result<bool> {
    if actions.iter().any(|action| matches!(action, Action::Update(_) | Action::Delete(_))) {
        pass.confirm().await?;
    }
    let mut changed = false;
    let mut first_error = None;
    for action in actions {
        let description = action.to_string();
        let written = match action {
            Action::Create(member) | Action::Update(member) => pass.apply(member).await,
            Action::TakeBack(member) => pass.create(member).await,
            Action::Inherit { member, patch } => pass.amend(&member, description, patch).await,
            Action::Delete(member) => pass.delete(&member).await.map(|()| member),
        };
        match written {
            Ok(member) => {
                changed |= member.resource_version().is_some_and(|it| !observed.versions.contains(&it))
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    first_error.map_or(Ok(changed), Err)
}
