//! What status and metrics say of the data.

use super::store::Store;
use super::*;

const POD: &str = "swift-storage-1";

#[tokio::test]
async fn status_and_metrics_follow_what_the_disks_report() -> Result<()> {
    let ns = namespace().await?;
    let operator = operator().arg("--resync-period=1s").start(&ns).await?;
    let store = Store { operator, pods: SwiftPods::start(&ns), ns: ns.clone() };
    ns.apply_object(super::store::manifest(3)).await?;
    let shows = async |kind, status, reason| ns.wait_condition(SWIFT.0, SWIFT.1, kind, status, reason).await;
    let gauge =
        async |name| store.operator.metric(name, &[("store_namespace", ns.name()), ("disk", POD)]).await;
    shows("Redundant", "True", "Replicated").await?;
    shows("RsyncProtected", "True", "LoginRequired").await?;
    shows("NetworkPolicyEnforced", "True", "Enforced").await?;

    store.pods.edit(POD, |disk| {
        disk.is_empty = false;
        disk.is_failing = true;
        disk.gigabytes = 7;
    });
    assert!(message(&shows("Redundant", "False", "Replicating").await?, "Redundant").contains(POD));
    ns.wait_for(SWIFT.0, SWIFT.1, "its use", |it| it["status"]["used"] == "70%").await?;
    assert_eq!(ns.get(KIND, NAME).await?["status"]["capacity"], "27Gi");
    assert_eq!(gauge("swift_disk_used_bytes").await?, Some(7e9));
    assert_eq!(gauge("swift_disk_replication_lag_seconds").await?, Some(7200.0));

    store.pods.edit(POD, |disk| disk.is_read_only = true);
    says(&ns, SWIFT, "Read-only file system").await?;
    shows("Redundant", "False", "DiskDown").await?;
    assert_eq!(gauge("swift_disk_writable").await?, Some(0.0));

    let _object_server = tokio::net::TcpListener::bind((store.pods.address(POD).await?, 6200)).await?;
    let open = shows("NetworkPolicyEnforced", "False", "NotEnforced").await?;
    assert!(message(&open, "NetworkPolicyEnforced").contains(POD));
    Ok(())
}

#[tokio::test]
async fn a_disk_that_was_away_too_long_is_held_until_the_user_chooses() -> Result<()> {
    let store = Store::with_pods(3).await?;
    let ns = &store.ns;
    let claim = ("PersistentVolumeClaim", "swift-swift-storage-1");
    let end_init = async |code| {
        let status = json!({"name": "xattr-restore", "image": "", "imageID": "", "ready": false, "restartCount": 1,
            "state": {"terminated": {"exitCode": code, "message": "was last in use long ago"}}});
        ns.patch_status("Pod", POD, json!({"initContainerStatuses": [status]})).await
    };
    store.pods.edit(POD, |disk| disk.is_up = false);
    not_ready(ns, "WaitingForPods").await?;
    end_init(98).await?;
    says(ns, SWIFT, "claim swift-swift-storage-1 was last in use long ago").await?;
    not_ready(ns, "DiskOutdated").await?;

    annotate(ns, claim, "rejoin", "true").await?;
    let allows = |it: &Value| it["data"]["peers.json"].as_str().is_some_and(|text| text.contains(POD));
    ns.wait_for("ConfigMap", "swift-storage-peers", "the consent", allows).await?;
    end_init(0).await?;
    store.pods.edit(POD, |disk| disk.is_up = true);
    store.ready().await?;
    ns.wait_for("ConfigMap", "swift-storage-peers", "the consent used up", |it| !allows(it)).await.map(drop)
}
