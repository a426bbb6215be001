//! The MachineImages of a namespace, as the other kinds see them.

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use kube::Resource;
use kube::api::ObjectMeta;
use reconcile_core::{Object, Pass};
use serde::{Deserialize, Serialize};

use super::{job, origin, rebuild};
use crate::api::{MachineImage, MachineImageSpec};

/// Leaves out the pod, so that one image whose pod cannot be decoded does not hide the others.
#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = MachineImage)]
struct Entry {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: EntrySpec,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
struct EntrySpec {
    version: String,
    id: String,
}

/// The images, with only their metadata, version and id.
pub async fn list<K: Object>(pass: &mut Pass<K>) -> Result<Vec<MachineImage>> {
    let image = |Entry { metadata, spec: EntrySpec { version, id } }| MachineImage {
        metadata,
        spec: MachineImageSpec { version, id, ..Default::default() },
        status: None,
    };
    Ok(pass.list_all().await?.into_iter().map(image).collect())
}

/// Whether the image has an id that will stay, as far as the object itself tells.
pub fn looks_built(image: &MachineImage) -> bool {
    !image.spec.id.is_empty()
        && image.metadata.deletion_timestamp.is_none()
        && rebuild::requested(image).is_none()
        && origin::check_id(image, None).is_ok()
}

/// Whether machines may boot from the image. `status.ready` would not do: it lags behind an edit of the spec.
pub async fn is_built<K: Object>(pass: &mut Pass<K>, image: &MachineImage) -> Result<bool> {
    if !looks_built(image) {
        return Ok(false);
    }
    let jobs = pass.list::<Job>(job::LABEL, &job::label(image)).await?;
    Ok(origin::check_id(image, job::latest(image, jobs).as_ref()).is_ok())
}
