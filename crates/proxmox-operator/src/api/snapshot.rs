//! The VirtualMachineSnapshot kind.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ConnectionRef;

/// One snapshot of the disks of a VirtualMachine or a Container. Deleting this object leaves the snapshot in Proxmox.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "VirtualMachineSnapshot",
    category = "proxmox",
    namespaced,
    status = "VirtualMachineSnapshotStatus",
    printcolumn(name = "VM", type_ = "string", json_path = ".spec.virtualMachineName"),
    printcolumn(name = "Container", type_ = "string", json_path = ".spec.containerName"),
    printcolumn(name = "Snapshot", type_ = "string", json_path = ".status.snapshotName"),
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
pub struct VirtualMachineSnapshotSpec {
    /// The name of a VirtualMachine object. Set this or `containerName`.
    pub virtual_machine_name: Option<String>,
    /// The name of a Container object.
    pub container_name: Option<String>,
    /// The namespace of the VirtualMachine or Container, if that kind is namespaced. Default: this object's.
    pub guest_namespace: Option<String>,
    /// The snapshot's name in Proxmox: 2 to 40 letters, digits, `_` and `-`, starting with a letter. An existing
    /// snapshot of this name counts as success. Default: `snapshot_<creation time>`.
    pub snapshot_name: Option<String>,
    /// If set, it must name the guest's own connection, which is always the one that is used.
    pub connection_ref: Option<ConnectionRef>,
    /// Has no effect. kubemox stored the time of the snapshot here.
    #[schemars(extend("format" = "date-time"))]
    pub timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSnapshotStatus {
    /// `Created` once the snapshot has been taken, and `Removed` once its policy has removed it.
    pub status: Option<String>,
    /// The snapshot's name in Proxmox.
    pub snapshot_name: Option<String>,
    /// Why the last attempt failed.
    pub error_message: Option<String>,
}

/// The kinds that a snapshot can be taken of.
#[derive(Clone, Copy, Debug, Deserialize, Eq, JsonSchema, Ord, PartialEq, PartialOrd, Serialize)]
pub enum GuestObjectKind {
    VirtualMachine,
    Container,
}

impl VirtualMachineSnapshotSpec {
    pub fn guest_kind(&self) -> GuestObjectKind {
        match self.container_name.as_deref() {
            None | Some("") => GuestObjectKind::VirtualMachine,
            Some(_) => GuestObjectKind::Container,
        }
    }

    pub fn guest_name(&self) -> &str {
        let name = match self.guest_kind() {
            GuestObjectKind::VirtualMachine => &self.virtual_machine_name,
            GuestObjectKind::Container => &self.container_name,
        };
        name.as_deref().unwrap_or_default()
    }
}

impl VirtualMachineSnapshot {
    pub fn phase(&self) -> Option<&str> {
        self.status.as_ref()?.status.as_deref()
    }
}
