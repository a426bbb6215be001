//! Rings that the Go operator or a person made.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::extract::Path;
use flate2::read::GzDecoder;

use super::go_operator::{CURRENT, owned_by};
use super::store::{RingFile, Store};
use super::*;

/// Nothing listens there.
const OUTSIDE: &str = "127.0.62.1";

/// One replica, shared evenly between the first pod and a disk outside the cluster, with a gap between them.
fn their_ring() -> RingFile {
    let device = |id, host| {
        json!({"id": id, "region": 1, "zone": 1, "ip": host, "port": 6200, "replication_ip": host,
            "replication_port": 6200, "device": "pv", "weight": 10.0, "meta": ""})
    };
    let devices = json!([device(0, "swift-storage-0.swift-storage"), null, device(2, OUTSIDE)]);
    let header = json!({"devs": devices, "part_shift": 28, "replica_count": 1, "byteorder": "little"});
    RingFile { header, table: [0, 2].repeat(8) }
}

/// With an archive of these files and of the rings, and a further policy's ring.
fn ring_map(ring: &RingFile, archived: &[&str]) -> Value {
    let (mut archive, bytes) = (tar::Builder::new(Vec::new()), ring.to_bytes());
    let rings = ["account.ring.gz", "container.ring.gz", "object.ring.gz"];
    for name in rings.iter().chain(archived) {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, &bytes[..]).unwrap();
    }
    let mut files =
        json!({"swiftrings.tar.gz": BASE64_STANDARD.encode(gzip(&archive.into_inner().unwrap()))});
    for name in rings.into_iter().chain(["object-1.ring.gz"]) {
        files[name] = BASE64_STANDARD.encode(&bytes).into();
    }
    core("ConfigMap", RINGS, "binaryData", files)
}

fn archived_names(map: &Value) -> Result<Vec<String>> {
    let packed = BASE64_STANDARD.decode(map["binaryData"]["swiftrings.tar.gz"].as_str().unwrap())?;
    let mut archive = tar::Archive::new(GzDecoder::new(&packed[..]));
    archive.entries()?.map(|entry| Ok(entry?.path()?.display().to_string())).collect()
}

/// The Go operator's storage pod and SwiftRing with these rings, under our operator.
async fn inherit(map: Value) -> Result<Store> {
    let ns = namespace().await?;
    CURRENT.create(&ns).await?;
    let ring = ns.apply_object(resource(RING.0, RING.1, json!({"partPower": 4}))).await?;
    ns.apply_object(owned_by(&ring, map)).await?;
    Ok(Store { pods: SwiftPods::start(&ns), operator: operator().start(&ns).await?, ns })
}

/// Does what the SwiftRing's status asks for, once it waits for word about rings that are not confirmed yet.
async fn confirm_replication(ns: &Namespace) -> Result<()> {
    let asked = |ring: &Value| {
        let version = message(ring, "Balanced").split_once("swift.openstack.org/replicated=")?.1.to_owned();
        Some(version).filter(|it| ring["metadata"]["annotations"]["swift.openstack.org/replicated"] != *it)
    };
    let ring = ns.wait_for(RING.0, RING.1, "a request to confirm", |it| asked(it).is_some()).await?;
    annotate(ns, RING, "replicated", &asked(&ring).unwrap()).await
}

/// Three replicas on the first pod and two disks outside the cluster, all of which weigh 100.
fn their_replicated_ring(outside: [&str; 2]) -> RingFile {
    let mut ring = their_ring();
    ring.header["devs"][1] = ring.header["devs"][2].clone();
    for (id, host) in ["swift-storage-0.swift-storage", outside[0], outside[1]].into_iter().enumerate() {
        let changes = json!({"id": id, "ip": host, "replication_ip": host, "weight": 100.0});
        json_patch::merge(&mut ring.header["devs"][id], &changes);
    }
    ring.header["replica_count"] = 3.into();
    RingFile { table: [[0; 16], [1; 16], [2; 16]].concat(), ..ring }
}

