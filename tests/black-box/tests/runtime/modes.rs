//! The annotation `reconcile-core/mode`, and `--mode`.

use anyhow::Result;
use harness::Namespace;
use serde_json::{Value, json};

use crate::{FINALIZER, KIND, create, message, puppeteer, stage, start};

/// Each mode that forbids acting, with the status and reason of `Ready` under it.
const PASSIVE: [(&str, &str, &str); 3] =
    [("DryRun", "False", "DryRun"), ("Disable", "Unknown", "Disabled"), ("dry-run", "False", "UnknownMode")];

async fn set_mode(ns: &Namespace, mode: &str) -> Result<Value> {
    ns.patch(KIND, "a", json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}})).await
}

#[tokio::test]
async fn only_reconcile_acts_or_adds_a_finalizer_and_the_annotation_beats_the_flag() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).arg("--mode=DryRun").start(&ns).await?;
    create(&ns, "a").await?;
    let plan = format!("Would add the finalizer {FINALIZER}; reconcile a");
    assert_eq!(ns.wait_event(KIND, "a", "DryRun").await?["message"], plan);
    assert_eq!(message(&ns.get(KIND, "a").await?, "DryRun"), plan);

    for (mode, status, reason) in PASSIVE {
        set_mode(&ns, mode).await?;
        ns.wait_condition(KIND, "a", "Ready", status, reason).await?;
    }
    assert!(backend.calls("reconcile/a").is_empty());
    let writes = operator.writes()?;
    assert!(writes.iter().all(|it| it.resource == "events" || it.subresource == "status"), "{writes:?}");

    set_mode(&ns, "Reconcile").await?;
    assert_eq!(harness::condition(&ns.wait_ready(KIND, "a").await?, "DryRun"), None);
    Ok(())
}

#[tokio::test]
async fn only_reconcile_releases_a_finalizer_and_a_held_object_says_so() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    set_mode(&ns, "Disable").await?;
    ns.delete(KIND, "a").await?;
    for (mode, status, reason) in PASSIVE {
        set_mode(&ns, mode).await?;
        let object = ns.wait_condition(KIND, "a", "Ready", status, reason).await?;
        assert!(message(&object, "Ready").contains("finalizer"), "{}", object["status"]);
    }
    assert!(backend.calls("cleanup/a").is_empty());
    set_mode(&ns, "Reconcile").await?;
    ns.wait_gone(KIND, "a").await
}
