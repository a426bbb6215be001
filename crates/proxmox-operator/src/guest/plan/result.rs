//! What planning gives.

use std::time::Duration;

use reconcile_core::Outcome;

use super::action::{Action, Binding};
use super::changes::Remark;
use crate::pve::Vmid;

#[derive(Debug)]
pub struct Plan {
    /// A pass takes the first and then plans anew. A dry run lists all.
    pub actions: Vec<Action>,
    /// What to report if no action is taken.
    pub outcome: Outcome,
    /// What to remember about the guest before acting.
    pub binding: Option<Binding>,
    /// Whether nothing is left to do, so that earlier failures can be forgotten.
    pub is_settled: bool,
    /// Why the task that has just succeeded counts as failed.
    pub failure: Option<String>,
    pub awaited: Option<Awaited>,
    /// What the spec asks for and will not get.
    pub differences: Vec<Remark>,
    pub reboot_pending: Option<Remark>,
    pub events: Vec<Remark>,
    pub warnings: Vec<Remark>,
    /// Sentences for the preview of a dry run.
    pub notes: Vec<String>,
    /// When to plan again at the latest, for something that no watch tells of.
    pub recheck: Option<Duration>,
    /// Other guests whose changes are a reason to plan again.
    pub siblings: Vec<Vmid>,
}

/// A guest that has vanished, and may yet be restored from a backup.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Awaited {
    pub vmid: Vmid,
    /// In seconds since 1970.
    pub since: i64,
}

impl Plan {
    pub fn of(outcome: Outcome) -> Self {
        Self {
            actions: Vec::new(),
            outcome,
            binding: None,
            is_settled: false,
            failure: None,
            awaited: None,
            differences: Vec::new(),
            reboot_pending: None,
            events: Vec::new(),
            warnings: Vec::new(),
            notes: Vec::new(),
            recheck: None,
            siblings: Vec::new(),
        }
    }

    pub fn recheck_within(&mut self, delay: Duration) {
        self.recheck = Some(self.recheck.map_or(delay, |earlier| earlier.min(delay)));
    }
}
