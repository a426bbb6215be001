//! Patches the Cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PatchParams};
use kube::{Api, Client, ResourceExt};
use reconcile_core::Outcome;

use super::decide::{self, Change};
use crate::patch;

/// How Cluster API's webhook begins its refusal while an earlier upgrade is under way.
const STILL_UPGRADING: &str = "version cannot be changed";

/// Returns why the server refused, if it did.
pub async fn write(client: Client, cluster: &DynamicObject, change: &Change) -> Result<Option<Outcome>> {
    send(client, cluster, change, patch::params()).await
}

/// Like [`write()`], but the server only runs its checks.
pub async fn rehearse(client: Client, cluster: &DynamicObject, change: &Change) -> Result<Option<Outcome>> {
    send(client, cluster, change, patch::params().dry_run()).await
}

/// Writes in the API version that the Cluster was read in, and only if nothing that was checked has changed.
async fn send(
    client: Client,
    cluster: &DynamicObject,
    change: &Change,
    params: PatchParams,
) -> Result<Option<Outcome>> {
    let kind = GroupVersionKind::try_from(cluster.types.as_ref().context("The Cluster has no apiVersion")?)?;
    let namespace = cluster.namespace().unwrap_or_default();
    let api = Api::<DynamicObject>::namespaced_with(client, &namespace, &ApiResource::from_gvk(&kind));
    let refusal =
        match api.patch(&cluster.name_any(), &params, &patch::guarded(cluster, &change.values)?).await {
            Ok(_) => return Ok(None),
            Err(kube::Error::Api(refusal)) => refusal,
            Err(error) => return Err(error).context("Patching the Cluster"),
        };
    let message = format!("Could not {change}: {}", refusal.message);
    Ok(Some(if refusal.is_conflict() {
        Outcome::waiting("ClusterChanged", "The Cluster changed while it was checked")
            .recheck_after(Duration::from_secs(1))
    } else if refusal.message.contains(STILL_UPGRADING) {
        decide::rolling_out(message).recheck_after(Duration::from_secs(60))
    } else {
        Outcome::failed("ErrorUpdatingVersion", message)
    }))
}
