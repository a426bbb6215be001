//! VirtualMachineSnapshots and their policies.

use std::time::Duration;

use anyhow::Result;
use harness::{Cluster, RunningOperator, eventually};
use proxmox_sim::{Options, TaskKind, Version};
use serde_json::json;

use crate::world::{ADOPT, BOTH_RELEASES, KIND, POLICY, SNAPSHOT, VM, World, assert_says};

pub async fn start_without_floor(world: &World) -> Result<RunningOperator> {
    world.operator().arg("--min-snapshot-interval=1s").start(&world.ns).await
}

pub fn names(world: &World, vmid: u32) -> Vec<String> {
    world.pve.snapshots(vmid).into_iter().map(|it| it.name).collect()
}

#[tokio::test]
async fn a_snapshot_is_taken_once_and_outlives_its_object() -> Result<()> {
    for version in BOTH_RELEASES {
        let machines = World::with_vms(version).await?;
        let (world, pve, _operator) =
            (machines.of(SNAPSHOT), &machines.pve, machines.start_operator().await?);
        pve.drop_next_reply("POST", "snapshot");
        world.create("unnamed", json!({"snapshotName": null})).await?;
        world.not_ready("unnamed", "VirtualMachineNotFound").await?;
        let vmid = machines.run("web", json!({})).await?.vmid;
        let status = &world.ready("unnamed", "Created").await?["status"];
        assert_eq!(
            (&status["status"], json!(names(&world, vmid))),
            (&json!("Created"), json!([status["snapshotName"]]))
        );

        pve.fail_next_task(TaskKind::Snapshot, "thin pool is full");
        world.create("second", json!({})).await?;
        world.ns.wait_event(SNAPSHOT, &world.id("second"), "TaskFailed").await?;
        assert!(world.ready("second", "Created").await?["status"]["errorMessage"].is_null());
        world.create("current", json!({})).await?;
        assert_says(&world.not_ready("current", "InvalidSpec").await?, "spec.snapshotName");

        // One of that name is success, but is not this object's to remove.
        pve.add_snapshot(vmid, "manual", "by hand");
        world.create("manual", json!({})).await?;
        world.ready("manual", "Created").await?;
        world.annotate("manual", "proxmox.alperen.cloud/expired", json!("true")).await?;
        world.ready("manual", "Removed").await?;
        world.delete("second").await?;
        assert_eq!(names(&world, vmid)[1..], ["second", "manual"]);

        machines.delete("web").await?;
        world.gone("unnamed").await?;
    }
    Ok(())
}

#[tokio::test]
async fn retention_removes_only_what_the_policy_took() -> Result<()> {
    let run = async |version| {
        let machines = World::with_vms(version).await?;
        let (world, pve, operator) =
            (machines.of(POLICY), &machines.pve, start_without_floor(&machines).await?);
        let (web, other) =
            (machines.run("web", json!({})).await?.vmid, machines.run("other", json!({})).await?.vmid);
        let labels = json!({"metadata": {"labels": {"backup": "often"}}});
        machines.ns.patch(VM, &machines.id("web"), labels).await?;
        pve.add_snapshot(web, "snapshot_2001_01_01T00_00_00", "");
        machines.of(SNAPSHOT).create("requested", json!({})).await?;
        machines.of(SNAPSHOT).ready("requested", "Created").await?;

        let selector =
            json!({"matchExpressions": [{"key": "backup", "operator": "In", "values": ["often"]}]});
        let ignored = json!({"namespaces": ["elsewhere"]});
        world
            .create("often", json!({"labelSelector": selector, "keep": 2, "namespaceSelector": ignored}))
            .await?;
        let removals = || pve.writes().iter().filter(|it| it.method == "DELETE").count();
        eventually("two snapshots to expire", async || Ok(removals() >= 2)).await?;

        let all_but_none = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn"}]});
        world.edit("often", json!({"snapshotSchedule": "0 0 29 2 *", "labelSelector": all_but_none})).await?;
        assert_says(&world.not_ready("often", "InvalidSpec").await?, "spec.labelSelector");
        world.edit("often", json!({"labelSelector": {"matchExpressions": null}})).await?;
        world.ready("often", "Scheduled").await?;
        eventually("two snapshots of the policy's", async || {
            let objects = world.ns.list(SNAPSHOT, "proxmox.alperen.cloud/snapshot-policy").await?;
            let taken = objects.iter().all(|it| it["status"]["status"] == "Created");
            Ok(taken && objects.len() == 2 && names(&world, web).len() == 4)
        })
        .await?;
        let kept = names(&world, web);
        assert_eq!(kept[..2], ["snapshot_2001_01_01T00_00_00", "requested"]);
        let removed = pve.writes().into_iter().filter(|it| it.method == "DELETE");
        assert!(removed.map(|it| it.path.rsplit('/').next().unwrap().to_owned()).all(|name| name < kept[2]));

        world.delete("often").await?;
        eventually("the policy to be forgotten", async || {
            Ok(operator.metric("kubemox_virtual_machine_snapshot_policy_count", &[]).await? == Some(0.0))
        })
        .await?;
        assert_eq!((names(&world, web), names(&world, other).len()), (kept, 0));
        anyhow::Ok(())
    };
    futures::future::try_join_all(BOTH_RELEASES.map(run)).await.map(drop)
}

