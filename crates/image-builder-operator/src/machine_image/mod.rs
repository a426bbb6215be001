//! Reconciles a MachineImage: find or start its Job, follow it, and store the id that it reports.

pub mod catalog;
mod job;
mod origin;
mod progress;
mod rebuild;
mod termination;
mod validate;

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::job::State;
use crate::api::{MachineImage, MachineImageStatus, Phase};
use crate::reference;

pub fn controller() -> Controller {
    Controller::new(MachineImages)
}

struct MachineImages;

#[async_trait]
impl Reconciler for MachineImages {
    type Object = MachineImage;

    async fn reconcile(&self, pass: &mut Pass<MachineImage>) -> Result<Outcome> {
        if let Some(request) = rebuild::requested(pass.object()).cloned() {
            accept_rebuild(pass, request).await?;
        }
        if pass.object().spec.id.is_empty() {
            // First, so that no error below can leave an image ready without an id.
            status(pass).ready = Some(false);
        }
        let job = find_job(pass).await?;
        if let Some(job) = &job {
            reference::point(&mut status(pass).job_ref, job);
        }

        if pass.object().spec.id.is_empty() {
            let Some(job) = &job else { return start_build(pass).await };
            let id = follow_build(pass, job).await?;
            origin::store(pass.object_mut(), id);
            // Whoever sees `ready` may use the id at once, so the id is stored first.
            pass.checkpoint().await?;
            if pass.is_dry_run() {
                return Ok(Outcome::waiting("Building", "The build is over, and its id is not stored"));
            }
        }

        origin::note_if_stale(pass.object_mut(), job.as_ref());
        let image = pass.object();
        let usable = validate::version(&image.spec).and_then(|()| origin::check_id(image, job.as_ref()));
        let message = format!("The image is {}", image.spec.id);
        status(pass).phase = Some(Phase::Created);
        status(pass).ready = Some(usable.is_ok());
        usable?;
        Ok(Outcome::ready("ImageAvailable", message))
    }
}

async fn accept_rebuild(pass: &mut Pass<MachineImage>, request: String) -> Result<()> {
    validate::build(&pass.object().spec)?;
    if pass.act("clear spec.id and build again", async { Ok(()) }).await?.is_none() {
        return Ok(());
    }
    // Whoever sees `ready` may use the id, so `ready` goes first.
    status(pass).ready = Some(false);
    pass.checkpoint().await?;
    let message = format!("Building again on request; spec.id was {:?}", pass.object().spec.id);
    rebuild::accept(pass.object_mut(), request);
    pass.checkpoint().await?;
    pass.event("Rebuilding", message);
    Ok(())
}

async fn find_job(pass: &mut Pass<MachineImage>) -> Result<Option<Job>> {
    let (label, name) = (job::label(pass.object()), job::name(pass.object()));
    let labelled = pass.list::<Job>(job::LABEL, &label).await?;
    match job::latest(pass.object(), labelled) {
        Some(job) => Ok(Some(job)),
        // The label may have been removed.
        None => Ok(pass.get::<Job>(&name).await?.filter(|job| pass.controls(job))),
    }
}

async fn start_build(pass: &mut Pass<MachineImage>) -> Result<Outcome> {
    status(pass).phase = None;
    status(pass).job_ref = None;
    validate::build(&pass.object().spec)?;
    // A build is costly, and the cached object may lack an id that was set a moment ago.
    pass.confirm().await?;
    if rebuild::round(pass.object()).is_some() {
        delete_earlier_jobs(pass).await?;
    }
    let job = pass.create(job::desired(pass.object())).await?;
    if !pass.is_dry_run() {
        pass.event("CreatingJob", format!("Created Job {}", job.name_any()));
        reference::point(&mut status(pass).job_ref, &job);
        status(pass).phase = Some(Phase::Building);
    }
    Ok(progress::starting(&job))
}

/// Two builds of one image must not run side by side.
async fn delete_earlier_jobs(pass: &mut Pass<MachineImage>) -> Result<()> {
    let label = job::label(pass.object());
    for job in pass.list::<Job>(job::LABEL, &label).await? {
        if rebuild::round(&job) != rebuild::round(pass.object()) {
            pass.prune::<Job>(&job.name_any()).await?;
        }
    }
    Ok(())
}

/// The id that the Job reported. Without one, the error is the outcome that says why.
async fn follow_build(pass: &mut Pass<MachineImage>, job: &Job) -> Result<String> {
    let (phase, outcome) = match (job::state(job), origin::check_job(pass.object(), job)) {
        (State::Deleted, _) => (Phase::Building, progress::deleted(job)),
        (State::Unfinished, Err(other_version)) => (Phase::Building, other_version),
        (_, Err(other_version)) => (Phase::Failed, other_version),
        (State::Unfinished, Ok(())) => (Phase::Building, explain_wait(pass, job).await),
        (State::Failed(cause), Ok(())) => {
            let pods = or_warn(pods(pass, job).await, pass);
            (Phase::Failed, progress::failed(job, &cause, &pods))
        }
        (State::Complete, Ok(())) => {
            if let Some(id) = job::annotated_id(job) {
                return Ok(id.to_owned());
            }
            match termination::image_id(&pods(pass, job).await?) {
                Ok(id) => return Ok(id),
                Err(why) => (Phase::Failed, progress::no_id(job, &why)),
            }
        }
    };
    status(pass).phase = Some(phase);
    Err(outcome.into())
}

async fn explain_wait(pass: &mut Pass<MachineImage>, job: &Job) -> Outcome {
    let pods = or_warn(pods(pass, job).await, pass);
    let events = match progress::events_to_read(job, &pods) {
        Some(selector) => or_warn(events(pass, &selector).await, pass),
        None => Vec::new(),
    };
    let outcome = progress::unfinished(job, &pods, &events);
    if outcome.reason() == progress::STUCK {
        pass.warn(progress::STUCK, outcome.to_string());
    }
    outcome
}

async fn pods(pass: &mut Pass<MachineImage>, job: &Job) -> Result<Vec<Pod>> {
    pass.list(job::POD_LABEL, &job.uid().unwrap_or_default()).await
}

async fn events(pass: &mut Pass<MachineImage>, selector: &str) -> Result<Vec<Event>> {
    let api = Api::<Event>::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default());
    Ok(api.list(&ListParams::default().fields(selector)).await.context("Listing events")?.items)
}

/// For reads that only explain a build. The Go operator's role forbids them, and builds must work under it.
fn or_warn<T>(read: Result<Vec<T>>, pass: &mut Pass<MachineImage>) -> Vec<T> {
    read.unwrap_or_else(|error| {
        pass.warn("DetailsUnavailable", format!("{error} failed, so status may lack a cause; check RBAC"));
        Vec::new()
    })
}

fn status(pass: &mut Pass<MachineImage>) -> &mut MachineImageStatus {
    pass.object_mut().status.get_or_insert_default()
}
