//! Flags, probes and shutdown.

use anyhow::Result;
use harness::{Cluster, Operator, Signal, eventually};
use serde_json::json;

use crate::backend::{Backend, HOLD};
use crate::{KIND, create, log_lines, puppeteer, stage, start};

#[tokio::test]
async fn readiness_waits_for_a_required_crd_but_not_for_an_optional_one() -> Result<()> {
    let (cluster, backend) = (Cluster::private().await?, Backend::start().await?);
    let (ns, elsewhere) = (cluster.namespace().await?, cluster.namespace().await?);
    let operator = puppeteer(&backend).without_crds().spawn(&ns).await?;
    let complaint = "the CRD puppets.example.com is not installed";
    eventually("the complaint", async || Ok(operator.logs().contains(complaint))).await?;
    assert_eq!((operator.probe("/healthz").await?, operator.probe("/readyz").await?), (200, 503));

    // Starting an operator installs its CRDs.
    drop(puppeteer(&backend).spawn(&elsewhere).await?);
    operator.wait_ready().await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;

    drop(puppeteer(&backend).crds_arg("--extra").spawn(&elsewhere).await?);
    ns.apply("{apiVersion: example.com/v1, kind: Extra, metadata: {name: a}}").await?;
    ns.wait_ready("Extra", "a").await?;

    ns.delete("CustomResourceDefinition", "extras.example.com").await?;
    ns.wait_gone("CustomResourceDefinition", "extras.example.com").await?;
    create(&ns, "b").await?;
    ns.wait_ready(KIND, "b").await?;
    assert_eq!(operator.probe("/readyz").await?, 200);
    Ok(())
}

#[tokio::test]
async fn flags_work_as_go_users_type_them_and_as_templates_render_them() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let flags =
        "-salutation Ahoy -leader-elect=false --zap-log-level=2 -zap-time-encoding=iso8601 -concurrency=3";
    let operator = flags.split(' ').fold(Operator::example("greeting"), Operator::arg);
    let variables = [
        ("OPERATOR_CONCURRENCY", "5"),
        ("OPERATOR_WATCH_LABEL_SELECTOR", "shard in (a, b)"),
        ("OPERATOR_MODE", ""),
        ("OPERATOR_RESYNC_PERIOD", ""),
        ("OPERATOR_METRICS_SECURE", ""),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", ""),
    ];
    let operator =
        variables.iter().fold(operator, |it, (name, value)| it.env(*name, *value)).start(&ns).await?;

    let elsewhere = ns.cluster().namespace().await?;
    for (ns, shard) in [(&elsewhere, "a"), (&ns, "c"), (&ns, "a")] {
        let metadata = json!({"name": shard, "labels": {"shard": shard}});
        let spec = json!({"name": "World"});
        ns.apply_object(
            json!({"apiVersion": "example.com/v1", "kind": "Greeting", "metadata": metadata, "spec": spec}),
        )
        .await?;
    }
    assert_eq!(ns.wait_exists("ConfigMap", "a").await?["data"]["text"], "Ahoy, World!");
    eventually("a debug line", async || Ok(log_lines(&operator).iter().any(|it| it["level"] == "DEBUG")))
        .await?;
    assert_eq!(
        (ns.try_get("ConfigMap", "c").await?, elsewhere.try_get("ConfigMap", "a").await?),
        (None, None)
    );
    assert_eq!(operator.metric("controller_runtime_max_concurrent_reconciles", &[]).await?, Some(3.0));
    assert!(ns.list("Lease", "").await?.is_empty());
    assert!(operator.logs().contains("--zap-time-encoding is not supported"));
    Ok(())
}

#[tokio::test]
async fn a_setting_that_cannot_work_ends_the_process_and_is_named() -> Result<()> {
    let (ns, backend) = stage().await?;
    let taken = format!("--metrics-bind-address={}", backend.url().trim_start_matches("http://"));
    for flag in [
        &taken,
        "--health-probe-bind-address=8081",
        "--kubeconfig=absent",
        "--metrics-secure=true",
        "--leader-elect-renew-deadline=1m",
        "--resync-period=60",
    ] {
        let operator = Operator::example("greeting").arg("--leader-elect").arg(flag).spawn(&ns).await?;
        assert!(!operator.wait_exit().await?.success());
        assert!(operator.logs().contains(flag.split_once('=').unwrap().0), "{}", operator.logs());
    }
    Ok(())
}

#[tokio::test]
async fn sigterm_lets_a_pass_finish_and_starts_no_other() -> Result<()> {
    let (ns, backend, operator) = start().await?;
    backend.answer("reconcile/a", HOLD);
    create(&ns, "a").await?;
    backend.wait_calls("reconcile/a", 1).await?;
    operator.signal(Signal::SIGTERM)?;
    eventually("the signal to arrive", async || Ok(operator.logs().contains("Stopping"))).await?;
    create(&ns, "late").await?;

    backend.answer("reconcile/a", "ready");
    assert!(operator.wait_exit().await?.success());
    ns.wait_ready(KIND, "a").await?;
    assert!(backend.calls("reconcile/late").is_empty());
    Ok(())
}
