//! What several kinds share.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct TopologyRef {
    /// The name of a Topology.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// Its namespace.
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

/// The part of a status that the runtime writes, for another kind's controller to read.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reported {
    pub observed_generation: Option<i64>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    pub reason: String,
    pub message: String,
}

impl Reported {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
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
