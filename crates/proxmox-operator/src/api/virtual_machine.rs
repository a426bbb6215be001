//! The VirtualMachine kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use reconcile_core::ReportedStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::{self, Size};
use super::{CloudInit, ConnectionRef, GuestOptions, GuestStatus, Rollback, yes};

/// A QEMU virtual machine on Proxmox VE, cloned from a template or built from scratch.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "VirtualMachine",
    category = "proxmox",
    shortname = "vm",
    status = "VirtualMachineStatus",
    printcolumn(name = "Node", type_ = "string", json_path = ".status.status.node"),
    printcolumn(name = "ID", type_ = "integer", json_path = ".status.status.id"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.status.state"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.status.IPAddress"),
    printcolumn(name = "Uptime", type_ = "string", json_path = ".status.status.uptime", priority = 1),
    printcolumn(name = "OS", type_ = "string", json_path = ".status.status.OSInfo", priority = 1),
    printcolumn(name = "Last Observed", type_ = "date", json_path = ".status.lastObserved", priority = 1),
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
#[x_kube(validation = Rule::new("has(self.nodeName) || has(self.nodes)").message("set nodeName or nodes"))]
#[x_kube(validation = Rule::new("has(self.template) != has(self.vmSpec)").message("set exactly one of template and vmSpec"))]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSpec {
    /// Required. The guest's name in Proxmox. An edit renames the guest.
    #[serde(default)]
    #[schemars(!default)]
    pub name: String,
    /// The node to create the guest on. Set this or `nodes`. An edit moves the guest only with `allowMigration`, and a
    /// guest that HA or a person has moved is not moved back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    /// Leaves the guest as it is when this object is deleted.
    // A set that sent `false` would own the field, and undo the protection of a single member.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("default" = false))]
    pub deletion_protection: bool,
    /// Starts the guest whenever it is found stopped. A new guest is started once either way.
    #[serde(default = "yes")]
    pub enable_auto_start: bool,
    /// The guest to clone, and the clone's hardware.
    pub template: Option<Cloned>,
    /// The hardware of a guest that is built from scratch.
    pub vm_spec: Option<Scratch>,
    /// Further Proxmox options by name. They override the other fields. An option that is removed from the map goes
    /// back to its earlier value.
    pub additional_config: Option<BTreeMap<String, String>>,
    /// The VMID to create the guest with. Default: the lowest free one.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: Option<i64>,
    /// The nodes that the guest may run on. Without `nodeName`, it is created on the one with the most free memory.
    /// HA and draining move it only among these.
    pub nodes: Option<Vec<String>>,
    /// Stops the guest, rolls it back to a snapshot and starts it again, once for each `requestedAt`. All that it has
    /// written since the snapshot is lost.
    pub rollback: Option<Rollback>,
    #[serde(flatten)]
    pub options: GuestOptions,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct Cloned {
    /// The name of a template on any node. To clone an ordinary VM on the same node, list it in the annotation
    /// `proxmox.alperen.cloud/may-use`.
    pub name: Option<String>,
    /// A `Full` clone (the default) copies the disks. A `Linked` clone is ready at once, and needs its template for as
    /// long as it exists.
    #[serde(rename = "cloneMode")]
    pub clone_mode: Option<CloneMode>,
    /// When `name` changes, restarts the guest on a new root disk from that template. Its other disks stay, and the old
    /// root disk is kept detached until the next replacement. A set does this to one member at a time.
    #[serde(rename = "replaceOnChange")]
    pub replace_on_change: Option<bool>,
    /// The volume id of a backup to create the guest from, in place of a clone. It is used only while there is no
    /// guest. Not for a set.
    pub backup: Option<String>,
    /// The number of CPU sockets. A change needs a reboot. If omitted, the guest keeps what it has.
    #[schemars(range(min = 1))]
    pub socket: Option<i64>,
    #[serde(flatten)]
    pub hardware: Hardware,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum CloneMode {
    Full,
    Linked,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scratch {
    /// The number of CPU sockets. A change needs a reboot.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub socket: i64,
    /// The installation medium. It is attached at creation and left alone afterwards.
    pub os_image: Option<OsImage>,
    #[serde(flatten)]
    pub hardware: Hardware,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hardware {
    /// The number of CPU cores in each socket. A change needs a reboot. If omitted, the guest keeps what it has.
    #[schemars(range(min = 1))]
    pub cores: Option<i64>,
    /// Memory, as a number of MiB or a size such as `4Gi`. A change needs a reboot. If omitted, the guest keeps what it
    /// has.
    #[serde(default, deserialize_with = "size::optional_mib")]
    #[schemars(with = "Option<Size<16>>", !default)]
    pub memory: Option<i64>,
    /// The disks. A disk that is removed from the list is detached, not erased. An empty list changes no disk.
    pub disk: Option<Vec<Disk>>,
    /// Network devices, from `net0` on. They keep their MAC address and firewall flag. A device that is removed from
    /// the list is removed from the guest.
    pub network: Option<Vec<Nic>>,
    /// PCI devices of the host, from `hostpci0` on. A device that is removed from the list is removed from the guest.
    pub pci_devices: Option<Vec<PciDevice>>,
    /// Cloud-init settings. The guest sees a change at its next start. A guest without a cloud-init drive is given one.
    pub cloud_init_config: Option<CloudInit>,
    /// The emulated processor, such as `host` or `x86-64-v2-AES`.
    pub cpu_type: Option<String>,
    /// The machine type, such as `q35`.
    pub machine: Option<String>,
    /// Whether Proxmox talks to a QEMU guest agent. Status shows the address and the operating system only with an
    /// agent.
    pub agent: Option<bool>,
    /// Boots with UEFI, and gives the guest a disk for the UEFI variables if it has none.
    pub uefi: Option<Uefi>,
    /// Gives the guest a TPM 2.0 if it has none.
    pub tpm: Option<Tpm>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Uefi {
    /// The storage to create the disk for the UEFI variables on.
    pub storage: String,
    /// Enrols the usual keys when that disk is created, which turns Secure Boot on.
    pub secure_boot: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Tpm {
    /// The storage to create the disk for the TPM's state on.
    pub storage: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Disk {
    /// The slot, such as `scsi0`.
    pub device: String,
    /// The storage to create the disk on. An existing disk is never moved.
    pub storage: String,
    /// The size, as a number of GiB or a size such as `20G`. `G` and `Gi` both mean GiB. A disk can grow but not
    /// shrink.
    #[serde(deserialize_with = "size::gib")]
    #[schemars(with = "Size<1>")]
    pub size: i64,
    /// The disk's format, which is used when the disk is created or cloned. An existing disk is never converted.
    #[schemars(extend("enum" = ["raw", "qcow2", "vmdk"]))]
    pub format: Option<String>,
    /// Passes the guest's TRIM commands on, so that thin storage gets its space back.
    pub discard: Option<bool>,
    /// Presents the disk as a solid-state disk. Not for `virtio` slots.
    pub ssd: Option<bool>,
    /// Gives the disk an I/O thread of its own. Only for `scsi` and `virtio` slots.
    pub iothread: Option<bool>,
    /// Whether backups include the disk. By default they do.
    pub backup: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Nic {
    /// The emulated network card, such as `virtio`.
    pub model: String,
    /// The bridge that the device is on.
    pub bridge: String,
    /// The VLAN tag, or 0 for none.
    #[schemars(range(min = 0, max = 4094))]
    pub vlan: Option<i64>,
    /// The largest packet in bytes.
    #[schemars(range(min = 576, max = 65_520))]
    pub mtu: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct PciDevice {
    /// `raw` takes a PCI address and needs the login root@pam; `mapped` takes the name of a resource mapping.
    pub r#type: PciKind,
    /// The PCI address, or the name of the resource mapping.
    #[serde(rename = "deviceID")]
    pub device_id: Option<String>,
    /// Presents the device as PCI Express, which needs the machine type `q35`.
    #[serde(default)]
    pub pcie: bool,
    /// Makes the device the guest's display.
    #[serde(default, rename = "primaryGPU")]
    pub primary_gpu: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PciKind {
    Raw,
    Mapped,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct OsImage {
    /// The slot, such as `ide2`.
    pub name: Option<String>,
    /// The volume, such as `local:iso/debian.iso`.
    pub value: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineStatus {
    /// The guest, as Proxmox last reported it.
    pub status: Option<GuestStatus>,
    /// When `status` was last written. While nothing changes, that happens at most every ten minutes.
    #[schemars(extend("format" = "date-time"))]
    pub last_observed: Option<String>,
    /// The operator's record of the guest. It is a copy of the annotation `proxmox.alperen.cloud/state`, which `kubectl
    /// replace` drops.
    pub record: Option<String>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

impl VirtualMachineSpec {
    /// The hardware, the sockets and the field that they are in.
    pub fn hardware(&self) -> Option<(&Hardware, Option<i64>, &'static str)> {
        match (&self.template, &self.vm_spec) {
            (Some(cloned), None) => Some((&cloned.hardware, cloned.socket, "spec.template")),
            (None, Some(scratch)) => Some((&scratch.hardware, Some(scratch.socket), "spec.vmSpec")),
            _ => None,
        }
    }
}

pub(super) fn one() -> i64 {
    1
}
