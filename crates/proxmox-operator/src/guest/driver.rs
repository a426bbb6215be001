//! Reconciles a guest's object: follow the running task, then observe, plan, act and report.

use std::marker::PhantomData;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::api::ObjectMeta;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use super::act::{self, Acted};
use super::identity::{Identity, RECONNECTABLE};
use super::object::GuestObject;
use super::{observe, plan, report};
use crate::api::GuestStatus;
use crate::connection::Proxmox;
use crate::deletion;
use crate::policy::Policy;
use crate::problems::ensure_readable;
use crate::task::{Record, SOON, Work, explain};

/// How often one pass looks again after a change that took effect at once.
const MOST_ROUNDS: usize = 10;

pub fn controller<K: GuestObject>(proxmox: &Arc<Proxmox>, finalizer: &'static str) -> Controller {
    let controller = Controller::new(Guests::<K> { proxmox: proxmox.clone(), kind: PhantomData })
        .finalizer(finalizer)
        .wake_on("ProxmoxConnection", &["/spec", "/status/conditions", "/status/version"])
        .mirror_ready("Available")
        .conditions(&["SpecHonoured"])
        .transient_conditions(&["Deleting", "RebootPending", RECONNECTABLE]);
    if K::IS_TEMPLATE {
        // kubemox's CRD prints the type of the first condition.
        return controller.condition_order(&["Deleting", "Reconciling", "Stalled", "Available"]);
    }
    controller.poll_every(proxmox.settings.poll_interval).resync_every(report::LONGEST_PAUSE)
}

struct Guests<K> {
    proxmox: Arc<Proxmox>,
    kind: PhantomData<K>,
}

#[async_trait]
impl<K: GuestObject> Reconciler for Guests<K> {
    type Object = K;

    async fn reconcile(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        pass.object_mut().recover_record()?;
        let result = self.converge(pass).await;
        pass.object_mut().copy_record_to_status();
        explain(result)
    }

    async fn cleanup(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        pass.set_condition("Deleting", None, "Deleting", "The object is being deleted");
        pass.object_mut().recover_record()?;
        explain(self.destroy(pass).await)
    }

    fn wants_finalizer(&self, object: &K) -> bool {
        Policy::of(object).is_ok_and(Policy::manages)
    }

    fn mode(&self, object: &K) -> Result<Mode, String> {
        Policy::of(object).map(Policy::mode)
    }

    fn parent_mode(&self, parent: &ObjectMeta) -> Result<Mode, String> {
        Policy::mode_of_parent(parent)
    }

    async fn poll(&self) -> Vec<String> {
        self.proxmox.sessions.poll(K::KIND).await
    }

    fn measure(&self, objects: impl Iterator<Item = K>, gauges: &mut Gauges) {
        K::measure(objects, gauges);
    }
}

impl<K: GuestObject> Guests<K> {
    async fn converge(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        let settings = &self.proxmox.settings;
        let mut wanted = K::wanted(pass, settings).await?;
        wanted.recreate_after = if wanted.set.is_some() { Duration::ZERO } else { settings.recreate_after };
        let mut tracker = self.proxmox.tracker(pass, pass.object().basics().connection.clone()).await?;
        wanted.drained_nodes = tracker.session.drained_nodes();
        let mut finished = match act::follow(pass, &mut tracker).await? {
            ControlFlow::Continue(finished) => finished,
            ControlFlow::Break(outcome) => return Ok(outcome),
        };
        for _ in 0..MOST_ROUNDS {
            let identity = self.identity(pass).await?;
            let observed = match observe::guest(pass, tracker.client(), &identity, &wanted).await {
                Ok(observed) => observed,
                Err(error) => return report::unreadable(pass, &tracker.session, &identity, error).await,
            };
            let plan = plan::plan(&wanted, &identity, &observed, Record::of(pass.object()), finished.take());
            let outcome = match act::take_step(pass, &mut tracker, &plan).await {
                Ok(Acted::Changed) => continue,
                Ok(Acted::Nothing) => Ok(plan.outcome.clone()),
                Ok(Acted::Waiting(outcome)) => Ok(outcome),
                Err(error) => Err(error),
            };
            return report::report(pass, &tracker.session, &wanted, &observed, &plan, outcome).await;
        }
        Ok(Work::Updating.under_way(None))
    }

    async fn destroy(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        if let Some(outcome) = self.reason_not_to_destroy(pass).await? {
            return Ok(outcome);
        }
        let mut tracker = self.proxmox.tracker(pass, pass.object().basics().connection.clone()).await?;
        // An image that is still being pulled is no reason to wait.
        Record::edit(pass.object_mut(), |record| {
            drop(record.task.take_if(|task| task.work == Work::Pulling))
        })?;
        if let ControlFlow::Break(outcome) = act::follow(pass, &mut tracker).await? {
            return Ok(outcome);
        }
        let identity = self.identity(pass).await?;
        for _ in 0..MOST_ROUNDS {
            let remains = observe::remains(pass, tracker.client(), &identity).await?;
            let plan = plan::deletion(&identity, &remains, pass.object().basics().shutdown_timeout);
            match act::take_step(pass, &mut tracker, &plan).await? {
                Acted::Changed => {}
                Acted::Nothing => return Ok(plan.outcome),
                Acted::Waiting(outcome) => return Ok(outcome),
            }
        }
        Ok(Work::Destroying.under_way(None).recheck_after(SOON))
    }

    /// What is known without asking Proxmox, so that an object can go while its connection does not work.
    async fn reason_not_to_destroy(&self, pass: &mut Pass<K>) -> Result<Option<Outcome>> {
        ensure_readable(pass, &["spec.deletionProtection", "spec.connectionRef"])?;
        let object = pass.object();
        if !self.wants_finalizer(object) {
            let message = "The reconcile-mode annotation holds this object; remove it to delete the guest, or \
                remove the finalizer to keep the guest";
            return Ok(Some(Outcome::stalled("DeletionHeld", message)));
        }
        if object.basics().protected {
            return Ok(Some(Outcome::ready(
                "Deleted",
                "The guest stays, since spec.deletionProtection is set",
            )));
        }
        // A VMID is recorded before any guest is made.
        if Record::of(object).vmid.or(object.basics().status.and_then(GuestStatus::vmid)).is_none() {
            return Ok(Some(Outcome::ready("Deleted", "The object never had a guest")));
        }
        let connection = object.basics().connection.clone();
        deletion::objection(pass, connection.as_ref(), "guest").await
    }

    async fn identity(&self, pass: &Pass<K>) -> Result<Identity> {
        Ok(Identity::of(pass.object(), self.proxmox.cluster_id(pass.client()).await?))
    }
}
