//! What a pass has read, which decides what wakes its object afterwards.

use std::collections::HashMap;

use serde_json::Value;

use crate::queue::{Key, Revision};
use crate::triggers::{Readers, Topic, Usage};

#[derive(Default)]
pub(crate) struct ReadLog {
    reads: HashMap<Topic, Option<Read>>,
    /// The versions that the pass first read or wrote itself.
    seen: Vec<Revision>,
}

/// One look at one object.
pub(super) struct Read {
    /// `None` if there was no such object.
    pub revision: Option<Revision>,
    /// `None` if every change counts, as it does for a child.
    pub usage: Option<Usage>,
    /// The text of a child, which saves reading it again when it is applied.
    pub child: Option<Box<str>>,
}

impl ReadLog {
    pub(super) fn follow(&mut self, topic: Topic) {
        self.reads.entry(topic).or_default();
    }

    pub(super) fn note_read(&mut self, topic: Topic, mut read: Read) {
        let slot = self.reads.entry(topic).or_default();
        match slot {
            None => self.seen.extend(read.revision),
            // The pass has used two versions, and no one hash stands for both.
            Some(earlier) if earlier.revision != read.revision => read.usage = None,
            Some(earlier) if earlier.usage.is_none_or(|usage| usage.view.listed) => {
                read.usage = earlier.usage
            }
            Some(_) => {}
        }
        *slot = Some(read);
    }

    /// Notes a write to a child, whose result the pass has seen.
    pub(super) fn note_write(&mut self, topic: Topic, revision: Revision) {
        self.seen.push(revision);
        self.reads.insert(topic, Some(Read { revision: Some(revision), usage: None, child: None }));
    }

    /// Notes that what was read has since been changed.
    pub(super) fn note_stale(&mut self, topic: Topic) {
        if let Some(Some(read)) = self.reads.get_mut(&topic) {
            read.usage = None;
            read.child = None;
        }
    }

    pub(super) fn was_absent(&self, topic: Topic) -> bool {
        matches!(self.reads.get(&topic), Some(Some(Read { revision: None, .. })))
    }

    pub(super) fn take_child(&mut self, topic: Topic) -> Option<Value> {
        serde_json::from_str(&self.reads.get_mut(&topic)?.as_mut()?.child.take()?).ok()
    }

    /// Drops the triggers that only earlier passes set.
    pub fn drop_other_triggers(&self, readers: &Readers, key: &Key) {
        readers.retain(key, |topic| self.reads.contains_key(topic));
    }

    /// Narrows the triggers to what was used, and returns the versions that are no news.
    pub fn finish(self, readers: &Readers, key: &Key) -> Vec<Revision> {
        for (topic, read) in self.reads {
            if let Some(usage) = read.and_then(|read| read.usage) {
                readers.set_usage(key, topic, usage);
            }
        }
        self.seen
    }
}
