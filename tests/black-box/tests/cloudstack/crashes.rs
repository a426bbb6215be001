//! Whatever is lost on the way, a cluster gets one entry.

use anyhow::Result;
use harness::eventually;
use serde_json::json;

use crate::world::*;

const CREATE_SENT: &str = "cloudstack-operator/create-sent-at";

#[tokio::test]
async fn a_lost_reply_is_never_answered_by_a_second_create() -> Result<()> {
    let world = World::new().await?;
    world.cloud.hold_jobs();
    for command in [CREATE, ADD, REMOVE, DELETE] {
        world.cloud.drop_next_reply(command);
    }
    let _operator = world.run().await?;
    world.wait_synced(&VMS).await?;
    assert!(world.ns.get(CLUSTER, INFRA).await?["metadata"]["annotations"][CREATE_SENT].is_null());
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

/// Leaves the operator with a create that may still be on its way: a proxy answered in CloudStack's place.
async fn create_in_doubt() -> Result<(World, harness::RunningOperator)> {
    let world = World::new().await?;
    world.cloud.fail_next_call(CREATE, 530, "Lost on the way");
    world.cloud.drop_next_reply(CREATE);
    let mut operator = world.run().await?;
    world.ns.wait_event(CLUSTER, INFRA, "CreateUnconfirmed").await?;
    operator.restart().await?;
    operator.wait_passes("cloudstackcluster", 2).await?;
    assert_eq!((world.count(CREATE), world.cloud.entries().len()), (1, 0));
    Ok((world, operator))
}

#[tokio::test]
async fn an_unanswered_create_is_repeated_only_once_it_has_expired() -> Result<()> {
    let (world, _operator) = create_in_doubt().await?;
    world.annotate(CLUSTER, INFRA, CREATE_SENT, Some("2020-01-01T00:00:00Z")).await?;
    world.wait_synced(&VMS).await?;
    assert_eq!(world.cloud.entries().len(), 1);
    world.finish()
}

#[tokio::test]
async fn a_create_that_lands_after_the_deletion_began_is_not_leaked() -> Result<()> {
    let (world, operator) = create_in_doubt().await?;
    let name = world.entry_name().await?;
    world.ns.delete(CLUSTER, INFRA).await?;
    operator.wait_passes("cloudstackcluster", 3).await?;
    assert_eq!(world.finalizers(CLUSTER, INFRA).await?, [CLUSTER_FINALIZER]);

    world.cloud.add_entry(cloudstack_sim::NewEntry::named(&name));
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
