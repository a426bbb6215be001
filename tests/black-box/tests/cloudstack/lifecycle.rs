//! Creating, keeping and pausing.

use anyhow::Result;
use cloudstack_sim::{ClusterType, seed};
use harness::eventually;
use serde_json::json;

use crate::world::*;

/// The whole life of the example. The operator never resyncs meanwhile, so every step needs its trigger.
pub async fn live_and_die(world: &World) -> Result<()> {
    let _operator = operator().arg("--resync-period=1h").start(&world.ns).await?;
    world.apply().await?;
    let id = world.wait_synced(&VMS).await?;

    let (entry, name) = (world.cloud.entry(&id).unwrap(), world.entry_name().await?);
    assert_eq!(entry.name, name);
    assert_eq!(entry.description, Some(format!("{name} managed by CAPC")));
    assert_eq!(entry.cluster_type, ClusterType::ExternalManaged);
    assert_eq!((&*entry.zone_id, entry.network_id.as_deref()), (seed::ZONE_ID, Some(seed::NETWORK_ID)));
    assert_eq!(entry.load_balancer_ip.as_deref(), Some("192.0.2.10"));
    assert_eq!(VMS.map(|vm| entry.member(vm).unwrap().control_node), [true, false]);
    assert_eq!(
        world.ns.get(CLUSTER, INFRA).await?["status"],
        json!({"ready": true, "cloudStackClusterId": id})
    );
    assert_eq!(world.finalizers(CLUSTER, INFRA).await?, [CLUSTER_FINALIZER]);
    assert_eq!(world.finalizers(MACHINE, WORKER).await?, [MACHINE_FINALIZER]);

    world.delete(MACHINE, WORKER).await?;
    world.wait_synced(&[VMS[0]]).await?;
    world.delete(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    world.delete(MACHINE, CONTROL).await?;
    assert_eq!([CREATE, ADD, REMOVE, DELETE].map(|command| world.count(command)), [1, 2, 1, 1]);
    world.finish()
}

#[tokio::test]
async fn the_example_is_mirrored_and_removed() -> Result<()> {
    live_and_die(&World::new().await?).await
}

#[tokio::test]
async fn nothing_is_written_at_rest_or_after_a_restart() -> Result<()> {
    let (world, mut operator, _) = World::synced().await?;
    operator.wait_at_rest("cloudstackcluster").await?;
    let writes = (operator.writes()?, world.cloud.writes().len());
    operator.restart().await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    operator.wait_passes("cloudstackmachine", 2).await?;
    assert_eq!((operator.writes()?, world.cloud.writes().len()), writes);
    let counted = [("backend", "cloudstack"), ("operation", "listKubernetesClusters")];
    assert!(operator.metric("reconcile_core_backend_requests_total", &counted).await? > Some(0.0));
    world.finish()
}

#[tokio::test]
async fn drift_is_repaired() -> Result<()> {
    let (world, _operator, first) = World::synced().await?;
    world.cloud.remove_member(&first, VMS[1]);
    assert_eq!(world.wait_synced(&VMS).await?, first);

    world.cloud.delete_entry(&first);
    assert_ne!(world.wait_synced(&VMS).await?, first);
    assert!(world.warning(CLUSTER, INFRA, "EntryMissing").await?.contains(&first));
    assert_eq!(world.cloud.entries().len(), 1);

    // CAPC can write back a stale list of finalizers.
    let capc = "cloudstackmachine.infrastructure.cluster.x-k8s.io";
    for (kind, name, ours) in [(CLUSTER, INFRA, CLUSTER_FINALIZER), (MACHINE, WORKER, MACHINE_FINALIZER)] {
        world.ns.patch(kind, name, json!({"metadata": {"finalizers": [capc]}})).await?;
        eventually("our finalizer", async || Ok(world.finalizers(kind, name).await? == [capc, ours])).await?;
    }
    world.finish()
}

#[tokio::test]
async fn a_cluster_is_left_alone_until_it_opts_in_and_capc_is_done() -> Result<()> {
    let mut world = World::new().await?;
    world.object(CLUSTER)["spec"]["syncWithACS"] = json!(false);
    world.object(CLUSTER)["spec"]["controlPlaneEndpoint"]["host"] = json!("api.example.com");
    world.object(CLUSTER)["status"].take();
    world.object(DOMAIN)["status"].take();
    world.object(MACHINE)["spec"]["instanceID"] = json!("");
    let operator = world.run().await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!(operator.writes()?, []);

    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"syncWithACS": true}})).await?;
    world.ns.wait_event(CLUSTER, INFRA, "WaitingForFailureDomain").await?;
    let domain = world.object(DOMAIN)["metadata"]["name"].as_str().unwrap().to_owned();
    world.ns.patch_status(DOMAIN, &domain, json!({"ready": true})).await?;
    world.ns.wait_event(CLUSTER, INFRA, "WaitingForInfrastructure").await?;
    assert!(world.cloud.requests().is_empty());
    assert!(world.finalizers(CLUSTER, INFRA).await?.is_empty());

    world.ns.patch_status(CLUSTER, INFRA, json!({"ready": true})).await?;
    world.ns.wait_event(MACHINE, CONTROL, "WaitingForVM").await?;
    world.ns.patch(MACHINE, CONTROL, json!({"spec": {"instanceID": VMS[0]}})).await?;
    let id = world.wait_synced(&VMS).await?;
    assert_eq!(world.cloud.entry(&id).unwrap().load_balancer_ip, None);

    world.ns.patch(CLUSTER, INFRA, json!({"spec": {"syncWithACS": false}})).await?;
    world.delete(MACHINE, WORKER).await?;
    assert!(world.cloud.entry(&id).unwrap().member(VMS[1]).is_none());
    world.delete(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}

