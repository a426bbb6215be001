//! The Volume kind.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A volume on the storage array.
#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Volume", category = "array", namespaced)]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
pub struct VolumeSpec {
    /// Required. The size in GiB. A volume can grow but not shrink.
    #[serde(default)]
    pub gibibytes: u32,
}
