//! Keeps `status.build`, which says what the recorded Job is for and outlives it.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, ObjectReference, Pod};
use kube::ResourceExt;
use reconcile_core::digest;
use serde_json::json;

use super::verdict::{self, Verdict};
use super::{origin, progress, rebuild};
use crate::api::{Build, MachineImage, MachineImageSpec};
use crate::reference;

/// The Job in `status.jobRef`. Its pods and events are read only while they can matter.
#[derive(Default)]
pub struct Recorded {
    pub job: Option<Job>,
    /// They can outlive the Job.
    pub pods: Vec<Pod>,
    pub events: Vec<Event>,
}

pub fn job_ref(image: &MachineImage) -> Option<&ObjectReference> {
    image.status.as_ref()?.job_ref.as_ref()
}

pub fn build(image: &MachineImage) -> Option<&Build> {
    image.status.as_ref()?.build.as_ref()
}

/// Whether a build may be under way or due.
pub fn may_build(image: &MachineImage) -> bool {
    image.spec.id.is_empty()
        || build(image).is_some()
        || rebuild::pending(image).is_some()
        || !image.spec.rebuild_schedule.is_empty()
}

pub fn spec_digest(spec: &MachineImageSpec) -> String {
    digest(json!([spec.version, spec.package_version, spec.job_template]).to_string())
}

/// Makes `job` the one that reports the image's next id.
pub fn begin(image: &mut MachineImage, job: &Job, deleted_jobs: i32) {
    let build = Build { deleted_jobs: (deleted_jobs > 0).then_some(deleted_jobs), ..describe(image, job) };
    let status = image.status_mut();
    reference::point(&mut status.job_ref, job);
    status.build = Some(build);
}

pub fn end(image: &mut MachineImage) {
    image.status_mut().build = None;
}

/// Brings all of the image's records up to date with what was seen.
pub fn refresh(image: &mut MachineImage, recorded: &Recorded) {
    origin::refresh(image, recorded.job.as_ref());
    rebuild::refresh(image);
    if origin::dropped(image).is_some() {
        return;
    }
    let build = match build(image).cloned() {
        Some(build) if image.spec.id.is_empty() || build.replaces.as_ref() == Some(&image.spec.id) => {
            Some(build)
        }
        // Another id has been set meanwhile, and wins.
        Some(build) => {
            if build.request.is_some() && build.request.as_ref() == rebuild::pending(image) {
                rebuild::mark_served(image);
                rebuild::refresh(image);
            }
            None
        }
        // The Go operator keeps no such record, and its CRD prunes ours. Only later edits count as corrections.
        None => recorded.job.as_ref().filter(|job| is_awaited(image, job)).map(|job| describe(image, job)),
    };
    image.status_mut().build = build.map(|build| updated(build, recorded));
}

fn is_awaited(image: &MachineImage, job: &Job) -> bool {
    (image.spec.id.is_empty() || rebuild::pending(image).is_some()) && rebuild::is_answered_by(image, job)
}

fn describe(image: &MachineImage, job: &Job) -> Build {
    Build {
        spec_digest: spec_digest(&image.spec),
        start_time: job.creation_timestamp(),
        request: rebuild::pending(image).cloned(),
        replaces: Some(image.spec.id.clone()).filter(|id| !id.is_empty()),
        expires: expires(job),
        ..Build::default()
    }
}

fn updated(mut build: Build, recorded: &Recorded) -> Build {
    let Some(job) = &recorded.job else { return build };
    build.expires = expires(job);
    build.interruption = progress::interruption(&recorded.pods).or(build.interruption);
    // The first account is the fullest, since pods may be removed later.
    if let Verdict::Failed(cause) | Verdict::NoId(cause) = verdict::of(job, &recorded.pods) {
        build.failure.get_or_insert(cause);
    }
    build
}

/// We set no time to live, but a cluster's policy may.
fn expires(job: &Job) -> Option<bool> {
    job.spec.as_ref()?.ttl_seconds_after_finished.map(|_| true)
}
