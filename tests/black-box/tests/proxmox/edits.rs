//! An edit and its revert, and the reboots that edits need.

use anyhow::Result;
use proxmox_sim::{SSH_KEY, Version};
use serde_json::json;

use crate::world::{KIND, VM, World, assert_says, disk, message, mount, nic};

#[tokio::test]
async fn what_an_edit_set_is_undone_by_its_revert() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let _operator = machines.start_operator().await?;
    let before = machines.run("web", json!({"enableAutoStart": false})).await?;

    // With this key Proxmox cannot start the guest.
    let more = json!({"hostpci0": "mapping=missing", "scsihw": "lsi", "net0": "virtio,bridge=vmbr0,tag=7"});
    let template = json!({"memory": 2048, "cloudInitConfig": {"sshKeys": [SSH_KEY]}});
    machines.edit("web", json!({"template": template, "additionalConfig": more})).await?;
    assert_says(&machines.not_ready("web", "TaskFailed").await?, "mapping not found");
    let template = json!({"memory": null, "cloudInitConfig": null});
    machines.edit("web", json!({"template": template, "additionalConfig": null})).await?;
    assert_eq!(machines.running("web").await?.config, before.config);

    let containers = machines.of(KIND);
    let before = containers.run("box", json!({"template": {"cores": 2, "network": [{"vlan": 7}]}})).await?;
    containers.edit("box", json!({"template": {"cores": null, "network": [{"bridge": "vmbr0"}]}})).await?;
    let after = containers.running("box").await?;
    assert_eq!(after.config["net0"], before.config["net0"].replace(",tag=7", ""));
    assert_eq!((after.get("cores"), after.boots.len()), (Some("2"), 1));
    Ok(())
}

#[tokio::test]
async fn a_disk_that_leaves_the_list_and_is_put_back_is_attached_again() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let _operator = machines.start_operator().await?;
    let disks = json!({"disk": [disk("scsi0", 4), disk("scsi1", 500)]});
    let mounts = json!({"mountPoints": [mount("/data", 500)]});
    for (kind, name, policy, all, fewer, option) in [
        (VM, "data", "Automatic", &disks, json!({"disk": [disk("scsi0", 4)]}), "scsi1"),
        (VM, "boot", "Manual", &disks, json!({"disk": [disk("scsi1", 500)]}), "scsi0"),
        (KIND, "rebooted", "Automatic", &mounts, json!({"mountPoints": null}), "mp0"),
        (KIND, "pending", "Manual", &mounts, json!({"mountPoints": null}), "mp0"),
    ] {
        let world = machines.of(kind);
        let before = world.run(name, json!({"template": all, "rebootPolicy": policy})).await?;
        let volumes = world.pve.volumes();
        world.edit(name, json!({"template": fewer})).await?;
        let without = world.running(name).await?;
        assert!(without.get(option).is_none() || without.pending.contains_key(option), "{name}");
        world.edit(name, json!({"template": all})).await?;
        let after = world.running(name).await?;
        assert_eq!(
            (after.config, after.pending.len(), world.pve.volumes()),
            (before.config, 0, volumes),
            "{name}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_guest_has_its_own_time_to_shut_down_and_a_change_never_cuts_its_power() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let _operator = machines.start_operator().await?;
    let pve = &machines.pve;
    let cores = |count: u32| json!({"template": {"cores": count}});
    let domain = |count: u32| json!({"template": {"dnsDomain": format!("d{count}.example")}});
    for (kind, name, change) in [(VM, "web", cores as fn(u32) -> _), (KIND, "box", domain)] {
        let world = machines.of(kind);
        let vmid = world.run(name, json!({"enableAutoStart": false})).await?.vmid;
        let boots_and_cuts = async || world.running(name).await.map(|it| (it.boots.len(), it.power_cuts));
        pve.set_option(vmid, "startup", "down=600");
        pve.set_shutdown_seconds(vmid, 300);
        world.edit(name, change(2)).await?;
        assert_eq!(boots_and_cuts().await?, (2, 0));

        pve.set_shutdown_seconds(vmid, 900);
        let timed_out = async || {
            world.ns.wait_condition(kind, &world.id(name), "RebootPending", "True", "ShutdownTimedOut").await
        };
        world.edit(name, change(3)).await?;
        assert_says(&message(&timed_out().await?, "RebootPending"), "did not shut down in 600 s");
        assert_eq!(boots_and_cuts().await?, (2, 0));
        world.edit(name, json!({"shutdownTimeoutSeconds": 1000})).await?;
        assert_eq!(boots_and_cuts().await?, (3, 0));

        // One that goes down after its time is up is started again.
        pve.set_shutdown_seconds(vmid, 2000);
        world.edit(name, change(4)).await?;
        timed_out().await?;
        pve.stop_guest(vmid);
        world.wait_guest(vmid, "a start", |it| it.running()).await?;
    }

    let vmid = machines.running("web").await?.vmid;
    pve.set_ha_managed(vmid, true);
    machines.edit("web", cores(5)).await?;
    machines.ns.wait_condition(VM, &machines.id("web"), "RebootPending", "True", "ShutdownTimedOut").await?;
    assert_eq!(pve.guest(vmid).unwrap().power_cuts, 0);
    Ok(())
}

#[tokio::test]
async fn a_disk_with_a_pending_change_is_grown_once() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let operator = world.start_restless_operator().await?;
    let vmid = world.run("web", json!({"template": {"network": [nic("virtio", "vmbr0")]}})).await?.vmid;
    let before = world.pve.writes().len();
    let raw = json!({"scsi0": "local-lvm:40,cache=writeback"});
    world.edit("web", json!({"additionalConfig": raw, "rebootPolicy": "Manual"})).await?;
    world.running("web").await?;
    world.edit("web", json!({"powerState": "Stopped"})).await?;
    world.ready("web", "Stopped").await?;
    world.wait_at_rest(&operator).await?;

    let guest = world.pve.guest(vmid).unwrap();
    let volume = world
        .pve
        .volumes()
        .into_iter()
        .find(|it| guest.property("scsi0", "volume") == Some(it.volid.clone()));
    assert_eq!(
        (volume.unwrap().size, guest.property("scsi0", "cache")),
        (40 << 30, Some("writeback".into()))
    );
    assert_eq!(world.writes_after(before).iter().filter(|it| *it == "PUT resize").count(), 1);
    Ok(())
}

#[tokio::test]
async fn a_mount_point_that_fails_leaks_no_other() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let vmid = world.run("web", json!({})).await?.vmid;
    let nowhere = json!({"path": "/b", "storage": "nowhere", "size": 1});
    world.edit("web", json!({"template": {"mountPoints": [mount("/a", 1), nowhere]}})).await?;
    world.not_ready("web", "ProxmoxError").await?;
    assert!(world.pve.guest(vmid).unwrap().get("mp0").is_some());
    assert_eq!(world.pve.volumes().iter().filter(|it| it.vmid == Some(vmid)).count(), 2);
    Ok(())
}
