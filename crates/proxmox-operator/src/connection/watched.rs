//! The guests that a connection's poll looks at, each as its last pass saw it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::pve::{GuestKind, Listed, Location, Power, Vmid};

/// A guest whose next pass is this late has lost its object.
const FORGET_AFTER: Duration = Duration::from_secs(2 * 3600);

#[derive(Default)]
pub struct WatchedGuests(HashMap<Vmid, LastSeen>);

/// The cluster's list is made from the same figures as a guest's own status.
struct LastSeen {
    at: Location,
    power: Power,
    next_pass: Instant,
}

impl WatchedGuests {
    pub fn insert(&mut self, at: &Location, power: &Power, next_pass: Instant) {
        self.0.insert(at.vmid, LastSeen { at: at.clone(), power: power.clone(), next_pass });
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_any(&self, kind: GuestKind) -> bool {
        self.0.values().any(|seen| seen.at.kind == kind)
    }

    /// Removes and returns the guests of a kind that `listed` does not show as they were last seen.
    pub fn take_changed(&mut self, kind: GuestKind, listed: &[Listed], now: Instant) -> Vec<Vmid> {
        let listed: HashMap<_, _> = listed.iter().map(|row| (row.at.vmid, row)).collect();
        let changed = self.0.extract_if(|vmid, seen| {
            let is_same = listed.get(vmid).is_some_and(|row| seen.agrees_with(row));
            seen.at.kind == kind && (!is_same || now.duration_since(seen.next_pass) > FORGET_AFTER)
        });
        changed.map(|(vmid, _)| vmid).collect()
    }
}

impl LastSeen {
    fn agrees_with(&self, row: &Listed) -> bool {
        self.at == row.at
            && self.power.status == row.power.status
            && self.power.name == row.power.name
            && self.power.cpus == row.power.cpus
            && self.power.maxmem == row.power.maxmem
            && self.power.ha_state().is_none_or(|state| row.power.ha_state() == Some(state))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_guest_is_watched_until_it_changes_or_its_object_stops_looking() {
        let row = |node: &str, status: &str| -> Listed {
            serde_json::from_value(json!({"type": "qemu", "vmid": 100, "node": node, "status": status}))
                .unwrap()
        };
        let seen = row("a", "running");
        let start = Instant::now();
        for (listed, hours, expected) in [
            (vec![row("a", "running")], 1, vec![]),
            (vec![row("a", "running")], 3, vec![100]),
            (vec![row("a", "stopped")], 0, vec![100]),
            (vec![row("b", "running")], 0, vec![100]),
            (vec![], 0, vec![100]),
        ] {
            let mut watched = WatchedGuests::default();
            watched.insert(&seen.at, &seen.power, start);
            let now = start + Duration::from_secs(hours * 3600);
            assert!(watched.take_changed(GuestKind::Container, &listed, now).is_empty());
            assert_eq!(watched.take_changed(GuestKind::VirtualMachine, &listed, now), expected);
            assert_eq!(watched.is_empty(), !expected.is_empty());
        }
    }
}