/// Otherwise they would all be taken when the trouble ends, and push every older snapshot out.
#[tokio::test]
async fn requests_do_not_pile_up_while_snapshots_cannot_be_taken() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (world, _operator) = (machines.of(POLICY), start_without_floor(&machines).await?);
    world.create("often", json!({"snapshotSchedule": "at dawn"})).await?;
    assert_says(&world.not_ready("often", "InvalidSpec").await?, "spec.snapshotSchedule");
    world.edit("often", json!({"snapshotSchedule": "0 0 29 2 *"})).await?;
    world.ready("often", "NothingSelected").await?;

    let vmid = machines.run("web", json!({})).await?.vmid;
    world.pve.lock(vmid, "snapshot");
    world.edit("often", json!({"snapshotSchedule": "@every 1s"})).await?;
    assert_says(&world.not_ready("often", "SnapshotOverdue").await?, "lock");
    for _ in 0..2 {
        let last = world.get("often").await?["status"]["lastScheduleTime"].clone();
        world
            .ns
            .wait_for(POLICY, &world.id("often"), "the next time", |it| {
                it["status"]["lastScheduleTime"] != last
            })
            .await?;
    }
    assert_eq!(world.ns.list(SNAPSHOT, "").await?.len(), 1);

    world.pve.unlock(vmid);
    eventually("snapshots to resume", async || Ok(names(&world, vmid).len() >= 2)).await
}

#[tokio::test]
async fn a_policy_goes_on_after_a_restore_and_a_container_is_a_guest_like_any_other() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (containers, snapshots, policies) = (machines.of(KIND), machines.of(SNAPSHOT), machines.of(POLICY));
    let mut operator = start_without_floor(&machines).await?;
    let web = machines.run("web", json!({})).await?.vmid;
    let shell = containers.run("web", json!({"name": "shell"})).await?.vmid;
    snapshots.create("unnamed", json!({"snapshotName": null})).await?;
    let unnamed = snapshots.ready("unnamed", "Created").await?["status"]["snapshotName"].take();
    policies.create("often", json!({"kinds": ["Container"]})).await?;
    eventually("two snapshots of the container", async || Ok(names(&machines, shell).len() >= 2)).await?;
    policies.edit("often", json!({"snapshotSchedule": "0 0 29 2 *"})).await?;
    policies.ready("often", "Scheduled").await?;
    eventually("all to be taken", async || {
        Ok(machines.ns.list(SNAPSHOT, "").await?.iter().all(|it| it["status"]["status"] == "Created"))
    })
    .await?;
    let newest = names(&machines, shell).pop();

    operator.kill();
    let backup =
        machines.ns.backup(&[POLICY, SNAPSHOT, VM, KIND], &format!("test={}", machines.ns.name())).await?;
    machines.ns.erase(&backup).await?;
    machines.ns.restore(&backup).await?;
    machines.annotate("web", ADOPT, json!(web.to_string())).await?;
    containers.annotate("web", ADOPT, json!(shell.to_string())).await?;
    policies.edit("often", json!({"keep": 1})).await?;
    operator.restart().await?;
    assert_eq!(snapshots.ready("unnamed", "Created").await?["status"]["snapshotName"], unnamed);
    eventually("the older ones to go", async || Ok(names(&machines, shell).len() == 1)).await?;
    assert_eq!((names(&machines, shell).pop(), json!(names(&machines, web))), (newest, json!([unnamed])));
    Ok(())
}

/// With `FULL_SCALE=true` the policy has 5,000 snapshots.
#[tokio::test]
async fn a_policys_snapshots_take_a_few_kibibytes_each() -> Result<()> {
    let count = if black_box::is_full_scale() { 5000 } else { 500 };
    let options = Options { vm_template: true, ..Options::default() };
    let machines = World::on(&Cluster::private_with_crds().await?, options).await?.of(VM);
    let (snapshots, policies) = (machines.of(SNAPSHOT), machines.of(POLICY));
    machines.connect(json!({})).await?;
    let mut operator = machines.start_operator().await?;
    machines.run("web", json!({})).await?;
    policies.create("nightly", json!({"snapshotSchedule": "0 0 29 2 *"})).await?;
    let policy = policies.ready("nightly", "Scheduled").await?;
    let before = operator.peak_mebibytes();
    operator.terminate().await?;

    for number in 0..count {
        let mut snapshot = snapshots.manifest(&format!("old{number:04}"), json!({}));
        snapshot["metadata"]["labels"]["proxmox.alperen.cloud/snapshot-policy"] =
            policy["metadata"]["uid"].clone();
        snapshot["status"] = json!({"status": "Created"});
        snapshots.ns.apply_object(snapshot).await?;
    }
    operator.restart().await?;
    let patient = machines.ns.with_timeout(Duration::from_secs(90 + count as u64 / 10));
    patient.wait_ready(SNAPSHOT, &snapshots.id(&format!("old{:04}", count - 1))).await?;
    policies.edit("nightly", json!({"keep": count - 1})).await?;
    snapshots.gone("old0000").await?;

    if let Some((before, after)) = before.zip(operator.peak_mebibytes()) {
        println!("With {count} snapshots, the peak of memory went from {before} to {after} MiB");
        // The fixed part is for code that only the second process has run.
        assert!(after <= before + 6 + count * 8 / 1024);
    }
    Ok(())
}
