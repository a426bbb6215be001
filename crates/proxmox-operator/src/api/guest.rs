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
    /// Makes the guest an HA resource, so that Proxmox starts it on another of `nodes` when its own fails. `{}` is
    /// enough. Its disks and its user-data must be on shared storage.
    pub high_availability: Option<HighAvailability>,
    /// Migrates the guest when `nodeName` or `nodes` changes, and while its node is drained. A VM moves live, and a
    /// container restarts.
    pub allow_migration: Option<bool>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HighAvailability {
    /// How often Proxmox tries to start the guest again on the same node. Default: 1.
    #[schemars(range(min = 0, max = 10))]
    pub max_restart: Option<i64>,
    /// How often Proxmox then tries to start the guest on another node. Default: 1.
    #[schemars(range(min = 0, max = 10))]
    pub max_relocate: Option<i64>,
    /// Migrates the guest back to `nodeName` whenever that node is usable, whoever has moved it. A set's member returns
    /// to its own node. It needs `allowMigration`.
    pub failback: Option<bool>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollback {
    /// The snapshot's name in Proxmox.
    pub snapshot_name: String,
    /// The present time, such as `2030-01-31T12:00:00Z`. It identifies the request: one that is not later than the
    /// last, or that is older than this object, is not carried out. A time in the future is waited for.
    #[schemars(extend("format" = "date-time"))]
    pub requested_at: String,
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
