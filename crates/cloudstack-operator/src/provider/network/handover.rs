//! Carries the record of what was made from one object of a network to the next.
//!
//! An object is deleted while its network stays in use when a failure domain gives way to another on the same network,
//! or by mistake. Its record then waits in an annotation of the CloudStackCluster.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::Pass;
use serde_json::json;

use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork};
use crate::provider::operations::State;

pub async fn leave(pass: &mut Pass<CloudStackIsolatedNetwork>, cluster: &CloudStackCluster) -> Result<()> {
    let state = State::of(pass.object());
    if state == State::default() {
        return Ok(());
    }
    let patch =
        json!({"metadata": {"annotations": {annotation(pass.object()): serde_json::to_string(&state)?}}});
    pass.amend(cluster, "leave the network's record with the cluster", patch).await.map(drop)
}

pub async fn collect(pass: &mut Pass<CloudStackIsolatedNetwork>, cluster: &CloudStackCluster) -> Result<()> {
    let name = annotation(pass.object());
    let Some(left) = cluster.annotations().get(&name) else { return Ok(()) };
    if let Ok(left) = serde_json::from_str(left)
        && State::of(pass.object()) == State::default()
    {
        State::edit(pass.object_mut(), |state| *state = left)?;
        pass.checkpoint().await?;
    }
    let patch = json!({"metadata": {"annotations": {name: null}}});
    pass.amend(cluster, "take the network's record from the cluster", patch).await.map(drop)
}

fn annotation(object: &CloudStackIsolatedNetwork) -> String {
    format!("cloudstack-operator/network-{}", object.spec.id)
}
