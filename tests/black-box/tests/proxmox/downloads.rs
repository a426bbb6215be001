//! StorageDownloadURLs.

use anyhow::Result;
use proxmox_sim::{Options, TaskKind};
use serde_json::json;

use crate::world::{BOTH_RELEASES, DOWNLOAD, IMAGE_URL, World, assert_says};

#[tokio::test]
async fn a_download_is_followed_to_its_end_repeated_if_lost_and_removed() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::new(Options { version, ..Options::default() }).await?.of(DOWNLOAD);
        let (pve, mut operator) = (&world.pve, world.start_restless_operator().await?);
        let volume = "local:iso/my_setup.iso";
        pve.hold_tasks(TaskKind::Download);
        pve.drop_next_reply("POST", "download-url");
        world.create("setup", json!({"filename": "isos/my setup.iso"})).await?;
        world.not_ready("setup", "Downloading").await?;
        operator.restart().await?;
        pve.release_tasks(TaskKind::Download);
        assert_eq!(world.ready("setup", "Downloaded").await?["status"]["status"], "Completed");
        world.wait_at_rest(&operator).await?;
        assert_eq!(world.writes_after(0), ["POST download-url"]);

        pve.remove_file("pve1", volume);
        harness::eventually("the file to return", async || Ok(world.has_file(volume))).await?;
        world.edit("setup", json!({"url": "https://images.example/other.iso"})).await?;
        world.falsehood("setup", "SpecHonoured", "OnlyAtCreation").await?;
        world.delete("setup").await?;
        assert!(!world.has_file(volume));
    }
    Ok(())
}

#[tokio::test]
async fn a_file_that_someone_else_put_there_is_used_and_never_removed() -> Result<()> {
    let world = World::new(Options::default()).await?.of(DOWNLOAD);
    let (pve, _operator) = (&world.pve, world.start_operator().await?);
    pve.set_downloadable(IMAGE_URL, false);
    pve.add_file("pve1", "local:iso/before.iso");
    world.create("before", json!({})).await?;
    world.ready("before", "Available").await?;

    world.create("failed", json!({})).await?;
    assert_says(&world.not_ready("failed", "TaskFailed").await?, "download failed");
    assert_ne!(world.get("failed").await?["status"]["status"], "Completed");
    pve.grant(proxmox_sim::TOKEN_ID, "/storage", &["Datastore.Audit", "Datastore.Allocate"]);
    world.create("refused", json!({})).await?;
    world.not_ready("refused", "Forbidden").await?;
    world.not_ready("failed", "Forbidden").await?;

    for name in ["failed", "refused"] {
        pve.add_file("pve1", &format!("local:iso/{name}.iso"));
        world.annotate(name, "example.com/nudge", json!("1")).await?;
        world.ready(name, "").await?;
    }
    for name in ["before", "failed", "refused"] {
        world.delete(name).await?;
        assert!(world.has_file(&format!("local:iso/{name}.iso")), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_uploaded_by_hand_after_a_failed_download_stays() -> Result<()> {
    let world = World::new(Options::default()).await?.of(DOWNLOAD);
    let _operator = world.start_operator().await?;
    world.pve.hold_tasks(TaskKind::Download);
    world.pve.fail_next_task(TaskKind::Download, "connection reset");
    world.create("setup", json!({})).await?;
    world.not_ready("setup", "Downloading").await?;
    world.pve.add_file("pve1", "local:iso/setup.iso");
    world.pve.release_tasks(TaskKind::Download);
    world.ready("setup", "Available").await?;
    world.delete("setup").await?;
    assert!(world.has_file("local:iso/setup.iso"));
    Ok(())
}

#[tokio::test]
async fn a_replace_changes_nothing_about_whose_file_it_is() -> Result<()> {
    let world = World::new(Options::default()).await?.of(DOWNLOAD);
    let _operator = world.start_operator().await?;
    for name in ["found", "theirs"] {
        world.pve.add_file("pve1", &format!("local:iso/{name}.iso"));
    }
    for (name, edit, reason) in [
        ("found", json!({"url": "https://images.example/new.iso"}), "Available"),
        ("ours", json!({"url": "https://images.example/new.iso"}), "Downloaded"),
        ("renamed", json!({"filename": "theirs.iso"}), "Available"),
    ] {
        world.create(name, json!({})).await?;
        world.ready(name, "").await?;
        world.ns.replace_object(world.manifest(name, edit)).await?;
        world.ready(name, reason).await?;
        world.delete(name).await?;
    }
    let kept = ["found", "theirs", "ours"].map(|name| world.has_file(&format!("local:iso/{name}.iso")));
    assert_eq!(kept, [true, true, false]);
    Ok(())
}
