//! The guarantees of reconcile-core, against a real API server.
//!
//! Most tests run the operator in `examples/puppet.rs`, whose passes call a [`Backend`] that the test scripts. Holding
//! that call stops the pass at a known point, so a race is staged and not hoped for.

mod backend;
mod children;
mod deletion;
mod fencing;
mod finalizers;
mod guide;
mod isolation;
mod leadership;
mod lists;
mod modes;
mod process;
mod provider;
mod scheduling;
mod status;
mod tap;
mod telemetry;
mod triggers;
mod watches;

use anyhow::Result;
use harness::{Cluster, Namespace, Operator, RunningOperator, condition};
use serde_json::{Value, json};

use self::backend::Backend;
use self::tap::Tap;

const KIND: &str = "Puppet";
const CONTROLLER: &str = "puppet";
const FINALIZER: &str = "example.com/puppet";

/// With the default resync of ten minutes, only a trigger or a retry can explain another pass.
fn puppeteer(backend: &Backend) -> Operator {
    Operator::example("puppet").arg(format!("--backend={}", backend.url()))
}

async fn stage() -> Result<(Namespace, Backend)> {
    Ok((Cluster::shared().await?.namespace().await?, Backend::start().await?))
}

async fn start() -> Result<(Namespace, Backend, RunningOperator)> {
    let (ns, backend) = stage().await?;
    let operator = puppeteer(&backend).start(&ns).await?;
    Ok((ns, backend, operator))
}

/// Like [`start`], with the operator's requests led through a tap.
async fn start_tapped() -> Result<(Namespace, Backend, Tap, RunningOperator)> {
    let (ns, backend) = stage().await?;
    let tap = Tap::start(&ns).await?;
    let operator = puppeteer(&backend).through(tap.url()).start(&ns).await?;
    Ok((ns, backend, tap, operator))
}

fn puppet(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": KIND, "metadata": {"name": name}, "spec": spec})
}

async fn create(ns: &Namespace, name: &str) -> Result<Value> {
    ns.apply_object(puppet(name, json!({}))).await
}

fn config_map(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}})
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}

/// Gives the object a new generation.
async fn edit(ns: &Namespace, name: &str, size: i64) -> Result<Value> {
    ns.patch(KIND, name, json!({"spec": {"size": size}})).await
}

/// Waits for `Ready=False` with this reason, and returns its message.
async fn not_ready(ns: &Namespace, name: &str, reason: &str) -> Result<String> {
    let object = ns.wait_condition(KIND, name, "Ready", "False", reason).await?;
    Ok(message(&object, "Ready").to_owned())
}

fn message<'a>(object: &'a Value, kind: &str) -> &'a str {
    condition(object, kind).and_then(|it| it["message"].as_str()).unwrap_or_default()
}

fn log_lines(operator: &RunningOperator) -> Vec<Value> {
    operator.logs().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
