//! Conditions, events, and the writes to the reconciled object.

use anyhow::Result;
use harness::eventually;
use serde_json::{Value, json};

use crate::backend::HOLD;
use crate::{CONTROLLER, KIND, create, edit, not_ready, puppet, puppeteer, stage, start};

#[tokio::test]
async fn conditions_rise_and_fall_and_each_change_is_one_event() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    assert_eq!(create(&ns, "a").await?["status"]["observedGeneration"], -1);
    ns.wait_ready(KIND, "a").await?;
    for (size, answer, reason, expected) in [
        (1, "wait", "Waiting", "Ready=False Reconciling=True"),
        (2, "wait", "Waiting", "Ready=False Reconciling=True"),
        (3, "stall", "Stuck", "Ready=False Stalled=True"),
        (4, "fail-for-long", "Failed", "Ready=False Reconciling=True"),
        (5, "ready", "Obeyed", "Ready=True"),
    ] {
        backend.answer("reconcile/a", answer);
        let generation = edit(&ns, "a", size).await?["metadata"]["generation"].take();
        let object =
            ns.wait_for(KIND, "a", "a pass", |it| it["status"]["observedGeneration"] == generation).await?;
        let conditions = object["status"]["conditions"].as_array().unwrap();
        let pairs: Vec<_> = conditions.iter().map(|it| format!("{}={}", it["type"], it["status"])).collect();
        assert_eq!(pairs.join(" ").replace('"', ""), expected);
        assert!(conditions.iter().all(|it| it["reason"] == reason && it["observedGeneration"] == generation));
    }
    ns.wait_event(KIND, "a", "Obeyed").await?;
    let events: Vec<_> =
        ns.events(KIND, "a").await?.iter().map(|it| json!([it["type"], it["reason"]])).collect();
    let expected = [["Normal", "Waiting"], ["Warning", "Stuck"], ["Warning", "Failed"], ["Normal", "Obeyed"]];
    assert_eq!(json!(events), json!(expected));
    Ok(())
}

#[tokio::test]
async fn edits_are_written_however_the_pass_ends_and_others_edits_stay() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    backend.answer("reconcile/panics", "panic");
    create(&ns, "panics").await?;
    ns.wait_for(KIND, "panics", "its status", |it| it["status"]["answer"] == "panic").await?;

    backend.answer("reconcile/fails", HOLD);
    create(&ns, "fails").await?;
    backend.wait_calls("reconcile/fails", 1).await?;
    ns.patch(KIND, "fails", json!({"metadata": {"annotations": {"theirs": "kept"}}, "spec": {"size": 7}}))
        .await?;
    backend.answer("reconcile/fails", "annotate");
    not_ready(&ns, "fails", "ReconcileError").await?;
    let object = ns.get(KIND, "fails").await?;
    assert_eq!(object["metadata"]["annotations"], json!({"theirs": "kept", "example.com/seen": "yes"}));
    assert_eq!(object["spec"], json!({"size": 7}));
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_is_stored_before_the_effect() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    backend.answer("reconcile/a", HOLD);
    ns.apply_object(puppet("a", json!({"intent": "clone"}))).await?;
    backend.wait_calls("reconcile/a", 1).await?;
    assert_eq!(ns.get(KIND, "a").await?["status"], json!({"intent": "clone", "observedGeneration": -1}));
    Ok(())
}

#[tokio::test]
async fn nothing_lands_on_a_recreated_namesake() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    // The first would write metadata, and the second only status.
    for (name, answer) in [("a", "annotate"), ("b", "ready")] {
        let path = format!("reconcile/{name}");
        backend.answer(&path, HOLD);
        create(&ns, name).await?;
        backend.wait_calls(&path, 1).await?;
        ns.patch(KIND, name, json!({"metadata": {"finalizers": null}})).await?;
        ns.delete(KIND, name).await?;
        ns.apply_object(puppet(name, json!({"secret": "absent"}))).await?;

        backend.answer(&path, answer);
        not_ready(&ns, name, "SecretNotFound").await?;
        let object = ns.get(KIND, name).await?;
        assert_eq!([&object["status"]["answer"], &object["metadata"]["annotations"]], [&Value::Null; 2]);
    }
    Ok(())
}

#[tokio::test]
async fn no_outcome_is_written_twice_even_across_a_restart() -> Result<()> {
    let (ns, backend) = stage().await?;
    let mut operator = puppeteer(&backend).arg("--resync-period=200ms").start(&ns).await?;
    for (name, answer) in [("a", "ready"), ("b", "wait"), ("c", "stall"), ("d", "nonsense")] {
        backend.answer(&format!("reconcile/{name}"), answer);
        ns.apply_object(puppet(name, json!({"intent": "clone"}))).await?;
        backend.wait_calls(&format!("reconcile/{name}"), 2).await?;
    }
    operator.wait_at_rest(CONTROLLER).await?;
    let before = operator.writes()?;
    operator.restart().await?;
    let counted = async || operator.metric("reconcile_core_objects", &[]).await;
    eventually("a pass over each object", async || Ok(counted().await? == Some(4.0))).await?;
    assert_eq!(operator.writes()?, before);
    Ok(())
}

#[tokio::test]
async fn a_pass_that_is_given_up_neither_loses_nor_repeats_a_warning() -> Result<()> {
    let (ns, backend, operator) = start().await?;
    let overtake = async |calls: usize| {
        backend.wait_calls("reconcile/a", calls + 1).await?;
        ns.patch_status(KIND, "a", json!({"answer": "someone else's"})).await?;
        backend.answer("reconcile/a", "warn");
        ns.wait_for(KIND, "a", "the next pass", |it| it["status"]["answer"] == "warn").await
    };
    backend.answer("reconcile/a", HOLD);
    create(&ns, "a").await?;
    overtake(0).await?;
    ns.wait_event(KIND, "a", "Warned").await?;

    backend.answer("reconcile/a", HOLD);
    let calls = backend.calls("reconcile/a").len();
    edit(&ns, "a", 1).await?;
    overtake(calls).await?;
    let busy = async || operator.metric("controller_runtime_active_workers", &[]).await;
    eventually("that pass to end", async || Ok(busy().await? == Some(0.0))).await?;
    let events = ns.list("Event", "").await?;
    assert_eq!(events.iter().filter(|event| event["reason"] == "Warned").count(), 1, "{events:?}");
    Ok(())
}
