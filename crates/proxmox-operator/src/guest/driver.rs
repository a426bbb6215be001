//! Reconciles a guest's object: follow the running task, find the guest, then create it or bring it in line.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::api::ObjectMeta;
use reconcile_core::{Controller, Gauges, Mode, Outcome, Pass, Reconciler, async_trait};

use super::{Found, GuestObject, Identity, Steward, converge, create, status};
use crate::api::GuestStatus;
use crate::connection::Proxmox;
use crate::deletion;
use crate::policy::Policy;
use crate::problems::ensure_readable;
use crate::task::{Record, explain};

pub fn controller<K: GuestObject>(proxmox: &Arc<Proxmox>, finalizer: &'static str) -> Controller {
    let controller = Controller::new(Guests::<K> { proxmox: proxmox.clone(), kind: PhantomData })
        .finalizer(finalizer)
        .mirror_ready("Available");
    if K::IS_TEMPLATE {
        // kubemox's CRD prints the type of the first condition.
        return controller.condition_order(&["Deleting", "Reconciling", "Stalled", "Available"]);
    }
    controller.poll_every(proxmox.settings.poll_interval).resync_every(converge::LONGEST_RESYNC)
}

struct Guests<K> {
    proxmox: Arc<Proxmox>,
    kind: PhantomData<K>,
}

#[async_trait]
impl<K: GuestObject> Reconciler for Guests<K> {
    type Object = K;

    async fn reconcile(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        explain(self.bring_about(pass).await)
    }

    async fn cleanup(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        pass.set_condition("Deleting", None, "Deleting", "The object is being deleted");
        explain(self.let_go(pass).await)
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
    async fn bring_about(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        let wanted = K::wanted(pass, &self.proxmox.settings).await?;
        let mut steward = self.steward(pass).await?;
        let finished = steward.tracker.follow_task(pass).await?;
        match steward.locate(pass).await? {
            Found::Ours(guest, proof) => {
                converge::run(pass, &mut steward, &wanted, *guest, proof, finished).await
            }
            Found::Namesakes(conflict) => {
                status::lose_sight(pass);
                Ok(conflict.recheck_after(Duration::from_secs(60)))
            }
            Found::Nothing => {
                status::lose_sight(pass);
                create::run(pass, &mut steward, &wanted).await
            }
        }
    }

    async fn let_go(&self, pass: &mut Pass<K>) -> Result<Outcome> {
        ensure_readable(pass, &["spec.deletionProtection", "spec.connectionRef"])?;
        let object = pass.object();
        if !self.wants_finalizer(object) {
            let message = "The reconcile-mode annotation holds this object; remove it to delete the guest, or \
                remove the finalizer to keep the guest";
            return Ok(Outcome::stalled("DeletionHeld", message));
        }
        if object.basics().protected {
            return Ok(Outcome::ready("Deleted", "The guest stays, since spec.deletionProtection is set"));
        }
        // A VMID is recorded before any guest is made, so an object without one needs no working connection to go.
        if Record::of(object).vmid.or(object.basics().status.and_then(GuestStatus::vmid)).is_none() {
            return Ok(Outcome::ready("Deleted", "The object never had a guest"));
        }
        let connection = object.basics().connection.clone();
        if let Some(objection) = deletion::objection(pass, connection.as_ref(), "guest").await? {
            return Ok(objection);
        }
        self.steward(pass).await?.clean_up(pass).await
    }

    async fn steward(&self, pass: &mut Pass<K>) -> Result<Steward> {
        let tracker = self.proxmox.tracker(pass, pass.object().basics().connection.clone()).await?;
        let cluster = self.proxmox.cluster_id(pass.client()).await?;
        Ok(Steward { tracker, identity: Identity::of(pass.object(), cluster) })
    }
}
