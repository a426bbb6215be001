//! Kinds that no controller acts on. Their CRDs remain, so that the objects which CAPC left can be read and collected.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::ReadyStatus;
use super::failure_domain::Zone;

/// Has no effect. CAPC makes one for each machine.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta3",
    kind = "CloudStackMachineStateChecker"
)]
#[kube(namespaced, status = "ReadyStatus")]
#[serde(default)]
pub struct StateCheckerSpec {
    /// The VM's UUID.
    #[serde(rename = "instanceID")]
    instance_id: String,
}

/// Has no effect. Failure domains have replaced it.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta1", kind = "CloudStackZone")]
#[kube(namespaced, status = "ReadyStatus")]
pub struct ZoneSpec {
    #[serde(flatten)]
    zone: Zone,
}
