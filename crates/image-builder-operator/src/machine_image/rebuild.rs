//! Requests for a new build. Each new value of an annotation is one.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;

use crate::api::MachineImage;

pub const REQUEST: &str = "kubernetesupgraded.dimitrikoshkin.com/rebuild";
/// On an image, the last request that has been dealt with. On a Job, the latest request when it was created.
pub const SERVED: &str = "kubernetesupgraded.dimitrikoshkin.com/rebuild-accepted";

/// A request whose build has not given an id yet.
pub fn pending(image: &MachineImage) -> Option<&String> {
    image.annotations().get(REQUEST).filter(|&request| !request.is_empty() && Some(request) != served(image))
}

pub fn latest_request(image: &MachineImage) -> Option<&String> {
    pending(image).or(served(image))
}

/// Whether the Job is no older than the latest request.
pub fn is_answered_by(image: &MachineImage, job: &Job) -> bool {
    job.annotations().get(SERVED) == latest_request(image)
}

/// Status follows at the next [`refresh`].
pub fn mark_served(image: &mut MachineImage) {
    if let Some(request) = pending(image).cloned() {
        image.annotations_mut().insert(SERVED.to_owned(), request);
    }
}

/// Fills in whichever copy is missing: a restore drops status, and `kubectl replace` drops the annotation.
pub fn refresh(image: &mut MachineImage) {
    if let Some(request) = served(image).cloned() {
        image.annotations_mut().insert(SERVED.to_owned(), request.clone());
        image.status_mut().served_request = Some(request);
    }
}

fn served(image: &MachineImage) -> Option<&String> {
    image.annotations().get(SERVED).or_else(|| image.status.as_ref()?.served_request.as_ref())
}
