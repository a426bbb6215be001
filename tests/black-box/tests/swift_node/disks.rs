//! What protects a real disk and its data.

use std::path::PathBuf;

use anyhow::{Context, Result};
use harness::{Program, condition, eventually};
use serde_json::{Value, json};

use crate::store::Store;

const POD: &str = "swift-storage-0";
const CLAIM: (&str, &str) = ("PersistentVolumeClaim", "swift-swift-storage-0");
/// What the Go operator's documentation has Velero run before a backup.
const BACKUP_HOOK: &str = "getfattr -R -d -m user.swift /srv/node/pv/ >/srv/node/pv/.swift-xattrs.dump";

async fn exec(store: &Store, container: &str, script: &str) -> Result<String> {
    let arguments = ["exec", "--namespace", store.ns.name(), POD, "-c", container, "--", "sh", "-c", script];
    store.ns.cluster().run(Program::KUBECTL, &arguments).await
}

fn disk(store: &Store) -> PathBuf {
    store.volumes.dir(store.ns.name(), CLAIM.1)
}

/// The first pod's memory in MiB, with each shared page divided among the processes that share it.
pub async fn memory(store: &Store) -> Result<u64> {
    let mut kibibytes = 0;
    for container in ["object-server", "rsync", "reporter"] {
        let lines = exec(store, container, "grep -hs ^Pss: /proc/[0-9]*/smaps_rollup; true").await?;
        kibibytes += lines.split_whitespace().filter_map(|word| word.parse::<u64>().ok()).sum::<u64>();
    }
    Ok(kibibytes / 1024)
}

/// Nothing enforces NetworkPolicy on this node.
pub async fn rsync_needs_its_login(store: &Store) -> Result<()> {
    store.ns.wait_condition("Swift", "swift", "NetworkPolicyEnforced", "False", "NotEnforced").await?;
    let list = "rsync localhost::object/pv/";
    let refusal = exec(store, "rsync", &format!("RSYNC_PASSWORD=guess {list}")).await.unwrap_err();
    assert!(format!("{refusal:#}").contains("auth failed"), "{refusal:#}");
    let login = "python3 /etc/swift/operator/start.py /srv/node/pv";
    assert!(exec(store, "rsync", &format!("{login} {list}")).await?.contains("objects"));
    Ok(())
}

pub async fn a_stopped_store_starts_despite_a_stale_dump(store: &Store, spec: &Value) -> Result<()> {
    exec(store, "object-server", BACKUP_HOOK).await?;
    store.run(&["put", "1"]).await?;
    store.ns.patch("Swift", "swift", json!({"spec": {"swiftStorage": {"replicas": 0}}})).await?;
    store.ns.wait_condition("Swift", "swift", "Ready", "True", "Stopped").await?;
    store.apply(spec.clone()).await?;
    store.ready("a stopped store is back").await?;
    assert!(disk(store).join(".swift-xattrs.dump.applied").exists());
    assert_eq!(disk(store).join(".swift-runs").read_dir()?.count(), 1, "a short stop is no absence");
    Ok(())
}

/// Leaves only the volume, as the deletion of the namespace does, and follows the cure that status gives.
pub async fn a_retained_volume_brings_its_hash_values_back(store: &Store, spec: &Value) -> Result<()> {
    let ns = &store.ns;
    let volume = ns.get(CLAIM.0, CLAIM.1).await?["spec"]["volumeName"].take();
    for (kind, name) in
        [("Swift", "swift"), CLAIM, ("Secret", "swift-conf"), ("ConfigMap", "swift-ring-files")]
    {
        ns.delete(kind, name).await?;
        ns.wait_gone(kind, name).await?;
    }
    eventually("the pods to go", async || Ok(ns.list("Pod", "").await?.is_empty())).await?;
    // With this, the volume is bound to the next claim of the same name.
    let reserved = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
    ns.patch("PersistentVolume", volume.as_str().context("there is no volume")?, reserved).await?;

    store.apply(spec.clone()).await?;
    let held =
        ns.wait_condition("SwiftStorage", "swift-storage", "Ready", "False", "HashValuesDiffer").await?;
    let message = condition(&held, "Ready").and_then(|it| it["message"].as_str()).unwrap_or_default();
    let (_, command) = message.split_once("-c xattr-restore -- ").context("status names no command")?;
    let values =
        eventually("the disk's copy", async || exec(store, "xattr-restore", command).await.map(Some)).await?;
    ns.patch("Secret", "swift-conf", json!({"stringData": {"swift.conf": values}})).await?;
    store.ready("a retained volume is back under its own hash values").await?;
    assert!(!disk(store).join("quarantined").exists());
    Ok(())
}
