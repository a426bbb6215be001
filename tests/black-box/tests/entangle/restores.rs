//! People's tools restart nothing, and lose no identity.

use anyhow::Result;
use harness::{Cluster, Namespace};
use serde_json::{Value, json};

use crate::{KIND, applied, inbound, namespace, new_token, operator, publisher, vpn};

const CHILDREN: [(&str, &str); 7] = [
    ("Deployment", "in"),
    ("Service", "in"),
    ("PodDisruptionBudget", "in"),
    ("Deployment", "out"),
    ("Secret", "out-edgevpn-identity"),
    ("DaemonSet", "a"),
    ("ConfigMap", "a-edgevpn-addresses"),
];

fn manifests() -> [Value; 3] {
    let mut consumer = inbound("in");
    consumer["spec"]["replicas"] = json!(2);
    [consumer, publisher("out"), vpn(json!({"secretRef": "network"}))]
}

/// The pod templates and the data of the children, once each has its owner and the owners have been reported on.
async fn settled(ns: &Namespace) -> Result<Value> {
    applied(ns, "in").await?;
    applied(ns, "out").await?;
    ns.wait_condition("VPN", "a", "Ready", "False", "WaitingForPods").await?;
    let mut state = vec![ns.get(KIND, "out").await?["status"]["peerIDs"][0].take()];
    assert!(state[0].is_string());
    for (kind, name) in CHILDREN {
        let child =
            ns.wait_for(kind, name, "its owner", |it| it["metadata"]["ownerReferences"].is_array()).await?;
        state.push(json!([child["spec"]["template"], child["data"]]));
    }
    Ok(state.into())
}

#[tokio::test]
async fn a_replace_an_orphan_deletion_a_revert_and_a_restore_change_no_pod() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    // What these choose, and the mark of a changed token, are known from the children alone afterwards.
    let first =
        operator().arg("--service-image=edgevpn:old").arg("--service-log-level=warn").start(&ns).await?;
    for manifest in manifests() {
        ns.apply_object(manifest).await?;
    }
    settled(&ns).await?;
    ns.apply_object(new_token("network").await?).await?;
    for (kind, name) in [("Deployment", "in"), ("Deployment", "out"), ("DaemonSet", "a")] {
        ns.wait_for(kind, name, "a restart", |it| {
            it["spec"]["template"].to_string().contains("token-digest")
        })
        .await?;
    }
    let before = settled(&ns).await?;
    drop(first);
    let mut operator = operator().start(&ns).await?;

    for manifest in manifests() {
        let (kind, name) =
            (manifest["kind"].as_str().unwrap(), manifest["metadata"]["name"].as_str().unwrap());
        ns.replace_object(manifest.clone()).await?;
        ns.delete_orphaning(kind, name).await?;
        ns.wait_gone(kind, name).await?;
        ns.apply_object(manifest.clone()).await?;
    }
    assert_eq!(settled(&ns).await?, before, "after an orphan deletion");

    ns.patch(KIND, "out", json!({"spec": {"serviceUUID": "other", "pod": {"image": "edgevpn:new"}}})).await?;
    applied(&ns, "out").await?;
    ns.replace_object(publisher("out")).await?;
    let reverted = settled(&ns).await?;
    assert_eq!([&reverted[0], &reverted[4]], [&before[0], &before[4]], "after a revert");

    operator.kill();
    let kinds =
        [KIND, "VPN", "Deployment", "DaemonSet", "Service", "PodDisruptionBudget", "Secret", "ConfigMap"];
    let backup = ns.backup(&kinds, "").await?;
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    operator.restart().await?;
    assert_eq!(settled(&ns).await?, reverted, "after a restore");
    Ok(())
}
