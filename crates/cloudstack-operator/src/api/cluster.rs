//! CloudStackCluster.

use kube::{CustomResource, ResourceExt};
use serde::{Deserialize, Serialize};

use super::FailureDomainSpec;

/// A copy of the entry's ID, because `clusterctl move` and restores from backup drop status.
const ENTRY_ID: &str = "cloudstack-operator/entry-id";

#[derive(Clone, CustomResource, Debug, Default, Deserialize, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackCluster")]
#[kube(namespaced, status = "ClusterStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    #[serde(rename = "syncWithACS")]
    pub sync_with_acs: bool,
    pub control_plane_endpoint: ControlPlaneEndpoint,
    pub failure_domains: Vec<FailureDomainSpec>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct ControlPlaneEndpoint {
    pub host: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    ready: bool,
    cloud_stack_cluster_id: String,
}

impl CloudStackCluster {
    /// Whether CAPC has set up the cluster's zones, networks and endpoint.
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready)
    }

    /// The entry's ID as last recorded. It may be stale, or not ours.
    pub fn entry_id(&self) -> Option<&str> {
        self.recorded_ids().into_iter().find(|id| !id.is_empty())
    }

    /// Whether status and annotation both hold `id`.
    pub fn has_recorded(&self, id: &str) -> bool {
        self.recorded_ids() == [id, id]
    }

    /// Records the entry's ID, or that there is none. It never starts a status, which would need `ready`.
    pub fn record_entry(&mut self, id: Option<&str>) {
        if let Some(status) = &mut self.status {
            status.cloud_stack_cluster_id = id.unwrap_or_default().to_owned();
        }
        self.annotate(ENTRY_ID, id);
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    /// Sets or removes an annotation.
    pub fn annotate(&mut self, name: &str, value: Option<&str>) {
        match (value, &mut self.metadata.annotations) {
            (Some(value), all) => all.get_or_insert_default().insert(name.to_owned(), value.to_owned()),
            (None, all) => all.as_mut().and_then(|all| all.remove(name)),
        };
    }

    fn recorded_ids(&self) -> [&str; 2] {
        let in_status = self.status.as_ref().map(|status| &status.cloud_stack_cluster_id);
        [in_status, self.annotations().get(ENTRY_ID)].map(|id| id.map_or("", String::as_str))
    }
}
