//! What a pass has seen, which is all that a plan knows of Proxmox.

use std::time::Duration;

use reconcile_core::Outcome;

use super::identity::{Conflict, Proof};
use crate::api::Image;
use crate::pve::{Guest, Location, Permissions};
use crate::task::{Record, SOON};

pub enum Observed {
    Existing(Box<Existing>),
    Missing(Site),
    Conflict(Conflict),
    /// Nothing can be told until something that is under way has ended.
    Busy(Outcome),
}

/// An object's own guest.
pub struct Existing {
    pub guest: Guest,
    pub proof: Proof,
    /// The options whose changes wait for the next start. They are read only when the record makes them matter.
    pub pending: Vec<String>,
    /// The container that helps with an upgrade.
    pub helper: Option<Guest>,
    /// What an upgrade needs. It is read only when the image has changed.
    pub site: Site,
    /// The image that status says the guest runs.
    pub reported_image: Option<Image>,
    /// The record of the object that this one was restored from.
    pub predecessor: Option<Record>,
}

/// What a guest would be created from, and where.
#[derive(Default)]
pub struct Site {
    pub endpoint: String,
    pub is_root_login: bool,
    pub permissions: Permissions,
    pub nodes: Vec<String>,
    /// The guests on the node that have the name of the one to clone. Without any, such VM templates on other nodes.
    pub clone_sources: Vec<Guest>,
    /// The node's shared storages. They are read only for a linked clone.
    pub shared_storages: Vec<String>,
    /// Whether the node has the archive or the image.
    pub has_file: bool,
    pub supports_images: bool,
    /// Where a cloud image of content `iso` lies on the node.
    pub image_path: Option<String>,
    /// Whether every VMID that the spec allows is taken.
    pub lacks_vmid: bool,
    /// In seconds since 1970.
    pub now: i64,
}

/// What is left of a deleted object's guest.
pub enum Remains {
    Guest {
        guest: Box<Guest>,
        helper: Option<Box<Guest>>,
        /// Whether the login has the privilege to destroy it.
        may_destroy: bool,
    },
    /// A guest of that name that is not provably the object's.
    Namesake,
    Busy(Outcome),
    Nothing,
}

/// Locks are waited out, never cleared.
pub fn locked(at: &Location, lock: &str) -> Outcome {
    let message = format!("Waiting for Proxmox to release the lock {lock:?} on {at}");
    let message = match lock {
        "suspended" => format!("{message}, which is hibernated; start it to release the lock"),
        "mounted" => format!("{message}; `pct unmount {}` releases it", at.vmid),
        _ => message,
    };
    Outcome::waiting("GuestLocked", message).recheck_after(pause_for(lock))
}

/// A backup or a migration takes far longer than a clone or a snapshot.
pub fn pause_for(lock: &str) -> Duration {
    let brief = matches!(lock, "create" | "clone" | "disk" | "destroyed" | "snapshot" | "snapshot-delete");
    if brief { SOON } else { 5 * SOON }
}
