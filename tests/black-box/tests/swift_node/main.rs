//! Real Swift on a real node, through real clients.

mod disks;
mod going_back;
mod store;
mod tenants;

use anyhow::{Result, ensure};
use black_box::finish;
use harness::{eventually, within};
use serde_json::{Value, json};

use self::store::{PATIENCE, Store};

#[tokio::test]
async fn both_apis_store_and_read_objects_also_with_tls_encryption_and_keystone() -> Result<()> {
    let Some(store) = Store::prepare("real Swift").await? else { return Ok(()) };
    const PASSWORD: &str = "pass word=#1";
    let keystone = store.start_keystone(PASSWORD)?;
    let small = json!({"swiftStorage": {"replicas": 1}, "swiftRing": {"ringReplicas": 1}, "swiftProxy": {"replicas": 1}});
    store.apply(small.clone()).await?;
    store.ready("one replica is up").await?;
    store.run(&["put", "4"]).await?;
    tenants::stock_clients_work_and_a_deleted_user_is_out_within_a_minute(&store).await?;
    disks::rsync_needs_its_login(&store).await?;
    disks::a_retained_volume_brings_its_hash_values_back(&store, &small).await?;
    disks::a_stopped_store_starts_despite_a_stale_dump(&store, &small).await?;
    store.run(&["get", "4"]).await?;
    store.note(&format!("an object with much metadata was {}", store.run(&["oversize"]).await?));

    let certified = rcgen::generate_simple_self_signed([store.address().await?])?;
    let (certificate, key) = (certified.cert.pem(), certified.signing_key.serialize_pem());
    for (name, values) in [
        ("tls", json!({"tls.crt": certificate, "tls.key": key})),
        ("encryption", json!({"rootSecret": "0123456789abcdef".repeat(3)})),
        ("osp-secret", json!({"SwiftPassword": PASSWORD})),
        ("users", json!({"admin.admin": "%(here)s#;=$HOME"})),
    ] {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values});
        store.ns.apply_object(secret).await?;
    }
    let proxy = json!({
        "tls": {"api": {"public": {"secretName": "tls"}}},
        "auth": {"usersSecret": "users"},
        "encryptionEnabled": true,
        "encryptionSecret": "encryption",
    });
    store.ns.patch("Swift", "swift", json!({"spec": {"swiftProxy": proxy}})).await?;
    store.ready("the proxy has TLS and encrypts").await?;

    let authority = tempfile::NamedTempFile::new()?;
    std::fs::write(&authority, certificate)?;
    let contents =
        || store.objects_on(0)?.iter().map(|file| Ok(std::fs::read(file)?)).collect::<Result<Vec<_>>>();
    let plain = contents()?;
    for command in ["get", "put", "get"] {
        let mut client = store.client(&[command, "4"]).await?;
        client.env("AUTHORITY", authority.path());
        finish(client).await?;
    }
    // The shortest object has one byte, which a cipher may well leave as it is.
    assert!(contents()?.iter().all(|stored| stored.len() < 2 || !plain.contains(stored)));

    eventually("Keystone", async || store.node()?.connect(keystone).map(drop)).await?;
    let url = format!("http://{keystone}");
    let auth = json!({"usersSecret": null, "keystoneURL": url});
    store.ns.patch("Swift", "swift", json!({"spec": {"swiftProxy": {"auth": auth}}})).await?;
    store.ready("the proxy uses Keystone").await?;
    let mut client = store.client(&["keystone", &url, PASSWORD]).await?;
    client.env("AUTHORITY", authority.path());
    assert_eq!(finish(client).await?.trim(), "401");
    store.assert_no_restarts().await?;
    going_back::archive_the_rings(&store).await?;
    going_back::give_the_rings_their_builders(&store).await
}

