//! entangle-operator against a real API server. Outside `node`, the tests play the kubelet's part.

mod bad_input;
mod certificates;
mod chart;
mod connection;
mod cost;
mod lifecycle;
mod limits;
mod node;
mod pods;
mod restores;
mod sidecar;
mod takeover;
mod tenants;
mod vpn;
mod webhook;

use std::path::PathBuf;

use anyhow::{Context, Result};
use black_box::tunnels::new_token;
use harness::{Cluster, Namespace, Operator, RunningOperator, condition, eventually};
use serde_json::{Value, json};

const KIND: &str = "Entanglement";
const CONTROLLER: &str = "entanglement";
const EXAMPLES: &str = "deploy/examples/entangle-operator";

/// With the default resync of ten minutes, only a trigger can explain a prompt reaction.
fn operator() -> Operator {
    Operator::new("entangle-operator").without_crds()
}

/// A namespace that has the Secret `network`.
async fn namespace(cluster: &Cluster) -> Result<Namespace> {
    let ns = cluster.namespace().await?;
    ns.apply_object(new_token("network").await?).await?;
    Ok(ns)
}

/// The folder with the Go operator's CRDs and samples, if there is one.
fn upstream() -> Option<PathBuf> {
    let data = harness::upstream_data()?;
    Some(data.join("entangle"))
}

async fn start() -> Result<(Namespace, RunningOperator)> {
    let ns = namespace(&Cluster::shared().await?).await?;
    let operator = operator().start(&ns).await?;
    Ok((ns, operator))
}

fn with_spec(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "entangle.kairos.io/v1alpha1", "kind": KIND, "metadata": {"name": name}, "spec": spec})
}

/// A valid publisher, with these fields of the spec replaced.
fn entanglement(name: &str, fields: Value) -> Value {
    let mut spec = json!({"serviceUUID": "nas", "secretRef": "network", "port": "8445"});
    for (field, value) in fields.as_object().unwrap() {
        spec[field] = value.clone();
    }
    with_spec(name, spec)
}

/// A publisher that has something to publish.
fn publisher(name: &str) -> Value {
    entanglement(name, json!({"host": "192.0.2.20"}))
}

fn vpn(spec: Value) -> Value {
    json!({"apiVersion": "entangle.kairos.io/v1alpha1", "kind": "VPN", "metadata": {"name": "a"}, "spec": spec})
}

fn inbound(name: &str) -> Value {
    let service = json!({"type": "NodePort", "ports": [{"name": "smb", "port": 445, "targetPort": 8445}]});
    entanglement(name, json!({"inbound": true, "serviceSpec": service}))
}

/// Waits for `Ready=False` with this reason, and returns its message.
async fn not_ready(ns: &Namespace, name: &str, reason: &str) -> Result<String> {
    let object = ns.wait_condition(KIND, name, "Ready", "False", reason).await?;
    Ok(message(&object, "Ready").to_owned())
}

/// Waits until the children match the present spec.
async fn applied(ns: &Namespace, name: &str) -> Result<()> {
    not_ready(ns, name, "WaitingForPods").await.map(drop)
}

fn message<'a>(object: &'a Value, kind: &str) -> &'a str {
    condition(object, kind).and_then(|it| it["message"].as_str()).unwrap_or_default()
}

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

/// The tunnel's ReplicaSets, once Kubernetes has acted on the Deployment as it is now.
async fn replica_sets(ns: &Namespace, name: &str) -> Result<usize> {
    let seen = |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    ns.wait_for("Deployment", name, "its controller", seen).await?;
    Ok(ns.list("ReplicaSet", &format!("entanglement.kairos.io={name}")).await?.len())
}

/// Says of the tunnel's pod that it runs.
async fn start_pod(ns: &Namespace, name: &str) -> Result<()> {
    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    ns.patch_status("Pod", &pod_name(ns, name).await?, running).await.map(drop)
}

async fn enforce(level: &str, ns: &Namespace) -> Result<()> {
    let label = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}});
    ns.patch("Namespace", ns.name(), label).await.map(drop)
}

async fn pod_name(ns: &Namespace, name: &str) -> Result<String> {
    labelled_pod(ns, &format!("entanglement.kairos.io={name}")).await
}

async fn labelled_pod(ns: &Namespace, selector: &str) -> Result<String> {
    let pod = eventually("the pod", async || Ok(ns.list("Pod", selector).await?.pop())).await?;
    Ok(pod["metadata"]["name"].as_str().context("a pod has a name")?.to_owned())
}
