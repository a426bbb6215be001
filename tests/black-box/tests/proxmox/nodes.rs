//! One template for a cluster of several nodes.

use anyhow::Result;
use proxmox_sim::{Guest, StorageKind, TaskKind, Version};
use serde_json::json;

use crate::world::{BOTH_RELEASES, SET, TEMPLATE, World, assert_says};

async fn members(machines: &World, count: usize) -> Result<Vec<Guest>> {
    let mut guests = Vec::new();
    for index in 0..count {
        guests.push(machines.running(&format!("farm-{index}")).await?);
    }
    Ok(guests)
}

#[tokio::test]
async fn members_spread_over_the_nodes_that_are_on_each_with_its_own_address() -> Result<()> {
    let run = async |version| {
        let machines = World::with_vms(version).await?;
        let (sets, pve, _operator) = (machines.of(SET), &machines.pve, machines.start_operator().await?);
        pve.add_node("pve3");
        pve.start_guest(pve.add_vm("pve1", "hungry"));
        pve.drop_next_reply("POST", "migrate");
        let spec = json!({
            "replicas": 3,
            "nodeName": null,
            "nodes": ["pve1", "pve2", "pve9"],
            "addressRange": {"start": "192.0.2.10", "end": "192.0.2.13", "prefixLength": 24},
            "template": {"cloudInitConfig": {"ipConfig": {"gateway": "192.0.2.1"}}},
        });
        sets.create("farm", spec).await?;
        assert_says(&sets.not_ready("farm", "NodeNotFound").await?, "pve1, pve2, pve3");
        sets.edit("farm", json!({"nodes": ["pve1", "pve2", "pve3"]})).await?;
        sets.ready("farm", "Available").await?;
        let first = members(&machines, 3).await?;
        for (guest, (node, host)) in first.iter().zip([("pve2", 10), ("pve3", 11), ("pve1", 12)]) {
            assert_eq!((guest.node.as_str(), guest.boots.len()), (node, 1));
            assert_eq!(guest.property("ipconfig0", "ip"), Some(format!("192.0.2.{host}/24")));
            assert_eq!(guest.property("ipconfig0", "gw").as_deref(), Some("192.0.2.1"));
        }

        pve.set_node_online("pve2", false);
        sets.edit("farm", json!({"replicas": 4})).await?;
        assert_eq!(machines.running("farm-3").await?.node, "pve3");
        pve.set_node_online("pve2", true);
        sets.edit("farm", json!({"nodes": ["pve1"]})).await?;
        sets.ready("farm", "Available").await?;
        assert_eq!(members(&machines, 3).await?, first);
        sets.edit("farm", json!({"replicas": 5})).await?;
        assert_says(&sets.not_ready("farm", "InvalidSpec").await?, "has 4 addresses for 5 replicas");
        anyhow::Ok(())
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

#[tokio::test]
async fn a_linked_clone_leaves_its_templates_node_only_on_shared_storage() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (pve, _operator) = (&machines.pve, machines.start_operator().await?);
    pve.add_storage("nas", StorageKind::Nfs);
    pve.enable_content("local", "import");
    machines.of(TEMPLATE).create("cloud", json!({"virtualMachineConfig": {"storage": "nas"}})).await?;
    machines.create("web", json!({"nodeName": "pve2", "template": {"cloneMode": "Linked"}})).await?;
    assert_says(&machines.not_ready("web", "Unsupported").await?, "cloneMode to Full");

    machines.of(TEMPLATE).ready("cloud", "Available").await?;
    pve.refresh_statistics();
    pve.fail_next_task(TaskKind::Migrate, "migration aborted");
    machines.edit("web", json!({"template": {"name": "cloud"}})).await?;
    let guest = machines.running("web").await?;
    let disk = guest.property("scsi0", "volume");
    let origin =
        pve.volumes().into_iter().find(|it| Some(&it.volid) == disk.as_ref()).and_then(|it| it.origin);
    assert_eq!((guest.node.as_str(), guest.boots.len()), ("pve2", 1));
    assert_says(&origin.unwrap_or_default(), "base-");
    Ok(())
}
