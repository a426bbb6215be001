//! Remembers an entry's members for a short time, so that one look answers for all of a cluster's machines.

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::cloudstack::Entry;

type Entries = HashMap<String, (Instant, HashSet<String>)>;

pub struct RecentMembers {
    lifetime: Duration,
    entries: Mutex<Entries>,
}

impl RecentMembers {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, entries: Mutex::default() }
    }

    pub fn has(&self, entry_id: &str, vm_id: &str) -> bool {
        self.current().get(entry_id).is_some_and(|(_, members)| members.contains(vm_id))
    }

    pub fn remember(&self, entry: &Entry) {
        self.current()
            .insert(entry.id.clone(), (Instant::now(), entry.member_ids().map(str::to_owned).collect()));
    }

    fn current(&self) -> MutexGuard<'_, Entries> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|_, (seen, _)| seen.elapsed() < self.lifetime);
        entries
    }
}
