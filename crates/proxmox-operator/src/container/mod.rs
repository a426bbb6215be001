//! Reconciles a Container: follow the running task, find the guest, then create it or bring it in line.

mod converge;
mod create;
mod image;
mod plan;
mod wanted;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Mode, Outcome, Pass, Reconciler, async_trait};

use self::wanted::Wanted;
use crate::api::{Container, GuestStatus};
use crate::connection::Sessions;
use crate::guest::{self, ClusterId, Found, Identity, Policy, Record, Steward};
use crate::pve::GuestKind;
use crate::settings::Settings;

pub fn controller(sessions: Arc<Sessions>, settings: &Settings) -> Controller {
    let cluster = ClusterId::new(settings.cluster_id.clone());
    Controller::new(Containers { sessions, cluster, copy_task_logs: settings.enable_task_logs })
        .finalizer("container.proxmox.alperen.cloud/finalizer")
        .mirror_ready("Available")
        .poll_every(settings.poll_interval)
        // A pass costs three calls, and the poll notices nearly every change sooner.
        .resync_every(Duration::from_secs(1800))
}

struct Containers {
    sessions: Arc<Sessions>,
    cluster: ClusterId,
    copy_task_logs: bool,
}

#[async_trait]
impl Reconciler for Containers {
    type Object = Container;

    async fn reconcile(&self, pass: &mut Pass<Container>) -> Result<Outcome> {
        guest::explain(self.bring_about(pass).await)
    }

    async fn cleanup(&self, pass: &mut Pass<Container>) -> Result<Outcome> {
        pass.set_condition("Deleting", None, "Deleting", "The object is being deleted");
        guest::explain(self.let_go(pass).await)
    }

    fn wants_finalizer(&self, container: &Container) -> bool {
        Policy::of(container).is_ok_and(Policy::manages)
    }

    fn mode(&self, container: &Container) -> Result<Mode, String> {
        Policy::of(container).map(Policy::mode)
    }

    async fn poll(&self) -> Vec<String> {
        self.sessions.poll().await
    }
}

impl Containers {
    async fn bring_about(&self, pass: &mut Pass<Container>) -> Result<Outcome> {
        let wanted = Wanted::validate(pass.object())?;
        let mut steward = self.steward(pass).await?;
        let finished = steward.follow_task(pass).await?;
        match steward.locate(pass).await? {
            Found::Ours(guest, proof) => {
                converge::run(pass, &mut steward, &wanted, *guest, proof, finished).await
            }
            Found::Namesakes(conflict) => {
                converge::lose_sight(pass);
                Ok(conflict.recheck_after(Duration::from_secs(60)))
            }
            Found::Nothing => {
                converge::lose_sight(pass);
                create::run(pass, &mut steward, &wanted).await
            }
        }
    }

    async fn let_go(&self, pass: &mut Pass<Container>) -> Result<Outcome> {
        let container = pass.object();
        let decisive = ["spec.deletionProtection", "spec.connectionRef"];
        if let Some(field) =
            pass.unreadable_fields().iter().find(|field| decisive.iter().any(|d| field.starts_with(d)))
        {
            return Ok(Outcome::stalled(
                "InvalidSpec",
                format!("{field} decides the guest's fate and cannot be read; correct it"),
            ));
        }
        if !self.wants_finalizer(container) {
            let message = "The reconcile-mode annotation holds this object; remove it to delete the guest, or remove the finalizer to keep it";
            return Ok(Outcome::stalled("DeletionHeld", message));
        }
        if container.spec.deletion_protection {
            return Ok(Outcome::ready("Deleted", "The guest stays, since spec.deletionProtection is set"));
        }
        // A VMID is recorded before any guest is made, so an object without one needs no working connection to go.
        if Record::of(container).vmid.or(guest_status(container).and_then(GuestStatus::vmid)).is_none() {
            return Ok(Outcome::ready("Deleted", "The object never had a guest"));
        }
        self.steward(pass).await?.clean_up(pass).await
    }

    async fn steward(&self, pass: &mut Pass<Container>) -> Result<Steward> {
        let session = self.sessions.resolve(pass, pass.object().spec.connection_ref.clone()).await?;
        let (cluster, container) = (self.cluster.get(pass.client()).await?, pass.object());
        let identity = Identity::of(
            container,
            cluster,
            GuestKind::Container,
            &container.spec.name,
            guest_status(container),
        );
        Ok(Steward { session, identity, record: Record::of(container), copy_task_logs: self.copy_task_logs })
    }
}

fn guest_status(container: &Container) -> Option<&GuestStatus> {
    container.status.as_ref()?.status.as_ref()
}
