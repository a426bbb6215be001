//! Reading and writing the objects of one test.

mod tools;
mod users;
mod waits;

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

pub use self::users::Rights;
use crate::{
    api::{Api, Resource, items, query, text},
    cluster::Cluster,
    wait::TIMEOUT,
    workspace::{self, parse_yaml},
};

/// A namespace of one test's own, through which it reads and writes objects as the administrator.
///
/// A kind is named plainly, as in `"Deployment"`, or as `"Kind.group"` where that is ambiguous. Cluster-scoped
/// kinds work too, but all tests share their names: include [`name`](Self::name) in them.
#[derive(Clone)]
pub struct Namespace {
    cluster: Cluster,
    /// The administrator's client, or that of [a user](Self::as_user).
    api: Api,
    name: String,
    timeout: Duration,
    /// The logs of the operators started here, which a failed wait shows.
    pub(crate) logs: Arc<Mutex<Vec<PathBuf>>>,
}

impl Namespace {
    pub(crate) async fn create(cluster: Cluster, name: String) -> Result<Self> {
        let metadata = json!({"name": name, "labels": {"app.kubernetes.io/managed-by": "harness"}});
        cluster.api.post("/api/v1/namespaces", &json!({"metadata": metadata})).await?;
        let this = Self { api: cluster.api.clone(), cluster, name, timeout: TIMEOUT, logs: Arc::default() };
        this.wait_exists("ServiceAccount", "default").await?;
        Ok(this)
    }

    /// The namespace's name, which is also a valid label value.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster that it is in.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// A handle on the same namespace whose waits last `timeout` instead of 90 seconds.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Applies each document of a YAML (or JSON) text server-side, and returns the stored objects.
    ///
    /// Namespaced objects land here, whatever namespace they name. A `status` is written too, through the
    /// subresource. When the server refuses an object, the error is the server's message.
    pub async fn apply(&self, yaml: &str) -> Result<Vec<Value>> {
        let mut stored = Vec::new();
        for object in parse_yaml(yaml)? {
            stored.push(self.apply_object(object).await?);
        }
        Ok(stored)
    }

    /// Like [`apply`](Self::apply), for a file. A relative path starts at the workspace's root.
    pub async fn apply_file(&self, path: impl AsRef<Path>) -> Result<Vec<Value>> {
        let path = workspace::root().join(path);
        let yaml =
            std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        self.apply(&yaml).await.with_context(|| format!("cannot apply {}", path.display()))
    }

    /// Like [`apply`](Self::apply), for one object.
    pub async fn apply_object(&self, mut object: Value) -> Result<Value> {
        let api = &self.api;
        let resource = self.adopt(&mut object).await?;
        let path = resource.object(&self.name, text(&object, "/metadata/name")?);
        if object["kind"] == "CustomResourceDefinition" {
            api.install_crds(&[object]).await?;
            return api.get(&path).await;
        }
        let status =
            object.as_object_mut().filter(|_| resource.has_status).and_then(|it| it.remove("status"));
        let stored = api.apply(&path, &object).await?;
        match status.filter(Value::is_object) {
            Some(status) => api.merge(&format!("{path}/status"), &json!({"status": status})).await,
            None => Ok(stored),
        }
    }

    /// Creates an object with a plain POST under a field manager's name, as a Go operator would.
    pub async fn create_as(&self, manager: &str, mut object: Value) -> Result<Value> {
        let collection = self.adopt(&mut object).await?.collection(&self.name);
        self.api.post(&format!("{collection}?{}", query("fieldManager", manager)), &object).await
    }

    /// An object that must exist.
    pub async fn get(&self, kind: &str, name: &str) -> Result<Value> {
        self.api.get(&self.path(kind, name).await?).await
    }

    /// An object, if it exists.
    pub async fn try_get(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        self.api.try_get(&self.path(kind, name).await?).await
    }

