//! What does not concern the operator costs CloudStack nothing.

use anyhow::Result;
use harness::eventually;
use serde_json::json;

use crate::world::{DOMAIN, SECRET, VMS, World, operator};

#[tokio::test]
async fn notes_on_what_the_machines_refer_to_cost_no_call() -> Result<()> {
    let world = World::new().await?;
    world.apply().await?;
    let operator = operator().arg("--resync-period=1h").start(&world.ns).await?;
    world.wait_synced(&VMS).await?;
    // A new key in the Secret wakes the cluster and both machines.
    let wake_all = async |value: &str| {
        let cluster_passes = operator.passes("cloudstackcluster").await?;
        let machine_passes = operator.passes("cloudstackmachine").await?;
        world.edit_secret("unused", value).await?;
        eventually("a pass over each object", async || {
            Ok(operator.passes("cloudstackcluster").await? > cluster_passes
                && operator.passes("cloudstackmachine").await? >= machine_passes + 2
                && operator.metric("controller_runtime_active_workers", &[]).await? == Some(0.0))
        })
        .await
    };
    wake_all("settle").await?;

    let start = world.cloud.requests().len();
    wake_all("measure").await?;
    let one_round = world.cloud.requests().len() - start;

    let start = world.cloud.requests().len();
    let domain = world.ns.list(DOMAIN, "").await?[0]["metadata"]["name"].take();
    for round in 0..5 {
        for (kind, name) in [("Cluster", "demo"), ("Secret", SECRET), (DOMAIN, domain.as_str().unwrap())] {
            world.annotate(kind, name, "example.com/note", Some(&round.to_string())).await?;
        }
        world
            .ns
            .patch("Cluster", "demo", json!({"metadata": {"labels": {"round": round.to_string()}}}))
            .await?;
    }
    wake_all("last").await?;
    // Twenty needless rounds would show, and a straggler from the round before does not fail the test.
    assert!(one_round > 0 && world.cloud.requests().len() - start < 2 * one_round);
    world.finish()
}
