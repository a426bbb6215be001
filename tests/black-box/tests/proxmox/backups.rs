//! GuestBackupPolicies.

use std::time::Duration;

use anyhow::Result;
use harness::eventually;
use proxmox_sim::{Options, TOKEN_ID, TaskKind, Version};
use serde_json::json;

use crate::snapshots::start_without_floor;
use crate::world::{BACKUPS, KIND, World, assert_says};

const NEVER: &str = "0 0 29 2 *";

/// Oldest first.
fn backups(world: &World, vmid: u32) -> Vec<String> {
    let volumes = world.pve.volumes().into_iter().map(|volume| volume.volid);
    volumes.filter(|volid| volid.contains(":backup/") && volid.contains(&format!("-{vmid}-"))).collect()
}

#[tokio::test]
async fn a_policy_keeps_its_newest_backups_and_touches_no_others() -> Result<()> {
    let run = async |version| {
        let machines = World::with_vms(version).await?;
        let (policies, pve, _operator) =
            (machines.of(BACKUPS), &machines.pve, start_without_floor(&machines).await?);
        let web = machines.run("web", json!({})).await?.vmid;
        let shell = machines.of(KIND).run("shell", json!({})).await?.vmid;
        pve.grant(TOKEN_ID, "/storage", &["Datastore.AllocateSpace"]);

        policies.create("other", json!({})).await?;
        eventually("another policy's backup", async || Ok(!backups(&machines, web).is_empty())).await?;
        policies.edit("other", json!({"schedule": NEVER})).await?;
        policies.ready("other", "Scheduled").await?;
        let others = backups(&machines, web);

        pve.drop_next_reply("POST", "vzdump");
        policies.create("often", json!({})).await?;
        let made = async |count: usize| {
            let first = others.len();
            eventually("backups", async || Ok(backups(&machines, web).get(first + count - 1).cloned())).await
        };
        let protected = made(1).await?;
        pve.protect_backup(&protected);
        made(4).await?;
        policies.edit("often", json!({"schedule": NEVER})).await?;
        let policy = policies.ready("often", "Scheduled").await?;
        assert!(policy["status"]["nextScheduleTime"].as_str().unwrap().contains("-02-29"));
        let newest = backups(&machines, web).pop().unwrap();
        policies.edit("often", json!({"keep": 1})).await?;
        policies.ready("often", "Scheduled").await?;
        policies.delete("often").await?;
        assert_eq!(backups(&machines, web), [others, vec![protected, newest]].concat());
        assert!(!backups(&machines, shell).is_empty());
        anyhow::Ok(())
    };
    futures::future::try_join_all([Version::V8_4, Version::V9_1].map(run)).await.map(drop)
}

#[tokio::test]
async fn one_guests_trouble_is_shown_and_holds_up_no_other() -> Result<()> {
    let containers = World::new(Default::default()).await?;
    let (policies, pve, _operator) =
        (containers.of(BACKUPS), &containers.pve, start_without_floor(&containers).await?);
    let locked = containers.run("a", json!({})).await?.vmid;
    let healthy = containers.run("b", json!({})).await?.vmid;
    pve.lock(locked, "mounted");
    // Each backup outlasts the schedule's period, so the policy is never idle.
    pve.set_task_duration(Duration::from_secs(3));
    policies.create("often", json!({})).await?;
    eventually("the other guest's backup", async || Ok(!backups(&containers, healthy).is_empty())).await?;
    assert_says(&policies.not_ready("often", "BackupOverdue").await?, "mounted");
    assert!(backups(&containers, locked).is_empty());

    pve.set_task_duration(Options::default().task_duration);
    pve.fail_next_task(TaskKind::Backup, "job errors");
    pve.unlock(locked);
    policies.ns.wait_event(BACKUPS, &policies.id("often"), "TaskFailed").await?;
    let is_complete = |it: &serde_json::Value| it["status"]["lastCompleteTime"].is_string();
    policies.ns.wait_for(BACKUPS, &policies.id("often"), "a complete round", is_complete).await?;

    // The storage's own retention would remove backups that others made, so it makes ours fail instead.
    let first = backups(&containers, healthy).remove(0);
    pve.limit_backups("local", 1);
    policies.not_ready("often", "TaskFailed").await?;
    assert_eq!(backups(&containers, healthy)[0], first);
    Ok(())
}
