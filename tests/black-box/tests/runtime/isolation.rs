//! A hung server, a busy one, a pass that does not end and a crowd of connections harm nothing else.

use std::time::{Duration, Instant};

use anyhow::Result;
use fault_proxy::Reply;
use harness::{Port, condition, eventually};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};

use crate::leadership::{SHORT_TERM, replica};
use crate::{KIND, create, message, not_ready, puppet, puppeteer, secret, stage, start, start_tapped};

#[tokio::test]
async fn a_server_that_never_answers_holds_up_only_its_own_objects() -> Result<()> {
    let (ns, backend, _operator) = start().await?;
    // The kernel accepts its connections, and nothing reads them.
    let hung = TcpListener::bind("127.0.0.1:0").await?;
    let spec = json!({"backend": format!("http://{}", hung.local_addr()?)});
    let names: Vec<_> = (0..24).map(|number| format!("stuck-{number}")).collect();
    for name in &names {
        ns.apply_object(puppet(name, spec.clone())).await?;
    }
    let created = Instant::now();
    create(&ns, "healthy").await?;
    ns.wait_ready(KIND, "healthy").await?;
    // The first calls are still waiting for their deadline of 30 s.
    let wait = backend.calls("reconcile/healthy")[0].at - created;
    assert!(wait < Duration::from_secs(10), "{wait:?}");

    for name in &names {
        assert!(not_ready(&ns, name, "ReconcileError").await?.contains("timed out"));
    }
    ns.patch(KIND, &names[23], json!({"spec": {"backend": null}})).await?;
    ns.wait_ready(KIND, &names[23]).await.map(drop)
}

#[tokio::test]
async fn a_proxys_404_means_neither_a_missing_object_nor_a_missing_kind() -> Result<()> {
    let (ns, _backend, tap, _operator) = start_tapped().await?;
    tap.interfere(|call| call.path().ends_with("/secrets/key").then(|| Reply::new(404, "no such route")));
    ns.apply_object(puppet("a", json!({"secret": "key"}))).await?;
    let message = not_ready(&ns, "a", "ReconcileError").await?;
    assert!(message.starts_with("Reading Secret key"), "{message}");
    Ok(())
}

#[tokio::test]
async fn a_request_to_wait_is_heeded_and_status_stays() -> Result<()> {
    let (ns, backend, tap, _operator) = start_tapped().await?;
    ns.apply_object(secret("key")).await?;
    ns.apply_object(puppet("a", json!({"secret": "key"}))).await?;
    let before = ns.wait_ready(KIND, "a").await?;

    tap.reset();
    tap.interfere(|call| call.path().ends_with("/secrets/key").then(|| Reply::too_many_requests(3)));
    let reads = || tap.requests(&["GET ", "/secrets/key"]);
    let mut value = 0;
    eventually("three reads", async || {
        value += 1;
        ns.patch("Secret", "key", json!({"stringData": {"key": value.to_string()}})).await?;
        Ok(reads().len() >= 3)
    })
    .await?;
    tap.interfere(|_| None);
    backend.wait_calls("reconcile/a", 2).await?;
    assert!(reads()[..3].windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() >= 3), "{:?}", reads());
    assert_eq!(ns.get(KIND, "a").await?, before);
    assert!(tap.requests(&["POST "]).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_pass_is_cut_short_at_its_deadline_and_its_edits_are_kept() -> Result<()> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).arg("--deadline=3s").arg("--concurrency=1").start(&ns).await?;
    backend.answer("reconcile/a", "hang");
    create(&ns, "a").await?;
    backend.wait_calls("reconcile/a", 1).await?;
    create(&ns, "b").await?;
    assert_eq!(not_ready(&ns, "a", "ReconcileError").await?, "The pass did not finish in 3s");
    ns.wait_for(KIND, "a", "its edit", |it| it["status"]["answer"] == "hang").await?;
    ns.wait_ready(KIND, "b").await?;
    assert!(operator.metric("controller_runtime_reconcile_timeouts_total", &[]).await? >= Some(1.0));
    backend.answer("reconcile/a", "ready");
    ns.wait_ready(KIND, "a").await.map(drop)
}

#[tokio::test]
async fn a_pass_that_never_yields_starves_neither_the_lease_nor_the_probes() -> Result<()> {
    let (ns, backend) = stage().await?;
    let leader = replica(&ns, &backend, SHORT_TERM).await?;
    // It blocks its thread for longer than the Lease lasts.
    backend.answer("reconcile/a", "block");
    create(&ns, "a").await?;
    backend.wait_calls("reconcile/a", 1).await?;
    let mut slowest = Duration::ZERO;
    eventually("the pass to end", async || {
        let asked = Instant::now();
        assert_eq!(leader.probe("/healthz").await?, 200);
        slowest = slowest.max(asked.elapsed());
        Ok(condition(&ns.get(KIND, "a").await?, "Ready").is_some())
    })
    .await?;
    assert!(slowest < Duration::from_secs(5), "{slowest:?}");
    leader.ensure_alive()
}

#[tokio::test]
async fn idle_connections_take_few_files_and_lock_nobody_out() -> Result<()> {
    let (ns, backend) = stage().await?;
    let port = Port::reserve()?;
    let address = format!("127.0.0.1:{}", port.number);
    let operator = puppeteer(&backend).arg(format!("--metrics-bind-address={address}")).start(&ns).await?;
    let mut idle = Vec::new();
    for _ in 0..300 {
        idle.push(TcpStream::connect(&address).await?);
    }
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let metrics =
        client.get(format!("http://{address}/metrics")).send().await?.error_for_status()?.text().await?;
    if cfg!(target_os = "linux") {
        let files = harness::sum_metric(&metrics, "process_open_fds", &[]).unwrap();
        assert!(files < 80.0, "{files} files are open");
    }
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    let is_closed = |stream: &TcpStream| matches!(stream.try_read(&mut [0; 256]), Ok(0));
    eventually("the rest to be closed", async || Ok(is_closed(&idle[299]))).await?;
    operator.ensure_alive()
}

#[tokio::test]
async fn a_child_that_another_controller_keeps_changing_is_repaired_ever_more_slowly() -> Result<()> {
    let (ns, _backend, operator) = start().await?;
    ns.apply_object(puppet("a", json!({"members": 1}))).await?;
    ns.wait_ready(KIND, "a").await?;
    let path = format!("/api/v1/namespaces/{}/configmaps/a-0?fieldManager=rival", ns.name());
    let change = json!({"data": {"index": "theirs"}});
    let fight = async || ns.cluster().send("PATCH", &path, "application/merge-patch+json", &change).await;
    let repairs =
        || Ok::<_, anyhow::Error>(operator.writes()?.iter().filter(|it| it.name == "a-0").count() - 1);

    let stalled = eventually("the report", async || {
        fight().await?;
        Ok(Some(ns.get(KIND, "a").await?).filter(|it| condition(it, "Stalled").is_some()))
    })
    .await?;
    assert!(message(&stalled, "Stalled").contains("rival keeps changing ConfigMap a-0"), "{stalled}");
    let reported = Instant::now();
    let before = repairs()?;
    eventually("two more repairs", async || fight().await.and(repairs().map(|count| count >= before + 2)))
        .await?;
    assert!(
        reported.elapsed() > Duration::from_secs(3) && before <= 9,
        "{before} in {:?}",
        reported.elapsed()
    );

    // Once the rival stops, the next repair lasts.
    ns.wait_for("ConfigMap", "a-0", "the repair", |it| it["data"]["index"] == "0").await?;
    ns.wait_ready(KIND, "a").await.map(drop)
}
