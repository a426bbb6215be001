//! Parts that every kind of guest has.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// Its first IPv4 address, or `nil`.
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
