//! What a task is for.

use std::time::{Duration, SystemTime};

use reconcile_core::Outcome;
use reconcile_core::operation::Underway;
use serde::{Deserialize, Serialize};

use crate::pve::Upid;

/// The names are stored in records, and are the reasons shown while a task runs.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Work {
    Pulling,
    Creating,
    Updating,
    Allocating,
    Resizing,
    Converting,
    Starting,
    Stopping,
    Destroying,
    Downloading,
    RemovingFile,
    Snapshotting,
    RemovingSnapshot,
    BackingUp,
    /// Of a clone that has not run yet.
    Migrating,
    /// Of a guest that is in use.
    Relocating,
    Uploading,
    UpdatingHa,
    RollingBack,
}

impl Work {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Pulling => ("Pulling", "pull the image"),
            Self::Creating => ("Creating", "create the guest"),
            Self::Updating => ("Updating", "change the guest"),
            Self::Allocating => ("Allocating", "add a disk"),
            Self::Resizing => ("Resizing", "grow the disk"),
            Self::Converting => ("Converting", "turn the guest into a template"),
            Self::Starting => ("Starting", "start the guest"),
            Self::Stopping => ("Stopping", "stop the guest"),
            Self::Destroying => ("Destroying", "destroy the guest"),
            Self::Downloading => ("Downloading", "download the file"),
            Self::RemovingFile => ("RemovingFile", "remove the file"),
            Self::Snapshotting => ("Snapshotting", "take the snapshot"),
            Self::RemovingSnapshot => ("RemovingSnapshot", "remove the snapshot"),
            Self::Migrating => ("Migrating", "move the guest to its node"),
            Self::Relocating => ("Migrating", "migrate the guest"),
            Self::Uploading => ("Uploading", "store the user-data"),
            Self::UpdatingHa => ("Updating", "change the HA configuration"),
            Self::RollingBack => ("RollingBack", "roll the guest back"),
            Self::BackingUp => ("BackingUp", "back up the guest"),
        }
    }

    pub(super) fn goal(self) -> &'static str {
        self.words().1
    }

    pub fn under_way(self, task: Option<&Upid>) -> Outcome {
        self.describe(task).outcome()
    }

    pub(super) fn describe(self, task: Option<&Upid>) -> Underway {
        let (reason, goal) = self.words();
        let since = task.and_then(|task| {
            SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(task.started().unsigned_abs()))
        });
        Underway { reason, message: format!("Waiting for Proxmox to {goal}"), since }
    }

    /// Whether Proxmox refused only because someone else was quicker. The next look shows what is left to do.
    pub(super) fn is_moot(self, error: &str) -> bool {
        let signs: &[_] = match self {
            Self::Creating => &["already exists on node", "config file already exists"],
            Self::Starting => &["already running"],
            Self::Stopping => &["not running"],
            Self::Resizing => &["already at specified size"],
            Self::Snapshotting => &["already used"],
            Self::UpdatingHa => &["already defined", "unmanaged resource", "not HA managed"],
            _ => &[],
        };
        signs.iter().any(|sign| error.contains(sign))
    }

    /// The work of a task that can change a guest without its configuration showing a lock.
    pub fn on_guest(task: &Upid) -> Option<Self> {
        let kind = task.kind();
        if kind == "qmigrate" {
            return Some(Self::Migrating);
        }
        match kind.strip_prefix("vz").or(kind.strip_prefix("qm")).unwrap_or(kind) {
            "create" | "restore" => Some(Self::Creating),
            "migrate" => Some(Self::Migrating),
            "rollback" => Some(Self::RollingBack),
            "config" => Some(Self::Allocating),
            "resize" => Some(Self::Resizing),
            "template" => Some(Self::Converting),
            "start" | "reboot" => Some(Self::Starting),
            "shutdown" | "stop" => Some(Self::Stopping),
            "destroy" => Some(Self::Destroying),
            "snapshot" => Some(Self::Snapshotting),
            "dump" => Some(Self::BackingUp),
            "delsnapshot" => Some(Self::RemovingSnapshot),
            _ => None,
        }
    }
}
