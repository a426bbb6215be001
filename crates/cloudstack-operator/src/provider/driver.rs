//! How each pass of the provider begins and ends, whatever its kind.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Object, Outcome, Pass, Reconciler, async_trait};

use super::capc::{self, Capc};
use crate::capi::{self, Cluster};
use crate::outcomes;

/// How long something that was ready stays so while CloudStack does not answer.
const PATIENCE: Duration = Duration::from_secs(300);
/// Nothing tells of a quota that was raised or an offering that was added.
const STALL_RECHECK: Duration = Duration::from_secs(60);

/// Like a [`Reconciler`] that runs only while CAPC does not, and while its object's Cluster is not paused. It adds its
/// finalizer itself.
#[async_trait]
pub trait Driver: Send + Sync + 'static {
    type Object: Object;

    async fn reconcile(&self, pass: &mut Pass<Self::Object>, cluster: &Cluster) -> Result<Outcome>;

    async fn cleanup(&self, _pass: &mut Pass<Self::Object>, _cluster: &Cluster) -> Result<Outcome> {
        Ok(Outcome::ready("Deleted", "Nothing was made"))
    }

    async fn abandon(&self, _pass: &mut Pass<Self::Object>) -> Result<Outcome> {
        Ok(Outcome::ready("Abandoned", "What was made in CloudStack stays"))
    }

    /// Runs first in each pass, and answers for an object that needs no Cluster.
    async fn answer_early(&self, _pass: &mut Pass<Self::Object>) -> Result<Option<Outcome>> {
        Ok(None)
    }

    /// Runs in place of `reconcile` while the object is paused.
    async fn pause(&self, _pass: &mut Pass<Self::Object>) -> Result<()> {
        Ok(())
    }

    async fn poll(&self) -> Vec<String> {
        Vec::new()
    }
}

/// The choices that all of the provider's kinds make alike.
pub fn controller(capc: &Arc<Capc>, driver: impl Driver) -> Controller {
    Controller::new(Gated { capc: capc.clone(), driver })
        .conditions(&["Paused"])
        .wake_on("Cluster", &["/spec/paused", "/spec/infrastructureRef"])
        .wake_on("CloudStackMachine", &["/spec"])
}

struct Gated<D> {
    capc: Arc<Capc>,
    driver: D,
}

#[async_trait]
impl<D: Driver> Reconciler for Gated<D> {
    type Object = D::Object;

    async fn reconcile(&self, pass: &mut Pass<D::Object>) -> Result<Outcome> {
        self.run(pass).await
    }

    async fn cleanup(&self, pass: &mut Pass<D::Object>) -> Result<Outcome> {
        self.run(pass).await
    }

    async fn abandon(&self, pass: &mut Pass<D::Object>) -> Result<Outcome> {
        self.driver.abandon(pass).await
    }

    fn wants_finalizer(&self, _: &D::Object) -> bool {
        false
    }

    async fn poll(&self) -> Vec<String> {
        self.driver.poll().await
    }
}

impl<D: Driver> Gated<D> {
    async fn run(&self, pass: &mut Pass<D::Object>) -> Result<Outcome> {
        if let Some(outcome) = self.driver.answer_early(pass).await? {
            return Ok(outcome);
        }
        if let Some(namespace) = self.capc.running_in(pass.client()).await? {
            let message = format!(
                "CAPC holds the Lease {namespace}/{}, so this provider changes nothing; scale CAPC down to take over",
                capc::LEASE
            );
            pass.warn("CAPCRunning", message);
            return Ok(Outcome::ignored().recheck_after(Duration::from_secs(10)));
        }
        let cluster = capi::cluster_of(pass).await?;
        let is_deleting = capi::is_deleting(pass.object());
        if let Some(paused) = cluster.paused {
            pass.set_condition("Paused", true, "Paused", paused.to_string());
            if !is_deleting {
                self.driver.pause(pass).await?;
            }
            return Ok(paused);
        }
        pass.set_condition("Paused", false, "NotPaused", "");
        let answer = match is_deleting {
            true => self.driver.cleanup(pass, &cluster).await,
            false => self.driver.reconcile(pass, &cluster).await,
        };
        answer.or_else(explain)
    }
}

/// Gives a failure its reason. One that may pass leaves a running machine ready, or Cluster API would replace it.
fn explain(error: anyhow::Error) -> Result<Outcome> {
    let outcome = outcomes::explain(error)?;
    Ok(match outcome.reason() {
        "CloudStackUnreachable" | "CloudStackError" => outcome.keep_ready_for(PATIENCE),
        "Unauthorized" => outcome,
        _ => outcome.recheck_after(STALL_RECHECK),
    })
}
