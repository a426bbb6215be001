//! What the plans share that work with a second guest for a while.

use super::action::{Action, Change};
use super::power;
use crate::pve::{Config, Guest, param};

/// Destroys a guest that holds nothing of value. A clone inherits its template's protection, and its start at boot.
pub fn discard(helper: &Guest) -> Vec<Action> {
    let stop = helper.power.is_running().then(|| Change::Stop(power::forced(Some(1), helper)));
    let unprotect =
        helper.config.flag("protection").then(|| Change::PrepareHelper(vec![param("protection", 0)]));
    stop.into_iter().chain(unprotect).chain([Change::Destroy]).map(|it| Action::change(helper, it)).collect()
}

/// A slot that Proxmox will not fill by itself, as it counts up from 0.
pub fn high_unused_slot(config: &Config) -> Option<String> {
    (0..=255).rev().map(|index| format!("unused{index}")).find(|slot| config.get(slot).is_none())
}
