//! The harness's own promises about operator processes, shown with the library's example operator.

use anyhow::Result;
use harness::{Cluster, Operator};
use serde_json::json;

const GREETING: &str =
    "{apiVersion: example.com/v1, kind: Greeting, metadata: {name: world}, spec: {name: World}}";

#[tokio::test]
async fn an_operator_is_observed_killed_restarted_and_terminated() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let mut operator = Operator::example("greeting").arg("--resync-period=1s").start(&ns).await?;
    ns.apply(GREETING).await?;
    ns.wait_exists("ConfigMap", "world").await?;
    operator.wait_passes("greeting", 2).await?;

    operator.kill();
    assert!(!operator.is_alive());
    ns.patch("Greeting", "world", json!({"spec": {"name": "Moon"}})).await?;
    operator.restart().await?;
    ns.wait_for("ConfigMap", "world", "the new name", |it| it["data"]["text"] == "Hello, Moon!").await?;
    assert!(operator.terminate().await?.success(), "{}", operator.logs());
    Ok(())
}

#[tokio::test]
async fn writes_are_told_apart_by_operator() -> Result<()> {
    let cluster = Cluster::private().await?;
    let (busy_ns, idle_ns) = (cluster.namespace().await?, cluster.namespace().await?);
    let busy = Operator::example("greeting").arg("--resync-period=1s").start(&busy_ns).await?;
    let idle = Operator::example("greeting").start(&idle_ns).await?;
    busy_ns.apply(GREETING).await?;
    busy_ns.wait_exists("ConfigMap", "world").await?;
    busy.wait_at_rest("greeting").await?;

    let writes: Vec<_> = busy.writes()?.iter().map(ToString::to_string).collect();
    assert!(writes.iter().any(|it| it.ends_with(" configmaps world (201)")), "{writes:?}");
    assert_eq!(idle.writes()?, []);
    Ok(())
}

#[tokio::test]
async fn an_operator_that_ends_at_once_shows_its_complaint() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let error =
        Operator::example("greeting").arg("--no-such-flag").start(&ns).await.err().unwrap().to_string();
    assert!(error.contains("has ended") && error.contains("--no-such-flag"), "{error}");
    Ok(())
}

#[tokio::test]
async fn an_operator_runs_on_a_named_cluster() -> Result<()> {
    let ns = Cluster::named(Cluster::shared().await?.kubeconfig()).await?.namespace().await?;
    let operator = Operator::example("greeting").start(&ns).await?;
    ns.apply(GREETING).await?;
    ns.wait_exists("ConfigMap", "world").await?;
    assert!(operator.writes().unwrap_err().to_string().contains("no audit log"));
    Ok(())
}
