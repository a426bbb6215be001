//! The images that the harness packs run on a real node.

use anyhow::Result;
use harness::{Cluster, images::test_image, skip};
use serde_json::json;

#[tokio::test]
async fn an_image_runs_its_operator_without_root_or_a_writable_file() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let Some(node) = cluster.node() else {
        skip("an_image_runs_its_operator_without_root_or_a_writable_file", "a named cluster loads no image");
        return Ok(());
    };
    let image = test_image("entangle-operator").await?;
    node.load_image(&image.archive).await?;

    let ns = cluster.namespace().await?;
    let container = json!({
        "name": "operator",
        "image": image.reference(),
        "args": ["--version"],
        "securityContext": {"runAsNonRoot": true, "readOnlyRootFilesystem": true},
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    ns.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it"}, "spec": spec}))
        .await?;
    ns.wait_for("Pod", "it", "success", |pod| pod["status"]["phase"] == "Succeeded").await?;
    assert_eq!(ns.pod_logs("it").await?, format!("entangle-operator {}\n", env!("CARGO_PKG_VERSION")));
    Ok(())
}
