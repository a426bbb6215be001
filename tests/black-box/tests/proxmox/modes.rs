//! Our mode annotation, and kubemox's.

use anyhow::Result;
use serde_json::{Value, json};

use crate::world::{
    ADOPT, CERTIFICATE, DOWNLOAD, KIND, POLICY, SET, SNAPSHOT, World, assert_says, from_image,
};

const OURS: &str = "reconcile-core/mode";
const KUBEMOX: &str = "proxmox.alperen.cloud/reconcile-mode";
const DOCUMENTED: &str = "proxmox.alperen.cloud/reconciliation-mode";

async fn create_in_mode(world: &World, name: &str, patch: Value, annotations: Value) -> Result<()> {
    let mut container = world.manifest(name, patch);
    container["metadata"]["annotations"] = annotations;
    world.ns.apply_object(container).await.map(drop)
}

#[tokio::test]
async fn modes_that_forbid_changes_make_none() -> Result<()> {
    let (world, operator) = World::start().await?;
    for (name, annotations, status, reason) in [
        ("a", json!({KUBEMOX: "DryRun"}), "False", "DryRun"),
        ("b", json!({DOCUMENTED: "Disable"}), "Unknown", "Disabled"),
        ("c", json!({KUBEMOX: "watchonly", DOCUMENTED: "Reconcile"}), "False", "UnknownMode"),
        ("d", json!({KUBEMOX: "WatchOnly"}), "False", "GuestNotFound"),
        ("e", json!({KUBEMOX: "Reconcile", OURS: "DryRun"}), "False", "DryRun"),
    ] {
        create_in_mode(&world, name, json!({}), annotations).await?;
        world.ns.wait_condition(KIND, &world.id(name), "Ready", status, reason).await?;
    }
    assert!(world.pve.writes().is_empty());
    assert!(operator.writes()?.iter().all(|it| it.resource == "events" || it.subresource == "status"));
    world.annotate("a", KUBEMOX, Value::Null).await?;
    world.running("a").await.map(drop)
}

#[tokio::test]
async fn a_dry_run_lists_what_would_be_done() -> Result<()> {
    let (world, _operator) = World::start().await?;
    create_in_mode(&world, "new", from_image("app:1"), json!({OURS: "DryRun"})).await?;
    let plan = "pull app:1 to local on node pve1; create container new from app:1 on node pve1";
    assert_says(&world.not_ready("new", "DryRun").await?, plan);

    let guest = world.run("web", json!({})).await?;
    world.annotate("web", OURS, json!("DryRun")).await?;
    world.edit("web", json!({"template": {"cores": 2, "disk": [{"size": 5}]}})).await?;
    let plan = "Would set cores=2 on container 100; grow rootfs of container 100 to 5 GiB";
    assert_eq!(world.not_ready("web", "DryRun").await?, plan);
    world.begin_delete("web").await?;
    assert_says(
        &world.not_ready("web", "DryRun").await?,
        "Would stop container 100; destroy container 100; remove the finalizer",
    );
    assert_eq!(world.pve.guest(100), Some(guest));
    Ok(())
}

#[tokio::test]
async fn a_previewed_adoption_proves_nothing() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let vmid = world.pve.add_container("pve1", "web");
    create_in_mode(&world, "web", json!({}), json!({OURS: "DryRun", ADOPT: vmid.to_string()})).await?;
    assert_says(&world.not_ready("web", "DryRun").await?, "mark container 100");
    world.ns.patch(KIND, &world.id("web"), json!({"metadata": {"annotations": null}})).await?;
    world.not_ready("web", "GuestNotOwned").await?;
    assert!(world.pve.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn ensure_exists_creates_and_then_lets_be() -> Result<()> {
    let (world, _operator) = World::start().await?;
    create_in_mode(&world, "web", json!({"template": {"cores": 2}}), json!({KUBEMOX: "EnsureExists"}))
        .await?;
    let guest = world.running("web").await?;
    assert_eq!(guest.get("cores"), Some("2"));
    world.edit("web", json!({"template": {"cores": 4}})).await?;
    world.falsehood("web", "SpecHonoured", "NotManaged").await?;
    world.delete("web").await?;
    assert_eq!(world.pve.guest(guest.vmid), Some(guest));
    Ok(())
}

#[tokio::test]
async fn ensure_exists_stalls_every_kind_that_would_destroy_all_the_same() -> Result<()> {
    let (world, _operator) = World::start().await?;
    for kind in [SET, DOWNLOAD, CERTIFICATE, SNAPSHOT, POLICY] {
        let world = world.of(kind);
        create_in_mode(&world, "a", json!({}), json!({KUBEMOX: "EnsureExists"})).await?;
        assert_says(&world.not_ready("a", "UnknownMode").await?, r#"cannot be "EnsureExists""#);
    }
    let connection = world.of("ProxmoxConnection");
    connection.annotate("pve", KUBEMOX, json!("EnsureExists")).await?;
    connection.not_ready("pve", "UnknownMode").await?;
    assert!(world.pve.writes().is_empty());
    Ok(())
}

#[tokio::test]
async fn watch_only_reports_and_holds_a_deletion() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let guest = world.run("web", json!({})).await?;
    world.annotate("web", KUBEMOX, json!("WatchOnly")).await?;
    world.ns.wait_condition(KIND, &world.id("web"), "DryRun", "True", "").await?;
    world.pve.stop_guest(guest.vmid);
    world.wait_status("web", "state", json!("stopped")).await?;
    world.begin_delete("web").await?;
    world.not_ready("web", "DeletionHeld").await?;
    assert_eq!(world.writes_after(0), ["POST clone", "POST start"]);
    world.annotate("web", KUBEMOX, Value::Null).await?;
    world.gone("web").await
}
