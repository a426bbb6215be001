//! Failed tasks, lost replies and restarts.

use anyhow::Result;
use harness::eventually;
use proxmox_sim::TaskKind;
use serde_json::json;

use crate::world::{World, assert_says, from_image};

#[tokio::test]
async fn a_lost_reply_repeats_no_write() -> Result<()> {
    let (world, _operator) = World::start().await?;
    for (method, end) in
        [("POST", "clone"), ("PUT", "config"), ("PUT", "resize"), ("POST", "start"), ("POST", "shutdown")]
    {
        world.pve.drop_next_reply(method, end);
    }
    let guest = world.run("web", json!({"template": {"cores": 2, "disk": [{"size": 5}]}})).await?;
    world.pve.drop_next_reply("DELETE", &guest.vmid.to_string());
    world.delete("web").await?;
    let destroy = format!("DELETE {}", guest.vmid);
    assert_eq!(
        world.writes_after(0),
        ["POST clone", "PUT config", "PUT resize", "POST start", "POST shutdown", &destroy]
    );
    Ok(())
}

/// A container that is being unpacked has neither its name nor its mark yet.
#[tokio::test]
async fn a_restart_in_the_middle_of_a_creation_gives_one_guest() -> Result<()> {
    for (task, end, patch) in
        [(TaskKind::Clone, "clone", json!({})), (TaskKind::Create, "lxc", from_image("app:1"))]
    {
        let (world, mut operator) = World::start().await?;
        world.pve.hold_tasks(task);
        world.pve.drop_next_reply("POST", end);
        world.create("web", patch).await?;
        eventually("the half-made guest", async || Ok(world.pve.guests().len() == 2)).await?;
        operator.restart().await?;
        world.not_ready("web", "GuestLocked").await?;
        world.pve.release_tasks(task);
        assert_eq!(world.running("web").await?.boots.len(), 1);
        assert_eq!(world.pve.guests().len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn deleting_during_a_clone_leaks_nothing() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.pve.hold_tasks(TaskKind::Clone);
    world.create("web", json!({})).await?;
    world.not_ready("web", "Creating").await?;
    world.begin_delete("web").await?;
    world.not_ready("web", "Creating").await?;
    world.pve.release_tasks(TaskKind::Clone);
    world.gone("web").await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_failed_task_is_shown_and_retried_ever_more_slowly() -> Result<()> {
    let (world, _operator) = World::start().await?;
    for _ in 0..2 {
        world.pve.fail_next_task(TaskKind::Clone, "no space left on device");
    }
    let started = std::time::Instant::now();
    world.create("web", json!({})).await?;
    assert_says(&world.not_ready("web", "TaskFailed").await?, "no space left on device");
    world.running("web").await?;
    // The pauses are 2 s and 4 s, counted in whole seconds.
    assert!(started.elapsed().as_secs() >= 4);
    assert_eq!(world.writes_after(0), ["POST clone", "POST clone", "POST clone", "POST start"]);
    Ok(())
}

#[tokio::test]
async fn a_failed_destroy_keeps_the_finalizer() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.run("web", json!({})).await?;
    world.pve.fail_next_task(TaskKind::Destroy, "volume is busy");
    world.begin_delete("web").await?;
    assert_says(&world.not_ready("web", "TaskFailed").await?, "volume is busy");
    world.gone("web").await?;
    assert_eq!(world.pve.guests().len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_lock_is_waited_out() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    let writes = world.pve.writes().len();
    world.pve.lock(guest.vmid, "backup");
    world.edit("web", json!({"template": {"cores": 2}})).await?;
    assert_says(&world.not_ready("web", "GuestLocked").await?, "backup");
    world.begin_delete("web").await?;
    world.not_ready("web", "GuestLocked").await?;
    assert_eq!(world.pve.writes().len(), writes);
    world.pve.unlock(guest.vmid);
    world.gone("web").await
}
