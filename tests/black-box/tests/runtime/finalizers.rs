//! A finalizer is stored first and removed last, and nobody else's is touched.

use anyhow::Result;
use serde_json::json;

use crate::backend::HOLD;
use crate::{FINALIZER, KIND, create, edit, not_ready, puppeteer, stage, start};

#[tokio::test]
async fn it_is_stored_before_the_first_effect_and_kept_until_clean_up_is_done() -> Result<()> {
    let (ns, backend, mut operator) = start().await?;
    backend.answer("reconcile/a", HOLD);
    create(&ns, "a").await?;
    backend.wait_calls("reconcile/a", 1).await?;
    assert_eq!(ns.get(KIND, "a").await?["metadata"]["finalizers"], json!([FINALIZER]));

    operator.kill();
    ns.delete(KIND, "a").await?;
    for (answer, reason) in
        [("wait", "Waiting"), ("stall", "Stuck"), ("fail", "ReconcileError"), ("panic", "Panicked")]
    {
        backend.answer("cleanup/a", answer);
        operator.restart().await?;
        not_ready(&ns, "a", reason).await?;
    }
    backend.answer("cleanup/a", "ready");
    ns.wait_gone(KIND, "a").await?;
    assert_eq!(backend.calls("reconcile/a").len(), 1);
    Ok(())
}

#[tokio::test]
async fn adding_it_keeps_one_that_was_added_after_the_object_was_cached() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    // Each pair of writes races with the operator's own.
    for name in (0..10).map(|number| format!("p{number}")) {
        create(&ns, &name).await?;
        let metadata = json!({"name": name, "finalizers": ["example.com/other"]});
        ns.apply_object(
            json!({"apiVersion": "example.com/v1", "kind": KIND, "metadata": metadata, "spec": {}}),
        )
        .await?;
        backend.wait_calls(&format!("reconcile/{name}"), 1).await?;
        let mut finalizers = ns.wait_ready(KIND, &name).await?["metadata"]["finalizers"].take();
        finalizers.as_array_mut().unwrap().sort_by_key(ToString::to_string);
        assert_eq!(finalizers, json!(["example.com/other", FINALIZER]));
    }
    Ok(())
}

#[tokio::test]
async fn removing_it_neither_drops_nor_restores_another() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    let finalizers = |names: &[&str]| json!({"metadata": {"finalizers": names}});
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    ns.patch(KIND, "a", finalizers(&["example.com/leaves", FINALIZER, "example.com/stays"])).await?;
    backend.answer("cleanup/a", HOLD);
    ns.delete(KIND, "a").await?;
    backend.wait_calls("cleanup/a", 1).await?;

    ns.patch(KIND, "a", finalizers(&[FINALIZER, "example.com/stays"])).await?;
    backend.answer("cleanup/a", "ready");
    not_ready(&ns, "a", "CleanedUp").await?;
    assert_eq!(ns.get(KIND, "a").await?["metadata"]["finalizers"], json!(["example.com/stays"]));
    assert_eq!(backend.calls("cleanup/a").len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_undecodable_object_stalls_alone_and_is_still_cleaned_up() -> Result<()> {
    let (ns, backend, mut operator) = start().await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    edit(&ns, "a", 1000).await?;
    assert!(not_ready(&ns, "a", "InvalidSpec").await?.contains("spec.size: expected u8"));

    operator.restart().await?;
    create(&ns, "b").await?;
    ns.wait_ready(KIND, "b").await?;
    backend.answer("cleanup/a", "wait");
    ns.delete(KIND, "a").await?;
    assert_eq!(ns.wait_event(KIND, "a", "Unreadable").await?["message"], "spec.size");
    backend.answer("cleanup/a", "ready");
    edit(&ns, "a", 1001).await?;
    ns.wait_gone(KIND, "a").await
}

#[tokio::test]
async fn a_hung_clean_up_holds_only_its_own_object_and_meets_a_deadline() -> Result<()> {
    let (ns, backend) = stage().await?;
    let _operator = puppeteer(&backend).arg("--concurrency=2").start(&ns).await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    backend.answer("cleanup/a", HOLD);
    ns.delete(KIND, "a").await?;
    backend.wait_calls("cleanup/a", 1).await?;
    create(&ns, "b").await?;
    ns.wait_ready(KIND, "b").await?;

    let text = not_ready(&ns, "a", "ReconcileError").await?;
    assert!(text.contains("timed out") && !text.contains("hunter2"), "{text}");
    backend.answer("cleanup/a", "ready");
    ns.wait_gone(KIND, "a").await
}
