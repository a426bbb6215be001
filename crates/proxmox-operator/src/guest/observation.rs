//! What a pass has seen, which is all that a plan knows of Proxmox.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use reconcile_core::Outcome;

use super::identity::{Conflict, Proof};
use super::placement::Cluster;
use crate::api::Image;
use crate::pve::{Guest, HaConfig, Location, Permissions, Snapshot, Storage};
use crate::task::{Record, SOON, StoredFile};

pub enum Observed {
    Existing(Box<Existing>),
    Missing(Box<Site>),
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
    /// The guest that helps with an upgrade or a replacement.
    pub helper: Option<Guest>,
    /// Set if the helper of a replacement cannot be read, since its node is off.
    pub is_helper_offline: bool,
    /// Whether the guest agent reports an address. It is asked only before former root disks are erased.
    pub agent_answers: bool,
    /// What a new root disk or a migration needs. Each part is read only when it can matter.
    pub site: Site,
    /// The image that status says the guest runs.
    pub reported_image: Option<Image>,
    /// The record of the object that this one was restored from.
    pub predecessor: Option<Record>,
    /// It is read only if the spec asks for HA, or once did.
    pub ha: Option<HaConfig>,
    /// The guest's user-data ISOs on the spec's storage.
    pub isos: Vec<String>,
    /// They are read only for a rollback, a replacement or the removal of an ISO.
    pub snapshots: Vec<Snapshot>,
    pub may_roll_back: bool,
    /// Whether a job copies its local disks to another node. It is read only for HA.
    pub is_replicated: bool,
}

impl Existing {
    pub fn new(guest: Guest, proof: Proof) -> Self {
        Self {
            guest,
            proof,
            pending: Vec::new(),
            helper: None,
            is_helper_offline: false,
            agent_answers: false,
            site: Site::default(),
            reported_image: None,
            predecessor: None,
            ha: None,
            isos: Vec::new(),
            snapshots: Vec::new(),
            may_roll_back: false,
            is_replicated: false,
        }
    }
}

/// What a guest would be created from, and where.
#[derive(Default)]
pub struct Site {
    pub endpoint: String,
    pub is_root_login: bool,
    pub permissions: Permissions,
    pub cluster: Cluster,
    /// The guests on the node that have the name of the one to clone. Without any, such VM templates on other nodes.
    pub clone_sources: Vec<Guest>,
    /// Without any of those, the nodes that are off and may have such a VM.
    pub offline_source_nodes: BTreeSet<String>,
    /// The node's storages.
    pub storages: Vec<Storage>,
    /// The notes in the backup to restore.
    pub backup_notes: String,
    /// What an earlier guest of the object has left.
    pub leftovers: Leftovers,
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

impl Site {
    pub fn is_shared(&self, storage: &str) -> bool {
        self.storages.iter().any(|it| it.name == storage && it.shared)
    }
}

/// What was made for a guest and does not go with it.
#[derive(Default)]
pub struct Leftovers {
    pub helper: Option<Guest>,
    pub ha: Option<HaConfig>,
    /// Each with a node that has it.
    pub files: BTreeMap<StoredFile, String>,
}

/// What is left of a deleted object's guest.
pub enum Remains {
    Guest {
        guest: Box<Guest>,
        leftovers: Box<Leftovers>,
        /// Whether the login has the privilege to destroy it.
        may_destroy: bool,
    },
    /// A guest of that name that is not provably the object's.
    Namesake,
    Busy(Outcome),
    Nothing(Box<Leftovers>),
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
    let brief = matches!(
        lock,
        "create" | "clone" | "disk" | "destroyed" | "snapshot" | "snapshot-delete" | "rollback"
    );
    if brief { SOON } else { 5 * SOON }
}
