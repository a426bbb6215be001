//! Children, mostly shown with the library's example. The `entangle` suite covers takeover and pruning.

use anyhow::Result;
use harness::{Cluster, Operator, eventually};
use serde_json::json;

use crate::{KIND, message, not_ready, puppet, puppeteer, stage, start};

const GREETING: &str =
    "{apiVersion: example.com/v1, kind: Greeting, metadata: {name: hi}, spec: {name: World}}";

#[tokio::test]
async fn a_child_is_restored_and_repaired_with_one_write_each() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let operator = Operator::example("greeting").start(&ns).await?;
    ns.apply(GREETING).await?;
    ns.wait_ready("Greeting", "hi").await?;
    ns.delete("ConfigMap", "hi").await?;
    ns.wait_exists("ConfigMap", "hi").await?;

    for drift in [json!("changed"), json!(null)] {
        ns.patch("ConfigMap", "hi", json!({"data": {"text": drift, "theirs": "kept"}})).await?;
        let repaired = json!({"text": "Hello, World!", "theirs": "kept"});
        ns.wait_for("ConfigMap", "hi", "the repair", |it| it["data"] == repaired).await?;
    }
    assert!(operator.terminate().await?.success());
    let writes =
        || Ok::<_, anyhow::Error>(operator.writes()?.iter().filter(|it| it.resource == "configmaps").count());
    eventually("the audit log", async || Ok(writes()? >= 4)).await?;
    assert_eq!(writes()?, 4);
    Ok(())
}

#[tokio::test]
async fn what_another_owner_controls_is_refused_until_it_goes() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let _operator = Operator::example("greeting").start(&ns).await?;
    let uid = ns.get("ServiceAccount", "default").await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "default", "uid": uid, "controller": true});
    let metadata = json!({"name": "hi", "ownerReferences": [owner]});
    let theirs =
        ns.apply_object(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})).await?;
    ns.apply(GREETING).await?;
    let object = ns.wait_condition("Greeting", "hi", "Stalled", "True", "ChildConflict").await?;
    assert!(message(&object, "Stalled").contains("belongs to ServiceAccount default"));
    assert_eq!(ns.get("ConfigMap", "hi").await?, theirs);

    ns.delete("ConfigMap", "hi").await?;
    ns.wait_ready("Greeting", "hi").await.map(drop)
}

#[tokio::test]
async fn of_objects_that_race_to_create_one_child_the_first_keeps_it() -> Result<()> {
    let (ns, backend) = stage().await?;
    // Starting an operator installs the CRD. The next one finds all the objects at once.
    drop(puppeteer(&backend).spawn(&ns).await?);
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        ns.apply_object(puppet(name, json!({"child": "shared"}))).await?;
    }
    let _operator = puppeteer(&backend).start(&ns).await?;

    let child = ns.wait_exists("ConfigMap", "shared").await?;
    for name in names {
        if child["metadata"]["ownerReferences"][0]["name"] == name {
            ns.wait_ready(KIND, name).await?;
        } else {
            not_ready(&ns, name, "ChildConflict").await?;
            assert!(
                backend.calls(&format!("reconcile/{name}")).is_empty(),
                "{name} thought it had the child"
            );
        }
    }
    assert_eq!(ns.get("ConfigMap", "shared").await?, child);
    Ok(())
}

#[tokio::test]
async fn only_a_change_by_someone_else_wakes_the_owner() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    for name in ["a", "b"] {
        ns.apply_object(puppet(name, json!({"child": name}))).await?;
        ns.wait_ready(KIND, name).await?;
    }
    // One watch brings both children's changes in order, so the echo has come before this does.
    ns.patch("ConfigMap", "b", json!({"data": {"theirs": "1"}})).await?;
    backend.wait_calls("reconcile/b", 2).await?;
    assert_eq!(backend.calls("reconcile/a").len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_orphan_is_taken_back_and_a_stranger_only_when_it_is_handed_over() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let _operator = Operator::example("greeting").start(&ns).await?;
    let uid =
        ns.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: hi}}").await?[0]["metadata"]["uid"]
            .take();
    ns.apply(GREETING).await?;
    let object = ns.wait_condition("Greeting", "hi", "Stalled", "True", "ChildConflict").await?;
    assert!(message(&object, "Stalled").contains("reconcile-core/owner=Greeting/hi"));
    ns.patch(
        "ConfigMap",
        "hi",
        json!({"metadata": {"annotations": {"reconcile-core/owner": "Greeting/hi"}}}),
    )
    .await?;
    ns.wait_ready("Greeting", "hi").await?;

    // The second orphan is as format 1 left it, without the owner's name.
    for signature in [json!("Greeting/hi"), json!(null)] {
        let metadata = json!({"ownerReferences": null, "annotations": {"reconcile-core/owner": signature}});
        ns.patch("ConfigMap", "hi", json!({"metadata": metadata})).await?;
        let is_owned = |it: &serde_json::Value| it["metadata"]["ownerReferences"][0]["controller"] == true;
        assert_eq!(ns.wait_for("ConfigMap", "hi", "its owner", is_owned).await?["metadata"]["uid"], uid);
    }
    Ok(())
}
