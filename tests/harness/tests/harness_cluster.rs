//! The harness's own promises about clusters and namespaces.

use std::time::Duration;

use anyhow::Result;
use harness::{Cluster, Rights};
use serde_json::json;

const GADGET_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.harness.test}
spec:
  group: harness.test
  scope: Cluster
  names: {kind: Gadget, plural: gadgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

#[tokio::test]
async fn objects_are_applied_read_patched_and_collected() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let yaml = "
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: elsewhere, labels: {pick: me}}}
---
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}
";
    assert_eq!(ns.apply(yaml).await?.len(), 2);
    assert_eq!(ns.list("ConfigMap", "pick in (me)").await?[0]["metadata"]["namespace"], ns.name());
    assert!(ns.list("ConfigMap", "pick=another").await?.is_empty());
    ns.patch("ConfigMap", "a", json!({"data": {"key": "value"}})).await?;
    assert_eq!(ns.get("ConfigMap", "a").await?["data"]["key"], "value");

    ns.wait_condition("Deployment", "web", "Available", "False", "MinimumReplicasUnavailable").await?;
    ns.wait_event("Deployment", "web", "ScalingReplicaSet").await?;
    let replica_set = ns.list("ReplicaSet", "").await?.remove(0);
    ns.delete("Deployment", "web").await?;
    ns.wait_gone("ReplicaSet", replica_set["metadata"]["name"].as_str().unwrap()).await?;
    assert_eq!(ns.try_get("Deployment", "web").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_refusal_carries_the_servers_message() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let service = "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {ports: [{port: 70000}]}}";
    let error = ns.apply(service).await.unwrap_err().to_string();
    assert!(error.contains("must be between 1 and 65535"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_condition_is_strict() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let name = ns.name();
    let ready = json!({"type": "Ready", "status": "True", "reason": "Fine", "observedGeneration": 1});
    ns.apply(GADGET_CRD).await?;
    let gadget = json!({
        "apiVersion": "harness.test/v1", "kind": "Gadget", "metadata": {"name": name},
        "status": {"conditions": [ready]},
    });
    ns.apply_object(gadget).await?;
    ns.wait_condition("Gadget", name, "Ready", "True", "Fine").await?;

    let hasty = ns.with_timeout(Duration::ZERO);
    assert!(hasty.wait_condition("Gadget", name, "Ready", "True", "Other").await.is_err());

    ns.patch_status("Gadget", name, json!({"conditions": [ready, {"type": "Stalled", "status": "True"}]}))
        .await?;
    let error = hasty.wait_ready("Gadget.harness.test", name).await.unwrap_err().to_string();
    assert!(error.contains("breaks a kstatus rule"), "{error}");

    ns.patch("Gadget", name, json!({"spec": {"colour": "teal"}})).await?;
    let error = hasty.wait_ready("Gadget", name).await.unwrap_err().to_string();
    assert!(error.contains("timed out") && error.contains("teal"), "{error}");
    ns.delete("Gadget", name).await
}

#[tokio::test]
async fn a_user_has_the_given_rights_at_once_and_no_others() -> Result<()> {
    let cluster = Cluster::shared().await?;
    let home = cluster.namespace().await?;
    let other = cluster.namespace().await?;
    let rights = Rights::new()
        .role("edit")
        .in_namespace(other.name(), "{apiGroups: [''], resources: [configmaps], verbs: [list]}")
        .everywhere("{apiGroups: [''], resources: [namespaces], verbs: [list]}");
    let user = home.as_user(rights).await?;

    user.apply("{apiVersion: v1, kind: Secret, metadata: {name: a}}").await?;
    assert!(user.can("patch", "deployments.apps/scale").await?);
    assert!(!user.can("create", "roles.rbac.authorization.k8s.io").await?);
    user.list("Namespace", "").await?;
    user.in_namespace(&other).list("ConfigMap", "").await?;
    let refusal = user.in_namespace(&other).list("Secret", "").await.unwrap_err().to_string();
    assert!(refusal.contains("forbidden"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn a_restore_keeps_what_velero_keeps_and_a_replace_keeps_nothing() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    let manifest = "{apiVersion: v1, kind: ConfigMap, metadata: {name: child}, data: {a: b}}";
    let owner = ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: owner}}").await?.remove(0);
    let reference =
        json!({"apiVersion": "v1", "kind": "Secret", "name": "owner", "uid": owner["metadata"]["uid"]});
    let metadata = json!({"annotations": {"a": "b"}, "finalizers": ["harness.test/hold"], "ownerReferences": [reference]});
    ns.apply(manifest).await?;
    let before = ns.patch("ConfigMap", "child", json!({"metadata": metadata})).await?["metadata"].take();

    let backup = ns.backup(&["Secret", "ConfigMap"], "").await?;
    assert!(ns.restore(&backup).await?.is_empty());
    ns.erase(&backup).await?;
    ns.restore(&backup).await?;
    let restored = ns.get("ConfigMap", "child").await?["metadata"].take();
    assert_ne!(restored["uid"], before["uid"]);
    assert!(restored["ownerReferences"].is_null());
    assert_eq!(restored["annotations"], before["annotations"]);
    assert_eq!(restored["finalizers"], before["finalizers"]);

    let replaced = ns.replace(manifest).await?[0]["metadata"].take();
    assert_eq!(replaced["uid"], restored["uid"]);
    assert!(replaced["annotations"].is_null() && replaced["finalizers"].is_null());
    Ok(())
}
