//! Whatever is lost on the way, a cluster gets one entry.

use std::time::Duration;

use anyhow::Result;
use cloudstack_sim::NewEntry;
use harness::eventually;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::world::*;

const CREATE_EXPIRY: &str = "cloudstack-operator/create-expires-at";

#[tokio::test]
async fn a_lost_reply_is_never_answered_by_a_second_create() -> Result<()> {
    let world = World::new().await?;
    world.cloud.hold_jobs();
    for command in [CREATE, ADD, REMOVE, DELETE] {
        world.cloud.drop_next_reply(command);
    }
    let _operator = world.run().await?;
    world.wait_synced(&VMS).await?;
    assert!(world.ns.get(CLUSTER, INFRA).await?["metadata"]["annotations"][CREATE_EXPIRY].is_null());
    assert_eq!((world.count(CREATE), world.count(ADD)), (1, 2));

    world.cloud.release_jobs();
    world.delete(MACHINE, WORKER).await?;
    world.delete(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}

#[tokio::test]
async fn a_crash_that_loses_the_id_during_the_job_gives_one_entry() -> Result<()> {
    let world = World::new().await?;
    world.cloud.hold_jobs();
    world.apply().await?;
    let mut operator = operator().arg("--concurrency=1").start(&world.ns).await?;
    world.ns.wait_event(CLUSTER, INFRA, "Creating").await?;
    // Passes go on while the job is pending, so the one worker is not waiting for it.
    operator.wait_passes("cloudstackcluster", 2).await?;

    operator.kill();
    world.ns.patch(CLUSTER, INFRA, json!({"metadata": {"annotations": null}})).await?;
    world.ns.patch_status(CLUSTER, INFRA, json!({"cloudStackClusterId": null})).await?;
    operator.restart().await?;
    world.wait_synced(&VMS).await?;
    assert_eq!((world.count(CREATE), world.cloud.pending_jobs()), (1, 1));
    world.finish()
}

/// Loses the first create on its way, as a crash just before sending it would.
async fn lose_create(clock_offset: i64) -> Result<(World, harness::RunningOperator)> {
    let world = World::new().await?;
    world.cloud.set_clock_offset(clock_offset);
    world.cloud.fail_next_call(CREATE, 530, "Lost on the way");
    world.cloud.drop_next_reply(CREATE);
    let operator = world.run().await?;
    eventually("a create", async || Ok(world.count(CREATE) > 0)).await?;
    Ok((world, operator))
}

/// The server's clock is so far behind that the lost create stays valid until the test moves it.
async fn create_in_doubt() -> Result<(World, harness::RunningOperator)> {
    let (world, mut operator) = lose_create(-3600).await?;
    world.ns.wait_event(CLUSTER, INFRA, "CreateUnconfirmed").await?;
    operator.restart().await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!((world.count(CREATE), world.cloud.entries().len()), (1, 0));
    Ok((world, operator))
}

#[tokio::test]
async fn a_lost_create_is_soon_repeated_even_if_the_clocks_differ() -> Result<()> {
    let recover = async |clock_offset| {
        let (world, mut operator) = lose_create(clock_offset).await?;
        operator.restart().await?;
        world.wait_synced(&VMS).await?;
        assert_eq!(world.cloud.entries().len(), 1);
        world.finish()
    };
    tokio::try_join!(recover(0), recover(-5), recover(150)).map(drop)
}

#[tokio::test]
async fn only_the_servers_clock_ends_the_wait_for_a_lost_create() -> Result<()> {
    let (world, operator) = create_in_doubt().await?;
    let past = (Timestamp::now() - Duration::from_secs(60)).to_string();
    world.annotate(CLUSTER, INFRA, CREATE_EXPIRY, Some(&past)).await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    operator.wait_passes("cloudstackcluster", 3).await?;
    assert_eq!(world.finalizers(CLUSTER, INFRA).await?, [CLUSTER_FINALIZER]);

    world.cloud.set_clock_offset(0);
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    world.finish()
}

#[tokio::test]
async fn a_create_that_the_server_finishes_after_its_repeat_is_undone() -> Result<()> {
    let (world, operator, id) = World::synced().await?;
    let strangers = ["demo - demo-infra - another-uid", "other"].map(NewEntry::named);
    let strangers = strangers.map(|entry| world.cloud.add_entry(entry));
    let late = world.cloud.add_entry(NewEntry::named(&world.entry_name().await?));
    eventually("the duplicate to go", async || Ok(world.cloud.entry(&late).is_none())).await?;

    assert_eq!(world.wait_synced(&VMS).await?, id);
    operator.wait_at_rest("cloudstackcluster").await?;
    assert!(strangers.iter().all(|id| world.cloud.entry(id).is_some()));
    world.finish()
}

#[tokio::test]
async fn a_create_that_lands_after_the_deletion_began_is_not_leaked() -> Result<()> {
    let (world, operator) = create_in_doubt().await?;
    let name = world.entry_name().await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    operator.wait_passes("cloudstackcluster", 3).await?;
    assert_eq!(world.finalizers(CLUSTER, INFRA).await?, [CLUSTER_FINALIZER]);

    world.cloud.add_entry(NewEntry::named(&name));
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    assert!(world.cloud.entries().is_empty());
    world.finish()
}

#[tokio::test]
async fn a_refused_create_is_retried_and_a_failed_job_is_reported() -> Result<()> {
    let world = World::new().await?;
    world.cloud.fail_next_call(CREATE, 532, "Account limit reached");
    world.cloud.fail_next_job(CREATE, 530, "The database is tired");
    let _operator = world.run().await?;
    assert!(world.warning(CLUSTER, INFRA, "Refused").await?.contains("Account limit reached"));
    assert!(world.warning(CLUSTER, INFRA, "JobFailed").await?.contains("The database is tired"));
    world.wait_synced(&VMS).await?;
    assert_eq!(world.cloud.entries().len(), 1);
    world.finish()
}

#[tokio::test]
async fn a_failed_look_up_is_not_taken_for_a_missing_entry() -> Result<()> {
    let (world, _operator, id) = World::synced().await?;
    world.delete(MACHINE, WORKER).await?;
    world.delete(MACHINE, CONTROL).await?;
    let before = world.count("listKubernetesClusters");
    for (code, text) in [(530, "Internal error"), (431, "Invalid parameter projectid: entity does not exist")]
    {
        world.cloud.fail_next_call("listKubernetesClusters", code, text);
    }
    eventually("more look-ups", async || Ok(world.count("listKubernetesClusters") > before + 4)).await?;
    assert_eq!(world.wait_synced(&[""; 0]).await?, id);
    assert_eq!(world.count(CREATE), 1);
    assert!(world.ns.events(CLUSTER, INFRA).await?.iter().all(|event| event["reason"] != "EntryAdopted"));
    world.finish()
}
