//! Mistakes are refused at admission or shown on the object, which recovers when they are corrected.

use anyhow::Result;
use harness::Cluster;
use serde_json::{Value, json};

use crate::{
    KIND, applied, container, enforce, entanglement, inbound, message, namespace, not_ready, operator,
    publisher, start, start_pod, with_spec,
};

#[tokio::test]
async fn the_crd_refuses_what_can_never_work() -> Result<()> {
    let ns = Cluster::shared().await?.namespace().await?;
    for (fields, complaint) in [
        (json!({"port": "http"}), "1 to 65535"),
        (json!({"port": "0"}), "1 to 65535"),
        (json!({"port": "65536"}), "1 to 65535"),
        (json!({"port": 80}), "spec.port"),
        (json!({"serviceUUID": "--api"}), "dash"),
        (json!({"inbound": true}), "serviceSpec is required"),
        (json!({"inbound": true, "serviceSpec": {}, "serviceRef": "db"}), "serviceRef"),
    ] {
        let error = ns.apply_object(entanglement("a", fields)).await.unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn an_empty_spec_names_all_that_it_lacks() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut absent = with_spec("absent", Value::Null);
    absent.as_object_mut().unwrap().remove("spec");
    ns.apply_object(absent).await?;
    ns.apply_object(with_spec("empty", json!({}))).await?;
    for name in ["absent", "empty"] {
        let text = not_ready(&ns, name, "InvalidSpec").await?;
        assert!(["secretRef", "serviceUUID", "port"].iter().all(|field| text.contains(field)), "{text}");
    }
    assert!(ns.list("Deployment", "").await?.is_empty());

    ns.apply_object(entanglement("empty", json!({}))).await?;
    applied(&ns, "empty").await?;
    ns.delete(KIND, "absent").await?;
    ns.wait_gone(KIND, "absent").await
}

#[tokio::test]
async fn a_missing_secret_or_key_is_awaited_and_takes_no_tunnel_down() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(entanglement("a", json!({"secretRef": "late"}))).await?;
    assert!(not_ready(&ns, "a", "SecretNotFound").await?.contains("Secret late"));
    ns.apply("{apiVersion: v1, kind: Secret, metadata: {name: late}, stringData: {token: x}}").await?;
    assert!(not_ready(&ns, "a", "SecretKeyMissing").await?.contains("network_token"));
    assert_eq!(ns.try_get("Deployment", "a").await?, None);
    ns.patch("Secret", "late", json!({"stringData": {"network_token": "x"}})).await?;
    applied(&ns, "a").await?;

    let working = ns.get("Deployment", "a").await?;
    ns.patch(KIND, "a", json!({"spec": {"secretRef": "typo"}})).await?;
    not_ready(&ns, "a", "SecretNotFound").await?;
    assert_eq!(ns.get("Deployment", "a").await?["spec"], working["spec"]);
    Ok(())
}

