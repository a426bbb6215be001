//! What can go wrong with a VirtualMachine gives a clear condition and loses nothing.

use anyhow::Result;
use harness::eventually;
use proxmox_sim::{Attachment, OPERATOR_PRIVILEGES, TOKEN_ID, TaskKind, Version};
use serde_json::json;

use crate::world::{BOTH_RELEASES, KIND, VM, World, assert_says, disk, nic};

#[tokio::test]
async fn each_obstacle_is_named_and_waited_out() -> Result<()> {
    let run = async |version| {
        let world = World::with_vms(version).await?;
        let (pve, _operator) = (&world.pve, world.start_restless_operator().await?);

        world.create("web", json!({"template": {"name": "late", "disk": [disk("scsi0", 6)]}})).await?;
        assert_says(
            &world.not_ready("web", "TemplateNotFound").await?,
            "Template late not found on node pve1",
        );
        assert!(pve.writes().is_empty());
        pve.add_vm_template("pve1", "late");
        let guest = world.running("web").await?;
        let (vmid, writes) = (guest.vmid, pve.writes().len());

        world.edit("web", json!({"template": {"disk": [disk("scsi0", 5)]}})).await?;
        assert_says(
            &world.falsehood("web", "SpecHonoured", "DiskCannotShrink").await?,
            "disk[0].size to 6 or more",
        );

        pve.lock(vmid, "backup");
        world.edit("web", json!({"template": {"disk": [disk("scsi0", 7)]}})).await?;
        assert_says(&world.not_ready("web", "GuestLocked").await?, "backup");

        pve.set_node_online("pve1", false);
        assert_says(&world.not_ready("web", "NodeOffline").await?, "pve1");
        pve.unlock(vmid);
        world.begin_delete("web").await?;
        world.not_ready("web", "NodeOffline").await?;
        assert_eq!((pve.writes().len(), pve.guest(vmid)), (writes, Some(guest.clone())));

        for missing in ["VM.Audit", "VM.Allocate", "VM.PowerMgmt"] {
            let rest: Vec<_> = OPERATOR_PRIVILEGES.iter().copied().filter(|it| *it != missing).collect();
            pve.grant(TOKEN_ID, "/", &rest);
            pve.set_node_online("pve1", true);
            world.annotate("web", "example.com/nudge", json!(missing)).await?;
            eventually(missing, async || Ok(world.not_ready("web", "Forbidden").await?.contains(missing)))
                .await?;
            assert_eq!(pve.guest(vmid), Some(guest.clone()));
        }
        pve.grant(TOKEN_ID, "/", OPERATOR_PRIVILEGES);
        world.gone("web").await?;
        assert_eq!(pve.guest(vmid), None);
        anyhow::Ok(())
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

/// A VM's clone has neither its name nor its mark at first, and learns only in its task that its VMID is taken.
#[tokio::test]
async fn a_clone_survives_a_rival_a_lost_reply_and_a_restart() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let (pve, mut operator) = (&world.pve, world.start_operator().await?);
    pve.steal_next_vmid();
    world.run("first", json!({})).await?;
    let rival = pve.guests_named("rival");

    pve.hold_tasks(TaskKind::Clone);
    for (method, end) in [("POST", "clone"), ("POST", "config"), ("PUT", "resize"), ("POST", "start")] {
        pve.drop_next_reply(method, end);
    }
    world.create("web", json!({"template": {"disk": [disk("scsi0", 5), disk("scsi1", 1)]}})).await?;
    world.not_ready("web", "GuestLocked").await?;
    operator.restart().await?;
    pve.release_tasks(TaskKind::Clone);
    let guest = world.running("web").await?;
    let disks =
        pve.volumes().into_iter().filter(|it| it.vmid == Some(guest.vmid) && it.volid.contains("-disk-"));
    assert_eq!((guest.boots.len(), disks.count(), pve.guests().len()), (1, 2, 5));

    pve.hold_tasks(TaskKind::Clone);
    pve.drop_next_reply("POST", "clone");
    world.create("brief", json!({})).await?;
    world.not_ready("brief", "GuestLocked").await?;
    world.begin_delete("brief").await?;
    world.not_ready("brief", "GuestLocked").await?;
    pve.release_tasks(TaskKind::Clone);
    world.gone("brief").await?;
    assert_eq!((pve.guests().len(), pve.guests_named("rival")), (5, rival));
    Ok(())
}

#[tokio::test]
async fn a_change_that_proxmox_refuses_leaves_the_guest_running_as_it_was() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let _operator = world.start_operator().await?;
    let before = world.run("web", json!({})).await?;
    for (template, words) in [
        (json!({"cores": 2, "network": [nic("virtio", "nowhere")]}), "net0"),
        (json!({"network": null, "pciDevices": [{"type": "raw", "deviceID": "0000:03:00.2"}]}), "only root"),
    ] {
        world.edit("web", json!({"template": template})).await?;
        assert_says(&world.not_ready("web", "ProxmoxError").await?, words);
        world.wait_guest(before.vmid, "no change", |it| *it == before).await?;
    }
    world.edit("web", json!({"template": {"cores": null, "pciDevices": null}})).await?;
    assert_eq!(world.running("web").await?, before);
    Ok(())
}

