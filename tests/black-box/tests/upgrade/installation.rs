//! Putting the release's objects into a cluster, and seeing what today's operator makes of them.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use harness::{
    Cluster, Namespace, Operator, RunningOperator, condition, current_condition, eventually, workspace,
};
use serde_json::{Value, json};

/// The namespace is called as it was in the capture, since Swift's rings name it.
pub struct Installation {
    pub ns: Namespace,
    /// Today's, which is not started yet.
    pub operator: Operator,
    file: String,
    /// As the release stored them.
    objects: Vec<Value>,
    /// UIDs and addresses that could not be kept, and what they are now.
    renames: BTreeMap<String, String>,
}

impl Installation {
    pub async fn new(name: &str) -> Result<Self> {
        let ns = Cluster::shared().await?.namespace_named(&format!("released-{name}")).await?;
        let operator = Operator::new(&format!("{name}-operator")).without_crds().arg("--resync-period=500ms");
        let file = format!("{name}-operator.jsonl");
        Ok(Self { ns, operator, file, objects: Vec::new(), renames: BTreeMap::new() })
    }

    pub fn rename(&mut self, old: &str, new: impl Into<String>) {
        self.renames.insert(old.to_owned(), new.into());
    }

    /// A file in `released/`, which has one JSON value on each line.
    pub fn read(&self, file: &str) -> Result<Vec<Value>> {
        let path = workspace::root().join("tests/black-box/tests/upgrade/released").join(file);
        let rename = |text: String, (old, new): (&String, &String)| text.replace(old, new);
        let text = self.renames.iter().fold(std::fs::read_to_string(path)?, rename);
        text.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }

    /// Stores the operator's objects with their owners, status and field managers. Kubernetes then makes their pods.
    pub async fn restore(&mut self) -> Result<()> {
        // Owners come first in the file, so each object is read anew once their UIDs are known.
        for index in 0..self.read(&self.file)?.len() {
            let object = self.read(&self.file)?.swap_remove(index);
            let created = self.ns.create_as("restore", as_new(object.clone())).await?;
            self.rename(text(&object["metadata"]["uid"]), text(&created["metadata"]["uid"]));
        }
        self.objects = self.read(&self.file)?;
        for object in &self.objects {
            let (kind, name) = (kind(object), name(object));
            if is_custom(object) && object["status"].is_object() {
                self.ns.patch_status(kind, name, object["status"].clone()).await?;
            }
            let metadata = &object["metadata"];
            let annotations = metadata.get("annotations").cloned().unwrap_or(json!({}));
            self.ns.patch(kind, name, json!({"metadata": {"annotations": annotations}})).await?;
            self.ns
                .patch(kind, name, json!({"metadata": {"managedFields": metadata["managedFields"]}}))
                .await?;
        }
        Ok(())
    }

    /// Starts today's operator, and returns once it has been over every object several times.
    ///
    /// Each must then be as ready as the release had left it.
    pub async fn upgrade(&self, kinds: &[&str]) -> Result<RunningOperator> {
        let operator = self.operator.clone().start(&self.ns).await?;
        let of_kind = |wanted: &str| Vec::from_iter(self.objects.iter().filter(|it| kind(it) == wanted));
        let passes = kinds.iter().map(async |wanted| {
            let count = of_kind(wanted).len() as u64;
            ensure!(count > 0, "the fixture has no {wanted}");
            operator.wait_passes(&wanted.to_lowercase(), 5 * count).await
        });
        futures::future::try_join_all(passes).await?;
        for stored in kinds.iter().flat_map(|wanted| of_kind(wanted)) {
            let status = |ready: &Value| ready["status"].clone();
            let is_as_ready = |live: &Value| {
                current_condition(live, "Ready").map(status) == condition(stored, "Ready").map(status)
            };
            self.ns.wait_for(kind(stored), name(stored), "its old readiness", is_as_ready).await?;
        }
        Ok(operator)
    }

    /// What must outlast the upgrade, by `Kind/name`: each object's UID and payload, and each pod and claim.
    pub async fn footprint(&self) -> Result<BTreeMap<String, Value>> {
        let mut live = Vec::new();
        for object in &self.objects {
            live.push((kind(object), self.ns.get(kind(object), name(object)).await?));
        }
        for kind in ["Pod", "PersistentVolumeClaim"] {
            live.extend(self.ns.list(kind, "").await?.into_iter().map(|object| (kind, object)));
        }
        let entry = |(kind, object): &(&str, Value)| {
            let lasting = ["/metadata/uid", "/metadata/deletionTimestamp", "/data", "/binaryData"];
            let of_spec = ["/spec/template", "/spec/clusterIP", "/spec/id"];
            let values = lasting.iter().chain(&of_spec).map(|pointer| (*pointer, object.pointer(pointer)));
            (format!("{kind}/{}", name(object)), json!(BTreeMap::from_iter(values)))
        };
        Ok(live.iter().map(entry).collect())
    }

    /// The entries of an earlier footprint that have changed or gone.
    pub async fn changes_since(&self, before: &BTreeMap<String, Value>) -> Result<Vec<String>> {
        let now = self.footprint().await?;
        Ok(before
            .iter()
            .filter(|(key, old)| now.get(*key) != Some(old))
            .map(|(key, _)| key.clone())
            .collect())
    }

    pub async fn wait_running_pods(&self, count: usize) -> Result<()> {
        let waited = eventually("the release's pods", async || {
            let pods = self.ns.list("Pod", "").await?;
            Ok(pods.len() == count && pods.iter().all(|pod| pod["status"]["phase"] == "Running"))
        });
        waited.await.with_context(|| format!("there should be {count}"))
    }
}

fn as_new(mut object: Value) -> Value {
    for field in ["uid", "resourceVersion", "managedFields"] {
        object["metadata"][field].take();
    }
    object["status"].take();
    if object["kind"] == "Job" {
        // The API server writes the Job's own UID into these.
        object["spec"]["selector"].take();
        for label in ["controller-uid", "batch.kubernetes.io/controller-uid"] {
            if let Some(labels) = object["spec"]["template"]["metadata"]["labels"].as_object_mut() {
                labels.remove(label);
            }
        }
    }
    object
}

fn is_custom(object: &Value) -> bool {
    let api_version = text(&object["apiVersion"]);
    api_version.contains('.') && !api_version.starts_with("networking.k8s.io/")
}

fn kind(object: &Value) -> &str {
    text(&object["kind"])
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
