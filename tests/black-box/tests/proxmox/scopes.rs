//! Installations whose guests, sets, templates, downloads and certificates have namespaces.

use anyhow::Result;
use harness::{Cluster, Rights, eventually};
use proxmox_sim::Options;
use serde_json::{Value, json};

use crate::certificates::{install_cert_manager, issue};
use crate::snapshots::names;
use crate::tenants::list_in_value;
use crate::world::{
    CERTIFICATE, CONNECTION, DOWNLOAD, POLICY, SET, SNAPSHOT, TEMPLATE, VM, World, assert_says,
};

const ALLOW: &str = "reconcile-core/allow";

/// A cluster on which only these kinds have namespaces, of those that can go either way.
async fn with_namespaced(kinds: &[&str]) -> Result<World> {
    let cluster = Cluster::private().await?;
    let binary = harness::workspace::binary("proxmox-operator")?;
    let crds = |scope: &str| {
        harness::workspace::parse_yaml(&harness::print_crds(&binary, &[format!("--scope={scope}")])?)
    };
    let pairs = crds("Namespaced")?.into_iter().zip(crds("Cluster")?);
    let choose = |(namespaced, other): (Value, Value)| {
        if kinds.iter().any(|kind| namespaced["spec"]["names"]["kind"] == *kind) { namespaced } else { other }
            .to_string()
    };
    cluster.install_crds(&Vec::from_iter(pairs.map(choose)).join("\n---\n")).await?;
    let world = World::on(&cluster, Options { vm_template: true, ..Options::default() }).await?;
    world.pve.enable_content("local", "import");
    world.connect(json!({})).await?;
    Ok(world)
}

#[tokio::test]
async fn every_kind_works_in_a_teams_namespace_and_reaches_no_other_team() -> Result<()> {
    let world = with_namespaced(&[VM, SET, TEMPLATE, DOWNLOAD, CERTIFICATE]).await?;
    let cluster = world.ns.cluster();
    install_cert_manager(cluster).await?;
    let operator =
        world.operator().all_namespaces().arg("--min-snapshot-interval=1s").start(&world.ns).await?;
    let team = world.in_namespace(cluster.namespace().await?);
    let rival = world.in_namespace(cluster.namespace().await?);

    team.put_secret("login", json!({"key": "theirs"})).await?;
    let password = json!({"cloudInitConfig": {"passwordFrom": {"name": "login", "key": "key"}}});
    team.of(TEMPLATE).create("cloud", json!({})).await?;
    team.of(SET).create("farm", json!({"template": {"name": "cloud"}})).await?;
    team.of(TEMPLATE).not_ready("cloud", "NotAllowed").await?;
    let both = format!("{},{}", team.ns.name(), rival.ns.name());
    world.of(CONNECTION).annotate("pve", ALLOW, json!(both)).await?;
    team.of(SET).ready("farm", "Available").await?;
    let vmid = team.of(VM).running("farm-0").await?.vmid;

    let writes_machines =
        "{apiGroups: [proxmox.alperen.cloud], resources: [virtualmachines], verbs: [create, patch]}";
    let reads_secrets = "{apiGroups: [''], resources: [secrets], verbs: [get]}";
    let author = team.as_user(Rights::new().here(writes_machines)).await?.of(VM);
    let refusal = author.create("web", json!({"template": password})).await.unwrap_err();
    assert_says(&refusal.to_string(), &format!("in namespace {}", team.ns.name()));
    let author = team.as_user(Rights::new().here(writes_machines).here(reads_secrets)).await?.of(VM);
    author.create("web", json!({"template": password})).await?;
    assert_says(&team.of(VM).not_ready("web", "SecretForbidden").await?, "secretNamespaces");
    team.of(CERTIFICATE).create("tls", json!({})).await?;
    assert_says(&team.of(CERTIFICATE).not_ready("tls", "ReconcileError").await?, "certificateNamespaces");
    list_in_value("certificateNamespaces", &team.ns, &world).await?;
    team.of(VM).running("web").await?;
    issue(&team, &team.id("tls")).await?;
    team.of(CERTIFICATE).ready("tls", "Available").await?;

    let selector = json!({"matchLabels": {"owner": team.id("farm")}});
    let elsewhere =
        json!({"labelSelector": selector, "namespaceSelector": {"namespaces": [team.ns.name()]}, "keep": 1});
    rival.of(POLICY).create("grab", elsewhere).await?;
    rival.of(POLICY).not_ready("grab", "NotAllowed").await?;
    rival.of(SNAPSHOT).create("grab", json!({"guestNamespace": team.ns.name()})).await?;
    rival.of(SNAPSHOT).not_ready("grab", "NotAllowed").await?;
    team.of(POLICY).create("own", json!({"labelSelector": selector, "keep": 1})).await?;
    eventually("a snapshot", async || Ok(!names(&world, vmid).is_empty())).await?;
    team.of(POLICY).delete("own").await?;
    team.of(VM).annotate("web", ALLOW, json!(rival.ns.name())).await?;
    rival.of(SNAPSHOT).ready("grab", "Created").await?;

    team.of(SET).delete("farm").await?;
    assert_eq!(world.pve.guest(vmid), None);
    assert_eq!(operator.probe("/readyz").await?, 200);
    Ok(())
}

#[tokio::test]
async fn kinds_of_different_scopes_work_together_or_say_why_not() -> Result<()> {
    let world = with_namespaced(&[VM, TEMPLATE]).await?;
    let _operator = world.start_operator().await?;
    world.of(TEMPLATE).create("cloud", json!({})).await?;
    assert_says(&world.of(TEMPLATE).not_ready("cloud", "Unsupported").await?, "the same scope");
    world.of(SET).create("farm", json!({"deletionProtection": true})).await?;
    let guest = world.of(VM).running("farm-0").await?;
    world.of(SET).delete("farm").await?;
    assert_eq!(world.pve.guest(guest.vmid), Some(guest));
    Ok(())
}
