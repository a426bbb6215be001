//! What people's tools do to objects: `kubectl replace`, `kubectl delete --cascade`, and Velero.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use super::Namespace;
use crate::{
    api::{is_refusal, query, text},
    wait::eventually,
    workspace::parse_yaml,
};

impl Namespace {
    /// Replaces the objects in a YAML text as `kubectl replace` does, and returns the stored ones.
    ///
    /// Whatever the manifest lacks is dropped: annotations, labels, finalizers and owner references.
    pub async fn replace(&self, yaml: &str) -> Result<Vec<Value>> {
        let mut stored = Vec::new();
        for object in parse_yaml(yaml)? {
            stored.push(self.replace_object(object).await?);
        }
        Ok(stored)
    }

    /// Like [`replace`](Self::replace), for one object. A conflict with another writer is tried again.
    pub async fn replace_object(&self, mut object: Value) -> Result<Value> {
        let path = self.adopt(&mut object).await?.object(&self.name, text(&object, "/metadata/name")?);
        let target = format!("{path}?fieldManager=kubectl-replace&fieldValidation=Strict");
        loop {
            let live = self.api.get(&path).await?;
            object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
            match self.api.write(Method::PUT, &target, "application/json", &object).await {
                Err(error) if error.to_string().contains("the object has been modified") => {}
                other => return other,
            }
        }
    }

    /// Like [`delete`](Self::delete) with `--cascade=orphan`: the dependents stay, and lose their owner.
    pub async fn delete_orphaning(&self, kind: &str, name: &str) -> Result<()> {
        self.delete_with(kind, name, "Orphan").await
    }

    /// Like [`delete`](Self::delete) with `--cascade=foreground`, as Argo CD prunes: the dependents go first.
    pub async fn delete_foreground(&self, kind: &str, name: &str) -> Result<()> {
        self.delete_with(kind, name, "Foreground").await
    }

    /// The objects of some kinds that match a label selector, apart from those that are being deleted.
    pub async fn backup(&self, kinds: &[&str], selector: &str) -> Result<Vec<Value>> {
        let mut backup = Vec::new();
        for kind in kinds {
            let resource = self.resource(kind).await?;
            for mut object in self.list(kind, selector).await? {
                // The items in a list of a built-in kind do not say what they are.
                object["apiVersion"] = json!(resource.api_version);
                object["kind"] = json!(resource.kind);
                backup.push(object);
            }
        }
        backup.retain(|object| object["metadata"]["deletionTimestamp"].is_null());
        Ok(backup)
    }

    /// Makes objects vanish with no clean-up, as when a cluster is lost. Their operator must not be running.
    pub async fn erase(&self, objects: &[Value]) -> Result<()> {
        for object in objects {
            let path =
                self.api.resource_of(object).await?.object(&self.name, text(object, "/metadata/name")?);
            let is_gone = async || {
                if self.api.try_get(&path).await?.is_none() {
                    return Ok(true);
                }
                self.api.delete(&path, &json!({"propagationPolicy": "Background"})).await?;
                self.api.merge(&path, &json!({"metadata": {"finalizers": null}})).await?;
                Ok(false)
            };
            eventually(&format!("{path} to go"), is_gone).await?;
        }
        Ok(())
    }

    /// Creates objects here, in order, as Velero restores them, and returns those that it created.
    ///
    /// They get new UIDs, and have no owner references, status or field managers. Labels, annotations and
    /// finalizers are kept. An object that exists is left alone, and a finished Job or Pod is left out.
    pub async fn restore(&self, backup: &[Value]) -> Result<Vec<Value>> {
        let mut restored = Vec::new();
        for object in backup.iter().filter(|object| !is_finished(object)) {
            let mut object = as_restored(object.clone());
            let collection = self.adopt(&mut object).await?.collection(&self.name);
            match self.api.post(&format!("{collection}?{}", query("fieldManager", "velero")), &object).await {
                Err(error) if is_refusal(&error, 409) => {}
                created => restored.push(created?),
            }
        }
        Ok(restored)
    }
}

fn is_finished(object: &Value) -> bool {
    let status = &object["status"];
    match object["kind"].as_str() {
        Some("Job") => status["completionTime"].is_string(),
        Some("Pod") => status["phase"] == "Succeeded" || status["phase"] == "Failed",
        _ => false,
    }
}

fn as_restored(mut object: Value) -> Value {
    remove(&mut object, "", &["status"]);
    remove(
        &mut object,
        "/metadata",
        &["uid", "resourceVersion", "generation", "generateName", "creationTimestamp"],
    );
    remove(&mut object, "/metadata", &["ownerReferences", "managedFields"]);
    object["metadata"]["labels"]["velero.io/backup-name"] = json!("backup");
    object["metadata"]["labels"]["velero.io/restore-name"] = json!("restore");

    let kind = object["kind"].clone();
    if kind == "Service" && object["spec"]["clusterIP"] != "None" {
        remove(&mut object, "/spec", &["clusterIP", "clusterIPs"]);
    } else if kind == "Job" {
        let generated = ["controller-uid", "batch.kubernetes.io/controller-uid"];
        remove(&mut object, "/spec/selector/matchLabels", &generated);
        remove(&mut object, "/spec/template/metadata/labels", &generated);
    } else if kind == "PersistentVolumeClaim" {
        let binding = ["pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller"];
        remove(&mut object, "/metadata/annotations", &binding);
    } else if kind == "Pod" {
        remove(&mut object, "/spec", &["nodeName", "priority"]);
    }
    object
}

fn remove(object: &mut Value, pointer: &str, keys: &[&str]) {
    if let Some(fields) = object.pointer_mut(pointer).and_then(Value::as_object_mut) {
        fields.retain(|key, _| !keys.contains(&key.as_str()));
    }
}
