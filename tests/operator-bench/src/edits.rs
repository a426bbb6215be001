//! How long an edit of an Entanglement takes to reach its Deployment.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use harness::Cluster;
use serde_json::json;
use tokio::time::sleep;

use crate::workload::object_name;

const POLL: Duration = Duration::from_millis(2);
const BETWEEN_EDITS: Duration = Duration::from_millis(50);

/// Edits objects in turn, spread over all `count`. Returns the milliseconds that 99 in 100 edits took at most.
pub async fn slow_edit_ms(cluster: &Cluster, count: usize, edits: usize, patience: Duration) -> Result<f64> {
    let mut times = Vec::new();
    for number in 0..edits {
        times.push(edit(cluster, &object_name(number * count / edits), number, patience).await?);
        sleep(BETWEEN_EDITS).await;
    }
    times.sort();
    Ok(times[(edits * 99).div_ceil(100) - 1].as_secs_f64() * 1000.0)
}

/// The time includes the edit's own request, and the read that shows the result.
async fn edit(cluster: &Cluster, name: &str, number: usize, patience: Duration) -> Result<Duration> {
    let child = format!("/apis/apps/v1/namespaces/default/deployments/{name}");
    let generation = async || anyhow::Ok(cluster.get(&child).await?["metadata"]["generation"].take());
    let before = generation().await?;
    let started = Instant::now();
    let env = json!([{"name": "EDIT", "value": number.to_string()}]);
    let parent = format!("/apis/entangle.kairos.io/v1alpha1/namespaces/default/entanglements/{name}");
    cluster.send("PATCH", &parent, "application/merge-patch+json", &json!({"spec": {"env": env}})).await?;
    while generation().await? == before {
        ensure!(started.elapsed() < patience, "the edit of {name} did not reach its Deployment");
        sleep(POLL).await;
    }
    Ok(started.elapsed())
}
