//! CloudStackCluster and its template.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::common::{Endpoint, Initialization, TemplateMetadata, any_shape};
use super::failure_domain::FailureDomainSpec;

/// A copy of the entry's ID, because `clusterctl move` and restores from backup drop status.
const ENTRY_ID: &str = "cloudstack-operator/entry-id";
const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";

/// The zones, networks and API endpoint of one Cluster API cluster.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackCluster")]
#[kube(namespaced, status = "ClusterStatus")]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.controlPlaneEndpoint.host"))]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterSpec {
    /// Lists the cluster in the CloudStack Kubernetes Service.
    #[serde(rename = "syncWithACS")]
    pub sync_with_acs: bool,
    /// Where the cluster's API is reached. On an isolated network, a missing host is filled in.
    pub control_plane_endpoint: Endpoint,
    /// The zones and networks in which machines can be made.
    #[schemars(length(max = 100))]
    pub failure_domains: Vec<FailureDomainSpec>,
    /// The load balancer that serves the endpoint on an isolated network.
    pub api_server_load_balancer: LoadBalancer,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LoadBalancer {
    /// If false, the provider makes no load balancer and you serve the endpoint yourself, as on a shared network.
    /// Default: true.
    pub enabled: Option<bool>,
    /// Further TCP ports that lead to the same ports of the control-plane machines.
    #[schemars(length(max = 50), inner(range(min = 1, max = 65535)))]
    pub additional_ports: Vec<i32>,
    /// The IPv4 ranges that may connect, in addition to the cluster's own machines. Include the management cluster. If
    /// the list is empty, anyone may connect.
    #[serde(rename = "allowedCIDRs")]
    #[schemars(length(max = 50))]
    pub allowed_cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// Whether zones, networks and endpoint have been set up. Once true, it stays true.
    pub ready: bool,
    /// The same as `ready`, in the form that Cluster API 1.11 and later read.
    pub initialization: Initialization,
    /// The failure domains: a list for Cluster API 1.11 and later, and a map for earlier versions.
    #[schemars(schema_with = "any_shape")]
    pub failure_domains: Value,
    /// The ID of the cluster's entry in the CloudStack Kubernetes Service.
    cloud_stack_cluster_id: String,
}

/// What a ClusterClass makes its CloudStackClusters from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1beta3",
    kind = "CloudStackClusterTemplate",
    namespaced
)]
pub struct ClusterTemplateSpec {
    /// The CloudStackCluster to make.
    template: ClusterTemplate,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
struct ClusterTemplate {
    /// The labels and annotations of each CloudStackCluster.
    metadata: TemplateMetadata,
    /// The spec of each CloudStackCluster.
    spec: ClusterSpec,
}

impl CloudStackCluster {
    /// Whether the cluster's zones, networks and endpoint have been set up.
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready)
    }

    /// Whether status says so in the words of both contracts.
    pub fn has_been_reported_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready && status.initialization.provisioned)
    }

    /// Whether another program sets up its zones, networks and endpoint.
    pub fn is_managed_elsewhere(&self) -> bool {
        self.annotations().contains_key(MANAGED_BY)
    }

    /// The failure domain of this name in the spec.
    pub fn listed(&self, name: &str) -> Option<&FailureDomainSpec> {
        self.spec.failure_domains.iter().find(|domain| domain.name == name)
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
