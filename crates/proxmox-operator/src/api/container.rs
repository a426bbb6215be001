//! The Container kind.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::size::{self, Size};
use super::{ConnectionRef, GuestOptions, GuestStatus, PasswordFrom, Rollback, yes};

/// An LXC container on Proxmox VE, cloned from another container or created from an archive or an OCI image.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "Container",
    category = "proxmox",
    shortname = "lxc",
    status = "ContainerStatus",
    printcolumn(name = "Node", type_ = "string", json_path = ".status.status.node"),
    printcolumn(name = "ID", type_ = "integer", json_path = ".status.status.id"),
    printcolumn(name = "Cores", type_ = "integer", json_path = ".spec.template.cores"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".spec.template.memory"),
    printcolumn(name = "State", type_ = "string", json_path = ".status.status.state"),
    printcolumn(name = "Address", type_ = "string", json_path = ".status.status.IPAddress"),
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
    printcolumn(name = "Uptime", type_ = "string", json_path = ".status.status.uptime", priority = 1),
    printcolumn(name = "Last Observed", type_ = "date", json_path = ".status.lastObserved", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(oldSelf.connectionRef) || has(self.connectionRef)")
    .message("connectionRef cannot be removed once it is set"))]
#[x_kube(validation = Rule::new("has(self.nodeName) || has(self.nodes)").message("set nodeName or nodes"))]
#[x_kube(validation = Rule::new(
    "(has(self.template) ? [has(self.template.name) && self.template.name != '', has(self.template.archive), \
     has(self.template.image)].filter(given, given).size() : 0) in (has(self.vmid) ? [0, 1] : [1])"
).message("set exactly one of template.name, template.archive and template.image"))]
#[x_kube(validation = Rule::new(
    "!has(self.template) || !(has(self.template.image) || has(self.template.archive)) \
     || (has(self.template.disk) && size(self.template.disk) > 0)"
).message("template.disk is required with template.image or template.archive; its first entry is the root disk"))]
#[serde(rename_all = "camelCase")]
pub struct ContainerSpec {
    /// Required. The guest's hostname. An edit renames the guest.
    #[serde(default)]
    #[schemars(!default)]
    pub name: String,
    /// The node to create the guest on. Set this or `nodes`. An edit moves the guest only with `allowMigration`, and a
    /// guest that HA or a person has moved is not moved back.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub node_name: String,
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    /// Leaves the guest as it is when this object is deleted, and keeps a new image from replacing it.
    #[serde(default)]
    pub deletion_protection: bool,
    /// Starts the guest whenever it is found stopped. A new guest is started once either way.
    #[serde(default = "yes")]
    pub enable_auto_start: bool,
    /// What the guest is made from, and its hardware.
    pub template: Option<Template>,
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
#[serde(rename_all = "camelCase")]
pub struct Template {
    /// The hostname of a container template on the same node, of which the guest is a full clone. To clone an ordinary
    /// stopped container, list it in the annotation `proxmox.alperen.cloud/may-use`.
    pub name: Option<String>,
    /// An OCI image to create the guest from; needs Proxmox VE 9.1. A change gives the guest a new root disk.
    pub image: Option<Image>,
    /// A system archive on the node to create the guest from, such as `local:vztmpl/debian-13-standard.tar.zst`.
    /// It can also be the volume id of a container's backup, which is then restored to the storage of the first `disk`.
    pub archive: Option<String>,
    /// The number of CPU cores. A change needs no reboot. If omitted, the guest keeps what it has.
    #[schemars(range(min = 1))]
    pub cores: Option<i64>,
    /// Memory, as a number of MiB or a size such as `4Gi`. A change needs no reboot. If omitted, the guest keeps what
    /// it has.
    #[serde(default, deserialize_with = "size::optional_mib")]
    #[schemars(with = "Option<Size<16>>", !default)]
    pub memory: Option<i64>,
    /// The first entry is the root disk. Further disks go in `mountPoints`.
    pub disk: Option<Vec<Disk>>,
    /// Further disks. A disk that is removed from the list is detached, not erased, and is attached again if its path
    /// comes back.
    pub mount_points: Option<Vec<MountPoint>>,
    /// Network devices, from `net0` on. They keep their MAC addresses. Only a device that was once listed is ever
    /// removed.
    pub network: Option<Vec<Network>>,
    /// The addresses of the DNS servers. A change can need a reboot.
    pub dns_servers: Option<Vec<String>>,
    /// The DNS search domain. A change can need a reboot.
    pub dns_domain: Option<String>,
    /// Public SSH keys for root. They are used only when the guest is created, and not for a clone.
    pub ssh_keys: Option<Vec<String>>,
    /// Lets the guest run containers of its own, which recent systemd also needs. A change needs a reboot.
    pub nesting: Option<bool>,
    /// The command to run in place of the image's; needs Proxmox VE 9.1. A change needs a reboot.
    pub entrypoint: Option<String>,
    /// Environment variables for that command, in addition to the image's; needs Proxmox VE 9.1. A change needs a
    /// reboot. Proxmox shows the values to anyone who may audit the guest.
    pub env: Option<Vec<Variable>>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    /// The variable's name, made of letters, digits and `_`.
    pub name: String,
    /// The variable's value, as one line of text.
    pub value: Option<String>,
    /// Takes the value from a Secret, in place of `value`.
    pub value_from: Option<VariableSource>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VariableSource {
    /// A key of a Secret in the operator's namespace, or in that of a namespaced Container.
    pub secret_key_ref: PasswordFrom,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct MountPoint {
    /// Where the disk appears in the guest. It identifies the disk, so a new path is a new disk.
    pub path: String,
    /// The storage to create the disk on.
    pub storage: String,
    /// The size, as a number of GiB or a size such as `20G`. `G` and `Gi` both mean GiB. A disk can grow but not
    /// shrink.
    #[serde(deserialize_with = "size::gib")]
    #[schemars(with = "Size<1>")]
    pub size: i64,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct Image {
    /// An image with its tag, such as `nginx:alpine`.
    #[schemars(length(min = 1))]
    pub reference: String,
    /// A storage that holds container templates, to pull the image to.
    #[schemars(length(min = 1))]
    pub storage: String,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Disk {
    /// The storage to create the disk on. An existing disk is never moved.
    pub storage: Option<String>,
    /// The size, as a number of GiB or a size such as `20G`. `G` and `Gi` both mean GiB. A disk can grow but not
    /// shrink.
    #[serde(default, deserialize_with = "size::optional_gib")]
    #[schemars(with = "Option<Size<1>>", !default)]
    pub size: Option<i64>,
    /// Has no effect on a container.
    pub r#type: Option<String>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Network {
    /// The bridge that the device is on.
    pub bridge: Option<String>,
    /// `dhcp`, `manual` or an IPv4 address with its prefix length, such as `192.0.2.7/24`. A new device uses DHCP.
    pub ip: Option<String>,
    /// The IPv4 gateway.
    pub gateway: Option<String>,
    /// The VLAN tag, or 0 for none.
    #[schemars(range(min = 0, max = 4094))]
    pub vlan: Option<i64>,
    /// The largest packet in bytes.
    #[schemars(range(min = 576, max = 65_520))]
    pub mtu: Option<i64>,
    /// Has no effect on a container.
    pub model: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerStatus {
    /// The guest, as Proxmox last reported it.
    pub status: Option<GuestStatus>,
    /// When `status` was last written. While nothing changes, that happens at most every ten minutes.
    #[schemars(extend("format" = "date-time"))]
    pub last_observed: Option<String>,
    /// The operator's record of the guest. It is a copy of the annotation `proxmox.alperen.cloud/state`, which `kubectl
    /// replace` drops.
    pub record: Option<String>,
    /// The image that the guest was created from.
    pub applied_image_reference: Option<String>,
    /// The storage that the image was pulled to.
    pub applied_image_storage: Option<String>,
}
