//! The VPN kind, from creation or takeover to deletion.

use std::collections::BTreeSet;

use anyhow::Result;
use harness::{Cluster, Namespace, Program};
use serde_json::{Value, json};

use crate::{EXAMPLES, container, message, namespace, new_token, operator, start, upstream, vpn};

const KIND: &str = "VPN";

async fn not_ready(ns: &Namespace, name: &str, reason: &str) -> Result<String> {
    Ok(message(&ns.wait_condition(KIND, name, "Ready", "False", reason).await?, "Ready").to_owned())
}

/// Creates the VPN `a` and its DaemonSet as the Go operator was seen to, and returns the DaemonSet.
async fn install(ns: &Namespace) -> Result<Value> {
    let address = json!({"name": "ADDRESS", "value": "10.1.0.7/24"});
    let object = ns.apply_object(vpn(json!({"secretRef": "network", "env": [address]}))).await?;
    let owner = json!({
        "apiVersion": object["apiVersion"], "kind": KIND, "name": "a", "uid": object["metadata"]["uid"],
        "controller": true, "blockOwnerDeletion": true,
    });
    let token = json!({"secretKeyRef": {"name": "network", "key": "network_token"}});
    let pod = json!({
        "automountServiceAccountToken": false,
        "hostNetwork": true,
        "volumes": [{"name": "dev-net-tun", "hostPath": {"path": "/dev/net/tun"}}],
        "containers": [{
            "name": "vpn", "image": "quay.io/mudler/edgevpn", "imagePullPolicy": "Always",
            "command": ["/usr/bin/edgevpn"], "env": [address, {"name": "EDGEVPNTOKEN", "valueFrom": token}],
            "resources": {}, "securityContext": {"privileged": true, "capabilities": {"add": ["NET_ADMIN"]}},
            "volumeMounts": [{"name": "dev-net-tun", "mountPath": "/dev/net/tun"}],
        }],
    });
    let labels = json!({"vpn.kairos.io": "a"});
    let daemon_set = json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "a", "ownerReferences": [owner]},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
    });
    ns.create_as("manager", daemon_set).await
}

#[tokio::test]
async fn the_example_is_created_repaired_restored_and_deleted() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_file(format!("{EXAMPLES}/more/vpn.yaml")).await?;
    ns.wait_condition(KIND, "nodes", "AddressesDistinct", "True", "Assigned").await?;
    ns.wait_for(KIND, "nodes", "the cause", |it| message(it, "Ready").starts_with("No node")).await?;
    let made = ns.get("DaemonSet", "nodes").await?;
    assert_eq!(made["spec"]["template"]["spec"]["tolerations"], json!([{"operator": "Exists"}]));

    ns.patch("DaemonSet", "nodes", json!({"spec": {"template": {"spec": {"hostNetwork": false}}}})).await?;
    ns.wait_for("DaemonSet", "nodes", "the repair", |it| it["spec"] == made["spec"]).await?;
    ns.delete("DaemonSet", "nodes").await?;
    ns.wait_for("DaemonSet", "nodes", "a new one", |it| it["metadata"]["uid"] != made["metadata"]["uid"])
        .await?;
    ns.delete(KIND, "nodes").await?;
    ns.wait_gone("DaemonSet", "nodes").await
}

#[tokio::test]
async fn a_takeover_restarts_nothing_and_then_edits_and_tokens_land() -> Result<()> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let before = install(&ns).await?;
    let preview = operator().arg("--mode=DryRun").start(&ns).await?;
    let previewed = ns.wait_condition(KIND, "a", "DryRun", "True", "").await?;
    assert_eq!(message(&previewed, "DryRun"), "Would update DaemonSet a");
    drop(preview);

    let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
    not_ready(&ns, "a", "WaitingForPods").await?;
    ns.wait_condition(KIND, "a", "AddressesDistinct", "False", "SameAddress").await?;
    assert_eq!(ns.wait_event(KIND, "a", "SameAddress").await?["type"], "Warning");
    operator.wait_at_rest("vpn").await?;
    let after = ns.get("DaemonSet", "a").await?;
    assert_eq!([&after["metadata"]["uid"], &after["spec"]], [&before["metadata"]["uid"], &before["spec"]]);

    ns.patch(KIND, "a", json!({"spec": {"env": [{"name": "DHCP", "value": "true"}]}})).await?;
    ns.wait_condition(KIND, "a", "AddressesDistinct", "Unknown", "DHCP").await?;
    let edited = ns.get("DaemonSet", "a").await?;
    let names: Vec<_> = container(&edited)["env"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, ["DHCP", "EDGEVPNTOKEN"]);

    ns.apply_object(new_token("network").await?).await?;
    ns.wait_for("DaemonSet", "a", "a restart", |it| it["spec"]["template"] != edited["spec"]["template"])
        .await?;
    Ok(())
}

