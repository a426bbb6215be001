//! The webhook's certificate, as the API server judges it.

use std::time::Instant;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{Port, eventually};
use serde_json::{Value, json};

use crate::operator;
use crate::webhook::{CONFIGURATION, Webhook, listen_on, pod};

/// The certificates and keys that the operators keep, oldest first.
async fn stored(webhook: &Webhook) -> Result<Vec<Value>> {
    let secret = webhook.ns.wait_exists("Secret", &webhook.name).await?;
    Ok(serde_json::from_slice(
        &BASE64_STANDARD.decode(secret["data"]["certificates.json"].as_str().unwrap())?,
    )?)
}

#[tokio::test]
async fn a_leader_and_a_standby_share_one_certificate_and_both_answer() -> Result<()> {
    let ports = [Port::reserve()?, Port::reserve()?];
    let webhook = Webhook::install(&ports[0]).await?;
    let start = |port| webhook.operator(port).arg("--leader-elect").start(&webhook.ns);
    let (mut one, other) = tokio::try_join!(start(&ports[0]), start(&ports[1]))?;
    webhook.wait_answered_by(&one).await?;
    webhook.redirect(&ports[1]).await?;
    webhook.wait_answered_by(&other).await?;
    assert_eq!(stored(&webhook).await?.len(), 1);

    let before = one.writes()?;
    one.restart().await?;
    assert!(one.writes()?[before.len()..].iter().all(|write| write.resource == "leases"));

    let stopped = Instant::now();
    assert!(other.terminate().await?.success());
    assert!(stopped.elapsed().as_secs() >= 5, "it left before a Service could drop it");
    assert!(![one.logs(), other.logs()].concat().contains("PRIVATE KEY"));
    Ok(())
}

#[tokio::test]
async fn certificates_are_renewed_and_what_is_lost_is_restored() -> Result<()> {
    let (webhook, mut operator, _port) = Webhook::start(&["--webhook-cert-validity=12s"]).await?;
    let first = stored(&webhook).await?.remove(0);
    eventually("the first to be retired", async || Ok(!stored(&webhook).await?.contains(&first))).await?;
    // A new process has no connection left from before, so the API server must verify it afresh.
    operator.restart().await?;
    webhook.wait_answered_by(&operator).await?;

    webhook.ns.delete("Secret", &webhook.name).await?;
    webhook.ns.wait_exists("Secret", &webhook.name).await?;
    let garbage = json!({"stringData": {"certificates.json": "{"}});
    webhook.ns.patch("Secret", &webhook.name, garbage).await?;
    eventually("a new certificate to be stored and trusted", async || {
        let (repaired, configuration) =
            (stored(&webhook).await?, webhook.ns.get(CONFIGURATION, &webhook.name).await?);
        let pems: String = repaired.iter().filter_map(|certificate| certificate["pem"].as_str()).collect();
        Ok(configuration["webhooks"][0]["clientConfig"]["caBundle"] == BASE64_STANDARD.encode(pems))
    })
    .await?;
    webhook.ns.delete(CONFIGURATION, &webhook.name).await?;
    operator.kill();
    webhook.ns.wait_gone("Secret", &webhook.name).await
}

#[tokio::test]
async fn files_are_served_and_followed_as_cert_manager_replaces_them() -> Result<()> {
    let [(trusting, issuer, _), (foreign, _, _)] = [Webhook::start(&[]).await?, Webhook::start(&[]).await?];
    issuer.kill();
    let (folder, port) = (tempfile::tempdir()?, Port::reserve()?);
    let mount = async |from: &Webhook| -> Result<()> {
        let certificate = stored(from).await?.remove(0);
        std::fs::write(folder.path().join("tls.crt"), certificate["pem"].as_str().unwrap())?;
        Ok(std::fs::write(folder.path().join("tls.key"), certificate["key"].as_str().unwrap())?)
    };
    let flags =
        operator().arg(listen_on(&port)).arg(format!("--webhook-cert-path={}", folder.path().display()));
    let without_files = flags.clone().spawn(&trusting.ns).await?;
    assert!(!without_files.wait_exit().await?.success() && without_files.logs().contains("tls.crt"));

    mount(&foreign).await?;
    let operator = flags.start(&trusting.ns).await?;
    trusting.redirect(&port).await?;
    let is_distrusted =
        async || Ok(trusting.create(pod(json!({}))).await.unwrap_err().to_string().contains("x509"));
    eventually("the API server to refuse a foreign certificate", is_distrusted).await?;
    mount(&trusting).await?;
    trusting.wait_answered_by(&operator).await
}
