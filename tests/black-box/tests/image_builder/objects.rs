//! Manifests of the kinds around MachineImage. They refer to one another by the name `a`.

use super::*;

pub const SOURCE: &str = "DebianRepositorySource";
pub const TEMPLATE: &str = "MachineImageTemplate";
pub const SYNCER: &str = "MachineImageSyncer";
pub const PLAN: &str = "Plan";
pub const AUTOMATION: &str = "InClusterUpgradeAutomation";
pub const CLUSTER: &str = "Cluster";

fn object(kind: &str, spec: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": "a"}, "spec": spec})
}

pub fn source(url: &str) -> Value {
    object(SOURCE, json!({"url": url, "architecture": "amd64"}))
}

pub fn template(script: &str) -> Value {
    let job = json!({"spec": {"containers": [container("build", script)]}});
    object(
        TEMPLATE,
        json!({"template": {"metadata": {"labels": {"os": "linux"}}, "spec": {"jobTemplate": job}}}),
    )
}

pub fn syncer() -> Value {
    let source = json!({"apiVersion": API_VERSION, "kind": SOURCE, "name": "a"});
    object(
        SYNCER,
        json!({"versionRange": "v1.34.x", "sourceRef": source, "machineImageTemplateRef": {"name": "a"}}),
    )
}

pub fn plan(range: &str) -> Value {
    object(PLAN, json!({"versionRange": range, "machineImageSelector": {"matchLabels": {"os": "linux"}}}))
}

pub fn automation() -> Value {
    object(AUTOMATION, json!({"clusterName": "a", "planRef": {"name": "a"}, "topologyVariable": "image"}))
}

/// An image that was built elsewhere. Its name is its version, and its id is `img-<version>`.
pub fn built(version: &str) -> Value {
    let job = json!({"spec": {"containers": [container("build", "true")]}});
    let spec = json!({"version": version, "id": format!("img-{version}"), "jobTemplate": job});
    with(object(KIND, spec), "metadata", json!({"name": version, "labels": {"os": "linux"}}))
}

pub fn cluster(version: &str) -> Value {
    let topology = json!({
        "classRef": {"name": "standard", "namespace": "classes"},
        "version": version,
        "variables": [{"name": "proxy", "value": {"ports": [3128]}}, {"name": "image", "value": "old"}],
        "workers": {"machineDeployments": [{"class": "worker", "name": "md-0", "replicas": 3}]},
    });
    let spec = json!({"topology": topology, "aFutureField": true});
    with(object(CLUSTER, spec), "apiVersion", json!("cluster.x-k8s.io/v1beta2"))
}

/// Creates or replaces the Cluster as a person would. A server-side applier would own its version.
pub async fn put_cluster(ns: &Namespace, cluster: Value) -> Result<Value> {
    match ns.try_get(CLUSTER, name(&cluster)).await? {
        Some(_) => ns.replace_object(cluster).await,
        None => ns.create_as("kubectl-create", cluster).await,
    }
}

pub async fn apply_all(ns: &Namespace, objects: impl IntoIterator<Item = Value>) -> Result<()> {
    for object in objects {
        ns.apply_object(object).await?;
    }
    Ok(())
}

pub async fn edit(ns: &Namespace, kind: &str, spec: Value) -> Result<()> {
    ns.patch(kind, "a", json!({"spec": spec})).await.map(drop)
}

pub async fn set_mode(ns: &Namespace, kind: &str, name: &str, mode: &str) -> Result<()> {
    ns.patch(kind, name, json!({"metadata": {"annotations": {"reconcile-core/mode": mode}}})).await.map(drop)
}

/// Waits until `Ready` has a reason, and a message that contains `text`.
pub async fn wait_says(ns: &Namespace, kind: &str, reason: &str, text: &str) -> Result<Value> {
    ns.wait_for(kind, "a", &format!("{reason}: {text}"), |it| {
        harness::current_condition(it, "Ready").is_some_and(|ready| ready["reason"] == reason)
            && message(it).contains(text)
    })
    .await
}

/// Waits for a version, and checks that nothing else differs from `before` but the image.
pub async fn wait_upgraded(ns: &Namespace, before: &Value, version: &str, id: &str) -> Result<()> {
    let after = ns.wait_for(CLUSTER, "a", version, |it| it["spec"]["topology"]["version"] == version).await?;
    let mut expected = with(before["spec"].clone(), "topology.version", json!(version));
    expected["topology"]["variables"][1]["value"] = json!(id);
    assert_eq!(after["spec"], expected);
    for field in ["labels", "annotations", "ownerReferences", "finalizers"] {
        assert_eq!(after["metadata"][field], before["metadata"][field]);
    }
    Ok(())
}

/// How often the operator has done something that [`effects`] lists.
pub fn count(operator: &RunningOperator, effect: &str) -> Result<usize> {
    Ok(effects(operator)?.iter().filter(|it| *it == effect).count())
}
