//! Creates, edits and deletes a Syncer's images.

use anyhow::{Context, Result};
use kube::{Api, ResourceExt};
use reconcile_core::Pass;

use super::decide::Action;
use crate::api::{MachineImage, MachineImageSyncer};
use crate::patch;

pub async fn take(
    pass: &mut Pass<MachineImageSyncer>,
    actions: Vec<Action<'_>>,
    image_spec_digest: String,
) -> Result<()> {
    let mut is_complete = true;
    for action in actions {
        match action {
            Action::Reclaim(image) => drop(pass.reclaim(image).await?),
            _ if !pass.approve_one(&action) => is_complete = false,
            Action::Create(image) => {
                // A build is costly, and the cached object may have been paused or deleted a moment ago.
                pass.confirm().await?;
                let image = pass.create(*image).await?;
                let message = format!("Created MachineImage {} for {}", image.name_any(), image.spec.version);
                pass.event("CreatedMachineImage", message);
            }
            Action::Edit(image, values) => {
                let api =
                    Api::<MachineImage>::namespaced(pass.client(), &image.namespace().unwrap_or_default());
                let name = image.name_any();
                let written = api.patch(&name, &patch::params(), &patch::guarded(image, &values)?).await;
                written.with_context(|| format!("Updating MachineImage {name}"))?;
            }
            Action::Delete(image) => {
                pass.confirm().await?;
                pass.prune::<MachineImage>(&image.name_any()).await?;
                let message = format!("Deleted MachineImage {} for spec.historyLimit", image.name_any());
                pass.event("DeletedMachineImage", message);
            }
        }
    }
    if is_complete {
        pass.object_mut().status_mut().image_spec_digest = Some(image_spec_digest);
    }
    Ok(())
}
