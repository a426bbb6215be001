//! Parts that every kind of guest has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Settings of containers and virtual machines alike.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestOptions {
    /// The VMIDs to choose from when the guest is created.
    pub vmid_range: Option<VmidRange>,
    /// Keeps the guest Running or Stopped, whatever `enableAutoStart` says.
    pub power_state: Option<PowerState>,
    /// What happens to a change that needs a reboot. `Automatic` (the default) reboots the guest, and leaves the change
    /// pending if the guest does not shut down in time. `Force` cuts its power in that case. `Manual` never reboots.
    pub reboot_policy: Option<RebootPolicy>,
    /// How long the guest may take to shut down. Default: the `down` value of its Proxmox option `startup`, or else 60.
    #[schemars(range(min = 1, max = 86_400))]
    pub shutdown_timeout_seconds: Option<i64>,
    /// Proxmox tags to put on the guest. Tags that others have put on it stay.
    pub tags: Option<Vec<String>>,
    /// The resource pool to create the guest in. It is used only at creation. Default: the pool that the connection is
    /// limited to, if any.
    pub pool: Option<String>,
    /// Whether Proxmox starts the guest when its node boots.
    pub start_on_boot: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct VmidRange {
    /// The lowest VMID.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub start: i64,
    /// The highest VMID.
    #[schemars(range(min = 100, max = 999_999_999))]
    pub end: i64,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum PowerState {
    Running,
    Stopped,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum RebootPolicy {
    Automatic,
    Manual,
    Force,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct ConnectionRef {
    /// The name of a ProxmoxConnection.
    #[serde(default)]
    pub name: String,
}

// The earliest CRD requires all six fields, so each is an option that is always set: a field that is missing from
// the stored status then differs from the new one, and is written.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct GuestStatus {
    /// `running`, `stopped` or `unknown`.
    pub state: Option<String>,
    /// The node that the guest is on now.
    pub node: Option<String>,
    /// How long it had been running at `lastObserved`, such as `1d2h3m4s`.
    pub uptime: Option<String>,
    /// Its VMID.
    pub id: Option<i64>,
    /// The IPv4 address of its first network device that has one, or `nil`.
    #[serde(rename = "IPAddress")]
    pub ip_address: Option<String>,
    /// Its operating system.
    #[serde(rename = "OSInfo")]
    pub os_info: Option<String>,
}

impl GuestStatus {
    /// kubemox writes 0 when it has found no guest.
    pub fn vmid(&self) -> Option<u32> {
        self.id?.try_into().ok().filter(|vmid| *vmid >= 100)
    }
}
