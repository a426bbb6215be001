//! More pods, fewer pods, larger disks and dead ones.

use super::store::{Store, manifest};
use super::*;

const LAST: &str = "swift-storage-3";

#[tokio::test]
async fn growth_waits_for_replication_and_then_for_the_clock() -> Result<()> {
    let store = Store::with_pods(3).await?;
    store.pods.edit("swift-storage-1", |disk| disk.is_replicating = true);
    store.edit(json!({"swiftStorage": {"replicas": 4}, "swiftRing": {"minPartHours": 24}})).await?;
    says(&store.ns, RING, "waits while pod swift-storage-1 is replicating").await?;
    assert_eq!(store.ring().await?.loads(), [16; 3]);
    store.pods.edit("swift-storage-1", |disk| disk.is_replicating = false);
    store.wait_loads(&[12; 4]).await?;

    // Twelve of the sixteen partitions now rest.
    store.scale(6).await?;
    let resting =
        |it: &Value| it["status"]["nextMove"].is_string() && message(it, "Ready") == "Setup complete";
    let resting = store.ns.wait_for(SWIFT.0, SWIFT.1, "a time for the next move", resting).await?;
    assert_eq!(condition(&resting, "Balanced").unwrap()["status"], "False");
    assert_ne!(resting["status"]["balance"], "0.00");

    store.edit(json!({"swiftRing": {"minPartHours": 0, "partPower": 5}})).await?;
    store.wait_loads(&[8; 6]).await?;
    let balanced = store.ns.wait_condition(SWIFT.0, SWIFT.1, "Balanced", "True", "").await?;
    assert_eq!(balanced["status"].get("nextMove"), None);
    assert!(message(&balanced, "FieldsIgnored").contains("spec.swiftRing.partPower cannot change"));
    Ok(())
}

#[tokio::test]
async fn a_pod_goes_only_once_its_disk_is_seen_to_be_empty() -> Result<()> {
    let store = Store::with_pods(4).await?;
    store.pods.edit(LAST, |disk| disk.is_empty = false);
    store.scale(3).await?;
    store.wait_loads(&[16, 16, 16, 0]).await?;
    store.operator.wait_passes("swiftring", 2).await?;
    assert!(not_ready(&store.ns, "Draining").await?.contains("Keeping 4 pods"));
    assert_eq!((store.pod_count().await?, store.ring().await?.loads().len()), (json!(4), 4));

    store.pods.edit(LAST, |disk| disk.is_empty = true);
    store.ready().await?;
    assert_eq!((store.pod_count().await?, store.ring().await?.loads()), (json!(3), vec![16; 3]));
    let claim = store.ns.get("PersistentVolumeClaim", &format!("swift-{LAST}")).await?;
    assert_eq!(claim["metadata"].get("deletionTimestamp"), None);
    Ok(())
}

#[tokio::test]
async fn a_shrink_that_leaves_too_little_is_refused_with_the_numbers() -> Result<()> {
    let store = Store::with_pods(4).await?;
    let before = store.ring().await?;
    (0..4).for_each(|ordinal| store.pods.edit(&format!("{NAME}-{ordinal}"), |disk| disk.gigabytes = 9));
    for (count, numbers) in [(2, "2 disks would remain for 3 replicas"), (3, "12.0 GB on a disk of 10.0 GB")]
    {
        store.scale(count).await?;
        says(&store.ns, (KIND, NAME), numbers).await?;
        not_ready(&store.ns, "ScaleInRefused").await?;
        assert!(why_not(&store.ns, SWIFT, "PartStalled").await?.contains("ShrinkRefused"));
    }
    store.scale(4).await?;
    store.ready().await?;
    assert_eq!((store.pod_count().await?, store.ring().await?), (json!(4), before));
    Ok(())
}

#[tokio::test]
async fn a_dead_disk_holds_up_a_drain_until_it_is_retired() -> Result<()> {
    let store = Store::with_pods(4).await?;
    store.pods.edit(LAST, |disk| disk.is_up = false);
    not_ready(&store.ns, "WaitingForPods").await?;
    store.scale(3).await?;
    says(&store.ns, RING, "swift.openstack.org/retired=true").await?;
    assert_eq!(store.ring().await?.loads(), [12; 4]);

    let retired = json!({"metadata": {"annotations": {"swift.openstack.org/retired": "true"}}});
    store.ns.patch("PersistentVolumeClaim", &format!("swift-{LAST}"), retired).await?;
    store.ready().await?;
    assert_eq!((store.pod_count().await?, store.ring().await?.loads()), (json!(3), vec![16; 3]));
    Ok(())
}

