//! HA resources, with groups on Proxmox VE 8 and rules on 9.

use anyhow::Result;
use harness::eventually;
use proxmox_sim::Version;
use serde_json::{Value, json};

use crate::world::{BOTH_RELEASES, KIND, SET, TEMPLATE, VM, World, assert_says, shared_disk};

fn highly_available(nodes: &[&str]) -> Value {
    json!({"nodes": nodes, "highAvailability": {}, "template": {"disk": [shared_disk("scsi0", 4)]}})
}

/// The numbers of resources, and of groups or rules.
fn entries(world: &World) -> (usize, usize) {
    (world.pve.ha_resources().len(), world.pve.ha_groups().len() + world.pve.ha_rules().len())
}

#[tokio::test]
async fn a_guest_is_recovered_followed_stopped_and_deleted_through_ha() -> Result<()> {
    let run = async |version| {
        let machines = World::with_three_nodes(version).await?;
        let pve = &machines.pve;
        machines.grant_only("Sys.Audit Sys.Console VM.Migrate");
        let _operator = machines.start_operator().await?;
        let mut spec = highly_available(&["pve2", "pve3"]);
        spec["nodeName"] = json!("pve2");
        spec["allowMigration"] = json!(true);
        pve.drop_next_reply("POST", "resources");
        let first = machines.run("web", spec.clone()).await?;
        assert_eq!(entries(&machines), (1, 1));

        pve.kill_node("pve2");
        machines.wait_status("web", "node", json!("pve3")).await?;
        pve.set_node_online("pve2", true);
        machines.ns.replace_object(machines.manifest("web", spec)).await?;
        machines.edit("web", json!({"powerState": "Stopped"})).await?;
        machines.ready("web", "Stopped").await?;
        assert_eq!(pve.ha_resources()[&format!("vm:{}", first.vmid)]["state"], "stopped");
        machines.edit("web", json!({"powerState": "Running"})).await?;
        let followed = machines.running("web").await?;
        assert_eq!((followed.serial, followed.node.as_str()), (first.serial, "pve3"));

        machines.edit("web", json!({"highAvailability": {"failback": true}})).await?;
        assert_eq!(machines.running("web").await?.node, "pve2");
        machines.edit("web", json!({"highAvailability": null})).await?;
        assert_eq!(machines.running("web").await?.boots.len(), followed.boots.len());
        assert_eq!(entries(&machines), (0, 0));
        machines.edit("web", json!({"highAvailability": {"maxRestart": 3}})).await?;
        machines.running("web").await?;
        assert_eq!(pve.ha_resources()[&format!("vm:{}", first.vmid)]["max_restart"], "3");
        machines.delete("web").await?;
        assert_eq!((entries(&machines), pve.guest(first.vmid)), ((0, 0), None));
        anyhow::Ok(())
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

#[tokio::test]
async fn local_disks_keep_a_guest_out_of_ha_and_one_destroyed_by_hand_leaves_no_group() -> Result<()> {
    let containers = World::with_three_nodes(Version::V8_4).await?.of(KIND);
    let _operator = containers.start_operator().await?;
    containers.run("local", json!({"highAvailability": {}})).await?;
    assert_says(&containers.falsehood("local", "SpecHonoured", "LocalStorage").await?, "rootfs");
    assert_eq!(entries(&containers), (0, 0));

    let spec = json!({"nodes": ["pve1"], "highAvailability": {}, "template": {"disk": [{"storage": "nas"}]}});
    let guest = containers.run("shared", spec).await?;
    assert_eq!(entries(&containers), (1, 1));
    containers.pve.destroy_guest(guest.vmid);
    containers.delete("shared").await?;
    assert_eq!(entries(&containers), (0, 0));

    let vmid = containers.run("handmade", json!({"template": {"disk": [{"storage": "nas"}]}})).await?.vmid;
    containers.pve.set_ha_managed(vmid, true);
    let by_hand = containers.pve.ha_resources();
    containers.edit("handmade", json!({"nodes": ["pve1"], "highAvailability": {}})).await?;
    containers.running("handmade").await?;
    assert_eq!(entries(&containers), (1, 1));
    containers.edit("handmade", json!({"highAvailability": null})).await?;
    containers.running("handmade").await?;
    assert_eq!((entries(&containers), containers.pve.ha_resources()), ((1, 0), by_hand));
    Ok(())
}

#[tokio::test]
async fn members_are_kept_apart_for_as_long_as_that_leaves_none_down() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let sets = machines.of(SET);
    let pve = &machines.pve;
    let _operator = machines.start_operator().await?;
    let mut spec = highly_available(&["pve1", "pve2", "pve3"]);
    json_patch::merge(&mut spec, &json!({"replicas": 2, "allowMigration": true}));
    spec["nodeName"] = Value::Null;
    sets.create("farm", spec).await?;
    let apart = || pve.ha_rules().into_values().find(|rule| rule.contains_key("affinity"));
    let rule = eventually("the rule", async || Ok(apart())).await?;
    assert_eq!(rule["resources"].split(',').count(), 2);

    let nodes = || [0, 1].map(|index| pve.guests_named(&sets.id(&format!("farm-{index}")))[0].node.clone());
    let before = nodes();
    machines.drain(&["pve2", "pve3"]).await?;
    eventually("both on pve1", async || Ok((nodes() == ["pve1", "pve1"]).then_some(()))).await?;
    machines.drain(&[]).await?;
    eventually("both back, and apart", async || Ok(apart().filter(|_| nodes() == before))).await?;

    sets.edit("farm", json!({"replicas": 3})).await?;
    machines.ns.wait_exists(VM, &machines.id("farm-2")).await?;
    machines.running("farm-2").await?;
    eventually("the rule to go", async || Ok(apart().is_none().then_some(()))).await?;
    sets.delete("farm").await?;
    assert_eq!(entries(&machines), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_template_leaves_a_drained_or_dead_node_unless_its_disk_is_local() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let (templates, pve) = (machines.of(TEMPLATE), &machines.pve);
    pve.enable_content("local", "import");
    let _operator = machines.start_operator().await?;
    let on = |storage| json!({"highAvailability": true, "virtualMachineConfig": {"storage": storage}});
    templates.create("shared", on("nas")).await?;
    templates.create("local", on("local-lvm")).await?;
    templates.ready("shared", "Available").await?;
    templates.ready("local", "Available").await?;
    assert_says(&templates.falsehood("local", "SpecHonoured", "LocalStorage").await?, "scsi0");
    assert_eq!(entries(&machines), (1, 0));

    let template = pve.guests_named("shared").remove(0);
    let name = templates.id("shared");
    let is_home = |it: &Value| it["status"]["guest"]["node"] == "pve1";
    machines.drain(&["pve1"]).await?;
    templates.ns.wait_for(TEMPLATE, &name, "another node", |it| !is_home(it)).await?;
    templates.edit("local", json!({"virtualMachineConfig": {"cores": 3}})).await?;
    templates.ready("local", "Available").await?;
    assert_eq!(pve.guests_named("local")[0].node, "pve1");
    machines.drain(&[]).await?;
    templates.ns.wait_for(TEMPLATE, &name, "its own node", is_home).await?;

    pve.kill_node("pve1");
    templates.wait_guest(template.vmid, "its recovery", |it| it.node != "pve1").await?;
    pve.refresh_statistics();
    machines
        .run("web", json!({"nodeName": "pve3", "template": {"name": "shared", "cloneMode": "Linked"}}))
        .await?;
    machines.create("late", json!({"nodeName": "pve3", "template": {"name": "local"}})).await?;
    assert_says(&machines.not_ready("late", "NodeOffline").await?, "bring back node pve1");

    pve.set_node_online("pve1", true);
    // The operator would notice within ten minutes.
    templates.annotate("shared", "wake", json!("up")).await?;
    let back = templates.wait_guest(template.vmid, "its own node", |it| it.node == "pve1").await?;
    assert!(back.serial == template.serial && back.boots.is_empty());
    templates.edit("shared", json!({"highAvailability": null})).await?;
    templates.ready("shared", "Available").await?;
    assert_eq!(entries(&machines), (0, 0));
    Ok(())
}
