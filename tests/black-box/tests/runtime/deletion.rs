//! A clean-up runs only for a deletion that was asked for.

use anyhow::Result;
use harness::{Cluster, Namespace};
use serde_json::{Value, json};

use crate::backend::Backend;
use crate::{KIND, create, edit, message, not_ready, puppet, puppeteer, start};

async fn create_child(ns: &Namespace, name: &str, parent: &Value) -> Result<()> {
    let mut child = puppet(name, json!({}));
    child["metadata"]["ownerReferences"] = json!([{
        "apiVersion": parent["apiVersion"],
        "kind": parent["kind"],
        "name": parent["metadata"]["name"],
        "uid": parent["metadata"]["uid"],
        "controller": true,
    }]);
    ns.apply_object(child).await?;
    ns.wait_ready(KIND, name).await.map(drop)
}

#[tokio::test]
async fn a_parents_mode_holds_its_childs_deletion() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    let set_mode = async |mode: &str| {
        ns.patch(KIND, "parent", json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}})).await
    };
    create_child(&ns, "child", &create(&ns, "parent").await?).await?;
    set_mode("Disable").await?;
    ns.delete(KIND, "child").await?;
    for (mode, status, reason) in [("Disable", "Unknown", "Disabled"), ("DryRun", "False", "DryRun")] {
        set_mode(mode).await?;
        let child = ns.wait_condition(KIND, "child", "Ready", status, reason).await?;
        assert!(message(&child, "Ready").contains("Puppet parent"), "{}", child["status"]);
    }
    assert!(backend.calls("cleanup/child").is_empty());
    set_mode("Reconcile").await?;
    ns.wait_gone(KIND, "child").await?;
    assert!(!backend.calls("cleanup/child").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_parents_mode_covers_its_live_child_and_its_status_wakes_none() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    let set_mode = async |mode: &str| {
        ns.patch(KIND, "parent", json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}})).await
    };
    create_child(&ns, "child", &create(&ns, "parent").await?).await?;
    backend.answer("reconcile/parent", "stall");
    edit(&ns, "parent", 1).await?;
    not_ready(&ns, "parent", "Stuck").await?;
    for (mode, status, reason) in [("Disable", "Unknown", "Disabled"), ("DryRun", "False", "DryRun")] {
        set_mode(mode).await?;
        let child = ns.wait_condition(KIND, "child", "Ready", status, reason).await?;
        assert!(message(&child, "Ready").contains("Puppet parent"), "{}", child["status"]);
    }
    assert_eq!(backend.calls("reconcile/child").len(), 1);
    set_mode("Reconcile").await?;
    ns.wait_ready(KIND, "child").await.map(drop)
}

#[tokio::test]
async fn deleting_the_crd_of_an_object_or_of_its_owner_ends_without_a_clean_up() -> Result<()> {
    const CRD: &str = "CustomResourceDefinition";
    let ns = Cluster::private().await?.namespace().await?;
    let backend = Backend::start().await?;
    let _operator = puppeteer(&backend).crds_arg("--extra").start(&ns).await?;
    let owner =
        ns.apply("{apiVersion: example.com/v1, kind: Extra, metadata: {name: owner}, spec: {}}").await?;
    create_child(&ns, "owned", &owner[0]).await?;
    create(&ns, "alone").await?;
    ns.wait_ready(KIND, "alone").await?;

    ns.delete(CRD, "extras.example.com").await?;
    ns.wait_gone(CRD, "extras.example.com").await?;
    // The garbage collector would do this, if it knew of so young a kind.
    _ = ns.delete(KIND, "owned").await;
    ns.wait_gone(KIND, "owned").await?;

    ns.delete(CRD, "puppets.example.com").await?;
    ns.wait_gone(CRD, "puppets.example.com").await?;
    assert!(backend.calls("cleanup/owned").is_empty());
    assert!(backend.calls("cleanup/alone").is_empty());
    Ok(())
}
