//! CloudStackMachine.

use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

#[derive(Clone, CustomResource, Debug, Default, Deserialize, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackMachine")]
#[kube(namespaced, schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    #[serde(rename = "instanceID")]
    pub instance_id: String,
    pub failure_domain_name: String,
}

impl CloudStackMachine {
    /// The label counts whatever its value, which is normally empty.
    pub fn is_control_plane(&self) -> bool {
        self.labels().contains_key("cluster.x-k8s.io/control-plane")
    }
}
