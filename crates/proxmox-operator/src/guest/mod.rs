//! What every kind of guest shares: identity, tasks, status and destruction.
//!
//! Two things tie an object to its guest. The [mark] on the guest is the proof of ownership. The
//! [record](Record) on the object is the memory of what is under way, and is written before each step.

mod destroy;
mod identity;
mod locate;
mod mark;
mod policy;
mod record;
mod status;
mod tasks;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reconcile_core::Outcome;

pub use self::identity::{ClusterId, Identity, Proof};
pub use self::locate::Found;
pub use self::policy::Policy;
pub use self::record::Record;
pub use self::status::{is_due, observed};
pub use self::tasks::Work;
use crate::connection::Session;
use crate::pve::{self, Client, Config, Location, Power};

/// How soon to look again at something that someone else is working on.
const SOON: Duration = Duration::from_secs(2);

/// A guest as it was just read from its node.
#[derive(Clone, Debug)]
pub struct Guest {
    pub at: Location,
    pub config: Config,
    pub power: Power,
}

impl Guest {
    pub fn name(&self) -> Option<&str> {
        self.config.get(self.at.kind.name_option())
    }

    /// Locks are waited out, never cleared.
    pub fn ensure_unlocked(&self) -> Result<(), Outcome> {
        self.config.get("lock").map_or(Ok(()), |lock| Err(locked(&self.at, lock)))
    }
}

/// One pass's dealings with an object's guest.
pub struct Steward {
    pub session: Arc<Session>,
    pub identity: Identity,
    pub record: Record,
    pub copy_task_logs: bool,
}

impl Steward {
    pub fn client(&self) -> &Client {
        &self.session.client
    }
}

pub fn locked(at: &Location, lock: &str) -> Outcome {
    // A backup or a migration takes far longer than a clone.
    let pause = if matches!(lock, "create" | "disk" | "destroyed") { SOON } else { 5 * SOON };
    Outcome::waiting("GuestLocked", format!("Waiting for Proxmox to release the lock {lock:?} on {at}"))
        .recheck_after(pause)
}

/// Gives an error from Proxmox the reason that tools can act on.
pub fn explain(result: Result<Outcome>) -> Result<Outcome> {
    result.or_else(|error| {
        let message = format!("{error:#}");
        Ok(match error.downcast_ref::<pve::Error>() {
            None => return Err(error),
            Some(cause) if cause.is_busy() => Outcome::waiting("GuestLocked", message).recheck_after(SOON),
            Some(cause) if cause.is_node_unreachable() => Outcome::failed("NodeOffline", message),
            Some(cause) if cause.has_status(403) => {
                Outcome::failed("Forbidden", format!("{message}; grant that privilege"))
            }
            Some(pve::Error::Unauthorized(_)) => Outcome::failed("Unauthorized", message),
            Some(pve::Error::NoReply(_)) => Outcome::failed("ProxmoxUnreachable", message),
            Some(_) => Outcome::failed("ProxmoxError", message),
        })
    })
}
