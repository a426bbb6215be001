//! How an edit of a VirtualMachineSet reaches its members.

use anyhow::Result;
use proxmox_sim::{Outage, TaskKind, Version};
use serde_json::{Value, json};

use crate::world::{ADOPT, SET, VM, World, assert_says, message, nic};

async fn set_of_three(machines: &World) -> Result<World> {
    let sets = machines.of(SET);
    sets.create("farm", json!({"replicas": 3, "template": {"network": [nic("virtio", "vmbr0")]}})).await?;
    sets.ready("farm", "Available").await?;
    Ok(sets)
}

async fn wait_until_it_says(sets: &World, words: &str) -> Result<Value> {
    sets.ns.wait_for(SET, &sets.id("farm"), words, |it| message(it, "Ready").contains(words)).await
}

/// The most guests that were between a shutdown and the next start at one time, after the first `seen` tasks.
fn most_down_at_once(world: &World, seen: usize) -> i32 {
    let changes = world.pve.tasks().into_iter().skip(seen).map(|task| match task.kind {
        TaskKind::Shutdown | TaskKind::Stop => 1,
        TaskKind::Start => -1,
        _ => 0,
    });
    let down = changes.scan(0, |down, change| {
        *down += change;
        Some(*down)
    });
    down.max().unwrap_or(0)
}

fn memories(world: &World) -> [String; 3] {
    [0, 1, 2]
        .map(|index| world.pve.guests_named(&world.id(&format!("farm-{index}")))[0].config["memory"].clone())
}

#[tokio::test]
async fn an_edit_reboots_one_member_at_a_time_and_waits_for_each_to_come_back() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (pve, _operator) = (&machines.pve, machines.start_operator().await?);
    let sets = set_of_three(&machines).await?;
    let first = machines.running("farm-2").await?.vmid;
    let seen = pve.tasks().len();

    pve.set_agent_running(first, false);
    sets.edit("farm", json!({"template": {"memory": 512}})).await?;
    let halted = wait_until_it_says(&sets, "farm-2 runs, but its guest agent").await?;
    assert_eq!([&halted["status"]["readyReplicas"], &halted["status"]["updatedReplicas"]], [2, 1]);
    assert_eq!(memories(&machines), ["1024", "1024", "512"]);
    pve.set_agent_running(first, true);
    sets.ready("farm", "Available").await?;
    assert_eq!((memories(&machines), most_down_at_once(&machines, seen)), (["512"; 3].map(String::from), 1));

    // While Proxmox cannot be reached, all count as unavailable. They still take turns once it can.
    pve.set_outage(Some(Outage::Refused));
    wait_until_it_says(&sets, "0 of 3").await?;
    sets.edit("farm", json!({"template": {"memory": 768}})).await?;
    wait_until_it_says(&sets, "2 have yet to get").await?;
    pve.set_outage(None);
    sets.ready("farm", "Available").await?;
    assert_eq!((memories(&machines), most_down_at_once(&machines, seen)), (["768"; 3].map(String::from), 1));

    pve.hold_tasks(TaskKind::Start);
    sets.edit("farm", json!({"template": {"memory": 256}, "maxUnavailable": 2})).await?;
    let running = || pve.guests().iter().filter(|guest| guest.running()).count();
    harness::eventually("two to be down", async || Ok(running() == 1)).await?;
    assert_eq!(memories(&machines), ["768", "256", "256"]);
    pve.release_tasks(TaskKind::Start);
    sets.ready("farm", "Available").await?;
    Ok(())
}

#[tokio::test]
async fn a_bad_edit_stops_at_the_first_member_and_its_revert_mends_that_one() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (pve, _operator) = (&machines.pve, machines.start_operator().await?);
    let sets = set_of_three(&machines).await?;
    let spared = [machines.running("farm-0").await?, machines.running("farm-1").await?];

    let on = |bridge| json!({"template": {"network": [nic("virtio", bridge)]}});
    let with = |config| json!({"additionalConfig": config});
    for (edit, trouble, revert) in [
        (on("nosuchbridge"), "nosuchbridge", on("vmbr0")),
        (with(json!({"hostpci0": "mapping=missing"})), "mapping not found", with(Value::Null)),
    ] {
        sets.edit("farm", edit).await?;
        wait_until_it_says(&sets, trouble).await?;
        assert_says(&sets.not_ready("farm", "RollingOut").await?, "2 have yet to get the present spec");
        sets.edit("farm", revert).await?;
        sets.ready("farm", "Available").await?;
        machines.running("farm-2").await?;
    }
    for (index, guest) in spared.into_iter().enumerate() {
        assert_eq!(machines.get(&format!("farm-{index}")).await?["metadata"]["generation"], 1);
        assert_eq!(pve.guest(guest.vmid), Some(guest));
    }

    let seen = pve.tasks().len();
    sets.edit("farm", json!({"rebootPolicy": "Manual", "template": {"cores": 2, "name": "other"}})).await?;
    let set = sets.ready("farm", "Available").await?;
    for (condition, words) in [("RebootPending", "farm-0, "), ("SpecHonoured", "spec.template.name")] {
        assert_says(&message(&set, condition), words);
    }
    assert_eq!(most_down_at_once(&machines, seen), 0);
    sets.edit("farm", json!({"rebootPolicy": "Automatic"})).await?;
    assert_eq!(message(&sets.ready("farm", "Available").await?, "RebootPending"), "");
    assert_eq!(most_down_at_once(&machines, seen), 1);
    Ok(())
}

#[tokio::test]
async fn members_that_are_reconnected_together_still_reboot_in_turn() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (pve, mut operator) = (&machines.pve, machines.start_operator().await?);
    let sets = set_of_three(&machines).await?;
    operator.kill();
    sets.ns.erase(&sets.ns.backup(&[VM, SET], &format!("test={}", sets.ns.name())).await?).await?;
    let seen = pve.tasks().len();

    sets.create("farm", json!({"replicas": 3, "template": {"memory": 512}})).await?;
    operator.restart().await?;
    let guests: Vec<_> = pve.guests().into_iter().filter(|guest| !guest.is_template()).collect();
    for guest in &guests {
        let is_held = |it: &Value| it["spec"]["rebootPolicy"] == "Manual";
        sets.ns.wait_for(VM, &guest.name(), "its reboots to be held", is_held).await?;
    }
    for guest in &guests {
        sets.ns
            .patch(VM, &guest.name(), json!({"metadata": {"annotations": {ADOPT: guest.vmid.to_string()}}}))
            .await?;
    }
    sets.ready("farm", "Available").await?;
    assert_eq!((memories(&machines), most_down_at_once(&machines, seen)), (["512"; 3].map(String::from), 1));
    Ok(())
}