#[tokio::test]
async fn someone_elses_namesakes_are_neither_changed_nor_pruned() -> Result<()> {
    let (ns, _operator) = start().await?;
    let theirs = ns
        .apply(
            "{apiVersion: apps/v1, kind: Deployment, metadata: {name: a}, spec: {selector: {matchLabels: {app: a}},
              template: {metadata: {labels: {app: a}}, spec: {containers: [{name: web, image: web}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {ports: [{port: 80}]}}",
        )
        .await?;
    ns.apply_object(inbound("a")).await?;
    assert!(not_ready(&ns, "a", "ChildConflict").await?.contains("Deployment a"));
    assert_eq!(ns.get("Deployment", "a").await?["spec"], theirs[0]["spec"]);

    ns.delete("Deployment", "a").await?;
    ns.wait_for(KIND, "a", "the next conflict", |it| message(it, "Stalled").contains("Service a")).await?;
    ns.apply_object(entanglement("a", json!({}))).await?;
    applied(&ns, "a").await?;
    assert_eq!(ns.get("Service", "a").await?, theirs[1]);
    Ok(())
}

#[tokio::test]
async fn a_service_that_cannot_work_is_explained() -> Result<()> {
    let (ns, _operator) = start().await?;
    ns.apply_object(inbound("a")).await?;
    ns.patch(KIND, "a", json!({"spec": {"host": "127.0.0.1"}})).await?;
    ns.wait_condition(KIND, "a", "ServiceReachable", "False", "LoopbackListener").await?;
    assert_eq!(container(&ns.get("Deployment", "a").await?)["args"][4], "127.0.0.1:8445");

    ns.patch(KIND, "a", json!({"spec": {"host": null, "serviceSpec": {"type": "Nodeport"}}})).await?;
    assert!(not_ready(&ns, "a", "InvalidChild").await?.contains("spec.type"));
    ns.patch(KIND, "a", json!({"spec": {"serviceSpec": {"type": "ClusterIP"}}})).await?;
    ns.wait_condition(KIND, "a", "ServiceReachable", "True", "Listening").await.map(drop)
}

#[tokio::test]
async fn a_running_tunnel_that_cannot_carry_traffic_is_not_ready() -> Result<()> {
    let (ns, _operator) = start().await?;
    let mut loopback = inbound("loopback");
    loopback["spec"]["host"] = json!("127.0.0.1");
    let twin = |name| entanglement(name, json!({"serviceUUID": "twin", "host": "192.0.2.20"}));
    for object in [entanglement("nothing", json!({})), loopback, twin("first")] {
        let object = ns.apply_object(object).await?;
        start_pod(&ns, object["metadata"]["name"].as_str().unwrap()).await?;
    }
    assert!(not_ready(&ns, "nothing", "NothingToPublish").await?.contains("spec.serviceRef"));
    not_ready(&ns, "loopback", "LoopbackListener").await?;
    ns.wait_ready(KIND, "first").await?;

    ns.apply_object(twin("second")).await?;
    start_pod(&ns, "second").await?;
    assert!(not_ready(&ns, "first", "DuplicatePublisher").await?.contains("Entanglement second"));
    assert!(not_ready(&ns, "second", "DuplicatePublisher").await?.contains("Entanglement first"));
    ns.delete(KIND, "second").await?;
    ns.wait_ready(KIND, "first").await?;
    let mut third = publisher("third");
    third["spec"]["additionalPorts"] = json!([{"serviceUUID": "twin", "port": "81"}]);
    third["spec"]["serviceUUID"] = json!("other");
    ns.apply_object(third).await?;
    start_pod(&ns, "third").await?;
    assert!(not_ready(&ns, "first", "DuplicatePublisher").await?.contains("third publishes twin"));
    assert!(not_ready(&ns, "third", "DuplicatePublisher").await?.contains("first publishes twin"));
    ns.delete(KIND, "third").await?;
    ns.wait_ready(KIND, "first").await?;

    ns.apply("{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{port: 80}]}}").await?;
    let working = ns.get("Deployment", "first").await?["spec"].take();
    ns.patch(KIND, "first", json!({"spec": {"host": null, "serviceRef": "db"}})).await?;
    assert!(not_ready(&ns, "first", "ServicePortNotFound").await?.contains("[80]"));
    assert_eq!(ns.get("Deployment", "first").await?["spec"], working);
    Ok(())
}

#[tokio::test]
async fn a_pod_that_the_namespace_forbids_is_explained() -> Result<()> {
    let (ns, _operator) = start().await?;
    enforce("baseline", &ns).await?;
    ns.apply_object(entanglement("a", json!({"hostNetwork": true}))).await?;
    assert!(not_ready(&ns, "a", "PodRefused").await?.contains("hostNetwork"));
    ns.patch(KIND, "a", json!({"spec": {"hostNetwork": false}})).await?;
    applied(&ns, "a").await
}

#[tokio::test]
async fn objects_stored_under_a_laxer_crd_are_reported_corrected_and_deleted() -> Result<()> {
    const LAX: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: entanglements.entangle.kairos.io}
spec:
  group: entangle.kairos.io
  names: {kind: Entanglement, plural: entanglements}
  scope: Namespaced
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
    let ns = namespace(&Cluster::private().await?).await?;
    ns.cluster().install_crds(LAX).await?;
    let cases = [
        ("undecodable", json!({"hostNetwork": "yes"}), "spec.hostNetwork: expected a boolean"),
        ("named-port", json!({"port": "smb"}), "spec.port must be a number"),
        ("no-service", json!({"inbound": true}), "spec.serviceSpec"),
    ];
    for (name, fields, _) in &cases {
        ns.create_as("kubectl", entanglement(name, fields.clone())).await?;
    }
    ns.create_as("kubectl", entanglement("unquoted", json!({"port": 8445}))).await?;
    ns.apply_file("deploy/crds/entangle-operator/entanglements.yaml").await?;
    let _operator = operator().start(&ns).await?;

    for (name, _, complaint) in cases {
        let text = not_ready(&ns, name, "InvalidSpec").await?;
        assert!(text.contains(complaint), "{text}");
    }
    ns.patch(KIND, "named-port", json!({"metadata": {"labels": {"team": "a"}}})).await?;
    // The server cannot evaluate its rule on a value of another type, so it refuses even status. An event remains.
    let event = ns.wait_event(KIND, "unquoted", "ReconcileError").await?;
    assert!(event["message"].to_string().contains("spec.port"), "{event}");

    ns.patch(KIND, "unquoted", json!({"spec": {"port": "8445"}})).await?;
    applied(&ns, "unquoted").await?;
    ns.patch(KIND, "undecodable", json!({"spec": {"hostNetwork": true}})).await?;
    applied(&ns, "undecodable").await?;
    ns.delete(KIND, "no-service").await?;
    ns.wait_gone(KIND, "no-service").await
}
