//! The VirtualMachineTemplate kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::virtual_machine::one;
use super::{CloudInit, ConnectionRef, Download, GuestStatus};

/// A Proxmox VM template, made from a cloud image.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "VirtualMachineTemplate",
    category = "proxmox",
    shortname = "vmt",
    status = "VirtualMachineTemplateStatus",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.node"),
    printcolumn(name = "ID", type_ = "integer", json_path = ".status.guest.id"),
    printcolumn(name = "Image", type_ = "string", json_path = ".spec.imageConfig.filename"),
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
pub struct VirtualMachineTemplateSpec {
    /// Required. The template's name in Proxmox.
    #[serde(default)]
    #[schemars(!default)]
    pub name: String,
    /// Required. The node to create the template on.
    #[serde(default)]
    #[schemars(!default)]
    pub node: String,
    /// The Proxmox cluster. Without it, the operator's PROXMOX_* variables are used.
    pub connection_ref: Option<ConnectionRef>,
    /// Leaves the template as it is when this object is deleted.
    #[serde(default)]
    pub deletion_protection: bool,
    /// Makes the template an HA resource, so that it can still be cloned when its node has failed. It also leaves a
    /// drained node, and returns to `node` when it can. `virtualMachineConfig.storage` must be shared.
    pub high_availability: Option<bool>,
    /// Required. The cloud image. Content `import` works with an API token; `iso` needs the login `root@pam`. It is
    /// used only at creation: another image needs another template.
    #[serde(default)]
    #[schemars(!default)]
    pub image_config: Download,
    /// The template's hardware.
    pub virtual_machine_config: Option<TemplateHardware>,
    /// Cloud-init settings, which clones inherit.
    pub cloud_init_config: Option<CloudInit>,
    /// Further Proxmox options by name. They override the other fields. An option that is removed from the map stays
    /// set.
    pub additional_config: Option<BTreeMap<String, String>>,
    /// The VMID to create the template with. Default: the lowest free one.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub vmid: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct TemplateHardware {
    /// CPU sockets.
    #[schemars(range(min = 1))]
    pub sockets: i64,
    /// CPU cores in each socket.
    #[schemars(range(min = 1))]
    pub cores: i64,
    /// Memory in MiB.
    #[schemars(range(min = 16))]
    pub memory: i64,
    /// The storage that the image is imported to.
    pub storage: String,
    /// The network device.
    pub network: TemplateNic,
}

impl Default for TemplateHardware {
    fn default() -> Self {
        Self {
            sockets: one(),
            cores: 2,
            memory: 2048,
            storage: "local-lvm".to_owned(),
            network: TemplateNic::default(),
        }
    }
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct TemplateNic {
    /// The emulated network card, such as `virtio`.
    pub model: String,
    /// The bridge that the device is on.
    pub bridge: String,
}

impl Default for TemplateNic {
    fn default() -> Self {
        Self { model: "virtio".to_owned(), bridge: "vmbr0".to_owned() }
    }
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineTemplateStatus {
    /// Never set; the Ready condition tells whether the template can be cloned.
    pub status: Option<String>,
    /// The template, as Proxmox last reported it.
    pub guest: Option<GuestStatus>,
    /// When `guest` was last written.
    #[schemars(extend("format" = "date-time"))]
    pub last_observed: Option<String>,
    /// The operator's record of the template. It is a copy of the annotation `proxmox.alperen.cloud/state`, which
    /// `kubectl replace` drops.
    pub record: Option<String>,
}
