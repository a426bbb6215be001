//! What a Cluster API provider needs beyond the other operators.

use anyhow::Result;
use harness::{condition, eventually};
use serde_json::{Value, json};

use crate::backend::HOLD;
use crate::{FINALIZER, KIND, config_map, create, edit, not_ready, puppet, puppeteer, secret, stage, start};

#[tokio::test]
async fn several_finalizers_are_stored_together_and_released_one_by_one() -> Result<()> {
    let (ns, backend) = stage().await?;
    let _operator = puppeteer(&backend).arg("--two-finalizers").start(&ns).await?;
    create(&ns, "a").await?;
    assert_eq!(
        ns.wait_ready(KIND, "a").await?["metadata"]["finalizers"],
        json!([FINALIZER, "example.com/second"])
    );
    backend.answer("cleanup/a", "release");
    ns.delete(KIND, "a").await?;
    not_ready(&ns, "a", "HalfDone").await?;
    backend.answer("cleanup/a", "ready");
    let touched = ns.patch(KIND, "a", json!({"metadata": {"labels": {"again": "yes"}}})).await?;
    assert_eq!(touched["metadata"]["finalizers"], json!([FINALIZER]));
    ns.wait_gone(KIND, "a").await
}

#[tokio::test]
async fn an_object_with_several_owners_goes_with_the_last() -> Result<()> {
    let (ns, _backend, _operator) = start().await?;
    ns.apply_object(config_map("shared", json!({}))).await?;
    for name in ["a", "b"] {
        ns.apply_object(puppet(name, json!({"shares": "shared"}))).await?;
    }
    let owners =
        |count| move |it: &Value| it["metadata"]["ownerReferences"].as_array().map(Vec::len) == Some(count);
    ns.wait_for("ConfigMap", "shared", "both owners", owners(2)).await?;
    ns.delete(KIND, "a").await?;
    ns.wait_for("ConfigMap", "shared", "one owner", owners(1)).await?;
    ns.delete(KIND, "b").await?;
    ns.wait_gone("ConfigMap", "shared").await
}

#[tokio::test]
async fn a_kind_can_have_its_own_concurrency() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).arg("--puppet-concurrency=1").start(&ns).await?;
    for name in ["a", "b"] {
        backend.answer(&format!("reconcile/{name}"), HOLD);
        create(&ns, name).await?;
    }
    backend.wait_calls("reconcile/a", 1).await?;
    eventually("one to queue", async || Ok(operator.metric("workqueue_depth", &[]).await? == Some(1.0)))
        .await?;
    assert!(backend.calls("reconcile/b").is_empty());
    let limit =
        operator.metric("controller_runtime_max_concurrent_reconciles", &[("controller", "extra")]).await?;
    assert_eq!(limit, Some(8.0));
    Ok(())
}

#[tokio::test]
async fn a_failed_look_leaves_a_ready_object_ready_for_a_while() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    for name in ["resting", "edited"] {
        create(&ns, name).await?;
        ns.wait_ready(KIND, name).await?;
        backend.answer(&format!("reconcile/{name}"), "blip");
    }
    ns.patch(KIND, "resting", json!({"metadata": {"labels": {"again": "yes"}}})).await?;
    let object = ns.wait_for(KIND, "resting", "the failure", |it| it["status"]["answer"] == "blip").await?;
    assert_eq!(condition(&object, "Ready").unwrap()["status"], "True");
    ns.wait_event(KIND, "resting", "Blip").await?;
    not_ready(&ns, "resting", "Blip").await?;

    // What was true of the old spec says nothing about the new one.
    edit(&ns, "edited", 1).await?;
    let object = ns.wait_for(KIND, "edited", "the failure", |it| it["status"]["answer"] == "blip").await?;
    assert_eq!(condition(&object, "Ready").unwrap()["status"], "False");
    Ok(())
}

#[tokio::test]
async fn another_controllers_condition_stays_and_ours_turns_unknown_on_an_early_exit() -> Result<()> {
    let (ns, _backend, mut operator) = start().await?;
    ns.apply_object(secret("key")).await?;
    ns.apply_object(puppet("a", json!({"secret": "key"}))).await?;
    let mut conditions = ns.wait_ready(KIND, "a").await?["status"]["conditions"].take();
    let theirs = json!({"type": "Theirs", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    conditions.as_array_mut().unwrap().push(theirs.clone());
    ns.patch_status(KIND, "a", json!({"conditions": conditions})).await?;

    operator.kill();
    ns.delete("Secret", "key").await?;
    operator.restart().await?;
    let object = ns.wait_condition(KIND, "a", "SecretFound", "Unknown", "NotChecked").await?;
    assert_eq!(condition(&object, "Theirs"), Some(&theirs));

    ns.patch(KIND, "a", json!({"spec": {"secret": null}})).await?;
    let object = ns.wait_ready(KIND, "a").await?;
    assert_eq!([condition(&object, "Theirs"), condition(&object, "SecretFound")], [Some(&theirs), None]);
    Ok(())
}
