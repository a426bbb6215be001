//! Guests that are created from a backup, and rollbacks to a snapshot.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use proxmox_sim::{TaskKind, Version};
use serde_json::{Value, json};

use crate::world::{ADOPT, KIND, World, assert_says, disk, mount};

const MAY_USE: &str = "proxmox.alperen.cloud/may-use";

fn rollbacks(world: &World) -> usize {
    world.pve.tasks().iter().filter(|task| task.kind == TaskKind::Rollback).count()
}

/// The next second, which is later than any object and any earlier request that has been answered.
fn request(snapshot: &str) -> Result<Value> {
    let time = Timestamp::from_second(Timestamp::now().as_second() + 1)?;
    Ok(json!({"rollback": {"snapshotName": snapshot, "requestedAt": time.to_string()}}))
}

#[tokio::test]
async fn a_backup_is_restored_for_its_own_object_and_for_another_only_with_leave() -> Result<()> {
    let run = async |(world, root): (World, &str)| {
        let pve = &world.pve;
        let from = |backup: &str| match root {
            "rootfs" => {
                json!({"template": {"name": null, "archive": backup, "disk": [{"storage": "local-lvm", "size": 8}]}})
            }
            _ => json!({"template": {"name": null, "backup": backup}}),
        };
        world.grant_only("VM.Backup");
        let _operator = world.operator().arg("--recreate-after=1s").start(&world.ns).await?;
        let original = world.run("web", json!({})).await?;
        pve.write_disk(original.vmid, root, "data");
        let backup = pve.add_backup(original.vmid, "nas");
        let guests = pve.guests().len();

        world.create("copy", from(&backup)).await?;
        assert_says(&world.not_ready("copy", "NotAllowed").await?, &format!("{MAY_USE}={}", original.vmid));
        pve.fail_next_task(TaskKind::Restore, "no space left");
        world.annotate("copy", MAY_USE, json!(original.vmid.to_string())).await?;
        let copy = world.running("copy").await?;
        assert_eq!(
            (pve.read_disk(copy.vmid, root).as_deref(), pve.guests().len()),
            (Some("data"), guests + 1)
        );
        assert_ne!(copy.get("net0"), original.get("net0"));

        world.edit("web", from(&backup)).await?;
        assert_eq!(world.running("web").await?.serial, original.serial);
        pve.drop_next_reply("POST", if root == "rootfs" { "lxc" } else { "qemu" });
        pve.destroy_guest(original.vmid);
        let restored = world.wait_guest(original.vmid, "the restored guest", |it| it.running()).await?;
        assert_eq!(
            (pve.read_disk(restored.vmid, root).as_deref(), restored.get("net0")),
            (Some("data"), original.get("net0"))
        );
        assert_eq!(pve.guests().len(), guests + 1);
        anyhow::Ok(())
    };
    let machines = World::with_three_nodes(Version::V8_2).await?;
    let containers = World::with_three_nodes(Version::V9_1).await?.of(KIND);
    futures::future::try_join_all([(machines, "scsi0"), (containers, "rootfs")].map(run)).await.map(drop)
}

#[tokio::test]
async fn a_rollback_happens_once_whatever_becomes_of_the_object() -> Result<()> {
    let run = async |(world, root, added): (World, &str, &str)| {
        let pve = &world.pve;
        world.grant_only("VM.Snapshot.Rollback");
        let _operator = world.start_operator().await?;
        let vmid = world.run("web", json!({})).await?.vmid;
        pve.write_disk(vmid, root, "before");
        pve.add_snapshot(vmid, "good", "");
        let mut spec = match root {
            "rootfs" => json!({"template": {"mountPoints": [mount("/data", 1)]}}),
            _ => json!({"template": {"disk": [disk("scsi1", 1)]}}),
        };
        world.run("web", spec.clone()).await?;
        pve.write_disk(vmid, root, "broken");
        pve.write_disk(vmid, added, "younger");

        world.edit("web", request("typo")?).await?;
        assert_says(&world.falsehood("web", "SpecHonoured", "NotRolledBack").await?, "no snapshot typo");
        json_patch::merge(&mut spec, &request("good")?);
        world.edit("web", spec.clone()).await?;
        let is_done =
            |it: &proxmox_sim::Guest| it.running() && it.config["description"].contains("rolledBack");
        world.wait_guest(vmid, "the rollback", is_done).await?;
        let data = || [root, added].map(|disk| pve.read_disk(vmid, disk).unwrap_or_default());
        assert_eq!(data(), ["before", "younger"]);

        pve.write_disk(vmid, root, "after");
        world.ns.replace_object(world.manifest("web", spec.clone())).await?;
        world.running("web").await?;
        world.ns.erase(&[world.get("web").await?]).await?;
        world.create("web", spec).await?;
        world.annotate("web", ADOPT, json!(vmid.to_string())).await?;
        world.running("web").await?;
        assert_eq!((data(), rollbacks(&world)), (["after", "younger"].map(String::from), 1));

        pve.fail_next_task(TaskKind::Rollback, "not the most recent snapshot");
        world.edit("web", request("good")?).await?;
        assert_says(&world.falsehood("web", "SpecHonoured", "NotRolledBack").await?, "not the most recent");
        anyhow::Ok(())
    };
    let machines = World::with_vms(Version::V9_1).await?;
    let containers = World::with_vms(Version::V8_2).await?.of(KIND);
    let rows = [(machines, "scsi0", "scsi1"), (containers, "rootfs", "mp0")];
    futures::future::try_join_all(rows.map(run)).await.map(drop)
}
