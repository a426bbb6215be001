//! Reads a Syncer's source, template and images.

use anyhow::{Result, bail};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};
use serde_json::{Value, json};

use super::decide::Seen;
use super::image;
use super::offer::Release;
use crate::api::{MachineImage, MachineImageSyncer, MachineImageTemplate, Plan};
use crate::machine_image::catalog;
use crate::reference;

/// The source, which may be of any custom kind.
pub async fn source(pass: &mut Pass<MachineImageSyncer>) -> Result<Value> {
    let source = pass.object().spec.source_ref.clone();
    let name = reference::local_name(pass.object(), "spec.sourceRef", &source)?;
    let api_version = source.api_version.unwrap_or_default();
    let kind = source.kind.unwrap_or_default();
    if api_version.is_empty() || kind.is_empty() {
        bail!(Outcome::stalled("InvalidSpec", "spec.sourceRef needs an apiVersion and a kind"));
    }
    // The group of a custom kind has a dot. Status would otherwise tell which Secrets and Jobs exist.
    if !api_version.contains('.') {
        bail!(Outcome::stalled(
            "InvalidSpec",
            "spec.sourceRef must name a custom kind that has status.versions"
        ));
    }
    let Some(found) = pass.get_by_kind(&api_version, &kind, &name).await? else {
        let message =
            format!("There is no {kind} {name} in {api_version}; create it, or correct spec.sourceRef");
        bail!(Outcome::failed("GetVersionsFromSourceFailed", message));
    };
    Ok(json!(found))
}

pub async fn images(
    pass: &mut Pass<MachineImageSyncer>,
    release: &Release,
    history_limit: Option<usize>,
) -> Result<Seen> {
    let template = template(pass).await?;
    let images = catalog::list(pass).await?;
    let latest = match image::find(pass.object(), &release.version, &images) {
        Some(listed) => pass.get::<MachineImage>(&listed.name_any()).await?,
        None => None,
    };
    let plans = if history_limit.is_some() { pass.list_all::<Plan>().await? } else { Vec::new() };
    if let Some(plan) = pass.unreadable::<Plan>().first() {
        let name = plan.metadata.name.as_deref().unwrap_or_default();
        bail!("Plan {name} cannot be read, so it is not known which images it needs: {}", plan.problem);
    }
    Ok(Seen { template, images, latest, plans })
}

async fn template(pass: &mut Pass<MachineImageSyncer>) -> Result<MachineImageTemplate> {
    let field = "spec.machineImageTemplateRef";
    let name = reference::local_name(pass.object(), field, &pass.object().spec.machine_image_template_ref)?;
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
