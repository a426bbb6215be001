//! `proxmox-operator reconnect`: gives restored or recreated objects their guests back.

use std::io::Write;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::api::{Container, VirtualMachine, VirtualMachineTemplate};
use crate::guest::{ADOPT, RECONNECTABLE, reconnectable_vmid};
use crate::pve::Vmid;

/// List the objects whose guests bear the mark of an earlier object of the same name, and with --apply reconnect them
///
/// Run it after a restore, or after applying the manifests to a new cluster, once the operator has looked at the
/// objects. It uses the kubeconfig's present context, and needs no access to Proxmox.
#[derive(clap::Args)]
pub struct Reconnect {
    /// Annotate the objects, so that the operator adopts their guests. Without it nothing is changed.
    #[arg(long)]
    apply: bool,
    /// Only the objects with these labels.
    #[arg(long, short = 'l', value_name = "LABELS")]
    selector: Option<String>,
}

pub async fn run(flags: Reconnect) -> Result<()> {
    let client = kube::Client::try_default().await.context("Reading the kubeconfig")?;
    let kinds = [
        ApiResource::erase::<VirtualMachineTemplate>(&()),
        ApiResource::erase::<VirtualMachine>(&()),
        ApiResource::erase::<Container>(&()),
    ];
    let mut out = std::io::stdout();
    let mut count = 0;
    for kind in &kinds {
        for object in list(&client, kind, flags.selector.as_deref()).await? {
            let title = format!("{} {}", kind.kind, object.name_any());
            if object.data["status"]["conditions"].is_null() {
                eprintln!("Skipping {title}: the operator has not looked at it yet");
            }
            let Some((vmid, guest)) = earlier_guest(&object) else { continue };
            if flags.apply {
                adopt(&client, kind, &object, vmid).await.with_context(|| format!("Annotating {title}"))?;
            }
            writeln!(out, "{title}: {guest}")?;
            count += 1;
        }
    }
    match (count, flags.apply) {
        (0, _) => writeln!(out, "No object is waiting to be reconnected.")?,
        (_, true) => writeln!(out, "Objects being reconnected: {count}.")?,
        (_, false) => writeln!(out, "Objects to reconnect: {count}. Nothing was changed; add --apply.")?,
    }
    Ok(())
}

async fn list(
    client: &kube::Client,
    kind: &ApiResource,
    selector: Option<&str>,
) -> Result<Vec<DynamicObject>> {
    let api = Api::<DynamicObject>::all_with(client.clone(), kind);
    let params = ListParams { label_selector: selector.map(str::to_owned), ..ListParams::default() };
    match reconcile_core::list_paged(&api, params).await {
        // Older installations lack some of the CRDs.
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        objects => objects.with_context(|| format!("Listing {}", kind.plural)),
    }
}

/// The guest's VMID and its description.
fn earlier_guest(object: &DynamicObject) -> Option<(Vmid, &str)> {
    let conditions = object.data["status"]["conditions"].as_array()?;
    let condition = conditions.iter().find(|it| it["type"] == RECONNECTABLE && it["status"] == "True")?;
    let message = condition["message"].as_str()?;
    Some((reconnectable_vmid(message)?, message))
}

async fn adopt(client: &kube::Client, kind: &ApiResource, object: &DynamicObject, vmid: Vmid) -> Result<()> {
    let api: Api<DynamicObject> = match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, kind),
        None => Api::all_with(client.clone(), kind),
    };
    let patch = json!({"metadata": {"uid": object.uid(), "annotations": {ADOPT: vmid.to_string()}}});
    api.patch(&object.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
    Ok(())
}
