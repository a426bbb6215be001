//! CloudStackAffinityGroup.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::ReadyStatus;

/// A group whose VMs CloudStack keeps on one host, or on different hosts.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackAffinityGroup")]
#[kube(namespaced, status = "ReadyStatus")]
#[kube(printcolumn(name = "Type", type_ = "string", json_path = ".spec.type"))]
#[serde(default, rename_all = "camelCase")]
pub struct AffinityGroupSpec {
    /// The group's name.
    pub name: String,
    /// The group's UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// `host affinity` or `host anti-affinity`.
    #[serde(rename = "type")]
    pub kind: String,
    /// The failure domain whose credentials are used.
    pub failure_domain_name: String,
}