#[tokio::test]
async fn nothing_that_the_go_operator_ignored_is_acted_on_at_a_takeover() -> Result<()> {
    let theirs = their_replicated_ring([OUTSIDE, "127.0.62.2"]);
    let ns = namespace().await?;
    CURRENT.create(&ns).await?;
    let pods = SwiftPods::start(&ns);
    let claim = ("PersistentVolumeClaim", "swift-swift-storage-0");
    ns.wait_for(claim.0, claim.1, "a volume", |it| it["status"]["phase"] == "Bound").await?;
    ns.patch(KIND, NAME, json!({"spec": {"storageRequest": "20G"}})).await?;
    let spec = json!({"partPower": 4, "ringReplicas": 1, "minPartHours": 0});
    let ring = ns.apply_object(resource(RING.0, RING.1, spec)).await?;
    ns.apply_object(owned_by(&ring, ring_map(&theirs, &["object.builder"]))).await?;

    let preview = operator().arg("--mode=DryRun").start(&ns).await?;
    says(&ns, RING, "swift.openstack.org/reduce-replicas-to=1").await?;
    preview.kill();
    let store = Store { pods, operator: operator().start(&ns).await?, ns };
    let ring = store.ns.wait_ready(RING.0, RING.1).await?;
    assert_eq!(condition(&ring, "Balanced").unwrap()["status"], "True");
    assert!(message(&ring, "FieldsIgnored").contains("spec.ringReplicas is 1, but the rings keep their 3"));
    assert!(message(&ring, "WeightsKept").contains("pod swift-storage-0"));
    assert_eq!(store.ring().await?, theirs);

    let storage = store.ns.wait_ready(KIND, NAME).await?;
    assert!(message(&storage, "FieldsIgnored").contains("had no effect before the takeover"));
    assert_eq!(store.ns.get(claim.0, claim.1).await?["spec"]["resources"]["requests"]["storage"], "10G");
    Ok(())
}

/// Answers at `/recon` for a server that has this ring, and whose last pass ended at `last_pass`. Its time is 1000.
async fn serve_recon(host: &str, ring: Vec<u8>, last_pass: Arc<AtomicU64>) -> Result<()> {
    let page = async move |Path(page): Path<String>| match page.as_str() {
        "ringmd5" => json!({"/etc/swift/object.ring.gz": format!("{:x}", md5::compute(&ring))}).to_string(),
        "time" => "1000.0".to_owned(),
        _ => json!({"replication_last": last_pass.load(Ordering::SeqCst), "replication_time": 0.5,
            "replication_stats": {"failure": 0}})
        .to_string(),
    };
    let listener = tokio::net::TcpListener::bind((host, 6200)).await?;
    let router = axum::Router::new().route("/recon/{*page}", axum::routing::get(page));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}

#[tokio::test]
async fn a_round_waits_for_word_from_the_disks_outside_the_cluster() -> Result<()> {
    let [.., high, low] = std::process::id().to_be_bytes();
    let hosts = [1, 2].map(|last| format!("127.{}.{low}.{last}", high | 128));
    let theirs = their_replicated_ring([&hosts[0], &hosts[1]]);
    let store = inherit(ring_map(&theirs, &["object.builder"])).await?;
    store.ns.patch(RING.0, RING.1, json!({"spec": {"minPartHours": 0}})).await?;
    store.ns.patch(KIND, NAME, json!({"spec": {"replicas": 2}})).await?;
    says(&store.ns, RING, &format!("disk {}, outside the cluster, does not answer", hosts[0])).await?;

    let last_pass = Arc::new(AtomicU64::new(990));
    for host in &hosts {
        serve_recon(host, theirs.to_bytes(), last_pass.clone()).await?;
    }
    says(&store.ns, RING, "outside the cluster, has yet to replicate").await?;
    assert_eq!(store.ring().await?, theirs);
    last_pass.store(1100, Ordering::SeqCst);
    store.ns.wait_for(RING.0, RING.1, "a round", |it| it["status"]["devices"] == 4).await?;
    assert!(store.ring().await?.loads()[3] > 0);
    Ok(())
}

