//! Clusters and Machines, in whichever API version the server prefers.
//!
//! Cluster API has the conditions of v1beta2 since v1.9, and in v1beta1 keeps them under `status.v1beta2`. Before
//! that it has `TopologyReconciled` and `Ready` alone.

use anyhow::{Context, Result};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::variables::items;

/// The API of one of Cluster API's kinds, in the namespace and the API version that the Cluster was read in.
pub fn api(client: Client, cluster: &DynamicObject, kind: &str) -> Result<Api<DynamicObject>> {
    let types = cluster.types.as_ref().context("The Cluster has no apiVersion")?;
    let kind = GroupVersionKind { kind: kind.to_owned(), ..GroupVersionKind::try_from(types)? };
    Ok(Api::namespaced_with(client, &cluster.namespace().unwrap_or_default(), &ApiResource::from_gvk(&kind)))
}

/// The newest form of status that the object has.
pub fn status(object: &DynamicObject) -> &Value {
    let whole = &object.data["status"];
    if whole["v1beta2"].is_object() { &whole["v1beta2"] } else { whole }
}

#[derive(Clone, Copy)]
pub struct Conditions<'a>(&'a Value);

impl<'a> Conditions<'a> {
    pub fn of(object: &'a DynamicObject) -> Self {
        Self(&status(object)["conditions"])
    }

    pub fn is_empty(self) -> bool {
        items(self.0).next().is_none()
    }

    pub fn find(self, kind: &str) -> Option<&'a Value> {
        items(self.0).find(|condition| condition["type"] == kind)
    }

    pub fn has(self, kind: &str, status: &str) -> bool {
        self.find(kind).is_some_and(|condition| condition["status"] == status)
    }

    /// What the condition says, if it is there and does not have the status `wanted`.
    pub fn unless(self, kind: &str, wanted: &str) -> Option<String> {
        let condition = self.find(kind).filter(|condition| condition["status"] != wanted)?;
        let text = |field: &str| condition[field].as_str().unwrap_or_default();
        let detail = if text("message").is_empty() { text("reason") } else { text("message") };
        Some(format!("{kind} is {}: {}", text("status"), Vec::from_iter(detail.split_whitespace()).join(" ")))
    }
}