/// Nodes are the cluster's, so this has one of its own.
#[tokio::test]
async fn each_node_gets_an_address_that_outlasts_its_pod_the_config_map_and_an_edit() -> Result<()> {
    let ns = namespace(&Cluster::private_with_crds().await?).await?;
    let _operator = operator().start(&ns).await?;
    // The first two hash to one address of this pool, so one of them has it only by the record.
    let spec = json!({"secretRef": "network", "addressPool": "10.1.0.8/30", "pod": {"tolerations": [{"operator": "Exists"}]}});
    ns.apply_object(vpn(spec)).await?;
    let mut addresses = Value::Null;
    for node in ["node-3", "node-1", "node-2"] {
        ns.cluster().create(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})).await?;
        let assigned =
            ns.wait_for(KIND, "a", "an address", |it| it["status"]["addresses"][node].is_string()).await?;
        addresses = assigned["status"]["addresses"].clone();
    }
    let distinct: BTreeSet<_> = addresses.as_object().unwrap().values().map(Value::to_string).collect();
    assert_eq!(distinct.len(), 3, "{addresses}");
    let has_them = |it: &Value| it["data"] == addresses;

    ns.cluster().run(Program::KUBECTL, &["delete", "pods", "--all", "--namespace", ns.name()]).await?;
    // A dry run leaves the record in status alone.
    let mode = |mode| json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}});
    ns.patch(KIND, "a", mode("DryRun")).await?;
    ns.wait_condition(KIND, "a", "DryRun", "True", "").await?;
    ns.delete("ConfigMap", "a-edgevpn-addresses").await?;
    ns.wait_for(KIND, "a", "the preview", |it| message(it, "DryRun").contains("create ConfigMap")).await?;
    ns.patch(KIND, "a", mode("Reconcile")).await?;
    ns.wait_for("ConfigMap", "a-edgevpn-addresses", "the same addresses", has_them).await?;

    ns.patch(KIND, "a", json!({"spec": {"env": [{"name": "ADDRESS", "value": "10.1.0.7/24"}]}})).await?;
    assert!(not_ready(&ns, "a", "SameAddress").await?.contains("spec.subnet"));
    ns.patch(KIND, "a", json!({"spec": {"env": null}})).await?;
    ns.wait_for(KIND, "a", "the same addresses", |it| it["status"]["addresses"] == addresses).await.map(drop)
}

#[tokio::test]
async fn each_mistake_is_shown_until_it_is_corrected() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut theirs = "{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: a}, spec: {".to_owned();
    theirs += "selector: {matchLabels: {app: a}}, template: {metadata: {labels: {app: a}}, ";
    theirs += "spec: {containers: [{name: web, image: web}]}}}}";
    let theirs = ns.apply(&theirs).await?.remove(0);
    for (spec, reason, complaint) in [
        (json!({}), "InvalidSpec", "spec.secretRef"),
        (json!({"secretRef": "typo"}), "SecretNotFound", "Secret typo"),
        (json!({"secretRef": "network"}), "ChildConflict", "DaemonSet a"),
    ] {
        ns.apply_object(vpn(spec)).await?;
        assert!(not_ready(&ns, "a", reason).await?.contains(complaint), "{reason}");
    }
    assert_eq!(ns.get("DaemonSet", "a").await?["spec"], theirs["spec"]);
    ns.delete("DaemonSet", "a").await?;
    not_ready(&ns, "a", "WaitingForPods").await?;

    ns.patch(KIND, "a", json!({"spec": {"pod": {"labels": {"a b": "c"}}}})).await?;
    assert!(not_ready(&ns, "a", "InvalidChild").await?.contains("labels"));
    Ok(())
}

#[tokio::test]
async fn the_upstream_sample_works_and_rests_under_either_crd() -> Result<()> {
    let Some(upstream) = upstream() else { return Ok(()) };
    let theirs = Cluster::private().await?.namespace().await?;
    for file in ["crds/entanglements.yaml", "crds/vpns.yaml"] {
        theirs.apply_file(upstream.join(file)).await?;
    }
    for ns in [Cluster::shared().await?.namespace().await?, theirs] {
        let operator = operator().arg("--resync-period=300ms").start(&ns).await?;
        ns.apply_file(upstream.join("samples/vpn.yaml")).await?;
        ns.wait_event(KIND, "test2", "MalformedToken").await?;
        ns.wait_for("DaemonSet", "test2", "its controller", |it| it["status"]["observedGeneration"] == 1)
            .await?;
        operator.wait_at_rest("vpn").await?;
    }
    Ok(())
}
