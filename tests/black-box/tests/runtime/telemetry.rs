//! Metrics and traces.

use anyhow::Result;
use harness::{Operator, eventually};
use prost::Message;
use serde_json::json;

use crate::backend::{Backend, HOLD};
use crate::{CONTROLLER, KIND, create, edit, log_lines, not_ready, puppet, puppeteer, stage, start};

const TRACES: &str = "v1/traces";

/// As much of an OTLP export request as the tests read.
#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(bytes, tag = "1")]
    resource: Vec<u8>,
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<ScopeSpans>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(message, repeated, tag = "2")]
    spans: Vec<Span>,
}

#[derive(Message)]
struct Span {
    #[prost(bytes, tag = "1")]
    trace: Vec<u8>,
    #[prost(bytes, tag = "2")]
    id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    parent: Vec<u8>,
    #[prost(string, tag = "5")]
    name: String,
}

fn traced(backend: &Backend, collector: &str) -> Operator {
    puppeteer(backend).env("OTEL_EXPORTER_OTLP_ENDPOINT", collector).env("OTEL_BSP_SCHEDULE_DELAY", "50")
}

fn received(collector: &Backend) -> Vec<ResourceSpans> {
    collector
        .calls(TRACES)
        .into_iter()
        .flat_map(|call| Export::decode(call.body).unwrap().resources)
        .collect()
}

fn spans(collector: &Backend) -> Vec<Span> {
    received(collector).into_iter().flat_map(|it| it.scopes).flat_map(|it| it.spans).collect()
}

#[tokio::test]
async fn each_pass_is_one_trace_with_a_span_for_each_call_and_its_id_in_the_log() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = traced(&backend, backend.url()).start(&ns).await?;
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {key: hunter2}}").await?;
    ns.apply_object(puppet("a", json!({"secret": "key"}))).await?;
    ns.wait_ready(KIND, "a").await?;
    edit(&ns, "a", 1).await?;
    ns.wait_ready(KIND, "a").await?;
    let roots = || spans(&backend).into_iter().filter(|span| span.parent.is_empty()).collect::<Vec<_>>();
    eventually("two traces", async || Ok(roots().len() >= 2)).await?;

    let object = format!("PATCH /apis/example.com/v1/namespaces/{}/puppets/a", ns.name());
    let (secret, status) =
        (format!("GET /api/v1/namespaces/{}/secrets/key", ns.name()), format!("{object}/status"));
    let expected = [vec![&object, &secret, "reconcile", &status], vec![&secret, "reconcile", &status]];
    assert_eq!(roots().len(), 2);
    for (root, expected) in roots().iter().zip(expected) {
        let calls =
            spans(&backend).into_iter().filter(|span| span.trace == root.trace && span.parent == root.id);
        assert_eq!(calls.map(|span| span.name).collect::<Vec<_>>(), expected);
        let id = hex::encode(&root.trace);
        assert!(
            log_lines(&operator).iter().any(|line| line["span"]["trace_id"] == id),
            "{}",
            operator.logs()
        );
    }
    assert!(String::from_utf8_lossy(&received(&backend)[0].resource).contains("puppet"));
    assert!(
        backend.calls(TRACES).iter().all(|call| !String::from_utf8_lossy(&call.body).contains("hunter2"))
    );
    Ok(())
}

#[tokio::test]
async fn a_hung_collector_holds_up_neither_passes_nor_shutdown() -> Result<()> {
    let (ns, backend) = stage().await?;
    backend.answer(TRACES, HOLD);
    // The export outlasts every wait of this test, and the queue behind it overflows.
    let operator = traced(&backend, backend.url()).env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000");
    let operator = operator.env("OTEL_BSP_MAX_QUEUE_SIZE", "4").start(&ns).await?;
    create(&ns, "a").await?;
    backend.wait_calls(TRACES, 1).await?;
    for size in 0..10 {
        edit(&ns, "a", size).await?;
        ns.wait_ready(KIND, "a").await?;
    }
    assert!(operator.terminate().await?.success());
    assert_eq!(backend.calls(TRACES).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_collector_that_takes_nothing_is_mentioned() -> Result<()> {
    let (ns, backend) = stage().await?;
    // Nothing can listen on port 0.
    let operator = traced(&backend, "http://127.0.0.1:0").start(&ns).await?;
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    eventually("the warning", async || Ok(operator.logs().contains("Traces are being dropped"))).await
}

#[tokio::test]
async fn metrics_have_controller_runtimes_names_and_no_objects_name() -> Result<()> {
    let (ns, backend, operator) = start().await?;
    let ours = ("controller", CONTROLLER);
    assert_eq!(operator.metric("controller_runtime_reconcile_errors_total", &[ours]).await?, Some(0.0));
    backend.answer("reconcile/stuck-one", "stall");
    create(&ns, "fine-one").await?;
    create(&ns, "stuck-one").await?;
    not_ready(&ns, "stuck-one", "Stuck").await?;
    eventually("both passes", async || Ok(operator.passes(CONTROLLER).await? == 2)).await?;

    for (name, labels, expected) in [
        ("controller_runtime_reconcile_total", vec![ours, ("result", "success")], 1.0),
        ("controller_runtime_reconcile_errors_total", vec![ours], 1.0),
        ("controller_runtime_terminal_reconcile_errors_total", vec![ours], 1.0),
        ("controller_runtime_reconcile_time_seconds_count", vec![ours], 2.0),
        ("workqueue_adds_total", vec![("name", CONTROLLER)], 2.0),
        ("workqueue_queue_duration_seconds_count", vec![ours], 2.0),
        ("workqueue_work_duration_seconds_count", vec![ours], 2.0),
        ("workqueue_unfinished_work_seconds", vec![ours], 0.0),
        ("rest_client_requests_total", vec![("method", "PATCH"), ("code", "200")], 4.0),
        ("reconcile_core_objects", vec![("kind", KIND), ("ready", "false")], 1.0),
        (
            "reconcile_core_backend_requests_total",
            vec![("backend", "stage"), ("operation", "reconcile")],
            2.0,
        ),
    ] {
        assert_eq!(operator.metric(name, &labels).await?, Some(expected), "{name}");
    }
    let text = operator.metrics().await?;
    assert!(!text.contains("-one") && !text.contains(ns.name()));

    ns.delete(KIND, "stuck-one").await?;
    let counted = async || operator.metric("reconcile_core_objects", &[]).await;
    eventually("the deleted object to be forgotten", async || Ok(counted().await? == Some(1.0))).await
}
