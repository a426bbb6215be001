//! VirtualMachineTemplates.

use anyhow::Result;
use proxmox_sim::{Options, PASSWORD, SSH_KEY, StorageKind, USER, Version};
use serde_json::json;

use crate::world::{ADOPT, BOTH_RELEASES, DOWNLOAD, IMAGE_URL, TEMPLATE, VM, World, assert_says};

#[tokio::test]
async fn a_token_turns_a_cloud_image_into_a_template_that_clones_wait_for() -> Result<()> {
    for version in [Version::V8_4, Version::V9_1] {
        let world = World::new(Options { version, ..Options::default() }).await?.of(TEMPLATE);
        let (machines, pve) = (world.of(VM), &world.pve);
        pve.add_storage("fast", StorageKind::LvmThin);
        pve.enable_content("local", "import");
        pve.set_checksum(IMAGE_URL, "abc123");
        let before = (pve.guests(), pve.volumes());
        let operator = world.start_restless_operator().await?;

        machines.create("web", json!({"template": {"name": "cloud"}})).await?;
        let spec = json!({
            "imageConfig": {"checksum": "bad", "checksumAlgorithm": "sha256"},
            "virtualMachineConfig": {"storage": "fast", "cores": 3},
            "cloudInitConfig": {"user": "ops", "password": "inline", "sshKeys": [SSH_KEY]},
        });
        world.create("cloud", spec).await?;
        harness::eventually("the download's own error", async || {
            Ok(world.not_ready("cloud", "WaitingForImage").await?.contains("checksum mismatch"))
        })
        .await?;

        world.edit("cloud", json!({"imageConfig": {"checksum": "abc123"}})).await?;
        world.ready("cloud", "Available").await?;
        let [template] = &pve.guests_named("cloud")[..] else { panic!("{:?}", pve.guests()) };
        assert!(template.is_template() && template.boots.is_empty());
        for (option, words) in
            [("scsi0", "fast:base-"), ("ide2", "cloudinit"), ("boot", "scsi0"), ("tags", "kubemox-template")]
        {
            assert_says(&template.config[option], words);
        }
        let clone = machines.running("web").await?;
        assert_eq!((clone.get("cores"), clone.ssh_keys()), (Some("3"), vec![SSH_KEY.to_owned()]));

        world.edit("cloud", json!({"cloudInitConfig": {"user": "admin"}})).await?;
        world.wait_guest(template.vmid, "the new user", |it| it.get("ciuser") == Some("admin")).await?;
        world.wait_at_rest(&operator).await?;

        world.delete("cloud").await?;
        world.of(DOWNLOAD).gone("cloud-image").await?;
        assert_eq!(machines.running("web").await?, clone);
        machines.delete("web").await?;
        assert_eq!((pve.guests(), pve.volumes()), before);
    }
    Ok(())
}

#[tokio::test]
async fn an_image_of_content_iso_needs_root_and_is_converted_without_cloud_init_settings() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::new(Options { version, ..Options::default() }).await?.of(TEMPLATE);
        let _operator = world.start_operator().await?;
        let image = json!({"content": "iso", "filename": "cloud.img"});
        world.create("cloud", json!({"imageConfig": image, "deletionProtection": true})).await?;
        assert_says(&world.not_ready("cloud", "Unsupported").await?, "content to import");

        world
            .connect(json!({"tokenID": null, "secret": null, "username": USER, "password": PASSWORD}))
            .await?;
        world.ready("cloud", "Available").await?;
        world.delete("cloud").await?;
        world.of(DOWNLOAD).gone("cloud-image").await?;
        assert!(world.pve.guests_named("cloud")[0].is_template() && !world.has_file("local:iso/cloud.img"));
    }
    Ok(())
}

#[tokio::test]
async fn an_edited_image_names_the_cure_and_the_old_one_never_gets_the_new_name() -> Result<()> {
    let world = World::new(Options::default()).await?.of(TEMPLATE);
    let pve = &world.pve;
    pve.enable_content("local", "import");
    let _operator = world.start_operator().await?;
    world.create("old", json!({})).await?;
    world.ready("old", "Available").await?;
    let before = pve.guests_named("old");

    world
        .edit("old", json!({"name": "new", "imageConfig": {"url": "https://images.example/new.img"}}))
        .await?;
    let message = world.falsehood("old", "SpecHonoured", "OnlyAtCreation").await?;
    assert_says(&message, "create a second VirtualMachineTemplate");
    world.ready("old", "Available").await?;
    assert_eq!(pve.guests_named("old"), before);

    world.edit("old", json!({"name": "renamed", "imageConfig": {"url": IMAGE_URL}})).await?;
    world.wait_guest(before[0].vmid, "a name for the same image", |it| it.name() == "renamed").await?;
    Ok(())
}

/// kubemox recorded no VMID of a template, so nothing proves that one is the object's.
#[tokio::test]
async fn a_template_of_kubemox_is_left_alone_until_it_is_adopted() -> Result<()> {
    let world = World::new(Options::default()).await?.of(TEMPLATE);
    let (downloads, vmid) = (world.of(DOWNLOAD), world.pve.add_vm_template("pve1", "cloud"));
    world.pve.add_file("pve1", "local:iso/cloud.img");
    let image = json!({"content": "iso", "filename": "cloud.img"});
    let spec = json!({"imageConfig": image, "virtualMachineConfig": {"cores": 1, "memory": 1024}});
    let template = world.inherit(world.manifest("cloud", spec), None, json!({})).await?;
    downloads
        .inherit(downloads.manifest("cloud-image", image), Some(&template), json!({"status": "Completed"}))
        .await?;
    let _operator = world.start_operator().await?;

    assert_says(&world.not_ready("cloud", "GuestNotOwned").await?, &format!("{ADOPT}={vmid}"));
    world.annotate("cloud", ADOPT, json!(vmid.to_string())).await?;
    world.ready("cloud", "Available").await?;
    downloads.ready("cloud-image", "Downloaded").await?;
    world.assert_only_marked(1);
    Ok(())
}