#[tokio::test]
async fn the_go_operators_rings_stay_as_they_are_until_the_store_grows() -> Result<()> {
    let theirs = ring_map(&their_ring(), &["object.builder", "object-1.builder", "backups/1.object.builder"]);
    let store = inherit(theirs.clone()).await?;
    let ns = &store.ns;
    ns.wait_condition(RING.0, RING.1, "Balanced", "True", "").await?;
    let freed = ns.get("ConfigMap", RINGS).await?;
    assert_eq!(
        (&freed["binaryData"], freed["metadata"].get("ownerReferences")),
        (&theirs["binaryData"], None)
    );

    // When their partitions last moved is not known, so all of them rest.
    ns.patch(KIND, NAME, json!({"spec": {"replicas": 3}})).await?;
    confirm_replication(ns).await?;
    store.wait_loads(&[8, 0, 8, 0]).await?;
    confirm_replication(ns).await?;
    ns.wait_for(RING.0, RING.1, "a time for the next move", |it| it["status"]["nextMove"].is_string())
        .await?;
    ns.patch(RING.0, RING.1, json!({"spec": {"minPartHours": 0}})).await?;
    // The disks that hold the only replica stay in the rings beside the new ones, until it is copied.
    store.wait_loads(&[12, 4, 12, 4]).await?;
    confirm_replication(ns).await?;
    store.wait_loads(&[4; 4]).await?;

    let (ours, map) = (store.ring().await?, ns.get("ConfigMap", RINGS).await?);
    assert_eq!(ours.header["devs"][2], their_ring().header["devs"][2]);
    assert_eq!(ours.header["swift-operator"]["format"], 1);
    assert_eq!(map["binaryData"]["object-1.ring.gz"], theirs["binaryData"]["object-1.ring.gz"]);
    assert_eq!(
        archived_names(&map)?,
        ["account.ring.gz", "container.ring.gz", "object-1.builder", "object.ring.gz"]
    );
    Ok(())
}

#[tokio::test]
async fn rings_made_by_hand_are_left_alone_until_they_are_handed_over() -> Result<()> {
    let store = inherit(ring_map(&their_ring(), &[])).await?;
    let ns = &store.ns;
    ns.patch(KIND, NAME, json!({"spec": {"replicas": 2}})).await?;
    ns.wait_ready(KIND, NAME).await?;
    ns.wait_condition(RING.0, RING.1, "Ready", "True", "ManagedByHand").await?;
    assert_eq!(store.ring().await?, their_ring());
    ns.patch(RING.0, RING.1, json!({"metadata": {"annotations": {"swift.openstack.org/adopt": "true"}}}))
        .await?;
    confirm_replication(ns).await?;
    ns.wait_for(RING.0, RING.1, "the new disk", |it| it["status"]["devices"] == 3).await.map(drop)
}

#[tokio::test]
async fn inherited_disks_get_no_new_rings_and_no_drain_from_another_policy() -> Result<()> {
    let store = inherit(ring_map(&their_ring(), &["object.builder"])).await?;
    let ns = &store.ns;
    ns.wait_for("PersistentVolumeClaim", "swift-swift-storage-0", "a volume", |it| {
        it["status"]["phase"] == "Bound"
    })
    .await?;
    ns.patch(KIND, NAME, json!({"spec": {"ringConfigMaps": ["typo"]}})).await?;
    ns.patch(RING.0, RING.1, json!({"spec": {"ringConfigMaps": ["typo"]}})).await?;
    why_not(ns, RING, "RingsLost").await?;
    assert_eq!(ns.try_get("ConfigMap", "typo").await?, None);

    ns.patch(KIND, NAME, json!({"spec": {"ringConfigMaps": [RINGS], "replicas": 0}})).await?;
    ns.patch(RING.0, RING.1, json!({"spec": {"ringConfigMaps": [RINGS], "minPartHours": 0}})).await?;
    assert!(not_ready(ns, "ScaleInRefused").await?.contains("object-1.ring.gz"));
    ns.wait_ready(RING.0, RING.1).await?;
    assert_eq!(store.ring().await?, their_ring());
    Ok(())
}

#[tokio::test]
async fn rings_that_are_not_fully_understood_are_never_written() -> Result<()> {
    let store = inherit(ring_map(&their_ring(), &["object.builder"])).await?;
    store.ns.wait_ready(RING.0, RING.1).await?;
    for (key, value) in [("next_part_power", json!(5)), ("swift-operator", json!({"format": 2}))] {
        let mut ring = their_ring();
        ring.header[key] = value;
        store.ns.apply_object(ring_map(&ring, &["object.builder"])).await?;
        store.ns.patch(RING.0, RING.1, json!({"spec": {"minPartHours": key.len()}})).await?;
        assert!(why_not(&store.ns, RING, "RingNotUnderstood").await?.contains("account.ring.gz"));
        assert_eq!(store.ring().await?, ring);
    }
    Ok(())
}
