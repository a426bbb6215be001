//! Whether and how a guest runs.

use serde::Deserialize;

use super::loose;

/// A guest as it is running, or would be.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Power {
    #[serde(default)]
    pub status: String,
    /// What a VM's QEMU process is doing, which can be `paused` or `io-error` while `status` is `running`.
    #[serde(default, deserialize_with = "loose::text")]
    qmpstatus: Option<String>,
    #[serde(default, deserialize_with = "loose::text")]
    pub name: Option<String>,
    #[serde(default, alias = "maxcpu", deserialize_with = "loose::number")]
    pub cpus: Option<u64>,
    #[serde(default, deserialize_with = "loose::number")]
    pub maxmem: Option<u64>,
    /// In seconds.
    #[serde(default, deserialize_with = "loose::number")]
    pub uptime: Option<u64>,
    #[serde(default)]
    ha: HighAvailability,
    /// The cluster's list has this in place of `ha`.
    #[serde(default, deserialize_with = "loose::text")]
    hastate: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct HighAvailability {
    #[serde(default, deserialize_with = "loose::flag")]
    managed: bool,
    #[serde(default, deserialize_with = "loose::text")]
    state: Option<String>,
}

impl Power {
    /// Whether it has a process, even a halted one.
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    /// As the cluster's list shows it.
    pub fn state(&self) -> &str {
        self.qmpstatus.as_deref().unwrap_or(&self.status)
    }

    /// The state of a VM that has a process and executes nothing.
    pub fn halted(&self) -> Option<&str> {
        Some(self.state()).filter(|state| self.is_running() && *state != "running")
    }

    pub fn is_ha_managed(&self) -> bool {
        self.ha.managed
    }

    /// Such as `started`, `request_stop` or `error`.
    pub fn ha_state(&self) -> Option<&str> {
        self.ha.state.as_deref().or(self.hastate.as_deref())
    }

    /// Whether the HA manager is taking it to another node.
    pub fn is_moved_by_ha(&self) -> bool {
        matches!(
            self.ha_state(),
            Some("migrate" | "relocate" | "fence" | "recovery" | "request_start_balance")
        )
    }
}
