//! Watches that break, go silent, are no longer needed, or outlive a restore of etcd.

use std::time::Duration;

use anyhow::Result;
use fault_proxy::Reply;
use harness::{Cluster, Signal, eventually, within};
use serde_json::json;

use crate::backend::Backend;
use crate::leadership::replica;
use crate::tap::Tap;
use crate::{KIND, create, edit, puppet, puppeteer, start_tapped};

#[tokio::test]
async fn after_a_restore_of_etcd_a_standby_follows_what_is_stored() -> Result<()> {
    let cluster = Cluster::private().await?;
    let ns = cluster.namespace().await?;
    let backend = Backend::start().await?;
    // Starting an operator installs the CRD.
    drop(puppeteer(&backend).spawn(&ns).await?);
    ns.apply_object(puppet("a", json!({"child": "stored"}))).await?;
    ns.apply("{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: puppet}, spec: {holderIdentity: other, leaseDurationSeconds: 3600}}").await?;
    let standby = replica(&ns, &backend, "1h").await?;
    cluster.snapshot_etcd().await?;

    ns.patch(KIND, "a", json!({"spec": {"child": "undone"}})).await?;
    for size in 0..100 {
        edit(&ns, "a", size).await?;
    }
    create(&ns, "undone").await?;
    let queued = async || standby.metric("workqueue_depth", &[]).await;
    eventually("the standby to see both", async || Ok(queued().await? == Some(2.0))).await?;
    // It is told nothing of the outage, which is the harder case.
    standby.signal(Signal::SIGSTOP)?;
    cluster.restore_etcd().await?;
    standby.signal(Signal::SIGCONT)?;
    ns.patch("Lease", "puppet", json!({"spec": {"holderIdentity": ""}})).await?;

    let ns = ns.with_timeout(Duration::from_secs(60));
    ns.wait_ready(KIND, "a").await?;
    ns.get("ConfigMap", "stored").await?;
    assert_eq!(ns.try_get("ConfigMap", "undone").await?, None);
    assert!(backend.calls("reconcile/undone").is_empty());
    create(&ns, "new").await?;
    ns.wait_ready(KIND, "new").await?;
    assert!(backend.calls("reconcile/a").len() < 5);
    standby.wait_ready().await
}

#[tokio::test]
async fn a_deaf_watch_fails_the_probe_and_changes_are_followed_all_the_same() -> Result<()> {
    let (ns, _backend, tap, operator) = start_tapped().await?;
    create(&ns, "first").await?;
    ns.wait_ready(KIND, "first").await?;
    tap.interfere(|call| call.is_watch().then(|| Reply::new(200, "").stalled()));
    tap.watches().shut();
    create(&ns, "a").await?;
    ns.with_timeout(Duration::from_secs(60)).wait_ready(KIND, "a").await?;
    assert_eq!(operator.probe("/readyz").await?, 503);
    assert_eq!(operator.probe("/healthz").await?, 200);
    Ok(())
}

#[tokio::test]
async fn a_refused_watch_fails_the_probe_until_it_works_again() -> Result<()> {
    let (ns, _backend, tap, operator) = start_tapped().await?;
    eventually("the watch", async || Ok(!tap.requests(&["WATCH ", "/puppets"]).is_empty())).await?;
    create(&ns, "first").await?;
    ns.wait_ready(KIND, "first").await?;
    tap.interfere(|call| call.is_watch().then(|| Reply::new(403, "forbidden")));
    tap.watches().cut();
    create(&ns, "a").await?;
    ns.wait_ready(KIND, "a").await?;
    eventually("the probe to fail", async || Ok(operator.probe("/readyz").await? == 503)).await?;
    tap.interfere(|_| None);
    operator.wait_ready().await
}

#[tokio::test]
async fn each_kind_has_one_watch_which_ends_with_its_last_reader() -> Result<()> {
    let cluster = Cluster::private().await?;
    let ns = cluster.namespace().await?;
    let backend = Backend::start().await?;
    let tap = Tap::start(&ns).await?;
    let operator = puppeteer(&backend).crds_arg("--extra").through(tap.url()).start(&ns).await?;
    ns.apply_object(puppet("a", json!({"child": "a", "notes": "red", "team": "red", "extra": "x"}))).await?;
    ns.wait_ready(KIND, "a").await?;
    eventually("the watch", async || Ok(!tap.requests(&["WATCH ", "/configmaps"]).is_empty())).await?;
    for kind in ["/configmaps", "/puppets", "/extras"] {
        // A watch is renewed after 24 s at the earliest.
        let watches = tap.requests(&["WATCH ", kind]);
        assert!(watches.windows(2).all(|pair| (pair[1].at - pair[0].at).as_secs() > 20), "{watches:?}");
    }

    ns.delete("CustomResourceDefinition", "extras.example.com").await?;
    ns.wait_gone("CustomResourceDefinition", "extras.example.com").await?;
    edit(&ns, "a", 1).await?;
    ns.wait_ready(KIND, "a").await?;

    ns.delete(KIND, "a").await?;
    ns.wait_gone(KIND, "a").await?;
    let ended = async || Ok(operator.logs().contains("configmaps has no reader left"));
    within(Duration::from_secs(60), "the watch to end", ended).await?;
    tap.reset();
    tap.watches().cut();
    eventually("a new watch of Puppets", async || Ok(!tap.requests(&["WATCH ", "/puppets"]).is_empty()))
        .await?;
    assert!(tap.requests(&["/configmaps"]).is_empty());
    Ok(())
}
