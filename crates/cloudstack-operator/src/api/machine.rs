//! CloudStackMachine and its template.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{NodeAddress, ObjectReference};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, ResourceExt};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Identifier, Initialization, TemplateMetadata};

/// The VM of one Cluster API Machine.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackMachine")]
#[kube(namespaced, status = "MachineStatus", shortname = "csm")]
#[kube(printcolumn(name = "InstanceState", type_ = "string", json_path = ".status.instanceState"))]
#[kube(printcolumn(name = "ProviderID", type_ = "string", json_path = ".spec.providerID"))]
#[serde(default, rename_all = "camelCase")]
pub struct MachineSpec {
    /// The compute offering.
    pub offering: Identifier,
    /// The template to boot.
    pub template: Identifier,
    /// A data disk that is made and destroyed with the VM.
    pub disk_offering: DiskOffering,
    /// The name of an SSH key pair in CloudStack.
    pub ssh_key: String,
    /// Settings of the VM, such as `cpuNumber` and `memory` for a custom offering.
    pub details: BTreeMap<String, String>,
    /// The VM's network interfaces, if it needs several or a fixed address. The first must be on the failure domain's
    /// network.
    #[schemars(length(max = 32))]
    pub networks: Vec<Nic>,
    /// `pro` keeps the machines of one control plane or MachineSet on the same host, and `anti` on different
    /// hosts. Default: `no`.
    pub affinity: String,
    /// The UUIDs of affinity groups of your own, in place of `affinity`.
    #[serde(rename = "affinityGroupIDs")]
    pub affinity_group_ids: Vec<String>,
    /// The CloudStackAffinityGroup that was made for `affinity`. The provider sets it.
    #[schemars(schema_with = "embedded_schema::<ObjectReference>")]
    pub cloudstack_affinity_ref: Option<ObjectReference>,
    /// Sends the bootstrap data without gzip, as Ignition needs.
    pub uncompressed_user_data: bool,
    /// The failure domain to make the VM in. Default: the Machine's, or else one of the cluster's.
    pub failure_domain_name: String,
    /// The VM's UUID. The provider sets it.
    #[serde(rename = "instanceID")]
    pub instance_id: String,
    /// The ID by which Cluster API finds the Node. The provider sets it once the VM has run.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Has no effect.
    pub id: String,
    /// Has no effect: the VM is named after this object.
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskOffering {
    #[serde(flatten)]
    pub offering: Identifier,
    /// The disk's size in GB. A custom offering requires it, and any other offering forbids it.
    #[serde(rename = "customSizeInGB")]
    #[schemars(range(min = 0))]
    pub custom_size_in_gb: i64,
    /// Where to mount the disk. The provider only stores this; your cloud-init must mount the disk.
    mount_path: String,
    /// The disk's device in the VM. The provider only stores this, for your cloud-init.
    device: String,
    /// The disk's filesystem. The provider only stores this, for your cloud-init.
    filesystem: String,
    /// The filesystem's label. The provider only stores this, for your cloud-init.
    label: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Nic {
    #[serde(flatten)]
    pub network: Identifier,
    /// A fixed address in that network.
    pub ip: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineStatus {
    /// Whether the VM has run. Once true, it stays true; the condition `Ready` gives the current state.
    pub ready: bool,
    /// The same as `ready`, in the form that Cluster API 1.11 and later read.
    pub initialization: Initialization,
    /// The address of each NIC.
    pub addresses: Vec<NodeAddress>,
    /// The failure domain that the VM is in.
    pub failure_domain: String,
    /// The VM's UUID. The spec gets it back from here after a `kubectl replace`.
    #[serde(rename = "instanceID")]
    pub instance_id: String,
    /// The VM's state as CloudStack reports it, such as `Running`.
    pub instance_state: String,
    /// When that state was first seen.
    pub instance_state_last_updated: Option<Time>,
    /// Written only by CAPC.
    status: String,
    /// Written only by CAPC.
    reason: String,
}

/// What Cluster API makes CloudStackMachines from.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackMachineTemplate")]
#[kube(namespaced, status = "MachineTemplateStatus")]
pub struct MachineTemplateSpec {
    /// The CloudStackMachine to make.
    pub template: MachineTemplate,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct MachineTemplate {
    /// The labels and annotations of each CloudStackMachine.
    #[serde(default)]
    metadata: TemplateMetadata,
    /// The spec of each CloudStackMachine.
    pub spec: MachineSpec,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineTemplateStatus {
    /// The processors and memory of a machine, for the cluster autoscaler to scale up from zero.
    pub capacity: BTreeMap<String, Quantity>,
    /// What else the autoscaler needs to know about such a Node.
    pub node_info: Option<NodeInfo>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeInfo {
    /// `amd64` or `arm64`.
    pub architecture: String,
    /// `linux` or `windows`.
    pub operating_system: String,
}

impl CloudStackMachine {
    /// The label counts whatever its value, which is normally empty.
    pub fn is_control_plane(&self) -> bool {
        self.labels().contains_key("cluster.x-k8s.io/control-plane")
    }

    /// The name of its CloudStackAffinityGroup.
    pub fn affinity_group(&self) -> Option<&str> {
        self.spec.cloudstack_affinity_ref.as_ref()?.name.as_deref()
    }
}
