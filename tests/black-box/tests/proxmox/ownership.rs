//! A guest that is not provably ours is never stopped or destroyed.

use anyhow::Result;
use proxmox_sim::{Guest, Options, TOKEN_ID};
use serde_json::json;

use crate::world::{ADOPT, KIND, World, assert_says};

fn made_by_hand(world: &World, node: &str, name: &str) -> Guest {
    let vmid = world.pve.add_container(node, name);
    world.pve.set_option(vmid, "description", "Call Operations first.\n");
    world.pve.start_guest(vmid);
    world.pve.guest(vmid).unwrap()
}

#[tokio::test]
async fn a_namesake_stalls_the_object_and_outlives_it() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let theirs = made_by_hand(&world, "pve2", "web");
    world.create("web", json!({"template": {"cores": 8}})).await?;
    assert_says(&world.not_ready("web", "GuestNotOwned").await?, &format!("{ADOPT}={}", theirs.vmid));
    world.delete("web").await?;
    assert_eq!((world.pve.guest(theirs.vmid), world.pve.writes().len()), (Some(theirs), 0));
    Ok(())
}

#[tokio::test]
async fn the_annotation_adopts_one_of_several_namesakes() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let [other, chosen] = ["pve1", "pve1"].map(|node| made_by_hand(&world, node, "web"));
    world.create("web", json!({})).await?;
    world.not_ready("web", "GuestNotOwned").await?;
    world.annotate("web", ADOPT, json!(chosen.vmid.to_string())).await?;

    let adopted = world.running("web").await?;
    assert_eq!((adopted.serial, adopted.boots.len()), (chosen.serial, 1));
    assert!(adopted.get("description").unwrap().starts_with("Call Operations first.\n"));
    world.delete("web").await?;
    assert_eq!(world.pve.guests_named("web"), [other]);
    Ok(())
}

#[tokio::test]
async fn a_guest_is_adopted_from_another_object_only_once_that_is_gone() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({"deletionProtection": true})).await?;
    let mut rival = world.manifest("rival", json!({"name": "web"}));
    rival["metadata"]["annotations"] = json!({ADOPT: guest.vmid.to_string()});
    world.ns.apply_object(rival).await?;
    assert_says(&world.not_ready("rival", "GuestNotOwned").await?, "cannot be adopted");

    world.delete("web").await?;
    assert_eq!(world.pve.guest(guest.vmid).as_ref(), Some(&guest));
    world.annotate("rival", "try", json!("again")).await?;
    assert_eq!(world.running("rival").await?.serial, guest.serial);
    Ok(())
}

#[tokio::test]
async fn a_recreated_object_does_not_inherit_its_namesakes_guest() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({"deletionProtection": true})).await?;
    let backup = world.ns.get(KIND, &world.id("web")).await?;
    world.delete("web").await?;

    let mut restored = world.manifest("web", json!({}));
    restored["metadata"]["annotations"] = backup["metadata"]["annotations"].clone();
    world.ns.apply_object(restored).await?;
    world.ns.patch_status(KIND, &world.id("web"), json!({"status": backup["status"]["status"]})).await?;
    assert_says(&world.not_ready("web", "GuestNotOwned").await?, "an earlier object of this name");
    world.delete("web").await?;
    assert_eq!(world.pve.guest(guest.vmid), Some(guest));
    Ok(())
}

#[tokio::test]
async fn a_reused_vmid_is_not_destroyed_even_under_the_same_name() -> Result<()> {
    let (world, mut operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    operator.kill();
    world.pve.destroy_guest(guest.vmid);
    let successor = made_by_hand(&world, "pve1", "web");
    assert_eq!(successor.vmid, guest.vmid);
    world.begin_delete("web").await?;
    operator.restart().await?;
    world.gone("web").await?;
    assert_eq!(world.pve.guest(guest.vmid), Some(successor));
    Ok(())
}

#[tokio::test]
async fn a_copy_of_our_guest_is_not_ours() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    let copy = made_by_hand(&world, "pve1", "web").vmid;
    world.pve.set_option(copy, "description", guest.get("description").unwrap());
    world.delete("web").await?;
    assert_eq!(
        world.pve.guests_named("web").iter().map(|it| (it.vmid, it.running())).collect::<Vec<_>>(),
        [(copy, true)]
    );
    Ok(())
}

#[tokio::test]
async fn losing_the_race_for_a_vmid_leaves_the_winner_alone() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.pve.steal_next_vmid();
    let guest = world.run("web", json!({})).await?;
    let rival = world.pve.guests_named("rival");
    assert_ne!(guest.vmid, rival[0].vmid);
    world.delete("web").await?;
    assert_eq!(world.pve.guests_named("rival"), rival);
    Ok(())
}

#[tokio::test]
async fn a_guest_that_cannot_be_seen_is_not_taken_for_gone() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    let path = format!("/vms/{}", guest.vmid);
    world.pve.grant(TOKEN_ID, &path, &[]);
    assert_says(&world.not_ready("web", "Forbidden").await?, "VM.Audit");
    world.pve.grant(TOKEN_ID, &path, proxmox_sim::OPERATOR_PRIVILEGES);
    world.running("web").await?;

    world.pve.set_node_online("pve1", false);
    world.not_ready("web", "NodeOffline").await?;
    world.begin_delete("web").await?;
    world.not_ready("web", "NodeOffline").await?;
    world.ns.wait_condition(KIND, &world.id("web"), "Deleting", "Unknown", "Deleting").await?;
    assert_eq!(world.pve.guests_named("web"), [guest]);
    world.pve.set_node_online("pve1", true);
    world.gone("web").await?;
    assert_eq!(world.pve.guests_named("web"), []);
    Ok(())
}

#[tokio::test]
async fn a_guest_that_proxmox_protects_is_not_even_stopped() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let [protected, managed] =
        [world.run("protected", json!({})).await?, world.run("managed", json!({})).await?];
    world.pve.set_option(protected.vmid, "protection", "1");
    world.pve.set_ha_managed(managed.vmid, true);
    for (name, cure) in [("protected", "protection option"), ("managed", "HA resources")] {
        world.begin_delete(name).await?;
        assert_says(&world.not_ready(name, "GuestProtected").await?, cure);
        world.edit(name, json!({"deletionProtection": true})).await?;
        world.gone(name).await?;
        assert!(world.pve.guests_named(name)[0].running());
    }
    Ok(())
}

#[tokio::test]
async fn pointing_the_connection_at_another_cluster_makes_no_second_guest() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    let other = proxmox_sim::Simulator::start(Options::default())?;
    world.connect(json!({"endpoint": other.url(), "caBundle": other.ca_pem()})).await?;
    world.not_ready("web", "ConnectionChanged").await?;
    assert!(other.writes().is_empty());

    // Another address of the same cluster is no change.
    world.connect(json!({"endpoint": world.pve.url().replace("127.0.0.1", "localhost")})).await?;
    assert_eq!(world.running("web").await?, guest);
    Ok(())
}
