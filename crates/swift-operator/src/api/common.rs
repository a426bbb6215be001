//! What several kinds share.

use k8s_openapi::api::core::v1::{Affinity, LocalObjectReference, Toleration};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct TopologyRef {
    /// The name of a Topology.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The Topology's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tls {
    /// A Secret whose key `tls-ca-bundle.pem` replaces the pods' CA bundle.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ca_bundle_secret_name: String,
}

// It is flattened into specs, whose descriptions a doc comment here would join.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodOptions {
    /// The taints that the pods tolerate.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "embedded_schema::<Vec<Toleration>>")]
    pub tolerations: Vec<Toleration>,
    /// Where the pods run. Without `podAntiAffinity` in it, they prefer different Nodes and zones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<Affinity>")]
    pub affinity: Option<Affinity>,
    /// The pods' PriorityClass.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub priority_class_name: String,
    /// The Secrets for pulling the pods' images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "embedded_schema::<Vec<LocalObjectReference>>")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
}

impl PodOptions {
    /// Fills each empty field from `parent`.
    pub fn inherit(&mut self, parent: &Self) {
        if self.tolerations.is_empty() {
            self.tolerations.clone_from(&parent.tolerations);
        }
        if self.affinity.is_none() {
            self.affinity.clone_from(&parent.affinity);
        }
        if self.priority_class_name.is_empty() {
            self.priority_class_name.clone_from(&parent.priority_class_name);
        }
        if self.image_pull_secrets.is_empty() {
            self.image_pull_secrets.clone_from(&parent.image_pull_secrets);
        }
    }
}

/// A part of a spec that was left out.
pub fn defaults<T: DeserializeOwned>() -> T {
    serde_json::from_str("{}").expect("every field has a default")
}

pub fn one() -> i32 {
    1
}

pub fn memcached() -> String {
    "memcached".to_owned()
}

pub fn ring_files() -> Vec<String> {
    vec!["swift-ring-files".to_owned()]
}
