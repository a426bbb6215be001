//! When passes run: triggers, backoff, concurrency and containment.

use anyhow::Result;
use harness::eventually;
use serde_json::json;

use crate::backend::HOLD;
use crate::{KIND, create, edit, log_lines, not_ready, puppet, puppeteer, secret, stage, start};

#[tokio::test]
async fn backoff_grows_and_our_own_writes_do_not_cut_it_short() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    backend.answer("reconcile/a", "fail");
    ns.apply_object(puppet("a", json!({"intent": "clone"}))).await?;
    backend.wait_calls("reconcile/a", 5).await?;
    // A slow machine can only lengthen a pause, so only the lower bounds are checked.
    for (pair, least) in backend.calls("reconcile/a").windows(2).zip([400, 800, 1600, 3200]) {
        let pause = pair[1].at - pair[0].at;
        assert!(pause.as_millis() >= least, "{pause:?} is under {least} ms");
    }
    Ok(())
}

#[tokio::test]
async fn a_change_during_a_pass_gets_its_own_pass_at_once_whatever_the_outcome() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    for answer in ["ready", "wait", "stall", "fail-for-long"] {
        let path = format!("reconcile/{answer}");
        backend.answer(&path, HOLD);
        create(&ns, answer).await?;
        backend.wait_calls(&path, 1).await?;
        edit(&ns, answer, 1).await?;
        backend.answer(&path, answer);
        ns.wait_for(KIND, answer, "the new generation", |it| it["status"]["observedGeneration"] == 2).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_pass_that_is_given_up_does_not_wait_out_earlier_failures() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    backend.answer("reconcile/a", "fail-for-long");
    create(&ns, "a").await?;
    for size in 0..16 {
        edit(&ns, "a", size).await?;
        not_ready(&ns, "a", "Failed").await?;
    }
    backend.answer("reconcile/a", HOLD);
    let calls = backend.calls("reconcile/a").len();
    edit(&ns, "a", 16).await?;
    backend.wait_calls("reconcile/a", calls + 1).await?;
    ns.patch_status(KIND, "a", json!({"answer": "someone else's"})).await?;
    backend.answer("reconcile/a", "ready");
    ns.wait_ready(KIND, "a").await.map(drop)
}

#[tokio::test]
async fn no_more_passes_run_at_once_than_allowed() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).arg("--concurrency=2").start(&ns).await?;
    let names = ["a", "b", "c", "d", "e"];
    for name in names {
        backend.answer(&format!("reconcile/{name}"), HOLD);
        create(&ns, name).await?;
    }
    let started =
        || names.iter().map(|name| backend.calls(&format!("reconcile/{name}")).len()).sum::<usize>();
    let depth = async || operator.metric("workqueue_depth", &[]).await;
    eventually("three to queue behind two", async || Ok(started() >= 2 && depth().await? == Some(3.0)))
        .await?;
    assert_eq!(started(), 2);
    assert_eq!(operator.metric("controller_runtime_active_workers", &[]).await?, Some(2.0));
    for name in names {
        backend.answer(&format!("reconcile/{name}"), "ready");
        ns.wait_ready(KIND, name).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_panic_harms_one_object_and_costs_no_worker() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).arg("--concurrency=1").start(&ns).await?;
    backend.answer("reconcile/a", "panic");
    create(&ns, "a").await?;
    not_ready(&ns, "a", "Panicked").await?;
    create(&ns, "b").await?;
    ns.wait_ready(KIND, "b").await?;
    backend.answer("reconcile/a", "ready");
    ns.wait_ready(KIND, "a").await?;

    assert!(operator.metric("controller_runtime_reconcile_panics_total", &[]).await? >= Some(1.0));
    let line = log_lines(&operator).into_iter().find(|it| it.to_string().contains("told to panic")).unwrap();
    assert_eq!(line["span"]["object"], format!("{}/a", ns.name()));
    Ok(())
}

#[tokio::test]
async fn a_secret_wakes_only_the_objects_that_read_it() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    ns.apply_object(secret("other")).await?;
    ns.apply_object(puppet("bystander", json!({"secret": "other"}))).await?;
    ns.wait_ready(KIND, "bystander").await?;
    ns.apply_object(puppet("a", json!({"secret": "late"}))).await?;
    not_ready(&ns, "a", "SecretNotFound").await?;

    ns.apply_object(secret("late")).await?;
    ns.wait_ready(KIND, "a").await?;
    ns.patch("Secret", "late", json!({"stringData": {"key": "new"}})).await?;
    backend.wait_calls("reconcile/a", 2).await?;
    ns.delete("Secret", "late").await?;
    not_ready(&ns, "a", "SecretNotFound").await?;
    assert_eq!(backend.calls("reconcile/bystander").len(), 1);
    Ok(())
}

#[tokio::test]
async fn one_poll_wakes_all_that_subscribed_and_no_others() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    for (name, topic) in [("a", "node-1"), ("b", "node-1"), ("bystander", "node-2")] {
        ns.apply_object(puppet(name, json!({"topic": topic}))).await?;
        ns.wait_ready(KIND, name).await?;
    }
    backend.answer("poll/all", "node-1");
    backend.wait_calls("reconcile/a", 3).await?;
    backend.wait_calls("reconcile/b", 3).await?;
    assert_eq!(backend.calls("reconcile/bystander").len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_backend_reply_is_bounded_and_never_followed_elsewhere() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    for answer in ["largest", "too-large", "redirect"] {
        backend.answer(&format!("reconcile/{answer}"), answer);
        create(&ns, answer).await?;
    }
    ns.wait_ready(KIND, "largest").await?;
    assert_eq!(not_ready(&ns, "too-large", "ReconcileError").await?, "the reply is larger than 16 MiB");
    assert!(not_ready(&ns, "redirect", "ReconcileError").await?.contains("307"));
    assert!(backend.calls("elsewhere").is_empty());
    Ok(())
}
