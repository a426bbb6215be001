//! Reconciles a MachineImage: follow the Job that it has recorded, store the id that this reports, or start a build.

mod act;
pub mod catalog;
mod decide;
mod job;
mod likeness;
mod observe;
mod origin;
mod progress;
mod rebuild;
mod record;
mod report;
mod start;
mod termination;
mod validate;
mod verdict;

use std::num::NonZeroUsize;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};
use tokio::sync::Mutex;

use self::decide::Step;
use self::record::Recorded;
use self::start::Next;
use crate::api::MachineImage;
use crate::takeover;

pub fn controller(builds_per_namespace: NonZeroUsize) -> Controller {
    Controller::new(MachineImages { builds_per_namespace, counting: Mutex::new(()) })
}

struct MachineImages {
    builds_per_namespace: NonZeroUsize,
    /// Held from counting the builds until the next has started, so that two workers cannot take the last place.
    counting: Mutex<()>,
}

#[async_trait]
impl Reconciler for MachineImages {
    type Object = MachineImage;

    async fn reconcile(&self, pass: &mut Pass<MachineImage>) -> Result<Outcome> {
        let stored = pass.object_mut().status_mut().clone();
        let is_held = takeover::is_held(pass, stored.held_since_takeover, &stored.reported);
        pass.object_mut().status_mut().held_since_takeover = Some(is_held);
        if pass.object().spec.id.is_empty() {
            // First, so that no error below can leave an image ready without an id.
            pass.object_mut().status_mut().ready = Some(false);
        }

        let recorded = observe::recorded(pass).await?;
        let job = recorded.job.as_ref();
        let image = pass.object_mut();
        record::refresh(image, &recorded);
        report::readiness(image, job);
        if is_held && decide::was_left_undone(image, job) {
            let held = takeover::held(image, "give the image an id");
            pass.note(held.to_string());
            return Ok(held);
        }
        image.status_mut().held_since_takeover = Some(false);

        match decide::next_step(image, &recorded, Timestamp::now())? {
            Step::Rest => Ok(report::at_rest(image, job)),
            Step::Report(phase, outcome) => {
                report::phase(image, phase);
                for (reason, message) in report::warnings(image, &outcome) {
                    pass.warn(reason, message);
                }
                Ok(outcome)
            }
            Step::Restore(built) => act::restore_id(pass, built).await,
            Step::Store(built) => act::store_id(pass, built).await,
            Step::Start { deleted_jobs } => self.start_build(pass, &recorded, deleted_jobs).await,
        }
    }
}

impl MachineImages {
    async fn start_build(
        &self,
        pass: &mut Pass<MachineImage>,
        recorded: &Recorded,
        deleted_jobs: i32,
    ) -> Result<Outcome> {
        validate::build(&pass.object().spec)?;
        let candidates = observe::candidates(pass).await?;
        let start = start::plan(pass.object(), recorded, &candidates);
        if !matches!(start.then, Next::Create(_)) || !start::has_to_queue(pass.object()) {
            return act::start(pass, start, deleted_jobs).await;
        }

        let _counting = self.counting.lock().await;
        let running = observe::running_builds(pass, self.builds_per_namespace.get()).await?;
        match start::queued(&running, self.builds_per_namespace) {
            Some(outcome) => Ok(outcome),
            None => act::start(pass, start, deleted_jobs).await,
        }
    }
}
