//! Guests that move to another node, and those that must not.

use anyhow::Result;
use proxmox_sim::Version;
use serde_json::json;

use crate::world::{KIND, World, assert_says};

#[tokio::test]
async fn only_a_guest_that_allows_it_follows_its_node_name_and_a_drain() -> Result<()> {
    let run = async |world: World| {
        let pve = &world.pve;
        let _operator = world.start_operator().await?;
        let first = world.run("web", json!({})).await?;
        world.edit("web", json!({"nodeName": "pve2"})).await?;
        world.falsehood("web", "SpecHonoured", "OnAnotherNode").await?;
        world.edit("web", json!({"allowMigration": true})).await?;
        assert_eq!(world.running("web").await?.node, "pve2");

        pve.migrate(first.vmid, "pve3");
        world.wait_status("web", "node", json!("pve3")).await?;
        world.edit("web", json!({"tags": ["a"]})).await?;
        assert_eq!(world.running("web").await?.node, "pve3");
        world.edit("web", json!({"nodeName": "pve9"})).await?;
        assert_says(&world.falsehood("web", "SpecHonoured", "NoNodeUsable").await?, "pve9");
        world.edit("web", json!({"nodeName": "pve3"})).await?;

        world.run("fixed", json!({})).await?;
        world.drain(&["pve1", "pve3"]).await?;
        world.wait_status("web", "node", json!("pve2")).await?;
        assert_says(&world.falsehood("fixed", "SpecHonoured", "NodeDrained").await?, "allowMigration");
        world.create("late", json!({})).await?;
        world.not_ready("late", "NodeDrained").await?;
        world.drain(&[]).await?;
        world.wait_status("web", "node", json!("pve3")).await?;
        world.running("late").await?;
        assert_eq!(world.running("web").await?.serial, first.serial);
        anyhow::Ok(())
    };
    let machines = World::with_three_nodes(Version::V8_2).await?;
    let containers = World::with_three_nodes(Version::V9_1).await?.of(KIND);
    futures::future::try_join_all([machines, containers].map(run)).await.map(drop)
}

#[tokio::test]
async fn a_guest_without_a_node_name_goes_to_a_listed_node_that_has_room() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let pve = &machines.pve;
    let _operator = machines.start_operator().await?;
    pve.start_guest(pve.add_vm("pve2", "hungry"));
    pve.refresh_statistics();
    let spec = json!({"nodeName": null, "nodes": ["pve2", "pve3"], "allowMigration": true});
    assert_eq!(machines.run("web", spec).await?.node, "pve3");
    machines.edit("web", json!({"nodes": ["pve2"]})).await?;
    let moved = machines.running("web").await?;
    assert_eq!((moved.node.as_str(), moved.boots.len()), ("pve2", 1));
    Ok(())
}
