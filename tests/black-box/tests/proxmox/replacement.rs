//! New root disks for guests whose template changes.

use anyhow::{Context, Result};
use proxmox_sim::{Guest, TaskKind, VM_TEMPLATE_NAME, Version};
use serde_json::{Value, json};

use crate::world::{ADOPT, SET, World, assert_says, disk, message};

/// Templates whose root disks hold their names.
fn add_templates(world: &World, names: &[&str]) {
    for name in names {
        let vmid = world.pve.add_vm_template("pve1", name);
        world.pve.write_disk(vmid, "scsi0", name);
        world.pve.set_option(vmid, "protection", "1");
    }
    world.pve.refresh_statistics();
}

fn template(name: &str) -> Value {
    json!({"template": {"name": name}})
}

fn root(world: &World, guest: &Guest) -> String {
    world.pve.read_disk(guest.vmid, "scsi0").unwrap_or_default()
}

fn unused_disks(guest: &Guest) -> usize {
    guest.config.keys().filter(|option| option.starts_with("unused")).count()
}

#[tokio::test]
async fn members_are_replaced_in_turn_keep_their_data_and_halt_at_a_failure() -> Result<()> {
    let machines = World::with_three_nodes(Version::V9_1).await?;
    let sets = machines.of(SET);
    let pve = &machines.pve;
    add_templates(&machines, &["two"]);
    machines.grant_only("VM.Migrate Sys.Audit");
    let _operator = machines.start_operator().await?;
    let hardware = json!({"replaceOnChange": true, "disk": [disk("scsi0", 8), disk("scsi1", 1)]});
    sets.create(
        "farm",
        json!({"replicas": 2, "nodeName": null, "nodes": ["pve1", "pve2"], "template": hardware}),
    )
    .await?;
    sets.ready("farm", "Available").await?;
    let before = [machines.running("farm-0").await?, machines.running("farm-1").await?];
    for guest in &before {
        pve.write_disk(guest.vmid, "scsi0", "old system");
        pve.write_disk(guest.vmid, "scsi1", "data");
    }
    let guests = pve.guests().len();
    let watch = pve.watch_running(&sets.id("farm-"));
    let halts = async |words: &str| {
        sets.ns.wait_for(SET, &sets.id("farm"), words, |it| message(it, "Ready").contains(words)).await
    };

    sets.edit("farm", template("typo")).await?;
    halts("farm-1 is TemplateNotFound").await?;
    pve.set_agent_running(before[1].vmid, false);
    sets.edit("farm", template("two")).await?;
    halts("farm-1 runs, but its guest agent").await?;
    assert_eq!(before.each_ref().map(|guest| root(&machines, guest)), ["old system", "two"]);
    pve.drop_next_reply("POST", "move_disk");
    pve.set_agent_running(before[1].vmid, true);
    sets.ready("farm", "Available").await?;

    for old in &before {
        let new = pve.guest(old.vmid).context("gone")?;
        assert_eq!(
            (root(&machines, &new).as_str(), pve.read_disk(new.vmid, "scsi1").as_deref()),
            ("two", Some("data"))
        );
        assert_eq!((new.get("net0"), &new.node, new.boots.len()), (old.get("net0"), &old.node, 2));
        assert_eq!((new.property("scsi0", "size").as_deref(), unused_disks(&new)), (Some("8G"), 1));
    }
    assert_eq!((pve.guests().len(), pve.fewest_running(watch)), (guests, 1));
    Ok(())
}

#[tokio::test]
async fn a_revert_brings_the_old_root_back_and_nothing_is_left_behind() -> Result<()> {
    let machines = World::with_vms(Version::V8_2).await?;
    let pve = &machines.pve;
    add_templates(&machines, &["two", "three", "four", "five"]);
    let volumes = pve.volumes();
    let mut operator = machines.start_operator().await?;
    let guest = machines.run("web", json!({})).await?;
    pve.write_disk(guest.vmid, "scsi0", "old system");
    machines.edit("web", template("two")).await?;
    assert_says(&machines.falsehood("web", "SpecHonoured", "OnlyAtCreation").await?, "spec.template.name");

    for (patch, expected) in [
        (json!({"template": {"replaceOnChange": true}}), "two"),
        (template(VM_TEMPLATE_NAME), "old system"),
        (template("three"), "three"),
    ] {
        machines.edit("web", patch).await?;
        machines.running("web").await?;
        let guest = machines.wait_guest(guest.vmid, "one former root", |it| unused_disks(it) == 1).await?;
        assert_eq!(root(&machines, &guest), expected);
    }

    // Two templates in a row do not come up, and then the object loses its record.
    pve.write_disk(guest.vmid, "scsi0", "last good");
    pve.set_agent_running(guest.vmid, false);
    for name in ["two", "four"] {
        machines.edit("web", template(name)).await?;
        machines.running("web").await?;
    }
    machines.ns.erase(&[machines.get("web").await?]).await?;
    machines.create("web", json!({"template": {"name": "three", "replaceOnChange": true}})).await?;
    machines.annotate("web", ADOPT, json!(guest.vmid.to_string())).await?;
    assert_eq!(root(&machines, &machines.running("web").await?), "last good");

    pve.hold_tasks(TaskKind::Clone);
    machines.edit("web", template("five")).await?;
    machines.not_ready("web", "Creating").await?;
    operator.restart().await?;
    machines.begin_delete("web").await?;
    pve.release_tasks(TaskKind::Clone);
    machines.gone("web").await?;
    assert_eq!(pve.volumes(), volumes);
    Ok(())
}

#[tokio::test]
async fn a_vm_is_looked_after_while_the_node_of_its_helper_and_template_is_off() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let pve = &machines.pve;
    pve.write_disk(pve.add_vm_template("pve2", "two"), "scsi0", "two");
    pve.refresh_statistics();
    let _operator = machines.start_operator().await?;
    let vmid = machines.run("web", json!({"template": {"replaceOnChange": true}})).await?.vmid;
    let guests = pve.guests().len();
    pve.hold_tasks(TaskKind::Migrate);
    machines.edit("web", template("two")).await?;
    machines.not_ready("web", "Migrating").await?;
    pve.set_node_online("pve2", false);

    machines.edit("web", json!({"tags": ["a"]})).await?;
    machines.wait_guest(vmid, "the tag", |it| it.config["tags"].split(';').any(|tag| tag == "a")).await?;
    machines.create("new", template("two")).await?;
    assert_says(&machines.not_ready("new", "NodeOffline").await?, "bring back node pve2");
    machines.delete("new").await?;

    pve.set_node_online("pve2", true);
    pve.release_tasks(TaskKind::Migrate);
    machines.edit("web", json!({"tags": ["b"]})).await?;
    let guest = machines.running("web").await?;
    assert_eq!((root(&machines, &guest).as_str(), pve.guests().len()), ("two", guests));
    Ok(())
}
