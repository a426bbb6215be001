//! Reconciles a MachineImageSyncer: find the highest version, make its image, and delete old ones.

mod history;
mod image;
mod offer;

use std::time::Duration;

use anyhow::{Result, bail};
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::offer::Release;
use crate::api::{MachineImage, MachineImageSyncer, MachineImageTemplate, Plan};
use crate::machine_image::catalog;
use crate::reference;
use crate::version::Range;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(60);

pub fn controller() -> Controller {
    Controller::new(Syncers)
}

struct Syncers;

#[async_trait]
impl Reconciler for Syncers {
    type Object = MachineImageSyncer;

    async fn reconcile(&self, pass: &mut Pass<MachineImageSyncer>) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        if spec.paused == Some(true) {
            return Ok(Outcome::waiting(
                "Paused",
                "No image is created or deleted while spec.paused is true",
            ));
        }
        let range = Range::parse(&spec.version_range)?;
        let limit = history::limit(spec.history_limit)?;

        let release = offer::highest(&source_status(pass).await?, &range);
        let latest = release.as_ref().ok().map(|release| release.version.clone());
        pass.object_mut().status.get_or_insert_default().latest_version = latest;
        let (release, template) = (release?, template(pass).await?);

        let images = catalog::list(pass).await?;
        let current = ensure_image(pass, &template, &release, &images).await?;
        if let Some(limit) = limit {
            trim(pass, limit, &images, &current).await?;
        }
        let message = format!("MachineImage {current} is for {}", release.version);
        Ok(Outcome::ready("Synced", message).recheck_after(interval(spec.interval)))
    }
}

async fn source_status(pass: &mut Pass<MachineImageSyncer>) -> Result<serde_json::Value> {
    let source = pass.object().spec.source_ref.clone();
    let name = reference::local_name(pass.object(), "spec.sourceRef", &source)?;
    let (api_version, kind) = (source.api_version.unwrap_or_default(), source.kind.unwrap_or_default());
    if api_version.is_empty() || kind.is_empty() {
        bail!(Outcome::stalled("InvalidSpec", "spec.sourceRef needs an apiVersion and a kind"));
    }
    let Some(mut found) = pass.get_by_kind(&api_version, &kind, &name).await? else {
        let message =
            format!("There is no {kind} {name} in {api_version}; create it, or correct spec.sourceRef");
        bail!(Outcome::failed("GetVersionsFromSourceFailed", message));
    };
    Ok(found.data["status"].take())
}

async fn template(pass: &mut Pass<MachineImageSyncer>) -> Result<MachineImageTemplate> {
    let (syncer, field) = (pass.object(), "spec.machineImageTemplateRef");
    let name = reference::local_name(syncer, field, &syncer.spec.machine_image_template_ref)?;
    let Some(template) = pass.get::<MachineImageTemplate>(&name).await? else {
        let message = format!("There is no MachineImageTemplate {name}; create it, or correct {field}");
        bail!(Outcome::failed("GetMachineImageTemplateFailed", message));
    };
    let spec = &template.spec.template.spec;
    if !spec.version.is_empty() || !spec.id.is_empty() {
        pass.warn("FieldIgnored", format!("version and id have no effect in MachineImageTemplate {name}"));
    }
    Ok(template)
}

/// Returns the image's name.
async fn ensure_image(
    pass: &mut Pass<MachineImageSyncer>,
    template: &MachineImageTemplate,
    release: &Release,
    images: &[MachineImage],
) -> Result<String> {
    if let Some(existing) = image::find(pass.object(), &release.version, images) {
        return Ok(existing.name_any());
    }
    // A build is costly, and the cached object may have been paused or deleted a moment ago.
    pass.confirm().await?;
    let name = pass.create(image::desired(pass.object(), template, release)).await?.name_any();
    pass.event("CreatedMachineImage", format!("Created MachineImage {name} for {}", release.version));
    Ok(name)
}

async fn trim(
    pass: &mut Pass<MachineImageSyncer>,
    limit: usize,
    images: &[MachineImage],
    current: &str,
) -> Result<()> {
    let plans = pass.list_all::<Plan>().await?;
    let own = images.iter().filter(|image| pass.controls(*image));
    let mut surplus = history::surplus(own, limit);
    let spared = history::wanted_by(&plans, images);
    surplus.retain(|name| name != current && !spared.contains(name));
    for name in surplus {
        pass.confirm().await?;
        pass.prune::<MachineImage>(&name).await?;
        pass.event("DeletedMachineImage", format!("Deleted MachineImage {name} for spec.historyLimit"));
    }
    Ok(())
}

fn interval(nanoseconds: i64) -> Duration {
    Duration::from_nanos(nanoseconds.try_into().unwrap_or_default()).max(SHORTEST_INTERVAL)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_has_a_floor() {
        for (nanoseconds, seconds) in [(-1, 60), (0, 60), (60, 60), (120_000_000_000, 120)] {
            assert_eq!(super::interval(nanoseconds).as_secs(), seconds);
        }
    }
}
