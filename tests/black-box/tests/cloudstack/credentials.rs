//! Whose credentials a cluster may use, and how long they are kept for it.

use anyhow::Result;
use cloudstack_sim::Outage;
use harness::{Rights, eventually};
use serde_json::json;

use crate::world::*;

async fn wait_held(world: &World, name: &str, held: bool) -> Result<()> {
    eventually("the Secret's finalizer", async || {
        Ok(world.finalizers("Secret", name).await?.is_empty() != held)
    })
    .await
}

#[tokio::test]
async fn a_secret_of_another_namespace_is_used_only_if_it_allows_that() -> Result<()> {
    let mut world = World::new().await?;
    let elsewhere = world.ns.cluster().namespace().await?;
    elsewhere.apply_object(world.objects.remove(0)).await?;
    world.set_in_domain("acsEndpoint", json!({"name": SECRET, "namespace": elsewhere.name()}));
    let rule =
        "{apiGroups: [cluster.x-k8s.io, infrastructure.cluster.x-k8s.io], resources: ['*'], verbs: ['*']}";
    let user = world.ns.as_user(Rights::new().here(rule)).await?;
    for object in &world.objects {
        user.apply_object(object.clone()).await?;
    }

    let preview = operator().arg("--mode=DryRun").start(&world.ns).await?;
    let refusal = world.warning(CLUSTER, INFRA, "SecretForbidden").await?;
    assert!(refusal.contains(&format!("{SECRET} reconcile-core/allow={}`", world.ns.name())), "{refusal}");
    preview.kill();
    let running = world.start().await?;
    running.wait_passes("cloudstackcluster", 2).await?;
    running.kill();

    let allow = json!({"metadata": {"annotations": {"reconcile-core/allow": world.ns.name()}}});
    elsewhere.patch("Secret", SECRET, allow).await?;
    let strict =
        operator().arg("--same-namespace-secrets").arg("--resync-period=1s").start(&world.ns).await?;
    strict.wait_passes("cloudstackcluster", 2).await?;
    strict.kill();
    assert!(world.cloud.requests().is_empty());

    let _operator = world.start().await?;
    world.wait_synced(&VMS).await?;
    world.finish()
}

#[tokio::test]
async fn deleting_the_namespace_ends_and_says_meanwhile_why_it_has_not() -> Result<()> {
    let world = World::new().await?;
    let home = world.ns.cluster().namespace().await?;
    let watching = operator().arg(format!("--namespace={}", world.ns.name())).arg("--resync-period=1s");
    let _operator = watching.start(&home).await?;
    world.apply().await?;
    world.wait_synced(&VMS).await?;
    wait_held(&world, SECRET, true).await?;

    world.cloud.start_outage(Outage::Html(502));
    home.delete("Namespace", world.ns.name()).await?;
    let says_why = |it: &serde_json::Value| {
        it["metadata"]["annotations"]["reconcile-core/deletion-blocked"].to_string().contains("HTTP 502")
    };
    world.ns.wait_for(CLUSTER, INFRA, "the obstacle", says_why).await?;
    world.cloud.end_outage();
    home.wait_gone("Namespace", world.ns.name()).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}

#[tokio::test]
async fn a_secret_is_released_when_it_is_no_longer_named_or_the_cluster_is_paused() -> Result<()> {
    let (mut world, _operator, _) = World::synced().await?;
    wait_held(&world, SECRET, true).await?;
    let mut other = world.object("Secret").clone();
    other["metadata"]["name"] = json!("other");
    world.ns.apply_object(other).await?;
    world.set_in_domain("acsEndpoint", json!({"name": "other", "namespace": world.ns.name()}));
    world.apply().await?;
    wait_held(&world, "other", true).await?;
    wait_held(&world, SECRET, false).await?;

    world.ns.patch("Cluster", "demo", json!({"spec": {"paused": true}})).await?;
    wait_held(&world, "other", false).await?;
    world.finish()
}
