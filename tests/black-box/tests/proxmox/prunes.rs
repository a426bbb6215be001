//! Deletions that nobody meant to cost a guest, a file or a certificate.

use anyhow::Result;
use harness::{Cluster, Program};
use proxmox_sim::{Options, TOKEN_SECRET, Version};
use serde_json::{Value, json};

use crate::certificates::{install_cert_manager, issue};
use crate::world::{
    CERTIFICATE, CONNECTION, DOWNLOAD, KIND, POLICY, SET, SNAPSHOT, TEMPLATE, VM, World, assert_says, message,
};

const MODE: &str = "reconcile-core/mode";
const KUBEMOX_MODE: &str = "proxmox.alperen.cloud/reconcile-mode";

/// Runs the command that a stranded object offers for this decision.
async fn decide(world: &World, name: &str, decision: &str) -> Result<()> {
    let message = world.not_ready(name, "DeletionStranded").await?;
    let command = message.split('`').find(|part| part.ends_with(&format!("={decision}"))).unwrap();
    let arguments: Vec<_> = command.split(' ').skip(1).collect();
    world.ns.cluster().run(Program::KUBECTL, &arguments).await?;
    world.gone(name).await
}

async fn install_certificate(world: &World) -> Result<()> {
    let certificates = world.of(CERTIFICATE);
    certificates.create("tls", json!({})).await?;
    issue(&certificates, &world.id("tls")).await?;
    certificates.ready("tls", "Available").await.map(drop)
}

#[tokio::test]
async fn a_deletion_that_lost_its_connection_does_not_resume_when_that_returns() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    install_cert_manager(world.ns.cluster()).await?;
    let (pve, _operator) = (&world.pve, world.start_operator().await?);
    let objects = [(VM, "web"), (VM, "db"), (SET, "farm"), (SET, "herd"), (DOWNLOAD, "setup")];
    for (kind, name) in objects {
        world.of(kind).create(name, json!({})).await?;
    }
    world.of(KIND).run("protected", json!({"deletionProtection": true})).await?;
    install_certificate(&world).await?;
    for (kind, name) in objects {
        world.of(kind).ready(name, "").await?;
    }
    let writes = pve.writes().len();

    world.ns.delete(CONNECTION, &world.id("pve")).await?;
    world.of(KIND).delete("protected").await?;
    let objects = [&objects[..], &[(CERTIFICATE, "tls")]].concat();
    for &(kind, name) in &objects {
        world.ns.delete_foreground(kind, &world.id(name)).await?;
        assert_says(&world.of(kind).not_ready(name, "DeletionStranded").await?, "is missing");
    }
    world.connect(json!({})).await?;
    for &(kind, name) in &objects {
        let has_noticed = |it: &Value| !message(it, "Ready").contains("is missing");
        world.ns.wait_for(kind, &world.id(name), "the connection's return", has_noticed).await?;
    }

    for (kind, name) in [(VM, "db"), (SET, "herd"), (DOWNLOAD, "setup"), (CERTIFICATE, "tls")] {
        decide(&world.of(kind), name, "keep").await?;
    }
    assert_eq!(world.writes_after(writes), [""; 0]);
    decide(&world, "web", "destroy").await?;
    decide(&world.of(SET), "farm", "destroy").await?;
    let mut running: Vec<_> = pve.guests().iter().filter(|it| it.running()).map(|it| it.name()).collect();
    running.sort();
    let mut kept = ["db".to_owned(), world.id("herd-0"), "protected".to_owned()];
    kept.sort();
    assert_eq!((running, pve.guests().len()), (kept.into(), 5));
    Ok(())
}

#[tokio::test]
async fn a_prune_and_its_revert_are_noticed_even_if_the_operator_saw_neither() -> Result<()> {
    let world = World::with_vms(Version::V9_1).await?;
    let mut operator = world.start_operator().await?;
    world.put_secret("token", json!({"key": TOKEN_SECRET})).await?;
    world.connect(json!({"secret": null, "secretFrom": {"name": "token", "key": "key"}})).await?;
    world.run("web", json!({})).await?;
    world.of(SET).create("farm", json!({})).await?;
    world.of(SET).ready("farm", "Available").await?;
    let guests = world.pve.guests();

    operator.kill();
    world.begin_delete("web").await?;
    world.of(SET).begin_delete("farm").await?;
    let deleted_at = world.of(SET).get("farm").await?["metadata"]["deletionTimestamp"].take();
    harness::eventually("a Secret of a later second", async || {
        world.ns.delete("Secret", "token").await?;
        world.put_secret("token", json!({"key": TOKEN_SECRET})).await?;
        Ok(world.ns.get("Secret", "token").await?["metadata"]["creationTimestamp"] != deleted_at)
    })
    .await?;
    operator.restart().await?;
    for (kind, name) in [(VM, "web"), (SET, "farm")] {
        assert_says(&world.of(kind).not_ready(name, "DeletionStranded").await?, "The Secret of");
    }
    assert_eq!(world.pve.guests(), guests);
    Ok(())
}

