//! The MachineImages of a namespace, as the other kinds see them.

use anyhow::Result;
use kube::Resource;
use kube::api::ObjectMeta;
use reconcile_core::{Object, Pass};
use serde::{Deserialize, Serialize};

use super::{observe, origin};
use crate::api::{MachineImage, MachineImageSpec, MachineImageStatus};

/// Leaves out the pod, so that one image whose pod cannot be decoded does not hide the others.
#[derive(Clone, Debug, Deserialize, Resource, Serialize)]
#[resource(inherit = MachineImage)]
struct Entry {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: EntrySpec,
    status: Option<MachineImageStatus>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct EntrySpec {
    version: String,
    id: String,
    rebuild_schedule: String,
}

impl From<Entry> for MachineImage {
    fn from(entry: Entry) -> Self {
        let EntrySpec { version, id, rebuild_schedule } = entry.spec;
        let spec = MachineImageSpec { version, id, rebuild_schedule, ..Default::default() };
        let mut image = Self { metadata: entry.metadata, spec, status: entry.status };
        // A Plan must not fall back to a lower version until the id has been put back.
        if let Some(built) = origin::dropped(&image) {
            image.spec.id = built.id;
        }
        image
    }
}

/// The images, without their `jobTemplate` and `packageVersion`.
pub async fn list<K: Object>(pass: &mut Pass<K>) -> Result<Vec<MachineImage>> {
    Ok(pass.list_all::<Entry>().await?.into_iter().map(MachineImage::from).collect())
}

/// Whether the image has an id of its version, as far as the object itself tells.
pub fn looks_built(image: &MachineImage) -> bool {
    !image.spec.id.is_empty()
        && image.metadata.deletion_timestamp.is_none()
        && origin::check_id(image, None).is_ok()
}

/// The first image that machines may boot from. `status.ready` would not do: it lags behind an edit of the spec.
pub async fn first_built<'a, K: Object>(
    pass: &mut Pass<K>,
    images: &[&'a MachineImage],
) -> Result<Option<&'a MachineImage>> {
    for &image in images {
        if looks_built(image) && agrees_with_job(pass, image).await? {
            return Ok(Some(image));
        }
    }
    Ok(None)
}

/// Only the Job knows the version of an id that the Go operator stored.
async fn agrees_with_job<K: Object>(pass: &mut Pass<K>, image: &MachineImage) -> Result<bool> {
    if origin::recorded_version(image).is_some() {
        return Ok(true);
    }
    let job =
        observe::recorded_job(pass, image.status.as_ref().and_then(|status| status.job_ref.clone())).await?;
    Ok(origin::check_id(image, job.as_ref()).is_ok())
}
