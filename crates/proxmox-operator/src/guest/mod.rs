//! The one implementation of containers, virtual machines and templates.
//!
//! A kind turns its spec into a [`Wanted`]; all else is here. Two things tie an object to its guest. The [`mark`] on
//! the guest is the proof of ownership. The [record](crate::task::Record) on the object is the memory of what is
//! under way, and is written before each step.

mod cloud_init;
mod converge;
mod create;
mod destroy;
mod driver;
mod identity;
mod image;
mod locate;
mod mark;
mod plan;
mod status;
mod vmid;
mod wanted;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use reconcile_core::{Gauges, Object, Outcome, Pass, async_trait};

pub use self::cloud_init::{Password, read_password};
pub use self::driver::controller;
pub use self::identity::{ADOPT, Identity, Proof, owner_of};
pub use self::locate::Found;
pub use self::wanted::{Disk, Setting, Slot, Source, Wanted, is_drive};
use crate::api::{ConnectionRef, GuestStatus, Image};
use crate::pve::{Client, Config, GuestKind, Location, Power};
use crate::settings::Settings;
use crate::task::{SOON, Tracker, Work};

/// A kind whose objects each stand for one guest.
#[async_trait]
pub trait GuestObject: Object {
    const KIND: GuestKind;
    const IS_TEMPLATE: bool = false;

    fn basics(&self) -> Basics<'_>;

    /// The places in status of the guest, and of the time when it was last written.
    fn status_mut(&mut self) -> (&mut Option<GuestStatus>, &mut Option<String>);

    /// Checks the spec, and reads what it refers to.
    async fn wanted(pass: &mut Pass<Self>, settings: &Settings) -> Result<Wanted>;

    fn measure(objects: impl Iterator<Item = Self>, gauges: &mut Gauges);

    /// The OCI image that status says the guest was made from.
    fn applied_image(&self) -> Option<Image> {
        None
    }

    fn set_applied_image(&mut self, _image: Option<&Image>) {}
}

/// All that finding and destroying a guest needs, so that neither depends on a valid spec.
pub struct Basics<'a> {
    pub name: &'a str,
    pub connection: &'a Option<ConnectionRef>,
    pub protected: bool,
    pub status: Option<&'a GuestStatus>,
}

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

    pub fn is_named(&self, name: &str) -> bool {
        self.name().is_some_and(|own| self.at.kind.same_name(own, name))
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    /// Locks are waited out, never cleared.
    pub fn ensure_unlocked(&self) -> Result<(), Outcome> {
        self.config.get("lock").map_or(Ok(()), |lock| Err(locked(&self.at, lock)))
    }
}

/// One pass's dealings with a guest.
pub struct Steward {
    pub tracker: Tracker,
    pub identity: Identity,
}

impl Steward {
    pub fn client(&self) -> &Client {
        self.tracker.client()
    }

    /// Ends the pass if the guest is busy. That includes a task of ours whose reply was lost.
    pub async fn ensure_idle(&self, guest: &Guest) -> Result<()> {
        guest.ensure_unlocked()?;
        let running = self
            .client()
            .running_tasks(&guest.at.node, Some(guest.at.vmid))
            .await
            .context("Listing tasks")?;
        match running.iter().find_map(|task| Some((Work::on_guest(task)?, task))) {
            Some((work, task)) => bail!(work.under_way(Some(task))),
            None => Ok(()),
        }
    }
}

fn locked(at: &Location, lock: &str) -> Outcome {
    let message = format!("Waiting for Proxmox to release the lock {lock:?} on {at}");
    Outcome::waiting("GuestLocked", message).recheck_after(pause_for(lock))
}

/// A backup or a migration takes far longer than a clone or a snapshot.
fn pause_for(lock: &str) -> Duration {
    let brief = matches!(lock, "create" | "clone" | "disk" | "destroyed" | "snapshot" | "snapshot-delete");
    if brief { SOON } else { 5 * SOON }
}
