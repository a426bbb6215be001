//! Fields that several kinds have.

use std::collections::BTreeMap;

use reconcile_core::ReportedStatus;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::cloudstack::Reference;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct Endpoint {
    /// An IP address or a host name.
    pub host: String,
    /// The TCP port. Default: 6443.
    pub port: i32,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Initialization {
    /// Whether the object has been set up. Once true, it stays true.
    pub provisioned: bool,
}

/// Something in CloudStack. If both fields are given, they must agree.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Identifier {
    /// Its UUID in CloudStack. If `name` is given too, they must agree.
    pub id: String,
    /// Its name in CloudStack.
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct TemplateMetadata {
    /// Labels to copy.
    labels: BTreeMap<String, String>,
    /// Annotations to copy.
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct ReadyStatus {
    /// Whether the object has been set up. Once true, it stays true; the condition `Ready` gives the current state.
    pub ready: bool,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

impl Endpoint {
    pub fn port_or_default(&self) -> i32 {
        if self.port == 0 { 6443 } else { self.port }
    }
}

impl Identifier {
    pub fn is_empty(&self) -> bool {
        self.id.is_empty() && self.name.is_empty()
    }

    pub fn reference<'a>(&'a self, field: &'a str) -> Reference<'a> {
        Reference { id: &self.id, name: &self.name, field }
    }
}

pub fn any_shape(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}
