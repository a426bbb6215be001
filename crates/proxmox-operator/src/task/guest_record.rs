//! The parts of a [record](super::Record) that only guests have. All of them are stored.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::api::Image;
use crate::pve::Vmid;

/// What becomes of an option when it leaves the spec.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum Original {
    Keep,
    Absent,
    Value(String),
}

/// A device as it was when it left the spec.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Detached {
    pub option: String,
    pub value: String,
    /// The boot order, if the device was in it. Proxmox takes it out, and does not put it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot: Option<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Growth {
    pub volume: String,
    pub gib: u64,
}

/// A container's move to another image.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub from: Image,
    pub to: Image,
    /// The container in which Proxmox unpacks the new image. It is never started.
    pub helper: Vmid,
    pub old_root: Root,
    /// The size of the new root disk.
    pub gib: u64,
    /// The `unused<n>` option that the new root disk was sent to.
    pub slot: Option<String>,
    /// Set once the container has the new root disk, attached or not.
    pub new_root: Option<Root>,
    /// How often we have tried to attach the new root disk or to start on it.
    pub attempts: u32,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Stage {
    /// The container has not been disturbed.
    Preparing,
    /// It is being stopped, given the new root disk and started.
    Switching,
    /// It is on the new root disk for good, and only tidying up is left.
    Succeeded,
    /// It goes back to the old root disk.
    Abandoned,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Root {
    pub volume: String,
    /// As Proxmox spells it, such as `8G`.
    pub size: String,
}

/// The root disk from before the last upgrade, which stays detached until the next one.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct PreviousRoot {
    pub image: Image,
    pub root: Root,
}

/// Something that is not tried again for this generation of the spec.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Setback {
    pub generation: i64,
    pub message: String,
}

/// The nodes that the spec named when the guest last was where they asked.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Placement {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub node: String,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub nodes: BTreeSet<String>,
}

/// The last attempt to move a guest that has not arrived yet.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Migration {
    pub from: String,
    pub to: String,
    pub generation: i64,
    /// When it began, or once it has failed when it ended, in seconds since 1970.
    pub since: i64,
    pub attempts: u32,
    pub error: Option<String>,
}

/// A file that we uploaded, or are about to.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub struct StoredFile {
    pub volume: String,
    /// `None` on a shared storage.
    pub node: Option<String>,
}

/// A VM's move to another template.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub template: String,
    /// The clone that the new root disk is taken from.
    pub helper: Option<Vmid>,
    /// The node on which the clone was asked for.
    pub helper_node: Option<String>,
    /// The `unused<n>` option that the clone's root disk was sent to.
    pub slot: Option<String>,
    pub swap: Option<Swap>,
}

/// The volumes of a VM's root disk before and after.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Swap {
    pub old: String,
    pub new: String,
    /// When the youngest snapshot that can hold the old one was taken.
    pub last_snapshot: Option<u64>,
}

/// A VM's root disk from before a replacement.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FormerRoot {
    /// The digest of its template's name.
    pub template: String,
    /// The `unused<n>` option that holds it.
    pub slot: String,
    pub volume: String,
    pub last_snapshot: Option<u64>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRollback {
    /// In seconds since 1970.
    pub requested_at: i64,
    /// Unknown if the request is known only from the guest's notes.
    pub snapshot: Option<String>,
    pub state: RollbackState,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub enum RollbackState {
    Sent,
    Done,
    Failed(String),
}

impl LastRollback {
    /// Whether a request of this time is still to be carried out.
    pub fn is_before(&self, requested_at: i64) -> bool {
        self.requested_at < requested_at
            || (self.requested_at == requested_at && self.state == RollbackState::Sent)
    }
}
