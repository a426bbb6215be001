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
    let in_status = image.status.as_ref().and_then(|status| status.served_request.as_ref());
    // Status is ahead of the annotation after a dry run, or a failed write.
    let is_ahead = in_status.is_some() && in_status == image.annotations().get(REQUEST);
    if is_ahead { in_status } else { image.annotations().get(SERVED).or(in_status) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_request_is_served_once_either_copy_says_so() {
        for (annotated, in_status, is_pending) in [("1", "1", true), ("2", "1", false), ("1", "2", false)] {
            let image = json!({
                "metadata": {"annotations": {REQUEST: "2", SERVED: annotated}},
                "spec": {"version": "v1.34.3", "jobTemplate": {}},
                "status": {"servedRequest": in_status},
            });
            let image = serde_json::from_value(image).unwrap();
            assert_eq!(pending(&image).is_some(), is_pending, "{annotated} {in_status}");
        }
    }
}
