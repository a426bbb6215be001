//! The image-builder-operator. Where there is no node, a test ends a pod by writing its status, and the real Job
//! controller does the rest.

mod bad_input;
mod builds;
mod lifecycle;
mod node;
mod objects;
mod plans;
mod recovery;
mod rollouts;
mod sources;
mod syncers;
mod takeover;
mod tenancy;
mod upgrades;

use anyhow::{Result, ensure};
use harness::{Cluster, Namespace, Operator, RunningOperator, condition, eventually};
use serde_json::{Value, json};

use self::objects::*;

const OPERATOR: &str = "image-builder-operator";
const CONTROLLER: &str = "machineimage";
const API_VERSION: &str = "kubernetesupgraded.dimitrikoshkin.com/v1alpha1";
const KIND: &str = "MachineImage";
const LABEL: &str = "kubernetesupgraded.dimitrikoshkin.com/machine-image-name";
const ID_ANNOTATION: &str = "kubernetesupgraded.dimitrikoshkin.com/image-id";
const REBUILD: &str = "kubernetesupgraded.dimitrikoshkin.com/rebuild";

/// With the default resync, so that only a trigger can explain a prompt reaction.
async fn start() -> Result<(Namespace, RunningOperator)> {
    let ns = Cluster::shared().await?.namespace().await?;
    let operator = unstarted().start(&ns).await?;
    Ok((ns, operator))
}

/// The shared clusters have the CRDs already, and applying those with a PodSpec again takes seconds.
fn unstarted() -> Operator {
    Operator::new(OPERATOR).without_crds()
}

fn restless() -> Operator {
    unstarted().arg("--resync-period=500ms")
}

fn container(name: &str, script: &str) -> Value {
    json!({"name": name, "image": "busybox:1.37", "command": ["sh", "-ec", script]})
}

/// An image whose build gets one attempt.
fn image(name: &str, script: &str) -> Value {
    let template = json!({"backoffLimit": 0, "spec": {"containers": [container("build", script)]}});
    let spec = json!({"version": "v1.34.3", "jobTemplate": template});
    json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name}, "spec": spec})
}

/// `object` with the field at a dotted path set.
fn with(mut object: Value, path: &str, value: Value) -> Value {
    *path.split('.').fold(&mut object, |parent, field| &mut parent[field]) = value;
    object
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

fn message(image: &Value) -> &str {
    condition(image, "Ready").unwrap()["message"].as_str().unwrap()
}

async fn wait_unready(ns: &Namespace, image: &str, reason: &str) -> Result<Value> {
    let found = ns.wait_condition(KIND, image, "Ready", "False", reason).await?;
    ensure!(found["status"]["ready"] != true, "{image} is ready in spite of {reason}");
    Ok(found)
}

/// For an image that is ready all along, as during a rebuild.
async fn wait_id(ns: &Namespace, image: &str, id: &str) -> Result<Value> {
    ns.wait_for(KIND, image, id, |it| it["spec"]["id"] == id && it["status"]["built"]["id"] == id).await?;
    ns.wait_ready(KIND, image).await
}

/// Waits for `status.ready`, which must never come without the id.
async fn wait_built(ns: &Namespace, image: &str, id: &str) -> Result<Value> {
    let found = ns.wait_for(KIND, image, "status.ready", |it| it["status"]["ready"] == true).await?;
    assert_eq!((&found["spec"]["id"], &found["status"]["phase"]), (&json!(id), &json!("Created")));
    Ok(found)
}

async fn wait_job(ns: &Namespace, image: &str) -> Result<Value> {
    eventually("the Job in status.jobRef", async || {
        let reference = ns.get(KIND, image).await?["status"]["jobRef"].take();
        let job = ns.get("Job", reference["name"].as_str().unwrap_or("none")).await?;
        Ok((job["metadata"]["uid"] == reference["uid"]).then_some(job))
    })
    .await
}

/// Waits for the Job that follows `earlier`.
async fn wait_next_job(ns: &Namespace, image: &str, earlier: &Value) -> Result<Value> {
    eventually("another Job", async || {
        Ok(Some(wait_job(ns, image).await?)
            .filter(|job| job["metadata"]["uid"] != earlier["metadata"]["uid"]))
    })
    .await
}

async fn request_rebuild(ns: &Namespace, image: &str, request: Value) -> Result<()> {
    ns.patch(KIND, image, json!({"metadata": {"annotations": {REBUILD: request}}})).await.map(drop)
}

async fn wait_pending_pod(ns: &Namespace, job: &Value) -> Result<Value> {
    let selector = format!("controller-uid={}", job["metadata"]["uid"].as_str().unwrap());
    eventually("a pending pod", async || {
        Ok(ns.list("Pod", &selector).await?.into_iter().find(|pod| pod["status"]["phase"] == "Pending"))
    })
    .await
}

/// Ends the Job's pending pod as a kubelet would.
async fn end_pod(ns: &Namespace, job: &Value, exit_code: i32, message: &str) -> Result<()> {
    end(ns, &wait_pending_pod(ns, job).await?, exit_code, message).await
}

async fn end(ns: &Namespace, pod: &Value, exit_code: i32, message: &str) -> Result<()> {
    let ended = json!({
        "name": pod["spec"]["containers"][0]["name"],
        "image": "busybox:1.37",
        "state": {"terminated": {"exitCode": exit_code, "message": message}},
    });
    let phase = if exit_code == 0 { "Succeeded" } else { "Failed" };
    ns.patch_status("Pod", name(pod), json!({"phase": phase, "containerStatuses": [ended]})).await.map(drop)
}

async fn annotate(ns: &Namespace, job: &Value, id: &str) -> Result<()> {
    ns.patch("Job", name(job), json!({"metadata": {"annotations": {ID_ANNOTATION: id}}})).await.map(drop)
}

async fn count_events(ns: &Namespace, image: &str, reason: &str) -> Result<usize> {
    Ok(ns.events(KIND, image).await?.iter().filter(|event| event["reason"] == reason).count())
}

/// The operator's writes other than status and events, as in `create jobs`.
fn effects(operator: &RunningOperator) -> Result<Vec<String>> {
    let writes =
        operator.writes()?.into_iter().filter(|it| it.subresource.is_empty() && it.resource != "events");
    Ok(writes.map(|it| format!("{} {}", it.verb, it.resource)).collect())
}
