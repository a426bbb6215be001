//! Reads the Jobs, pods and events of an image's builds.

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, ObjectReference, Pod};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use reconcile_core::{Object, Pass, list_paged};

use super::job::{self, State};
use super::progress;
use super::record::{self, Recorded};
use super::start::{self, Candidates};
use crate::api::MachineImage;

/// How many names that strangers' Jobs have taken are passed over.
const MOST_TAKEN_NAMES: usize = 8;

pub async fn recorded_job<K: Object>(
    pass: &mut Pass<K>,
    reference: Option<ObjectReference>,
) -> Result<Option<Job>> {
    let Some(ObjectReference { name: Some(name), uid, .. }) = reference else { return Ok(None) };
    Ok(pass.get::<Job>(&name).await?.filter(|job| job.metadata.uid == uid))
}

pub async fn recorded(pass: &mut Pass<MachineImage>) -> Result<Recorded> {
    let reference = record::job_ref(pass.object()).cloned();
    let job = recorded_job(pass, reference.clone()).await?;
    let has_started = job
        .as_ref()
        .is_none_or(|job| job.status.as_ref().is_some_and(|status| *status != Default::default()));
    let Some(uid) =
        reference.and_then(|it| it.uid).filter(|_| has_started && record::may_build(pass.object()))
    else {
        return Ok(Recorded { job, ..Recorded::default() });
    };

    let pods = pass.list::<Pod>(job::POD_LABEL, &uid).await;
    let needs_message = job
        .as_ref()
        .is_some_and(|job| job::state(job) == State::Complete && job::annotated_id(job).is_none());
    let pods = if needs_message { pods? } else { unless_forbidden(pass, pods)? };
    let unfinished = job.as_ref().filter(|job| job::state(job) == State::Unfinished);
    let events = match unfinished.and_then(|job| progress::events_to_read(job, &pods)) {
        Some(selector) => {
            let events = list_paged(&api::<Event>(pass), ListParams::default().fields(&selector)).await;
            unless_forbidden(pass, events.context("Listing events"))?
        }
        None => Vec::new(),
    };
    Ok(Recorded { job, pods, events })
}

/// Looks for a free name, and for a build that was started but is not on record.
pub async fn candidates(pass: &mut Pass<MachineImage>) -> Result<Candidates> {
    let predecessor = record::job_ref(pass.object()).map(|job| job.uid.clone().unwrap_or_default());
    let mut name = job::name(pass.object(), predecessor.as_deref().unwrap_or_default());
    let mut namesakes = Vec::new();
    for _ in 0..MOST_TAKEN_NAMES {
        let Some(namesake) = pass.get::<Job>(&name).await? else { break };
        name = job::name(pass.object(), &namesake.uid().unwrap_or_default());
        namesakes.push(namesake);
    }
    let mut labelled = Vec::new();
    if predecessor.is_none() {
        // What an earlier namesake of the image left is old, so the server's cache will do. That saves the wait for a
        // consistent list, which would make up most of a new image's first pass.
        let selector = format!("{}={}", job::LABEL, job::label(pass.object()));
        let cached = ListParams::default().labels(&selector).match_any();
        for job in api::<Job>(pass).list_metadata(&cached).await.context("Listing jobs")? {
            labelled.extend(pass.get::<Job>(&job.name_any()).await?);
        }
    }
    Ok(Candidates { free_name: name, namesakes, labelled })
}

/// The names of up to `most` builds that run in the namespace. The image wakes when one of them changes.
pub async fn running_builds(pass: &mut Pass<MachineImage>, most: usize) -> Result<Vec<String>> {
    let jobs = list_paged(&api::<Job>(pass), ListParams::default().labels(job::LABEL))
        .await
        .context("Listing jobs")?;
    let mut running = Vec::new();
    for listed in jobs.iter().filter(|job| start::takes_a_place(job)) {
        let live = pass.get::<Job>(&listed.name_any()).await?;
        running.extend(live.filter(start::takes_a_place).map(|job| job.name_any()));
        if running.len() == most {
            break;
        }
    }
    Ok(running)
}

fn api<T: Object<Scope = NamespaceResourceScope>>(pass: &Pass<MachineImage>) -> Api<T> {
    Api::namespaced(pass.client(), &pass.object().namespace().unwrap_or_default())
}

/// For reads that the Go operator's role forbids. Builds must work under it.
fn unless_forbidden<T>(pass: &mut Pass<MachineImage>, read: Result<Vec<T>>) -> Result<Vec<T>> {
    match read {
        Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.is_forbidden()) =>
        {
            pass.warn(
                "DetailsUnavailable",
                format!("{error} failed, so status may lack a cause; check RBAC"),
            );
            Ok(Vec::new())
        }
        other => other,
    }
}
