//! swift-operator against a real API server. There is no node, so the tests play the kubelet's part.

mod bad_input;
mod copies;
mod foreign_rings;
mod go_operator;
mod health;
mod keys;
mod lifecycle;
mod proxy;
mod resizing;
mod rights;
mod served;
mod store;
mod takeover;
mod tools;
mod unreadable;
mod whole;

use std::io::Read;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, read::GzEncoder};
use harness::{Cluster, Namespace, Operator, RunningOperator, SwiftPods, condition, current_condition};
use serde_json::{Value, json};

const KIND: &str = "SwiftStorage";
const CONTROLLER: &str = "swiftstorage";
const NAME: &str = "swift-storage";
const RING: (&str, &str) = ("SwiftRing", "swift-ring");
const PROXY: (&str, &str) = ("SwiftProxy", "swift-proxy");
const SWIFT: (&str, &str) = ("Swift", "swift");
const CONFIG: &str = "swift-storage-config-data";
const POLICY: &str = "np-swift-storage";
const DEVICES: &str = "swift-storage-devices";
const RINGS: &str = "swift-ring-files";
const EXAMPLES: &str = "deploy/examples/swift-operator";

/// With the default resync of ten minutes, only a trigger can explain a prompt reaction.
fn operator() -> Operator {
    Operator::new("swift-operator").without_crds()
}

async fn namespace() -> Result<Namespace> {
    Cluster::shared().await?.namespace().await
}

/// A namespace with hash values, rings and an operator.
async fn start() -> Result<(Namespace, RunningOperator)> {
    let ns = namespace().await?;
    add_inputs(&ns).await?;
    let operator = operator().start(&ns).await?;
    Ok((ns, operator))
}

async fn add_inputs(ns: &Namespace) -> Result<()> {
    ns.apply_file(format!("{EXAMPLES}/swift-conf.yaml")).await?;
    ns.apply_object(rings(&[], "pv")).await.map(drop)
}

/// Rings that end after their list of devices, which is all that the operator reads.
fn rings(hosts: &[&str], device: &str) -> Value {
    let devices: Vec<_> = hosts.iter().map(|host| json!({"ip": host, "device": device})).collect();
    let ring = BASE64_STANDARD.encode(ring_file(&json!({"devs": devices}), &[]));
    let files = json!({"account.ring.gz": ring, "container.ring.gz": ring, "object.ring.gz": ring});
    core("ConfigMap", RINGS, "binaryData", files)
}

fn ring_file(header: &Value, table: &[u8]) -> Vec<u8> {
    let header = header.to_string();
    gzip(&[&b"R1NG\0\x01"[..], &(header.len() as u32).to_be_bytes(), header.as_bytes(), table].concat())
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    GzEncoder::new(plain, Compression::fast()).read_to_end(&mut packed).unwrap();
    packed
}

fn resource(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "swift.openstack.org/v1beta1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn core(kind: &str, name: &str, field: &str, value: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: value})
}

fn storage(spec: Value) -> Value {
    resource(KIND, NAME, spec)
}

/// Changes the spec, and returns the StatefulSet once it has been acted on.
async fn edit(ns: &Namespace, spec: Value) -> Result<Value> {
    ns.patch(KIND, NAME, json!({"spec": spec})).await?;
    applied(ns).await
}

async fn applied(ns: &Namespace) -> Result<Value> {
    not_ready(ns, "WaitingForPods").await?;
    ns.get("StatefulSet", NAME).await
}

/// Waits for `Ready=False` with this reason, and returns its message.
async fn not_ready(ns: &Namespace, reason: &str) -> Result<String> {
    why_not(ns, (KIND, NAME), reason).await
}

async fn why_not(ns: &Namespace, (kind, name): (&str, &str), reason: &str) -> Result<String> {
    Ok(message(&ns.wait_condition(kind, name, "Ready", "False", reason).await?, "Ready").to_owned())
}

/// Waits until the message of `Ready` holds a text.
async fn says(ns: &Namespace, (kind, name): (&str, &str), text: &str) -> Result<Value> {
    let holds = |it: &Value| current_condition(it, "Ready").is_some() && message(it, "Ready").contains(text);
    ns.wait_for(kind, name, text, holds).await
}

/// Sets an annotation of this API group.
async fn annotate(ns: &Namespace, (kind, name): (&str, &str), key: &str, value: &str) -> Result<()> {
    let key = format!("swift.openstack.org/{key}");
    ns.patch(kind, name, json!({"metadata": {"annotations": {key: value}}})).await.map(drop)
}

async fn secret_text(ns: &Namespace, name: &str, key: &str) -> Result<String> {
    let secret = ns.wait_exists("Secret", name).await?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default())?)?)
}

fn message<'a>(object: &'a Value, kind: &str) -> &'a str {
    condition(object, kind).and_then(|it| it["message"].as_str()).unwrap_or_default()
}

async fn set_pod_ready(ns: &Namespace, ordinal: u32, ready: &str) -> Result<()> {
    let name = format!("{NAME}-{ordinal}");
    ns.wait_exists("Pod", &name).await?;
    let condition = json!({"type": "Ready", "status": ready, "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let status = json!({"phase": "Running", "conditions": [condition]});
    ns.patch_status("Pod", &name, status).await.map(drop)
}

async fn wait_devices(ns: &Namespace, lines: &str) -> Result<()> {
    ns.wait_for("ConfigMap", DEVICES, lines, |it| it["data"]["devices.csv"] == lines).await.map(drop)
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

/// The item of a list that has this name, or null.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

fn container<'a>(workload: &'a Value, name: &str) -> &'a Value {
    named(&pod(workload)["containers"], name)
}

fn mount_path<'a>(workload: &'a Value, volume: &str) -> &'a Value {
    &named(&container(workload, "object-server")["volumeMounts"], volume)["mountPath"]
}

async fn config_file(ns: &Namespace, key: &str) -> Result<String> {
    Ok(ns.get("ConfigMap", CONFIG).await?["data"][key].as_str().unwrap_or_default().to_owned())
}

/// A CRD of another project, which accepts anything.
fn foreign_crd(group: &str, kind: &str, plural: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1beta1", "served": true, "storage": true, "schema": schema}],
        },
    })
}
