//! A new build on request.
//!
//! Each value of the request starts a round. Only Jobs of the present round count, so that the id of an earlier
//! build is never read again.

use kube::{Resource, ResourceExt};

use crate::api::MachineImage;

pub const REQUEST: &str = "kubernetesupgraded.dimitrikoshkin.com/rebuild";
/// On an image, the request that was last accepted. On a Job, the request that it serves.
pub const ROUND: &str = "kubernetesupgraded.dimitrikoshkin.com/rebuild-accepted";

pub fn round(object: &impl Resource) -> Option<&String> {
    object.annotations().get(ROUND)
}

/// A request that has not been accepted yet.
pub fn requested(image: &MachineImage) -> Option<&String> {
    image.annotations().get(REQUEST).filter(|&request| !request.is_empty() && Some(request) != round(image))
}

/// Both edits go in one write. The id is withdrawn at once, since a builder may overwrite the image that it names.
pub fn accept(image: &mut MachineImage, request: String) {
    image.annotations_mut().insert(ROUND.to_owned(), request);
    image.spec.id.clear();
}
