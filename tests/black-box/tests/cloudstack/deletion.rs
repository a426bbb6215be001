//! Clean-up ends when the entry is proven gone or CKS is off, and not otherwise.

use anyhow::Result;
use cloudstack_sim::{Outage, Plugin};
use harness::eventually;
use serde_json::json;

use crate::world::*;

#[tokio::test]
async fn clean_up_needs_neither_cluster_nor_failure_domain_and_spares_other_finalizers() -> Result<()> {
    let (mut world, _operator, id) = World::synced().await?;
    let capc = "cloudstackcluster.infrastructure.cluster.x-k8s.io";
    world.ns.patch(CLUSTER, INFRA, json!({"metadata": {"finalizers": [capc, CLUSTER_FINALIZER]}})).await?;
    let domain = world.object(DOMAIN)["metadata"]["name"].as_str().unwrap().to_owned();
    world.delete(DOMAIN, &domain).await?;
    world.delete("Cluster", "demo").await?;

    world.delete(MACHINE, WORKER).await?;
    assert!(world.cloud.entry(&id).unwrap().member(VMS[1]).is_none());
    world.ns.delete(CLUSTER, INFRA).await?;
    eventually("our finalizer to go", async || Ok(world.finalizers(CLUSTER, INFRA).await? == [capc])).await?;
    assert!(world.cloud.entries().is_empty());
    assert_eq!(
        world.ns.get(CLUSTER, INFRA).await?["status"],
        json!({"ready": true, "cloudStackClusterId": ""})
    );
    world.finish()
}

#[tokio::test]
async fn the_finalizer_stays_until_the_entry_is_proven_gone() -> Result<()> {
    let (world, operator, _) = World::synced().await?;
    world.cloud.start_outage(Outage::Html(200));
    world.ns.delete(CLUSTER, INFRA).await?;
    world.ns.delete(MACHINE, WORKER).await?;
    world.warning(CLUSTER, INFRA, "CloudStackUnreachable").await?;
    world.warning(MACHINE, WORKER, "CloudStackUnreachable").await?;
    assert_eq!(world.finalizers(MACHINE, WORKER).await?, [MACHINE_FINALIZER]);

    world.cloud.hold_jobs();
    world.cloud.fail_next_job(DELETE, 530, "The database is tired");
    world.cloud.end_outage();
    world.ns.wait_event(CLUSTER, INFRA, "Deleting").await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!((world.count(DELETE), world.finalizers(CLUSTER, INFRA).await?.len()), (1, 1));

    world.cloud.release_jobs();
    assert!(world.warning(CLUSTER, INFRA, "JobFailed").await?.contains("The database is tired"));
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    world.ns.wait_gone(MACHINE, WORKER).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}

#[tokio::test]
async fn what_is_already_gone_holds_nothing_up() -> Result<()> {
    let (world, mut operator, id) = World::synced().await?;
    world.cloud.expunge_vm(VMS[1]);
    assert!(world.warning(MACHINE, WORKER, "Refused").await?.contains("expunged"));
    world.delete(MACHINE, WORKER).await?;

    operator.kill();
    world.cloud.delete_entry(&id);
    world.ns.delete(MACHINE, CONTROL).await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    operator.restart().await?;
    world.ns.wait_gone(MACHINE, CONTROL).await?;
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    assert_eq!([CREATE, REMOVE, DELETE].map(|command| world.count(command)), [1, 0, 0]);
    world.finish()
}

#[tokio::test]
async fn a_member_that_could_not_be_removed_is_tried_again() -> Result<()> {
    let (world, _operator, id) = World::synced().await?;
    world.cloud.fail_next_call(REMOVE, 530, "Not now");
    world.delete(MACHINE, WORKER).await?;
    assert!(world.warning(MACHINE, WORKER, "CloudStackError").await?.contains("Not now"));
    assert!(world.cloud.entry(&id).unwrap().member(VMS[1]).is_none());
    world.finish()
}

#[tokio::test]
async fn a_disabled_plugin_releases_both_kinds_with_a_warning() -> Result<()> {
    for plugin in [Plugin::SwitchedOff, Plugin::OffSinceStart] {
        let (world, _operator, id) = World::synced().await?;
        world.cloud.set_plugin(plugin);
        for (kind, name) in [(MACHINE, WORKER), (CLUSTER, INFRA)] {
            world.delete(kind, name).await?;
            world.warning(kind, name, "CleanupSkipped").await?;
        }
        assert!(world.cloud.entry(&id).is_some());
        world.finish()?;
    }
    Ok(())
}
