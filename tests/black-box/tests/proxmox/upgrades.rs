//! A container's move to another OCI image.

use anyhow::Result;
use proxmox_sim::{Attachment, Guest, TaskKind};
use serde_json::{Value, json};

use crate::world::{KIND, World, assert_says, from_image, mount};

const ATTACHMENTS: [Attachment; 3] =
    [Attachment::BackupJob, Attachment::ReplicationJob, Attachment::FirewallRules];

/// The image that the guest's root disk was unpacked from.
fn image_of(world: &World, guest: &Guest) -> String {
    let root = guest.property("rootfs", "volume").unwrap();
    world.pve.volumes().into_iter().find(|it| it.volid == root).and_then(|it| it.origin).unwrap()
}

/// The images of all root disks that exist, attached or not.
fn roots(world: &World) -> Vec<String> {
    let disks = world.pve.volumes().into_iter().filter(|it| it.vmid.is_some());
    let mut images: Vec<_> = disks.filter_map(|it| it.origin).collect();
    images.sort();
    images
}

fn with_mounts(reference: &str, mounts: Value) -> Value {
    let mut spec = from_image(reference);
    spec["template"]["mountPoints"] = mounts;
    spec
}

#[tokio::test]
async fn an_upgrade_keeps_every_volume_job_and_rule_and_one_old_root_disk() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let pve = &world.pve;
    pve.set_image_option("db:1", "env", "VERSION=1");
    pve.set_image_option("db:2", "env", "VERSION=2");
    let vmid =
        world.run("db", with_mounts("db:1", json!([mount("/data", 1), mount("/left", 1)]))).await?.vmid;
    world.edit("db", with_mounts("db:1", json!([mount("/data", 1)]))).await?;
    world.running("db").await?;
    pve.set_option(vmid, "mp7", "/srv/share,mp=/share");
    pve.set_option(vmid, "env", "PASSWORD=by hand\0VERSION=1");
    pve.add_snapshot(vmid, "before", "");
    pve.set_ha_managed(vmid, true);
    ATTACHMENTS.into_iter().for_each(|attachment| pve.attach(vmid, attachment));
    let old = pve.guest(vmid).unwrap();
    // Another node is off, with a container on it.
    pve.add_container("pve2", "dark");
    pve.set_node_online("pve2", false);

    world.edit("db", from_image("db:2")).await?;
    let new = world.running("db").await?;
    assert_eq!((image_of(&world, &new).as_str(), new.get("tags")), ("db:2", Some("img-db-2")));
    assert_eq!(new.get("env"), Some("PASSWORD=by hand\0VERSION=2"));
    for option in ["mp0", "mp7", "unused0", "net0", "hostname"] {
        assert_eq!(new.config[option], old.config[option]);
    }
    assert_eq!((new.vmid, new.ha_managed, new.boots.len()), (vmid, true, old.boots.len() + 1));
    assert_eq!((pve.attachments(vmid), pve.snapshots(vmid).len()), (ATTACHMENTS.to_vec(), 1));
    assert_eq!((roots(&world), pve.guests().len()), (vec!["db:1".to_owned(), "db:2".to_owned()], 3));
    let object = world.get("db").await?;
    assert_eq!(object["status"]["appliedImageReference"], "db:2");
    assert!(!object.to_string().contains("by hand"));
    world.ns.wait_event(KIND, &world.id("db"), "Replacing").await?;

    // A revert brings the old root disk back, and a third image makes the oldest one go.
    pve.set_ha_managed(vmid, false);
    world.edit("db", from_image("db:1")).await?;
    let reverted = world.running("db").await?;
    assert_eq!((reverted.get("rootfs"), reverted.get("env")), (old.get("rootfs"), old.get("env")));
    world.edit("db", from_image("db:3")).await?;
    world.running("db").await?;
    assert_eq!(roots(&world), ["db:1", "db:3"]);

    world.delete("db").await?;
    assert_eq!((roots(&world), pve.attachments(vmid)), (vec![], vec![]));
    Ok(())
}

#[tokio::test]
async fn what_fails_before_the_stop_leaves_the_container_untouched() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let pve = &world.pve;
    let old = world.run("web", from_image("app:1")).await?;

    pve.set_pullable("app:typo", false);
    world.edit("web", from_image("app:typo")).await?;
    assert_says(&world.not_ready("web", "TaskFailed").await?, "could not pull the image");

    let mut nowhere = from_image("app:2");
    nowhere["template"]["disk"][0]["storage"] = json!("nowhere");
    world.edit("web", nowhere).await?;
    assert_says(&world.not_ready("web", "ProxmoxError").await?, "nowhere");

    pve.fail_next_task(TaskKind::MoveVolume, "storage is busy");
    pve.hold_tasks(TaskKind::MoveVolume);
    world.edit("web", from_image("app:2")).await?;
    world.not_ready("web", "Allocating").await?;
    pve.set_image_option("app:3", "lxc.init.uid", "999");
    world.edit("web", from_image("app:3")).await?;
    pve.release_tasks(TaskKind::MoveVolume);
    assert_says(&world.falsehood("web", "SpecHonoured", "ImageNotApplied").await?, "set `lxc.init.uid: 999`");
    assert_eq!(pve.guest(old.vmid).as_ref(), Some(&old));

    pve.set_option(old.vmid, "lxc.init.uid", "999");
    world.edit("web", json!({"startOnBoot": false})).await?;
    let new = world.running("web").await?;
    assert_eq!((image_of(&world, &new).as_str(), roots(&world).len(), pve.guests().len()), ("app:3", 2, 2));
    Ok(())
}

#[tokio::test]
async fn a_container_that_does_not_start_on_its_new_image_gets_the_old_one_back() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let mut spec = from_image("app:1");
    spec["enableAutoStart"] = json!(false);
    let old = world.run("web", spec).await?;
    world.pve.break_image("app:2");
    world.pve.set_image_option("app:2", "entrypoint", "/broken");
    world.edit("web", from_image("app:2")).await?;

    assert_says(&world.not_ready("web", "UpgradeFailed").await?, "Failed to exec");
    let back = world.pve.guest(old.vmid).unwrap();
    assert_eq!((back.running(), &back.config), (true, &old.config));
    assert_eq!((roots(&world), world.pve.guests().len()), (vec!["app:1".to_owned()], 2));
    world.edit("web", from_image("app:1")).await?;
    assert_eq!(world.running("web").await?, back);
    Ok(())
}

#[tokio::test]
async fn a_deletion_during_an_upgrade_leaves_nothing_behind() -> Result<()> {
    let (world, _operator) = World::start().await?;
    world.run("web", from_image("app:1")).await?;
    world.pve.hold_tasks(TaskKind::MoveVolume);
    world.edit("web", from_image("app:2")).await?;
    world.not_ready("web", "Allocating").await?;
    world.begin_delete("web").await?;
    world.pve.release_tasks(TaskKind::MoveVolume);
    world.gone("web").await?;
    let disks = world.pve.volumes().into_iter().filter(|it| it.vmid.is_some());
    assert_eq!((world.pve.guests().len(), disks.count()), (1, 1));
    Ok(())
}
