//! The names that guests were last seen with. Proxmox does not list those of the guests on a node that is off.

use std::collections::BTreeMap;
use std::sync::{MutexGuard, PoisonError};

use super::{Client, Listed, Vmid};

#[derive(Default)]
pub struct GuestNames {
    pub by_vmid: BTreeMap<Vmid, String>,
    /// Whether the last list had a guest without a state: a new one, or one on a node that is off.
    pub has_silent_guest: bool,
}

impl GuestNames {
    /// Fills in the names that the cluster's list lacks, and forgets the guests that it does not have.
    pub(super) fn complete(&mut self, rows: &mut [Listed]) {
        for row in rows.iter_mut().filter(|row| row.power.name.is_none()) {
            row.power.name = self.by_vmid.remove(&row.at.vmid);
        }
        self.by_vmid = rows.iter().filter_map(|row| Some((row.at.vmid, row.power.name.clone()?))).collect();
        self.has_silent_guest = rows.iter().any(|row| row.power.status == "unknown");
    }
}

impl Client {
    pub fn guest_names(&self) -> MutexGuard<'_, GuestNames> {
        self.guest_names.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
