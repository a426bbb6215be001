//! Timing and faults that a test can arrange.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::task::Mishap;
use crate::world::World;
use crate::{Config, Simulator, TaskKind};

/// A way for the whole API to be out of service. Tasks carry on meanwhile.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// Nothing listens on the port. Outside Linux, connections are accepted and closed instead.
    Refused,
    /// A request is read, and the connection closed without an answer.
    Dropped,
    /// A request is read and never answered.
    Silent,
    /// An HTML page with this status is the answer, as from a reverse proxy.
    Html(u16),
}

#[derive(Default)]
pub struct Faults {
    pub outage: Option<Outage>,
    /// The OCI references and URLs that cannot be fetched.
    pub missing: BTreeSet<String>,
    /// The true checksums of downloads, by URL.
    pub checksums: BTreeMap<String, String>,
    /// The options that an OCI image brings besides the usual ones, by its reference.
    pub image_options: BTreeMap<String, Config>,
    /// The OCI references whose containers fail to start.
    pub broken_images: BTreeSet<String>,
    /// The volumes that the destruction of a VM fails to remove.
    pub stuck_volumes: BTreeSet<String>,
    steals_vmid: bool,
    traps: Vec<Trap>,
}

struct Trap {
    method: String,
    path_end: String,
    effect: Effect,
}

pub enum Effect {
    DropReply,
    Refuse(Error),
}

impl Faults {
    /// Uses up the first fault that waits for this request.
    pub fn spring(&mut self, method: &str, path: &str) -> Option<Effect> {
        let position =
            self.traps.iter().position(|trap| trap.method == method && path.ends_with(&trap.path_end))?;
        Some(self.traps.remove(position).effect)
    }
}

impl World {
    /// Lets a rival take `vmid` first, if the test asked for that.
    pub fn race_for_vmid(&mut self, node: &str, vmid: u32) -> Result {
        if std::mem::take(&mut self.faults.steals_vmid) {
            self.add_container(node, vmid, "rival")?.started = Some(Instant::now());
        }
        Ok(())
    }
}

/// # Timing and faults
impl Simulator {
    /// Sets how long tasks run from now on.
    pub fn set_task_duration(&self, duration: Duration) {
        self.world().options.task_duration = duration;
    }

    /// Keeps tasks of this kind running, without progress, until they are released.
    ///
    /// A VM clone still makes its nameless target, and a snapshot task still locks its guest.
    pub fn hold_tasks(&self, kind: TaskKind) {
        self.world().tasks.held.insert(kind);
    }

    /// Lets held tasks go on.
    pub fn release_tasks(&self, kind: TaskKind) {
        self.world().tasks.held.remove(&kind);
    }

    /// Makes the next task of this kind fail and clean up as in PVE. Calls queue up.
    pub fn fail_next_task(&self, kind: TaskKind, error: &str) {
        self.world().tasks.mishaps.push((kind, Mishap::Failure(error.to_owned())));
    }

    /// Makes the next task of this kind do its work and end with `WARNINGS: 1`. Calls queue up.
    pub fn warn_next_task(&self, kind: TaskKind, warning: &str) {
        self.world().tasks.mishaps.push((kind, Mishap::Warning(warning.to_owned())));
    }

    /// The next create or clone finds its VMID just taken by a running container named `rival`.
    ///
    /// A VM clone finds that out only in its task.
    pub fn steal_next_vmid(&self) {
        self.world().faults.steals_vmid = true;
    }

    /// Sets whether the registry has `reference`. If not, pulling it fails in the task.
    pub fn set_pullable(&self, reference: &str, pullable: bool) {
        self.set_missing(reference, !pullable);
    }

    /// Makes an OCI image bring an option, such as `env` or `lxc.init.cwd`, to the containers created from it.
    pub fn set_image_option(&self, reference: &str, option: &str, value: &str) {
        let images = &mut self.world().faults.image_options;
        images.entry(reference.to_owned()).or_default().insert(option.to_owned(), value.to_owned());
    }

    /// Makes every container fail to start whose root disk was unpacked from this OCI image.
    pub fn break_image(&self, reference: &str) {
        self.world().faults.broken_images.insert(reference.to_owned());
    }

    /// Makes the destruction of a VM leave this volume behind, and say so only in its log.
    pub fn make_volume_stuck(&self, volid: &str) {
        self.world().faults.stuck_volumes.insert(volid.to_owned());
    }

    /// Sets whether the web has `url`. If not, downloading it fails in the task.
    pub fn set_downloadable(&self, url: &str, downloadable: bool) {
        self.set_missing(url, !downloadable);
    }

    /// Sets the checksum of what `url` serves. Until then, whichever a client expects is right.
    pub fn set_checksum(&self, url: &str, checksum: &str) {
        self.world().faults.checksums.insert(url.to_owned(), checksum.to_owned());
    }

    /// Brings `/cluster/resources` up to date without waiting for the next interval.
    pub fn refresh_statistics(&self) {
        self.world().take_statistics();
    }

    /// Carries out the next request whose path ends in `path_end`, then hangs up without a reply.
    pub fn drop_next_reply(&self, method: &str, path_end: &str) {
        self.set_trap(method, path_end, Effect::DropReply);
    }

    /// Answers the next request whose path ends in `path_end` with this error, and does nothing else.
    pub fn fail_next_request(&self, method: &str, path_end: &str, status: u16, message: &str) {
        self.set_trap(method, path_end, Effect::Refuse(Error::new(status, format!("{message}\n"))));
    }

    /// Begins an outage, or with `None` ends it. Open connections are closed either way.
    pub fn set_outage(&self, outage: Option<Outage>) {
        self.world().faults.outage = outage;
        self.server.restart();
    }

    fn set_missing(&self, source: &str, is_missing: bool) {
        let missing = &mut self.world().faults.missing;
        if is_missing {
            missing.insert(source.to_owned());
        } else {
            missing.remove(source);
        }
    }

    fn set_trap(&self, method: &str, path_end: &str, effect: Effect) {
        self.world().faults.traps.push(Trap {
            method: method.to_owned(),
            path_end: path_end.to_owned(),
            effect,
        });
    }
}
