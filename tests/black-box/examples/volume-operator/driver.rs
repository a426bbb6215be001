//! One pass over a Volume: observe, plan, act, report.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use kube::ResourceExt;
use reconcile_core::operation::{Followed, Started, Step};
use reconcile_core::{Outcome, Pass, Reconciler, async_trait};

use crate::api::Volume;
use crate::array::Array;
use crate::plan::{Plan, plan};

const REQUEST_LIFETIME: Duration = Duration::from_secs(30);

pub struct Volumes {
    pub array: Array,
}

#[async_trait]
impl Reconciler for Volumes {
    type Object = Volume;

    async fn reconcile(&self, pass: &mut Pass<Volume>) -> Result<Outcome> {
        let mut jobs = self.array.clone();
        if let Some(outcome) = await_earlier(pass, &mut jobs).await? {
            return Ok(outcome);
        }
        let name = volume_name(pass.object())?;
        let size = self.array.size(&name).await?;

        match plan(&pass.object().spec, size) {
            Plan::Refuse { problem } => Ok(Outcome::stalled("InvalidSpec", problem)),
            Plan::Provision { gibibytes } => {
                let expires = SystemTime::now() + REQUEST_LIFETIME;
                let step = Step::once(format!("provision {gibibytes} GiB"), expires);
                let call = async { self.array.provision(&name, gibibytes, expires).await.map(Some) };
                Ok(report(pass.start(&mut jobs, step, call).await?))
            }
            Plan::Nothing => {
                pass.settle(&mut jobs)?;
                Ok(Outcome::ready("Provisioned", format!("The volume is {name}")))
            }
        }
    }

    async fn cleanup(&self, pass: &mut Pass<Volume>) -> Result<Outcome> {
        let mut jobs = self.array.clone();
        if let Some(outcome) = await_earlier(pass, &mut jobs).await? {
            return Ok(outcome);
        }
        let name = volume_name(pass.object())?;
        if self.array.size(&name).await?.is_none() {
            return Ok(Outcome::ready("Destroyed", "The volume is gone"));
        }
        let call = async { self.array.destroy(&name).await.map(Some) };
        Ok(report(pass.start(&mut jobs, Step::repeatable("destroy the volume"), call).await?))
    }
}

/// The outcome to answer with while an earlier request can still change the volume.
async fn await_earlier(pass: &mut Pass<Volume>, jobs: &mut Array) -> Result<Option<Outcome>> {
    match pass.follow(jobs).await? {
        Followed::Running(outcome) | Followed::Failed(outcome) => Ok(Some(outcome)),
        Followed::Idle | Followed::Succeeded(_) => pass.await_unanswered(jobs).await,
    }
}

/// No other object has this UID, so a volume of this name is this object's to destroy.
fn volume_name(volume: &Volume) -> Result<String> {
    volume.uid().context("The object has no UID")
}

fn report(started: Started) -> Outcome {
    started.outcome().unwrap_or_else(|| Outcome::waiting("Working", "The volume has yet to change"))
}