#[tokio::test]
async fn only_a_node_that_is_down_or_gone_counts_as_cloning_nothing() -> Result<()> {
    for (status, reason) in [(500, "ProxmoxError"), (596, "NodeOffline")] {
        let world = World::with_vms(Version::V9_1).await?;
        world.pve.set_node_online("pve2", false);
        let objects = [("web", "pve1"), ("dark", "pve2"), ("astray", "gone")];
        for (name, node) in objects {
            let stored = world.inherit(world.manifest(name, json!({})), None, json!({})).await?;
            let intent = json!({"uid": stored["metadata"]["uid"], "vmid": 700, "node": node, "new": true});
            world.annotate(name, "proxmox.alperen.cloud/state", intent.to_string().into()).await?;
            world.begin_delete(name).await?;
        }
        world.pve.fail_next_request("GET", "pve1/tasks", status, "try again");
        let _operator = world.start_operator().await?;
        let warning = world.ns.wait_event(VM, &world.id("web"), reason).await?;
        assert_says(&warning.to_string(), "Listing the tasks");
        for (name, _) in objects {
            world.gone(name).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_task_on_a_slow_node_is_not_forgotten() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.pve.fail_next_request("GET", "/status", 596, "Connection timed out");
    world.run("web", json!({})).await?;
    let warning = world.ns.wait_event(KIND, &world.id("web"), "NodeOffline").await?;
    assert_says(&warning.to_string(), "Reading the task");
    Ok(())
}

#[tokio::test]
async fn a_deletion_purges_the_guests_jobs() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let _operator = machines.start_operator().await?;
    for world in [machines.of(VM), machines.of(KIND)] {
        let vmid = world.run("web", json!({})).await?.vmid;
        world.pve.attach(vmid, Attachment::ReplicationJob);
        world.pve.attach(vmid, Attachment::BackupJob);
        world.delete("web").await?;
        assert_eq!((world.pve.guest(vmid), world.pve.attachments(vmid)), (None, vec![]));
    }
    Ok(())
}

#[tokio::test]
async fn a_halted_or_hibernated_vm_is_reported_and_can_be_started_and_deleted() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let _operator = world.start_operator().await?;
    let vmid = world.run("halted", json!({})).await?.vmid;
    world.pve.set_halted(vmid, Some("io-error"));
    assert_says(&world.not_ready("halted", "GuestHalted").await?, "its storage");
    world.wait_status("halted", "state", json!("io-error")).await?;
    world.pve.set_halted(vmid, None);
    world.running("halted").await?;
    world.pve.set_halted(vmid, Some("paused"));
    world.not_ready("halted", "GuestHalted").await?;
    world.delete("halted").await?;

    let vmid = world.run("asleep", json!({"enableAutoStart": false})).await?.vmid;
    let hibernate = async || {
        world.pve.lock(vmid, "suspended");
        world.pve.stop_guest(vmid);
        world.ready("asleep", "Stopped").await
    };
    hibernate().await?;
    world.edit("asleep", json!({"powerState": "Running"})).await?;
    world.running("asleep").await?;
    world.edit("asleep", json!({"powerState": null})).await?;
    hibernate().await?;
    world.delete("asleep").await?;
    assert_eq!(world.pve.guests().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_disk_that_a_destruction_leaves_is_named_and_blocks_no_later_guest() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let _operator = world.start_operator().await?;
    let first = world.run("first", json!({})).await?;
    let volume = first.property("ide2", "volume").unwrap();
    world.pve.make_volume_stuck(&volume);
    world.delete("first").await?;
    assert_says(&world.ns.wait_event(VM, &world.id("first"), "TaskWarning").await?.to_string(), &volume);
    assert_ne!(world.run("second", json!({})).await?.vmid, first.vmid);
    Ok(())
}

#[tokio::test]
async fn with_one_node_off_guests_on_the_others_come_and_go_and_none_is_duplicated() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let pve = &world.pve;
    let mut operator = world.start_operator().await?;
    let moved = world.run("moved", json!({})).await?;
    pve.add_vm("pve2", "namesake");
    pve.refresh_statistics();
    pve.migrate(moved.vmid, "pve2");
    world.wait_status("moved", "node", json!("pve2")).await?;
    pve.set_node_online("pve2", false);

    world.create("namesake", json!({})).await?;
    world.run("web", json!({})).await?;
    world.delete("web").await?;
    for name in ["moved", "namesake"] {
        world.not_ready(name, "NodeOffline").await?;
        assert_eq!(pve.guests_named(name).len(), 1);
    }
    assert!(pve.guests_named("web").is_empty());

    // The names outlast the operator. The edit spares waiting for the connection's next check.
    world.drain(&[]).await?;
    let has_names = |it: &serde_json::Value| it["status"]["guestNames"][moved.vmid.to_string()] == "moved";
    world.ns.wait_for("ProxmoxConnection", &world.id("pve"), "the names", has_names).await?;
    world.ns.erase(&[world.get("moved").await?]).await?;
    operator.restart().await?;
    world.create("moved", json!({})).await?;
    world.run("web", json!({})).await?;
    world.not_ready("moved", "NodeOffline").await?;

    let unseen = pve.add_vm("pve2", "unseen");
    world.create("unseen", json!({})).await?;
    assert_says(&world.not_ready("unseen", "NodeOffline").await?, &format!("VM {unseen} may be named"));
    assert_eq!(["moved", "unseen"].map(|name| pve.guests_named(name).len()), [1, 1]);
    Ok(())
}

/// A restart under a CRD that prunes `status.guestNames` leaves the operator knowing just as little.
#[tokio::test]
async fn an_operator_that_first_starts_with_a_node_off_creates_no_guest_that_may_be_there() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let pve = &world.pve;
    let unseen = pve.add_vm("pve2", "namesake");
    pve.set_node_online("pve2", false);
    let _operator = world.start_operator().await?;
    for name in ["namesake", "web", "unwanted"] {
        world.create(name, json!({})).await?;
        assert_says(&world.not_ready(name, "NodeOffline").await?, &format!("VM {unseen} may be named"));
    }
    world.delete("unwanted").await?;
    assert!(pve.writes().is_empty());
    world.of(KIND).run("container", json!({})).await?;

    pve.set_node_online("pve2", true);
    // The operator would notice within a minute.
    for name in ["namesake", "web"] {
        world.annotate(name, "wake", json!("up")).await?;
    }
    world.running("web").await?;
    world.not_ready("namesake", "GuestNotOwned").await?;
    assert_eq!(pve.guests_named("namesake").len(), 1);
    Ok(())
}
