//! Carries the record of what was made from one object of a network to the next.
//!
//! An object is deleted while its network stays in use when a failure domain gives way to another on the same network,
//! or by mistake. Its record then waits in an annotation of the CloudStackCluster.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::Pass;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork, Endpoint};
use crate::provider::operations::State;

#[derive(Deserialize, Serialize)]
struct Handover {
    state: State,
    endpoint: Endpoint,
}

pub async fn leave(pass: &mut Pass<CloudStackIsolatedNetwork>, cluster: &CloudStackCluster) -> Result<()> {
    let object = pass.object();
    let handover =
        Handover { state: State::of(object), endpoint: object.spec.control_plane_endpoint.clone() };
    let patch = json!({"metadata": {"annotations": {annotation(object): serde_json::to_string(&handover)?}}});
    pass.amend(cluster, "leave the network's record with the cluster", patch).await.map(drop)
}

pub async fn collect(pass: &mut Pass<CloudStackIsolatedNetwork>, cluster: &CloudStackCluster) -> Result<()> {
    let name = annotation(pass.object());
    let Some(left) = cluster.annotations().get(&name) else { return Ok(()) };
    if let Ok(Handover { state: left, endpoint }) = serde_json::from_str(left) {
        State::edit(pass.object_mut(), |state| {
            state.claims.merge(left.claims);
            state.cluster_tag = left.cluster_tag.or(state.cluster_tag.take());
        })?;
        if !endpoint.host.is_empty() {
            pass.object_mut().spec.control_plane_endpoint = endpoint;
        }
        pass.checkpoint().await?;
    }
    let patch = json!({"metadata": {"annotations": {name: null}}});
    pass.amend(cluster, "take the network's record from the cluster", patch).await.map(drop)
}

fn annotation(object: &CloudStackIsolatedNetwork) -> String {
    format!("cloudstack-operator/network-{}", object.spec.id)
}
