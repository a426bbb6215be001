//! kubemox's own switch, the annotation `proxmox.alperen.cloud/reconcile-mode`.

use kube::ResourceExt;
use reconcile_core::Mode;

/// kubemox reads the first; its manual gives the second.
const ANNOTATIONS: [&str; 2] =
    ["proxmox.alperen.cloud/reconcile-mode", "proxmox.alperen.cloud/reconciliation-mode"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Policy {
    Reconcile,
    /// Creates and starts a missing guest, and never changes or destroys one.
    EnsureExists,
    /// Only keeps status up to date.
    WatchOnly,
    DryRun,
    Disable,
}

impl Policy {
    pub fn of(object: &impl ResourceExt) -> Result<Self, String> {
        let Some((annotation, value)) =
            ANNOTATIONS.iter().find_map(|name| Some((name, object.annotations().get(*name)?)))
        else {
            return Ok(Self::Reconcile);
        };
        match value.as_str() {
            "Reconcile" => Ok(Self::Reconcile),
            "EnsureExists" => Ok(Self::EnsureExists),
            "WatchOnly" => Ok(Self::WatchOnly),
            "DryRun" => Ok(Self::DryRun),
            "Disable" => Ok(Self::Disable),
            _ => Err(format!(
                "Annotation {annotation} is {value:?}; set it to Reconcile, EnsureExists, WatchOnly, DryRun or Disable"
            )),
        }
    }

    /// For the kinds that are not a guest, which would take `EnsureExists` for leave to change and destroy.
    pub fn mode_without_guest(object: &impl ResourceExt) -> Result<Mode, String> {
        match Self::of(object)? {
            Self::EnsureExists => Err(format!(
                "Annotation {} cannot be EnsureExists on this kind; set it to Reconcile, WatchOnly, DryRun or Disable",
                ANNOTATIONS[0]
            )),
            policy => Ok(policy.mode()),
        }
    }

    pub fn mode(self) -> Mode {
        match self {
            Self::Reconcile | Self::EnsureExists => Mode::Reconcile,
            Self::WatchOnly | Self::DryRun => Mode::DryRun,
            Self::Disable => Mode::Disable,
        }
    }

    /// Whether a missing guest is created; or would be, but for a dry run.
    pub fn creates(self) -> bool {
        self.manages() || self == Self::EnsureExists
    }

    /// Whether an existing guest is changed and, in the end, destroyed; or would be, but for a dry run.
    pub fn manages(self) -> bool {
        matches!(self, Self::Reconcile | Self::DryRun)
    }
}
