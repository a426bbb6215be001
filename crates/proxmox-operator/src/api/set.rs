//! The VirtualMachineSet kind.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::virtual_machine::Cloned;
use super::{ConnectionRef, GuestOptions, PciDevice, yes};

/// A number of identical VirtualMachines, named `<set>-0` and up. An edit reaches them one at a time.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "VirtualMachineSet",
    category = "proxmox",
    shortname = "vmset",
    status = "VirtualMachineSetStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Up", type_ = "integer", json_path = ".status.readyReplicas"),
    printcolumn(name = "Updated", type_ = "integer", json_path = ".status.updatedReplicas"),
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(oldSelf.connectionRef) || has(self.connectionRef)")
    .message("connectionRef cannot be removed once it is set"))]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSetSpec {
    /// The number of members, up to 1,000. Lowering it destroys the highest-numbered guests, unless they are protected.
    #[schemars(range(min = 0))]
    pub replicas: i64,
    /// How many members may be out of service while an edit is rolled out: a number, or a share such as `25%`.
    /// Default: 1.
    pub max_unavailable: Option<IntOrString>,
    /// How long a member must have been ready before the next is changed. Default: 0 if its guest agent answers, else 30.
    #[schemars(range(min = 0, max = 86400))]
    pub min_ready_seconds: Option<i64>,
    /// The node to create the guests on. Set this or `nodes`.
    pub node_name: Option<String>,
    /// The nodes to spread the guests over. A new member goes to the node with the fewest members, and among those to
    /// the one with the most free memory. Members leave a node that is taken off the list only with
    /// `allowMigration`.
    pub nodes: Option<Vec<String>>,
    /// Gives member N the Nth address, through cloud-init. The gateway is that of `template.cloudInitConfig.ipConfig`.
    pub address_range: Option<AddressRange>,
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    /// Leaves each guest as it is when its VirtualMachine is deleted. A member can also set this for itself.
    #[serde(default)]
    pub deletion_protection: bool,
    /// Starts a guest whenever it is found stopped. A new guest is started once either way.
    #[serde(default = "yes")]
    pub enable_auto_start: bool,
    /// The guest to clone, and each clone's hardware.
    pub template: Option<Cloned>,
    /// Devices of the host for the guests, in place of the template's.
    pub pci_devices: Option<PciPool>,
    /// Further Proxmox options by name, for each member.
    pub additional_config: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    pub options: GuestOptions,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AddressRange {
    /// The IPv4 address of member 0.
    pub start: String,
    /// The last address that the set may use.
    pub end: String,
    /// The network's prefix length, such as 24.
    #[schemars(range(min = 1, max = 32))]
    pub prefix_length: i64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct PciPool {
    /// `shared` gives each guest the whole list. `dedicated` gives guest N entry N, or none past the end.
    pub mode: PciMode,
    /// The devices to hand out.
    pub devices: Vec<PciDevice>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PciMode {
    Shared,
    Dedicated,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSetStatus {
    /// How many VirtualMachines the set has, those being deleted included.
    pub replicas: Option<i64>,
    /// How many of the wanted members are ready.
    pub ready_replicas: Option<i64>,
    /// How many of the wanted members have the current spec.
    pub updated_replicas: Option<i64>,
    /// The label selector of the VirtualMachines.
    pub selector: Option<String>,
}