#[tokio::test]
async fn a_disk_whose_claim_is_gone_is_named_and_can_be_given_up() -> Result<()> {
    let store = Store::with_pods(4).await?;
    let ns = &store.ns;
    ns.delete(SWIFT.0, SWIFT.1).await?;
    ns.delete("PersistentVolumeClaim", &format!("swift-{LAST}")).await?;
    for (kind, name) in [SWIFT, (KIND, NAME), ("PersistentVolumeClaim", &format!("swift-{LAST}"))] {
        ns.wait_gone(kind, name).await?;
    }
    ns.apply_object(manifest(3)).await?;
    let host = format!("{LAST}.{NAME}.{}.svc", ns.name());
    says(ns, RING, &format!("swift.openstack.org/retired={host}")).await?;
    assert_eq!(store.ring().await?.loads(), [12; 4]);
    ns.patch(RING.0, RING.1, json!({"metadata": {"annotations": {"swift.openstack.org/retired": host}}}))
        .await?;
    store.wait_loads(&[16; 3]).await
}

#[tokio::test]
async fn a_larger_request_expands_the_claims_if_the_class_allows() -> Result<()> {
    let store = Store::empty().await?;
    let ns = &store.ns;
    let class = |allows: bool| {
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": ns.name()},
            "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": allows})
    };
    ns.apply_object(class(false)).await?;
    let mut swift = manifest(3);
    swift["spec"]["storageClass"] = ns.name().into();
    ns.apply_object(swift).await?;
    store.ready().await?;

    store.edit(json!({"swiftStorage": {"storageRequest": "20G"}})).await?;
    let refused = |it: &Value| message(it, "FieldsIgnored").contains("set allowVolumeExpansion");
    ns.wait_for(SWIFT.0, SWIFT.1, "the refusal", refused).await?;
    ns.apply_object(class(true)).await?;
    store.scale(4).await?;
    let weights = async || {
        let ring = store.ring().await?;
        Ok(ring.devices().map(|device| device["weight"].as_f64()).eq([Some(20.0); 4]))
    };
    harness::eventually("the weights to follow", weights).await
}

#[tokio::test]
async fn replicas_are_spread_over_the_zones_of_the_nodes() -> Result<()> {
    let store = Store::empty().await?;
    for (ordinal, zone) in ["a", "a", "b", "b"].into_iter().enumerate() {
        let mut node = core("Node", &format!("{}-{NAME}-{ordinal}", store.ns.name()), "spec", json!({}));
        node["metadata"]["labels"] = json!({"topology.kubernetes.io/zone": zone});
        store.ns.apply_object(node).await?;
    }
    let mut swift = manifest(4);
    swift["spec"]["swiftRing"]["ringReplicas"] = 2.into();
    store.ns.apply_object(swift).await?;
    store.ready().await?;
    let ring = store.ring().await?;
    let zone = |at: usize| &ring.header["devs"][usize::from(ring.table[at])]["zone"];
    assert!((0..16).all(|partition| zone(partition) != zone(16 + partition)), "{ring:?}");
    Ok(())
}

#[tokio::test]
async fn too_few_disks_give_no_rings() -> Result<()> {
    let store = Store::empty().await?;
    store.ns.apply_object(manifest(2)).await?;
    assert!(why_not(&store.ns, RING, "TooFewDevices").await?.contains("is 3, but there are 2 disks"));
    assert_eq!(store.ns.try_get("ConfigMap", RINGS).await?, None);

    let mode = |mode| json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}});
    store.ns.patch(KIND, NAME, mode(Some("Disable"))).await?;
    assert!(why_not(&store.ns, RING, "WaitingForDisks").await?.contains("not being reconciled"));
    store.ns.patch(KIND, NAME, mode(None)).await?;
    store.scale(3).await?;
    store.ready().await.map(drop)
}

