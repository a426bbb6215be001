//! Patches the Cluster, and marks a Machine.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{DynamicObject, Patch, PatchParams};
use kube::{Client, ResourceExt};
use reconcile_core::{Outcome, Pass};
use serde_json::json;

use super::cluster_api;
use super::decide::{self, Change};
use super::machines::DELETE_FIRST;
use crate::api::Automation;
use crate::patch;

/// How Cluster API's webhook begins its refusal while an earlier upgrade is under way.
const STILL_UPGRADING: &str = "version cannot be changed";

/// A dry run has the server run its checks on the patch.
pub async fn change_cluster<K: Automation>(
    pass: &mut Pass<K>,
    cluster: &DynamicObject,
    change: Change,
) -> Result<Outcome> {
    // The cached object may have been paused or deleted a moment ago.
    pass.confirm().await?;
    if !pass.approve_one(&change) {
        let refusal = send(pass.client(), cluster, &change, patch::params().dry_run()).await?;
        refusal.iter().for_each(|refusal| pass.note(refusal.to_string()));
        return Ok(refusal.unwrap_or_else(|| Outcome::waiting("DryRun", "The Cluster is left as it is")));
    }
    if let Some(refusal) = send(pass.client(), cluster, &change, patch::params()).await? {
        return Ok(refusal);
    }
    let message = format!("Asked Cluster API to {change}");
    pass.event("SettingClusterVersion", &message);
    if change.version.is_some() {
        pass.object_mut().status_mut().latest_set_version = change.version;
    }
    Ok(decide::rolling_out(message))
}

/// Cluster API still decides whether and when the Machine can go.
pub async fn mark_machine<K: Automation>(
    pass: &mut Pass<K>,
    cluster: &DynamicObject,
    machine: &DynamicObject,
) -> Result<Outcome> {
    pass.confirm().await?;
    let name = machine.name_any();
    let api = cluster_api::api(pass.client(), cluster, "Machine")?;
    let mark = Patch::Merge(json!({"metadata": {"uid": machine.uid(), "annotations": {DELETE_FIRST: ""}}}));
    let write = async {
        api.patch(&name, &patch::params(), &mark).await.with_context(|| format!("Patching Machine {name}"))
    };
    let message = format!("Machine {name} did not come up and is outdated, so it is replaced first");
    if pass.act(decide::marking(machine), write).await?.is_some() {
        pass.event("ReplacingMachine", &message);
    }
    Ok(decide::rolling_out(message))
}

/// Writes only if nothing that was checked has changed. Returns why the server refused, if it did.
async fn send(
    client: Client,
    cluster: &DynamicObject,
    change: &Change,
    params: PatchParams,
) -> Result<Option<Outcome>> {
    let api = cluster_api::api(client, cluster, "Cluster")?;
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
