//! Machines that wait for a pass together share their reads of the cluster's objects.

use anyhow::Result;
use harness::{RunningOperator, eventually};
use serde_json::json;

use crate::world::*;

const MACHINES: usize = 30;

/// A ready cluster, and machines that its stopped provider has yet to see.
async fn backlog() -> Result<(World, RunningOperator, Vec<String>)> {
    let world = World::new().await?;
    let operator = provider().arg("--cloudstackmachine-concurrency=1").start(&world.ns).await?;
    world.apply(CLUSTER, INFRA, on_shared_network()).await?;
    world.ns.wait_ready(CLUSTER, INFRA).await?;
    operator.terminate().await?;
    let names: Vec<_> = (0..MACHINES).map(|number| format!("web-{number}")).collect();
    for name in &names {
        world.add_machine(name, json!({})).await?;
    }
    Ok((world, operator, names))
}

#[tokio::test]
async fn a_pause_reaches_every_machine_of_a_backlog_and_holds_back_one_that_is_made_after_it() -> Result<()> {
    let (world, mut operator, mut names) = backlog().await?;
    operator.restart().await?;
    eventually("the first VM", async || Ok(!world.cloud.vms().is_empty())).await?;

    world.ns.patch("Cluster", "demo", json!({"spec": {"paused": true}})).await?;
    world.add_machine("late", json!({})).await?;
    names.push("late".to_owned());
    for name in &names {
        world.ns.wait_condition(MACHINE, name, "Paused", "True", "Paused").await?;
    }
    assert!(world.vm("late").is_err());

    world.ns.patch("Cluster", "demo", json!({"spec": {"paused": false}})).await?;
    for name in &names {
        world.ns.wait_ready(MACHINE, name).await?;
    }
    assert_eq!(world.count("deployVirtualMachine"), names.len());
    Ok(())
}

#[tokio::test]
async fn after_a_restart_a_machine_takes_fewer_reads_than_the_five_objects_that_it_uses() -> Result<()> {
    let (world, mut operator, names) = backlog().await?;
    operator.restart().await?;
    for name in &names {
        world.ns.wait_ready(MACHINE, name).await?;
    }

    // A reply is shared only for a moment, in which a busy machine may begin no other pass.
    eventually("a restart with few reads", async || {
        operator.terminate().await?;
        operator.restart().await?;
        let is_done = async || Ok(operator.passes("cloudstackmachine").await? >= MACHINES as u64);
        eventually("a pass over each machine", is_done).await?;
        let reads = operator.metric("rest_client_requests_total", &[("method", "GET")]).await?;
        Ok(reads.is_some_and(|reads| reads < 5.0 * MACHINES as f64))
    })
    .await
}