#[tokio::test]
async fn a_restart_waits_while_another_pod_is_down() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let template = async || anyhow::Ok(pod(&store.ns.get("StatefulSet", NAME).await?).clone());
    let before = template().await?;
    store.pods.edit("swift-storage-0", |disk| disk.is_up = false);
    not_ready(&store.ns, "WaitingForPods").await?;
    store.edit(json!({"swiftStorage": {"containerSharderEnabled": true}})).await?;
    assert!(not_ready(&store.ns, "RolloutHeld").await?.contains("pod swift-storage-0"));
    assert_eq!(template().await?, before);
    store.pods.edit("swift-storage-0", |disk| disk.is_up = true);
    store.ready().await?;
    assert_ne!(template().await?, before);
    Ok(())
}

#[tokio::test]
async fn a_restart_waits_for_replication_before_each_pod() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let uid = async |ordinal| {
        anyhow::Ok(store.ns.get("Pod", &format!("{NAME}-{ordinal}")).await?["metadata"]["uid"].take())
    };
    let before = [uid(0).await?, uid(1).await?, uid(2).await?];
    // The last pod is replaced at once, since it is down. What it missed has then yet to reach it.
    store.pods.edit("swift-storage-2", |disk| disk.is_up = false);
    store.pods.edit("swift-storage-0", |disk| disk.is_failing = true);
    not_ready(&store.ns, "WaitingForPods").await?;
    store.edit(json!({"swiftStorage": {"containerSharderEnabled": true}})).await?;
    store.ns.wait_for("Pod", "swift-storage-2", "a new pod", |it| it["metadata"]["uid"] != before[2]).await?;
    store.pods.edit("swift-storage-2", |disk| disk.is_up = true);
    assert!(not_ready(&store.ns, "RolloutHeld").await?.contains("pod swift-storage-0 has replicated"));
    store.ns.wait_for("StatefulSet", NAME, "all pods", |it| it["status"]["availableReplicas"] == 3).await?;
    assert_eq!([uid(0).await?, uid(1).await?], before[..2]);

    store.pods.edit("swift-storage-0", |disk| disk.is_failing = false);
    store.ready().await?;
    assert_ne!(uid(0).await?, before[0]);
    Ok(())
}

#[tokio::test]
async fn a_store_is_stopped_and_started_with_its_rings_as_they_were() -> Result<()> {
    let store = Store::with_pods(4).await?;
    let before = store.ring().await?;
    store.scale(0).await?;
    let stopped = store.ns.wait_condition(SWIFT.0, SWIFT.1, "Ready", "True", "Stopped").await?;
    assert!(message(&stopped, "Ready").contains("set replicas to 4"));
    assert_eq!(store.ns.try_get("Pod", "swift-storage-0").await?, None);
    assert_eq!(store.ring().await?, before);

    // A disk that the rings use gets its pod back, whatever the number.
    store.pods.edit(LAST, |disk| disk.is_empty = false);
    store.scale(3).await?;
    store.wait_loads(&[16, 16, 16, 0]).await?;
    assert_eq!(store.pod_count().await?, 4);
    Ok(())
}

#[tokio::test]
async fn a_count_that_is_not_reconciled_starts_no_drain_however_its_mode_is_set() -> Result<()> {
    for (default, annotation) in [("DryRun", None), ("Disable", None), ("Reconcile", Some("DryRun"))] {
        let mut store = Store::with_pods(4).await?;
        store.operator.kill();
        let mode = |mode| json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}});
        store.ns.patch(SWIFT.0, SWIFT.1, mode(Some("Disable"))).await?;
        store.ns.patch(RING.0, RING.1, mode(Some("Reconcile"))).await?;
        store.ns.patch(KIND, NAME, mode(annotation)).await?;
        store.ns.patch(KIND, NAME, json!({"spec": {"replicas": 3}})).await?;
        store.operator =
            operator().arg(format!("--mode={default}")).arg("--resync-period=300ms").start(&store.ns).await?;
        store.operator.wait_passes("swiftring", 3).await?;
        assert_eq!(store.ring().await?.loads(), [12; 4], "{default}");
    }
    Ok(())
}
