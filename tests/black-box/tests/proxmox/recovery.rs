//! Objects that lose their annotations, UID or cluster, and guests that are restored from a backup.

use std::process::Command;

use anyhow::Result;
use proxmox_sim::{SSH_KEY, TaskKind, Version};
use serde_json::{Value, json};

use crate::world::{KIND, SET, VM, World, assert_says, disk, from_image};

fn reconnect(world: &World, flags: &[&str]) -> Result<String> {
    let mut command = Command::new(harness::workspace::binary("proxmox-operator")?);
    command.args(["reconnect", "--selector", &format!("test={}", world.ns.name())]).args(flags);
    harness::run(command.env("KUBECONFIG", world.ns.cluster().kubeconfig()))
}

#[tokio::test]
async fn replace_acts_as_apply_does() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let _operator = machines.start_operator().await?;
    let containers = machines.of(KIND);
    let spec =
        |vlan: u32, size: u32| json!({"template": {"network": [{"vlan": vlan}], "disk": [{"size": size}]}});
    let before = containers.run("box", spec(7, 5)).await?;
    containers.ns.replace_object(containers.manifest("box", spec(8, 6))).await?;
    let after = containers.running("box").await?;
    assert_eq!(
        [after.property("net0", "tag").unwrap(), after.property("rootfs", "size").unwrap()],
        ["8", "6G"]
    );
    assert_eq!(after.serial, before.serial);
    containers.ns.wait_condition(KIND, &containers.id("box"), "SpecHonoured", "True", "").await?;

    // Neither a clone that has no name yet nor a change that waits for its reboot is forgotten.
    machines.pve.hold_tasks(TaskKind::Clone);
    machines.create("web", json!({})).await?;
    machines.not_ready("web", "Creating").await?;
    let spec = |cores: u32, policy: &str| json!({"template": {"cores": cores}, "rebootPolicy": policy});
    machines.ns.replace_object(machines.manifest("web", spec(1, "Manual"))).await?;
    machines.not_ready("web", "Creating").await?;
    machines.pve.release_tasks(TaskKind::Clone);
    machines.running("web").await?;
    machines.edit("web", spec(2, "Manual")).await?;
    machines.running("web").await?;
    machines.ns.replace_object(machines.manifest("web", spec(2, "Automatic"))).await?;
    let guest = machines.running("web").await?;
    assert_eq!((guest.boots.len(), guest.get("cores"), machines.pve.guests().len()), (2, Some("2"), 4));
    machines.delete("web").await?;
    assert_eq!(machines.pve.guest(guest.vmid), None);
    Ok(())
}

#[tokio::test]
async fn one_command_reconnects_a_rebuilt_cluster_and_edits_made_meanwhile_land() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let containers = machines.of(KIND);
    let pve = &machines.pve;
    let lost = machines.operator().arg("--cluster-id=lost").start(&machines.ns).await?;
    let disks = json!([disk("scsi0", 4), disk("scsi1", 500)]);
    let first = json!({"template": {"disk": disks, "cloudInitConfig": {"sshKeys": [SSH_KEY]}}});
    let web = machines.run("web", first).await?;
    machines.edit("web", json!({"template": {"disk": [disk("scsi0", 4)]}})).await?;
    machines.running("web").await?;
    let app = containers.run("app", from_image("app:1")).await?;
    lost.kill();
    machines.ns.erase(&[machines.get("web").await?, containers.get("app").await?]).await?;

    let _operator = machines.start_operator().await?;
    let writes = pve.writes().len();
    machines.create("web", json!({"template": {"memory": 2048, "disk": disks}})).await?;
    containers.create("app", from_image("app:2")).await?;
    let stranger = pve.add_vm("pve1", "stranger");
    machines.create("stranger", json!({})).await?;
    assert_says(&machines.not_ready("web", "GuestNotOwned").await?, "proxmox-operator reconnect");
    containers.not_ready("app", "GuestNotOwned").await?;
    machines.not_ready("stranger", "GuestNotOwned").await?;

    let preview = reconnect(&machines, &[])?;
    assert_says(
        &preview,
        &format!("{}: VM {} on pve1 (web, marked by cluster lost)", machines.id("web"), web.vmid),
    );
    assert_says(&preview, "Objects to reconnect: 2");
    assert_eq!(pve.writes().len(), writes);

    reconnect(&machines, &["--apply"])?;
    let after = machines.running("web").await?;
    assert_eq!((after.serial, after.get("memory"), after.get("sshkeys")), (web.serial, Some("2048"), None));
    assert_eq!(after.get("scsi1"), web.get("scsi1"));
    let after = containers.running("app").await?;
    assert_eq!((after.serial, after.get("tags")), (app.serial, Some("img-app-2")));
    assert_eq!(pve.guest(stranger).unwrap().get("description"), None);
    Ok(())
}

#[tokio::test]
async fn a_restored_object_is_reconnected_with_all_that_it_knew() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let mut operator = world.start_operator().await?;
    let guest = world.run("web", json!({"additionalConfig": {"scsihw": "lsi"}})).await?;
    let mut backup = [world.get("web").await?];
    operator.kill();
    world.ns.erase(&backup).await?;
    backup[0]["spec"]["name"] = json!("renamed");
    world.ns.restore(&backup).await?;
    operator.restart().await?;
    world.not_ready("web", "GuestNotOwned").await?;

    reconnect(&world, &["--apply"])?;
    let after = world.running("web").await?;
    assert_eq!((after.serial, after.name().as_str(), after.boots.len()), (guest.serial, "renamed", 1));
    world.edit("web", json!({"additionalConfig": Value::Null})).await?;
    assert_eq!(world.running("web").await?.get("scsihw"), Some("virtio-scsi-pci"));
    Ok(())
}

#[tokio::test]
async fn a_restore_from_a_backup_wins_but_a_sets_member_is_replaced_at_once() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let pve = &world.pve;
    let _operator = world.start_operator().await?;
    let guest = world.run("web", json!({})).await?;
    world.of(SET).create("farm", json!({})).await?;
    world.of(SET).ready("farm", "Available").await?;
    let member = world.running("farm-0").await?;

    pve.destroy_guest(guest.vmid);
    assert_says(&world.not_ready("web", "GuestMissing").await?, "within 300 s");
    let warning = world.ns.wait_event(VM, &world.id("web"), "GuestMissing").await?;
    assert_eq!(warning["type"], "Warning");
    pve.destroy_guest(member.vmid);
    world.wait_guest(member.vmid, "a new member", |it| it.running() && it.serial != member.serial).await?;
    assert_ne!(world.run("other", json!({})).await?.vmid, guest.vmid);

    assert_eq!(pve.add_vm("pve1", "web"), guest.vmid);
    pve.set_option(guest.vmid, "description", guest.get("description").unwrap());
    let restored = pve.guest(guest.vmid).unwrap();
    assert_eq!(world.running("web").await?.serial, restored.serial);
    Ok(())
}
