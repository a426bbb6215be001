//! Operators as pods on the harness's node.

use anyhow::{Context, Result};
use harness::images::test_image;
use harness::{Cluster, Namespace, Program, workspace};
use serde_json::{Value, json};

/// Loads an operator's image into the node, and returns the chart's values that run it there, with `more` merged in.
pub async fn load(cluster: &Cluster, operator: &str, more: &Value) -> Result<Value> {
    let node = cluster.node().context("only the harness's own node can load an image")?;
    let image = test_image(operator).await?;
    node.load_image(&image.archive).await?;
    // The harness has installed the CRDs.
    let mut values =
        json!({"crds": {"enabled": false}, "image": {"repository": image.repository, "tag": image.tag}});
    json_patch::merge(&mut values, more);
    Ok(values)
}

/// Installs an operator's chart in the namespace `home`, and waits until its pods are ready.
pub async fn install(home: &Namespace, operator: &str, values: &Value) -> Result<()> {
    let values = format!("--set-json={}", load(home.cluster(), operator, values).await?);
    let chart = workspace::chart(operator);
    let args = ["install", operator, &chart, "--namespace", home.name(), "--wait", "--timeout=5m", &values];
    home.cluster().run(Program::HELM, &args).await.map(drop)
}

/// These values, for a single pod that gets its share of the processor while the node starts other pods.
pub fn with_one_pod(mut values: Value) -> Value {
    values["replicaCount"] = json!(1);
    values["resources"] = json!({"requests": {"cpu": "250m"}});
    values
}
