//! Decides what to do about a guest. Nothing here reads or writes.

mod action;
mod aftermath;
mod binding;
mod changes;
mod creation;
mod deletion;
mod existing;
mod ha;
mod helper;
mod image_settings;
mod migration;
mod originals;
mod power;
mod reach;
mod replacement;
mod restore;
mod result;
mod rollback;
mod settings;
#[cfg(test)]
mod tests;
mod upgrade;
mod user_data;

use std::time::Duration;

pub use self::action::{Action, Change, Creation, describe};
pub use self::aftermath::{after_failure, after_success};
pub use self::creation::no_vmid;
pub use self::deletion::deletion;
pub use self::result::Plan;
use super::identity::Identity;
use super::observation::Observed;
use super::wanted::Wanted;
use crate::task::{Record, Work};

/// `finished` is the work of a task that has just succeeded.
pub fn plan(
    wanted: &Wanted,
    identity: &Identity,
    observed: &Observed,
    record: Record,
    finished: Option<Work>,
) -> Plan {
    match observed {
        Observed::Existing(seen) => existing::plan(wanted, identity, seen, record, finished),
        Observed::Missing(site) => creation::plan(wanted, identity, site, &record),
        Observed::Conflict(conflict) => {
            Plan::of(conflict.outcome.clone().recheck_after(Duration::from_secs(60)))
        }
        Observed::Busy(outcome) => Plan::of(outcome.clone()),
    }
}