#[tokio::test]
async fn a_pause_holds_even_a_deletion() -> Result<()> {
    let (world, operator, id) = World::synced().await?;
    world.ns.patch("Cluster", "demo", json!({"spec": {"paused": true}})).await?;
    world.annotate(CLUSTER, INFRA, "cluster.x-k8s.io/paused", Some("")).await?;
    world.ns.delete(MACHINE, WORKER).await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    world.ns.wait_event(MACHINE, WORKER, "Paused").await?;
    operator.wait_passes("cloudstackmachine", 4).await?;
    assert_eq!(world.count(REMOVE), 0);

    world.ns.patch("Cluster", "demo", json!({"spec": {"paused": false}})).await?;
    world.ns.wait_gone(MACHINE, WORKER).await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert!(world.cloud.entry(&id).is_some());

    world.annotate(CLUSTER, INFRA, "cluster.x-k8s.io/paused", None).await?;
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    world.finish()
}

#[tokio::test]
async fn a_dry_run_only_says_what_it_would_do() -> Result<()> {
    let world = World::new().await?;
    let mode = async |kind, name, mode| world.annotate(kind, name, "reconcile-core/mode", Some(mode)).await;
    let plan = async |kind, name, words: &str| {
        eventually(words, async || {
            let events = world.ns.events(kind, name).await?;
            Ok(events.iter().any(|it| it["reason"] == "DryRun" && it["message"].to_string().contains(words)))
        })
        .await
    };
    world.apply().await?;
    let operator = operator().arg("--mode=DryRun").start(&world.ns).await?;
    plan(CLUSTER, INFRA, "create the entry").await?;
    assert!(operator.writes()?.iter().all(|write| write.resource == "events"));
    assert!(world.cloud.writes().is_empty());

    mode(CLUSTER, INFRA, "Reconcile").await?;
    plan(MACHINE, WORKER, "add VM").await?;
    assert!(world.finalizers(MACHINE, WORKER).await?.is_empty());
    mode(MACHINE, WORKER, "Reconcile").await?;
    world.wait_synced(&[VMS[1]]).await?;

    for (kind, name, words) in [(MACHINE, WORKER, "remove VM"), (CLUSTER, INFRA, "delete entry")] {
        mode(kind, name, "DryRun").await?;
        world.ns.delete(kind, name).await?;
        plan(kind, name, words).await?;
        assert_eq!(world.finalizers(kind, name).await?.len(), 1);
    }
    assert_eq!(world.cloud.writes().len(), 2);
    world.finish()
}