    /// The objects of a kind that match a label selector. An empty selector matches all.
    pub async fn list(&self, kind: &str, selector: &str) -> Result<Vec<Value>> {
        self.select(kind, &query("labelSelector", selector)).await
    }

    /// The path in the API of the collection that a manifest would join.
    pub async fn collection_of(&self, object: &Value) -> Result<String> {
        Ok(self.api.resource_of(object).await?.collection(&self.name))
    }

    /// Like [`list`](Self::list), for the path of a collection.
    pub async fn list_at(&self, collection: &str, selector: &str) -> Result<Vec<Value>> {
        let path = format!("{collection}?{}", query("labelSelector", selector));
        Ok(items(&self.api.get(&path).await?["items"]).to_vec())
    }

    /// Sends a JSON merge patch, in which `null` removes a field, and returns the stored object.
    pub async fn patch(&self, kind: &str, name: &str, patch: Value) -> Result<Value> {
        self.api.merge(&self.path(kind, name).await?, &patch).await
    }

    /// Merges fields into an object's status, as in `json!({"readyReplicas": 1})`.
    pub async fn patch_status(&self, kind: &str, name: &str, status: Value) -> Result<Value> {
        let path = format!("{}/status", self.path(kind, name).await?);
        self.api.merge(&path, &json!({"status": status})).await
    }

    /// Asks for an object's deletion as `kubectl delete` does, without waiting for finalizers or dependents.
    pub async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.delete_with(kind, name, "Background").await
    }

    /// The events about an object, in their core/v1 shape: `type`, `reason` and `message`.
    pub async fn events(&self, kind: &str, name: &str) -> Result<Vec<Value>> {
        let namespaced = self.resource(kind).await?.namespaced;
        let kind = kind.split_once('.').map_or(kind, |(kind, _group)| kind);
        let filter =
            query("fieldSelector", &format!("involvedObject.kind={kind},involvedObject.name={name}"));
        if namespaced {
            return self.select("Event", &filter).await;
        }
        Ok(items(&self.api.get(&format!("/api/v1/events?{filter}")).await?["items"]).to_vec())
    }

    /// What a pod's only container has printed.
    pub async fn pod_logs(&self, pod: &str) -> Result<String> {
        self.api.get_text(&format!("{}/log", self.path("Pod", pod).await?)).await
    }

    /// Applies objects that this namespace owns, so that its deletion takes them away even if they are elsewhere.
    pub(crate) async fn apply_owned(&self, objects: Vec<Value>) -> Result<()> {
        let uid = &self.get("Namespace", &self.name).await?["metadata"]["uid"];
        let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": uid});
        for mut object in objects {
            object["metadata"]["ownerReferences"] = json!([owner]);
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(&self.name);
            let place = Self { name: namespace.to_owned(), ..self.clone() };
            place.apply_object(object).await?;
        }
        Ok(())
    }

    async fn delete_with(&self, kind: &str, name: &str, propagation: &str) -> Result<()> {
        let options = json!({"propagationPolicy": propagation});
        self.api.delete(&self.path(kind, name).await?, &options).await.map(drop)
    }

    async fn select(&self, kind: &str, query: &str) -> Result<Vec<Value>> {
        let collection = self.resource(kind).await?.collection(&self.name);
        Ok(items(&self.api.get(&format!("{collection}?{query}")).await?["items"]).to_vec())
    }

    /// Moves a manifest into this namespace, if its kind has namespaces.
    async fn adopt(&self, object: &mut Value) -> Result<Resource> {
        let resource = self.api.resource_of(object).await?;
        let metadata = object["metadata"].as_object_mut().context("the object has no metadata")?;
        metadata.remove("namespace");
        if resource.namespaced {
            metadata.insert("namespace".to_owned(), json!(self.name));
        }
        Ok(resource)
    }

    async fn resource(&self, kind: &str) -> Result<Resource> {
        self.api.resource(kind, None).await
    }

    async fn path(&self, kind: &str, name: &str) -> Result<String> {
        Ok(self.resource(kind).await?.object(&self.name, name))
    }
}
