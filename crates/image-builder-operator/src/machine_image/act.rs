//! Stores ids, and creates, adopts and deletes Jobs.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use super::start::{Next, Start};
use super::{origin, progress, rebuild, record, report};
use crate::api::{BuiltImage, MachineImage, Phase};

pub async fn restore_id(pass: &mut Pass<MachineImage>, built: BuiltImage) -> Result<Outcome> {
    let message = format!("spec.id was missing, and is {} again", built.id);
    if pass.approve_one(format!("set spec.id back to {}", built.id)) {
        origin::store(pass.object_mut(), built);
        pass.checkpoint().await?;
        report::readiness(pass.object_mut(), None);
    }
    // A rebuild may be under way, which the next pass looks at.
    Ok(Outcome::waiting("IdRestored", message).recheck_after(Duration::from_secs(1)))
}

pub async fn store_id(pass: &mut Pass<MachineImage>, built: BuiltImage) -> Result<Outcome> {
    report::phase(pass.object_mut(), Phase::Building);
    if !pass.approve_one("set spec.id") {
        return Ok(Outcome::waiting("Building", "The build is over, and its id is not stored"));
    }
    let old = pass.object().spec.id.clone();
    origin::store(pass.object_mut(), built);
    rebuild::mark_served(pass.object_mut());
    // Whoever sees `ready` may use the id at once, so the id is stored first.
    pass.checkpoint().await?;
    origin::refresh(pass.object_mut(), None);
    rebuild::refresh(pass.object_mut());
    if !old.is_empty() {
        pass.event("Rebuilt", format!("spec.id was {old}, and is now {}", pass.object().spec.id));
    }
    report::readiness(pass.object_mut(), None);
    Ok(report::at_rest(pass.object_mut(), None))
}

pub async fn start(pass: &mut Pass<MachineImage>, start: Start<'_>, deleted_jobs: i32) -> Result<Outcome> {
    if !start.delete.is_empty() || !matches!(start.then, Next::Report(_)) {
        // A build is costly, and the cached object may lack an id that was set a moment ago.
        pass.confirm().await?;
    }
    for job in start.delete {
        pass.delete(job).await?;
    }
    match start.then {
        Next::Report(outcome) => Ok(outcome),
        Next::Adopt(job) => {
            if pass.approve_one(format!("go on with Job {}", job.name_any())) {
                pass.reclaim(job).await?;
                begin(pass, job, deleted_jobs);
            }
            Ok(progress::starting(job).recheck_after(Duration::from_secs(1)))
        }
        Next::Create(desired) => {
            if !pass.approve_one(format!("create Job {}", desired.name_any())) {
                return Ok(progress::starting(&desired));
            }
            // A Job that has taken the name since it was read must not pass for ours.
            let job = pass.create_new(*desired).await?;
            pass.event("CreatingJob", format!("Created Job {}", job.name_any()));
            begin(pass, &job, deleted_jobs);
            Ok(progress::starting(&job))
        }
    }
}

fn begin(pass: &mut Pass<MachineImage>, job: &Job, deleted_jobs: i32) {
    record::begin(pass.object_mut(), job, deleted_jobs);
    report::phase(pass.object_mut(), Phase::Building);
}
