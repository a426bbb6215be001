//! The harness's own promises about its node.

use std::io::Write;

use anyhow::Result;
use harness::{Cluster, Namespace, skip};
use serde_json::json;

/// Runs a script in a pod until it succeeds, and returns what it printed.
async fn run_pod(ns: &Namespace, script: &str, volume: serde_json::Value) -> Result<String> {
    let container = json!({
        "name": "script",
        "image": "busybox:1.37",
        "command": ["sh", "-ec", script],
        "securityContext": {"runAsUser": 1000},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container], "volumes": [volume]});
    ns.apply_object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "script"}, "spec": spec}))
        .await?;
    ns.wait_for("Pod", "script", "success", |pod| pod["status"]["phase"] == "Succeeded").await?;
    ns.pod_logs("script").await
}

#[tokio::test]
async fn a_pod_reaches_another_through_dns_and_a_service() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let ns = cluster.namespace().await?;
    ns.apply(
        "
apiVersion: v1
kind: Pod
metadata: {name: greeter, labels: {app: greeter}}
spec:
  containers: [{name: greeter, image: 'busybox:1.37', command: [nc, -ll, -p, '8080', -e, echo, hello]}]
---
apiVersion: v1
kind: Service
metadata: {name: greeter}
spec: {selector: {app: greeter}, ports: [{port: 80, targetPort: 8080}]}
",
    )
    .await?;
    let script = "until nc -w 2 greeter 80 2>/dev/null | grep hello; do sleep 0.2; done";
    assert_eq!(run_pod(&ns, script, json!({"name": "data", "emptyDir": {}})).await?, "hello\n");
    Ok(())
}

#[tokio::test]
async fn a_pod_reaches_this_process_and_the_node_has_no_way_out() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let Some(node) = cluster.node() else {
        skip("a_pod_reaches_this_process_and_the_node_has_no_way_out", "a named cluster has no sealed node");
        return Ok(());
    };
    let listener = node.listen()?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || listener.accept()?.0.write_all(b"from the test"));

    let volume = node.volume_dir()?;
    let script = format!("nc {} {} >/data/reply", address.ip(), address.port());
    run_pod(&cluster.namespace().await?, &script, json!({"name": "data", "hostPath": {"path": volume}}))
        .await?;
    assert_eq!(std::fs::read_to_string(volume.join("reply"))?, "from the test");

    let routes = node.run("ip", &["route"]).await?;
    assert!(routes.lines().all(|route| route.starts_with("10.") && route.contains("dev cni0")), "{routes}");
    Ok(())
}
