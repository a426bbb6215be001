//! CustomCertificates, with the test in cert-manager's place.

use anyhow::Result;
use harness::{Cluster, eventually};
use proxmox_sim::Options;
use serde_json::json;

use crate::world::{BOTH_RELEASES, CERTIFICATE, World, assert_says, message};

pub async fn install_cert_manager(cluster: &Cluster) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema});
    let names = json!({"kind": "Certificate", "plural": "certificates"});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "certificates.cert-manager.io"},
        "spec": {"group": "cert-manager.io", "scope": "Namespaced", "names": names, "versions": [version]},
    });
    cluster.install_crds(&crd.to_string()).await
}

/// Issues or renews a Certificate, and returns the certificate and its key.
pub async fn issue(world: &World, name: &str) -> Result<(String, String)> {
    let request = world.ns.wait_exists("Certificate", name).await?;
    let issued = rcgen::generate_simple_self_signed(["pve1.example".to_owned()])?;
    let (pem, key) = (issued.cert.pem(), issued.signing_key.serialize_pem());
    world
        .put_secret(request["spec"]["secretName"].as_str().unwrap(), json!({"tls.crt": pem, "tls.key": key}))
        .await?;
    world
        .ns
        .patch_status("Certificate", name, json!({"conditions": [{"type": "Ready", "status": "True"}]}))
        .await?;
    Ok((pem, key))
}

async fn wait_installed(world: &World, name: &str, pem: &str) -> Result<()> {
    eventually("the certificate to be installed and reported", async || {
        let said = message(&world.get(name).await?, "Ready");
        let installed = world.pve.custom_certificate("pve1");
        Ok(installed.is_some_and(|it| it.pem.trim() == pem.trim() && said.contains(&it.fingerprint)))
    })
    .await
}

#[tokio::test]
async fn a_certificate_is_installed_renewed_and_removed_and_its_key_shown_nowhere() -> Result<()> {
    for version in BOTH_RELEASES {
        let world = World::new(Options { version, ..Options::default() }).await?.of(CERTIFICATE);
        install_cert_manager(world.ns.cluster()).await?;
        let (pve, operator) = (&world.pve, world.start_operator().await?);
        world.create("tls", json!({"proxmoxCertSpec": {"restartProxy": true}})).await?;
        world.not_ready("tls", "WaitingForCertificate").await?;
        pve.drop_next_reply("POST", "custom");
        for uploads in [1, 2] {
            let (pem, key) = issue(&world, &world.id("tls")).await?;
            wait_installed(&world, "tls", &pem).await?;
            let object = world.ready("tls", "Available").await?;
            let shown =
                json!([object, world.ns.events(CERTIFICATE, &world.id("tls")).await?, operator.logs()]);
            assert!(!shown.to_string().contains(key.lines().nth(2).unwrap()));
            assert_eq!((pve.writes().len(), pve.proxy_restarts("pve1")), (uploads, uploads));
        }

        world.create("rival", json!({})).await?;
        let (rival, _) = issue(&world, &world.id("rival")).await?;
        assert_says(&world.not_ready("rival", "CertificateNotOwned").await?, "force");
        world.edit("rival", json!({"proxmoxCertSpec": {"force": true}})).await?;
        wait_installed(&world, "rival", &rival).await?;
        world.delete("tls").await?;
        assert!(pve.custom_certificate("pve1").is_some());

        pve.fail_next_request("DELETE", "custom", 500, "try again");
        world.delete("rival").await?;
        assert_eq!(pve.custom_certificate("pve1"), None);
    }
    Ok(())
}

#[tokio::test]
async fn a_renewal_is_installed_after_a_replace_and_after_a_restore() -> Result<()> {
    let world = World::new(Options::default()).await?.of(CERTIFICATE);
    install_cert_manager(world.ns.cluster()).await?;
    let mut operator = world.start_operator().await?;
    let name = world.id("tls");
    world.create("tls", json!({})).await?;
    wait_installed(&world, "tls", &issue(&world, &name).await?.0).await?;

    operator.kill();
    world.ns.replace_object(world.manifest("tls", json!({}))).await?;
    let (renewed, _) = issue(&world, &name).await?;
    operator.restart().await?;
    wait_installed(&world, "tls", &renewed).await?;

    operator.kill();
    let backup = [world.ns.get("Certificate", &name).await?, world.get("tls").await?];
    world.ns.erase(&backup).await?;
    world.ns.restore(&backup).await?;
    let (renewed, _) = issue(&world, &name).await?;
    operator.restart().await?;
    wait_installed(&world, "tls", &renewed).await
}

#[tokio::test]
async fn cert_manager_may_come_late_and_kubemoxs_certificate_is_taken_over() -> Result<()> {
    let world = World::on(&Cluster::private().await?, Options::default()).await?.of(CERTIFICATE);
    for plural in ["containers", "proxmoxconnections", "customcertificates"] {
        world.ns.apply_file(format!("deploy/crds/proxmox-operator/{plural}.yaml")).await?;
    }
    world.connect(json!({})).await?;
    let operator = world.start_restless_operator().await?;
    world.create("tls", json!({})).await?;
    assert_says(&world.not_ready("tls", "CertManagerMissing").await?, "install cert-manager");
    install_cert_manager(world.ns.cluster()).await?;
    let (pem, key) = issue(&world, &world.id("tls")).await?;
    world.ready("tls", "Available").await?;

    // kubemox does not control its Certificate, and keeps no record but the copy in the spec.
    let name = world.id("tls");
    let mut owner = world.ns.get("Certificate", &name).await?["metadata"]["ownerReferences"][0].take();
    json_patch::merge(&mut owner, &json!({"controller": null, "blockOwnerDeletion": null}));
    world.ns.patch("Certificate", &name, json!({"metadata": {"ownerReferences": [owner]}})).await?;
    let is_controlled = |it: &serde_json::Value| it["metadata"]["ownerReferences"][0]["controller"] == true;
    world.ns.wait_for("Certificate", &name, "its takeover", is_controlled).await?;
    let copy = json!({"proxmoxCertSpec": {"certificate": pem, "privateKey": key}});
    world
        .ns
        .patch(CERTIFICATE, &world.id("tls"), json!({"metadata": {"annotations": null}, "spec": copy}))
        .await?;
    world.ns.wait_event(CERTIFICATE, &world.id("tls"), "KeyExposed").await?;
    world.wait_at_rest(&operator).await?;
    assert_eq!(world.pve.writes().len(), 1);
    Ok(())
}
