//! The parts of a [record](super::Record) that only guests have. All of them are stored.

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
