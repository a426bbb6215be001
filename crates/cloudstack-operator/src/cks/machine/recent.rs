//! Remembers an entry's members for a short time, so that one look answers for all of a cluster's machines.

use std::sync::Arc;
use std::time::Duration;

use crate::cloudstack::{Client, Entry};
use crate::recent::Recent;

pub struct RecentMembers {
    /// By the entry's ID.
    seen: Recent<Arc<Seen>>,
    /// The members that were added since.
    added: Recent<()>,
}

struct Seen {
    entry: Arc<Entry>,
    /// The scope of the client that saw it.
    scope: String,
}

impl RecentMembers {
    pub fn new(lifetime: Duration) -> Self {
        Self { seen: Recent::new(lifetime), added: Recent::new(lifetime) }
    }

    pub fn has(&self, entry_id: &str, vm_id: &str) -> bool {
        let was_listed = self.seen.get(entry_id).is_some_and(|seen| seen.entry.has_member(vm_id));
        was_listed || self.added.get(&member_key(entry_id, vm_id)).is_some()
    }

    /// The entry, if this client has seen it lately.
    pub fn entry(&self, client: &Client, entry_id: &str) -> Option<Arc<Entry>> {
        self.seen.get(entry_id).filter(|seen| seen.scope == client.scope).map(|seen| seen.entry.clone())
    }

    pub fn note_entry(&self, client: &Client, entry: &Arc<Entry>) {
        self.seen.put(&entry.id, Arc::new(Seen { entry: entry.clone(), scope: client.scope.clone() }));
    }

    pub fn note_member(&self, entry_id: &str, vm_id: &str) {
        self.added.put(&member_key(entry_id, vm_id), ());
    }
}

fn member_key(entry_id: &str, vm_id: &str) -> String {
    format!("{entry_id}/{vm_id}")
}