#[tokio::test]
async fn a_sets_mode_and_protection_cover_its_members_however_it_is_deleted() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (sets, pve, mut operator) = (machines.of(SET), &machines.pve, machines.start_operator().await?);
    let held = [
        ("disabled", MODE, "Disable", "Disabled"),
        ("previewed", MODE, "DryRun", "DryRun"),
        ("watched", KUBEMOX_MODE, "WatchOnly", "DryRun"),
    ];
    for name in ["disabled", "previewed", "watched", "protected", "released"] {
        sets.create(name, json!({})).await?;
    }
    for name in ["disabled", "previewed", "watched", "protected", "released"] {
        sets.ready(name, "Available").await?;
    }
    let guests = pve.guests();

    // The operator learns of each switch and of the deletion at once, so nothing has reached the members.
    operator.kill();
    for (name, annotation, mode, _) in held {
        sets.annotate(name, annotation, json!(mode)).await?;
    }
    sets.edit("protected", json!({"deletionProtection": true})).await?;
    for name in ["disabled", "previewed", "watched", "protected"] {
        sets.ns.delete_foreground(SET, &sets.id(name)).await?;
        let is_deleted = |it: &Value| it["metadata"]["deletionTimestamp"].is_string();
        sets.ns.wait_for(VM, &sets.id(&format!("{name}-0")), "its deletion", is_deleted).await?;
    }
    sets.ns.erase(&[sets.get("released").await?]).await?;
    operator.restart().await?;

    sets.gone("protected").await?;
    assert_says(&machines.not_ready("released-0", "DeletionStranded").await?, "went without cleaning up");
    for (name, _, _, reason) in held {
        let is_held = |it: &Value| harness::condition(it, "Ready").is_some_and(|it| it["reason"] == reason);
        sets.ns.wait_for(VM, &sets.id(&format!("{name}-0")), reason, is_held).await?;
    }
    assert_eq!(pve.guests(), guests);

    sets.annotate("disabled", MODE, Value::Null).await?;
    sets.gone("disabled").await?;
    assert_eq!(pve.guests().len(), guests.len() - 1);
    Ok(())
}

#[tokio::test]
async fn deleting_the_crds_ends_and_keeps_all_that_is_in_proxmox() -> Result<()> {
    let options = Options { vm_template: true, ..Options::default() };
    let world = World::on(&Cluster::private_with_crds().await?, options).await?.of(VM);
    install_cert_manager(world.ns.cluster()).await?;
    world.connect(json!({})).await?;
    world.pve.enable_content("local", "import");
    let (pve, _operator) = (&world.pve, world.start_operator().await?);
    let objects =
        [(VM, "web"), (SET, "farm"), (TEMPLATE, "cloud"), (DOWNLOAD, "setup"), (SNAPSHOT, "before")];
    for (kind, name) in objects {
        world.of(kind).create(name, json!({})).await?;
    }
    world.of(POLICY).create("nightly", json!({"snapshotSchedule": "0 0 29 2 *", "keep": 1})).await?;
    install_certificate(&world).await?;
    for (kind, name) in objects {
        world.of(kind).ready(name, "").await?;
    }
    let writes = pve.writes().len();

    // Owners go first, so that the garbage collector deletes their children while those kinds are still served.
    for (plural, collected) in [
        ("virtualmachinesets", Some((VM, "farm-0"))),
        ("virtualmachinetemplates", Some((DOWNLOAD, "cloud-image"))),
        ("virtualmachinesnapshotpolicies", None),
        ("virtualmachinesnapshots", None),
        ("storagedownloadurls", None),
        ("customcertificates", None),
        ("virtualmachines", None),
        ("proxmoxconnections", None),
    ] {
        let crd = format!("{plural}.proxmox.alperen.cloud");
        world.ns.delete("CustomResourceDefinition", &crd).await?;
        world.ns.wait_gone("CustomResourceDefinition", &crd).await?;
        if let Some((kind, name)) = collected {
            // The collector can miss a child whose owner's kind goes at the same moment.
            world.of(kind).begin_delete(name).await.ok();
            world.of(kind).gone(name).await?;
        }
    }
    assert_eq!(world.writes_after(writes), [""; 0]);
    Ok(())
}
