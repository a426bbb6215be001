//! Decides how a build begins: never beside an earlier one, and not anew if one was started that is not on record.

use std::num::NonZeroUsize;
use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use kube::{Resource, ResourceExt};
use reconcile_core::Outcome;

use super::job::{self, State};
use super::record::Recorded;
use super::{likeness, progress, rebuild};
use crate::api::{MachineImage, MachineImageSyncer};
use crate::{names, reference};

/// A build that is not watched may end first.
const QUEUE_POLL: Duration = Duration::from_secs(30);

/// Jobs that claim to be the image's, though it has not recorded them.
pub struct Candidates {
    pub free_name: String,
    /// Those that bear a name that the next Job would have had, as after a lost reply.
    pub namesakes: Vec<Job>,
    /// Those that bear the image's label, as after an orphan deletion or a restore.
    pub labelled: Vec<Job>,
}

pub struct Start<'a> {
    /// Earlier Jobs of the image.
    pub delete: Vec<&'a Job>,
    pub then: Next<'a>,
}

pub enum Next<'a> {
    /// Record this Job, which is the very build that is wanted.
    Adopt(&'a Job),
    Create(Box<Job>),
    Report(Outcome),
}

pub fn plan<'a>(image: &MachineImage, recorded: &'a Recorded, candidates: &'a Candidates) -> Start<'a> {
    let desired = job::desired(image, &candidates.free_name);
    let is_wanted = |job: &&Job| {
        job.metadata.deletion_timestamp.is_none()
            && !reference::belongs_to_another(*job, image)
            && rebuild::is_answered_by(image, job)
            && likeness::is_same_build(job, &desired)
    };
    // The result of a finished Job from before a restore is what `spec.id` holds already.
    let labelled = candidates
        .labelled
        .iter()
        .filter(|job| image.spec.id.is_empty() || job::state(job) == State::Unfinished);
    let wanted = candidates
        .namesakes
        .iter()
        .chain(labelled)
        .filter(is_wanted)
        .max_by_key(|job| job.creation_timestamp());
    let strays =
        candidates.namesakes.iter().filter(|job| reference::is_controlled_by(*job, image) && !is_wanted(job));
    let earlier = Vec::from_iter(recorded.job.iter().chain(strays));

    let then = if let Some(job) = wanted {
        adopt(job)
    } else if let Some(job) = earlier.iter().find(|job| job::state(job) == State::Unfinished) {
        Next::Report(progress::deleted(job))
    } else if let Some(pod) = recorded.pods.iter().find(|pod| progress::is_live(pod)) {
        let message = format!("Waiting for pod {} of the earlier build to end", pod.name_any());
        Next::Report(Outcome::waiting("ChildTerminating", message))
    } else {
        Next::Create(Box::new(desired))
    };
    let delete = earlier.into_iter().filter(|job| job.metadata.deletion_timestamp.is_none()).collect();
    Start { delete, then }
}

/// What the Job runs is known, but not who annotated it. And only under one of our names do the chart's policies keep
/// others out of its pod.
fn adopt(job: &Job) -> Next<'_> {
    let name = job.name_any();
    let result = match job::annotated_id(job) {
        None if names::is_of_job(&name) => return Next::Adopt(job),
        None => "the id that it reports".to_owned(),
        Some(id) => format!("{id:?}, with which it is annotated"),
    };
    let message = format!(
        "Job {name} is a build of this image, which has no record of starting it. If it is yours, set spec.id to \
         {result}. To build anew, delete the Job"
    );
    Next::Report(Outcome::stalled("UnrecordedJob", message))
}

/// Whether the build is one that the operator thought of by itself. Those that a person asks for start at once.
pub fn has_to_queue(image: &MachineImage) -> bool {
    let is_synced = image.owner_references().iter().any(|owner| owner.kind == MachineImageSyncer::kind(&()));
    is_synced || (!image.spec.id.is_empty() && rebuild::pending(image).is_none())
}

pub fn takes_a_place(job: &Job) -> bool {
    let is_build = job.owner_references().iter().any(|owner| owner.kind == MachineImage::kind(&()));
    is_build && job::state(job) == State::Unfinished
}

/// Why the build has to wait, if it does.
pub fn queued(running: &[String], limit: NonZeroUsize) -> Option<Outcome> {
    let first = running.get(..limit.get())?.join(", ");
    let message = format!("Waiting for one of the Jobs {first} to end, as --builds-per-namespace is {limit}");
    Some(Outcome::waiting("BuildQueued", message).recheck_after(QUEUE_POLL))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn image() -> MachineImage {
        let spec = json!({"version": "v1.34.3", "jobTemplate": {"spec": {"containers": [{"name": "b"}]}}});
        from_value(json!({"metadata": {"name": "a", "uid": "me"}, "spec": spec})).unwrap()
    }

    /// The image's own Job, with fields at dotted paths set.
    fn job(edits: &[&(&str, Value)]) -> Option<Job> {
        let mut job = json!(job::desired(&image(), "a-imagebuild-01234567"));
        for (path, value) in edits {
            *path.split('.').fold(&mut job, |parent, field| &mut parent[field]) = value.clone();
        }
        from_value(job).unwrap()
    }

    #[test]
    fn one_build_runs_at_a_time_and_only_the_same_build_is_adopted() {
        let owner = |uid| ("metadata.ownerReferences", json!([{"uid": uid, "controller": true}]));
        let ended = ("status.conditions", json!([{"type": "Failed", "status": "True"}]));
        let other_pod = ("spec.template.spec.containers", json!([{"name": "other"}]));
        let annotated = ("metadata.annotations", json!({job::ID_ANNOTATION: "id"}));
        let no_pod = ("spec.completions", json!(0));
        for (recorded, has_pod, namesake, labelled, deleted, expected) in [
            (None, false, None, None, 0, "create"),
            (job(&[&ended]), false, None, None, 1, "create"),
            (job(&[]), false, None, None, 1, "ChildTerminating"),
            (None, true, None, None, 0, "ChildTerminating"),
            (None, false, job(&[&owner("me")]), None, 0, "adopt"),
            (None, false, job(&[&owner("me"), &other_pod]), None, 1, "ChildTerminating"),
            (None, false, job(&[&other_pod]), None, 0, "create"),
            (None, false, None, job(&[]), 0, "adopt"),
            (None, false, None, job(&[&annotated]), 0, "UnrecordedJob"),
            (None, false, None, job(&[&("metadata.name", json!("a-x7k2p"))]), 0, "UnrecordedJob"),
            (None, false, None, job(&[&owner("namesake")]), 0, "create"),
            (None, false, None, job(&[&owner("me"), &annotated, &no_pod]), 0, "create"),
        ] {
            let pods = Vec::from_iter(has_pod.then(Default::default));
            let recorded = Recorded { job: recorded, pods, events: Vec::new() };
            let candidates = Candidates {
                free_name: "free".into(),
                namesakes: Vec::from_iter(namesake),
                labelled: Vec::from_iter(labelled),
            };
            let start = plan(&image(), &recorded, &candidates);
            let then = match &start.then {
                Next::Adopt(_) => "adopt",
                Next::Create(_) => "create",
                Next::Report(outcome) => outcome.reason(),
            };
            assert_eq!(
                (start.delete.len(), then),
                (deleted, expected),
                "{}",
                json!([candidates.namesakes, candidates.labelled])
            );
        }
    }
}