#[tokio::test]
#[ignore = "it takes a quarter of an hour; run it with `cargo xtask chaos swift-data`"]
async fn no_object_is_lost_to_growth_a_lost_pod_a_drain_or_a_deletion() -> Result<()> {
    const OBJECTS: usize = 200;
    let Some(store) = Store::prepare("real Swift's data").await? else { return Ok(()) };
    let (ns, count) = (&store.ns, &OBJECTS.to_string());
    let with_pods =
        |pods| json!({"swiftStorage": {"replicas": pods}, "swiftRing": {"partPower": 5, "minPartHours": 0}});
    let copies = || (0..4).map(|ordinal| Ok(store.objects_on(ordinal)?.len())).collect::<Result<Vec<_>>>();
    let with_one_replica = |pods| {
        let mut spec = with_pods(pods);
        spec["swiftRing"]["ringReplicas"] = 1.into();
        spec
    };
    store.apply(with_one_replica(1)).await?;
    store.ready("one replica is up").await?;
    store.run(&["put", count]).await?;

    let dir = tempfile::tempdir()?;
    let stop = dir.path().join("stop");
    let reader = finish(store.client(&["watch", count, &stop.display().to_string()]).await?);
    let changes = async {
        store.apply(with_one_replica(2)).await?;
        store.ready("the second pod is in the rings").await?;
        let is_shared = async || {
            let copies = [store.objects_on(0)?.len(), store.objects_on(1)?.len()];
            ensure!(copies[1] > OBJECTS / 4 && copies[0] + copies[1] == OBJECTS, "{copies:?}");
            Ok(Some(copies))
        };
        let shared = within(PATIENCE, "the only replica to move", is_shared).await?;
        store.note(&format!("the disks hold {shared:?}"));
        let memory = disks::memory(&store).await?;
        store.note(&format!("a storage pod takes {memory} MiB"));
        ensure!(memory < 300, "a storage pod takes {memory} MiB");

        store.apply(with_pods(3)).await?;
        store.ready("three replicas are in the rings").await?;
        // All pods are on one Node, which is the only doubt that remains once the copies exist.
        ns.wait_condition("Swift", "swift", "Redundant", "False", "SingleNode").await?;
        ensure!((0..3).all(|ordinal| store.objects_on(ordinal).is_ok_and(|it| it.len() == OBJECTS)));

        store.apply(with_pods(4)).await?;
        store.ready("the fourth pod is in the rings").await?;
        let is_spread = async || {
            let copies = copies()?;
            ensure!(copies[3] > OBJECTS / 2 && copies.iter().sum::<usize>() == 3 * OBJECTS, "{copies:?}");
            Ok(Some(copies))
        };
        let spread = within(PATIENCE, "the data to move", is_spread).await?;
        store.note(&format!("the disks hold {spread:?}"));

        let lost = ns.get("Pod", "swift-storage-1").await?;
        ns.delete("Pod", "swift-storage-1").await?;
        let is_back = |it: &Value| {
            it["metadata"]["uid"] != lost["metadata"]["uid"]
                && harness::condition(it, "Ready").is_some_and(|ready| ready["status"] == "True")
        };
        ns.wait_for("Pod", "swift-storage-1", "its return", is_back).await?;
        store.note("a lost pod is back");

        store.apply(with_pods(3)).await?;
        store.ready("the fourth pod is drained").await?;
        ns.wait_gone("Pod", "swift-storage-3").await?;
        ensure!(copies()? == [OBJECTS, OBJECTS, OBJECTS, 0], "{:?}", copies());
        Ok(std::fs::write(&stop, "")?)
    };
    let ended = tokio::try_join!(reader, changes);
    if ended.is_err() {
        std::fs::write(&stop, "")?;
        store.note(&format!(
            "the disks hold {:?}, and the proxies said:\n{}",
            copies(),
            store.proxy_errors().await?
        ));
    }
    let (reads, ()) = ended?;
    store.note(&format!("the reader made {} reads without a failure", reads.trim()));
    store.assert_no_restarts().await?;

    ns.delete("Swift", "swift").await?;
    ns.wait_gone("Swift", "swift").await?;
    eventually("the pods to go", async || Ok(ns.list("Pod", "").await?.is_empty())).await?;
    store.apply(with_pods(3)).await?;
    store.ready("the store is back after its deletion").await?;
    store.run(&["get", count]).await?;
    store.note(&format!("an object with much metadata was {}", store.run(&["oversize"]).await?));
    Ok(())
}
