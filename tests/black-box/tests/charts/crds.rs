//! What the charts do to CRDs. The steps of a takeover are those of docs/migration.md.

use anyhow::{Context, Result};
use harness::{Cluster, Namespace, Program, workspace::chart};
use serde_json::{Value, json};

use crate::{IMAGE_BUILDER, OPERATORS, PROXMOX, generated_crds, name, package, takeover_flags};

const CRD: &str = "CustomResourceDefinition";

fn generated(operator: &str, kind: &str) -> Result<Value> {
    let found = generated_crds(operator)?.into_iter().find(|crd| crd["spec"]["names"]["kind"] == kind);
    found.with_context(|| format!("{operator} has no CRD for {kind}"))
}

/// One of our CRDs with a schema that says nothing, so that an upgrade shows.
fn outdated(operator: &str, kind: &str) -> Result<Value> {
    let mut crd = generated(operator, kind)?;
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = anything;
    Ok(crd)
}

async fn helm(ns: &Namespace, args: &[&str]) -> Result<String> {
    ns.cluster().run(Program::HELM, &[args, &["--namespace", ns.name()]].concat()).await
}

async fn take_over(ns: &Namespace, operator: &str) -> Result<()> {
    let flags = takeover_flags(ns.cluster()).await?;
    helm(ns, &[&["install", operator, &chart(operator)], flags].concat()).await.map(drop)
}

async fn assert_current(ns: &Namespace, operator: &str) -> Result<()> {
    for generated in generated_crds(operator)? {
        let live = ns.get(CRD, name(&generated)).await?;
        assert!(live["metadata"]["deletionTimestamp"].is_null());
        let schema = "/spec/versions/0/schema";
        assert_eq!(live.pointer(schema), generated.pointer(schema), "{}", name(&generated));
    }
    Ok(())
}

async fn assert_kept(ns: &Namespace, object: &Value) -> Result<()> {
    let live = ns.get(object["kind"].as_str().unwrap_or_default(), name(object)).await?;
    assert_eq!(live["metadata"], object["metadata"]);
    Ok(())
}

#[tokio::test]
async fn an_install_brings_the_crds_and_an_uninstall_leaves_only_them() -> Result<()> {
    let ns = Cluster::private().await?.namespace().await?;
    for operator in OPERATORS {
        helm(&ns, &["install", operator, &chart(operator)]).await?;
        helm(&ns, &["uninstall", operator]).await?;
        assert_current(&ns, operator).await?;
    }
    for kind in ["ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "ServiceAccount", "Deployment"] {
        assert_eq!(ns.list(kind, "app.kubernetes.io/managed-by=Helm").await?, [] as [Value; 0]);
    }
    Ok(())
}

#[tokio::test]
async fn another_releases_crd_is_taken_over_with_its_scope_and_its_objects() -> Result<()> {
    let ns = Cluster::private().await?.namespace().await?;
    let (old_chart, mut crd) = (tempfile::tempdir()?, outdated(PROXMOX, "Container")?);
    crd["spec"]["scope"] = json!("Namespaced");
    std::fs::create_dir(old_chart.path().join("templates"))?;
    std::fs::write(old_chart.path().join("Chart.yaml"), "{apiVersion: v2, name: old, version: 1.0.0}")?;
    std::fs::write(old_chart.path().join("templates/crd.yaml"), crd.to_string())?;
    helm(&ns, &["install", "old", &old_chart.path().display().to_string()]).await?;
    let container = ns.apply_file("deploy/examples/proxmox-operator/containers.yaml").await?.remove(0);

    let refusal = helm(&ns, &["install", PROXMOX, &chart(PROXMOX)]).await.unwrap_err();
    assert!(refusal.to_string().contains("cannot be imported"), "{refusal}");

    ns.delete("Secret", "sh.helm.release.v1.old.v1").await?;
    take_over(&ns, PROXMOX).await?;
    assert!(helm(&ns, &["uninstall", "old"]).await.is_err());
    assert_current(&ns, PROXMOX).await?;

    helm(&ns, &["upgrade", PROXMOX, &chart(PROXMOX)]).await?;
    helm(&ns, &["upgrade", PROXMOX, &chart(PROXMOX), "--set=crds.enabled=false"]).await?;
    helm(&ns, &["upgrade", PROXMOX, &chart(PROXMOX), "--set=crds.enabled=true"]).await?;
    helm(&ns, &["uninstall", PROXMOX]).await?;
    let live = ns.get(CRD, name(&crd)).await?;
    assert_eq!(live["spec"]["scope"], "Namespaced");
    assert!(live["metadata"]["deletionTimestamp"].is_null());
    assert_kept(&ns, &container).await
}

#[tokio::test]
async fn an_applied_crd_is_taken_over_and_then_upgraded_with_the_chart() -> Result<()> {
    let ns = Cluster::private().await?.namespace().await?;
    // kubernetes-upgrader's CRD names a conversion webhook, which one version never needs.
    let mut crd = outdated(IMAGE_BUILDER, "MachineImage")?;
    let service = json!({"namespace": ns.name(), "name": "gone"});
    let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    crd["spec"]["conversion"] = json!({"strategy": "Webhook", "webhook": webhook});
    ns.create_as("kubectl-client-side-apply", crd.clone()).await?;
    let image = ns.apply_file("deploy/examples/image-builder-operator/machine-image.yaml").await?.remove(0);

    take_over(&ns, IMAGE_BUILDER).await?;
    assert_current(&ns, IMAGE_BUILDER).await?;

    let dir = tempfile::tempdir()?;
    let archive = package(ns.cluster(), IMAGE_BUILDER, dir.path()).await?;
    harness::run(std::process::Command::new("tar").args(["-xzf", &archive]).current_dir(&dir))?;
    let (next_chart, mut next) = (dir.path().join(IMAGE_BUILDER), generated(IMAGE_BUILDER, "MachineImage")?);
    next["spec"]["names"]["shortNames"] = json!(["next"]);
    std::fs::write(next_chart.join("definitions/machineimages.yaml"), next.to_string())?;
    helm(&ns, &["upgrade", IMAGE_BUILDER, &next_chart.display().to_string()]).await?;

    assert_eq!(ns.get(CRD, name(&crd)).await?["spec"]["names"]["shortNames"], json!(["next"]));
    assert_kept(&ns, &image).await?;
    ns.patch("MachineImage", name(&image), json!({"spec": {"id": "still-writable"}})).await.map(drop)
}
