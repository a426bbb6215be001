//! Replies that serve the other passes of a backlog too.
//!
//! A reply serves a pass only if its request was sent after that pass was asked for, so it shows all that happened before
//! the cause of the pass. It is dropped as soon as a watch tells of a change, so a trigger that is set later misses nothing.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::topic::{Topic, WatchId};
use crate::lock;

/// How stale a reply can be when the watch of its kind is slow or refused.
const LIFETIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct SharedReads(Mutex<HashMap<Topic, Slot>>);

/// An object of which no change has been heard since the request for it was sent.
struct Slot {
    sent: Instant,
    object: Option<Arc<Value>>,
}

impl SharedReads {
    pub fn get(&self, topic: Topic, asked_for: Instant, now: Instant) -> Option<Arc<Value>> {
        let slots = lock(&self.0);
        let slot = slots.get(&topic).filter(|slot| asked_for <= slot.sent && slot.is_recent(now))?;
        slot.object.clone()
    }

    /// Call it just before a request is sent. Returns whether to [`put`](Self::put) the reply, which is not worth the
    /// memory for an object that only one pass reads.
    pub fn expect(&self, topic: Topic, now: Instant) -> bool {
        let mut slots = lock(&self.0);
        let is_in_demand = slots.contains_key(&topic);
        slots.retain(|_, slot| slot.is_recent(now));
        slots.entry(topic).or_insert(Slot { sent: now, object: None });
        is_in_demand
    }

    /// Keeps a reply, unless a change or a later reply has overtaken it.
    pub fn put(&self, topic: Topic, sent: Instant, object: Option<&Arc<Value>>) {
        if let Some(slot) = lock(&self.0).get_mut(&topic).filter(|slot| slot.sent <= sent) {
            slot.sent = sent;
            slot.object = object.cloned();
        }
    }

    pub(super) fn forget(&self, topic: Topic) {
        lock(&self.0).remove(&topic);
    }

    pub(super) fn forget_kind(&self, watch: WatchId) {
        lock(&self.0).retain(|topic, _| topic.watch != watch);
    }
}

impl Slot {
    fn is_recent(&self, now: Instant) -> bool {
        now < self.sent + LIFETIME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(text: &str) -> Arc<Value> {
        Arc::new(text.into())
    }

    fn clock() -> impl Fn(u64) -> Instant {
        let start = Instant::now();
        move |milliseconds| start + Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_reply_serves_only_passes_that_were_already_asked_for_and_not_for_long() {
        let (reads, topic, at) = (SharedReads::default(), Topic::polled("a"), clock());
        reads.expect(topic, at(10));
        reads.put(topic, at(10), Some(&object("a")));
        assert_eq!(reads.get(topic, at(9), at(1009)), Some(object("a")));
        assert_eq!(reads.get(topic, at(11), at(20)), None);
        assert_eq!(reads.get(topic, at(9), at(1010)), None);
        reads.expect(Topic::polled("b"), at(1010));
        assert!(!lock(&reads.0).contains_key(&topic));
    }

    #[test]
    fn a_reply_that_a_change_has_overtaken_serves_nobody() {
        let (topic, at) = (Topic::polled("a"), clock());
        let changes: [&dyn Fn(&SharedReads); 2] =
            [&|reads| reads.forget(topic), &|reads| reads.forget_kind(topic.watch)];
        for change in changes {
            let reads = SharedReads::default();
            reads.expect(topic, at(10));
            change(&reads);
            reads.expect(topic, at(20));
            reads.put(topic, at(10), Some(&object("old")));
            assert_eq!(reads.get(topic, at(0), at(30)), None);
            reads.put(topic, at(20), Some(&object("new")));
            assert_eq!(reads.get(topic, at(0), at(30)), Some(object("new")));
            change(&reads);
            assert_eq!(reads.get(topic, at(0), at(30)), None);
        }
    }

    #[test]
    fn the_reply_to_the_latest_request_wins_even_if_it_is_an_absence() {
        let (reads, topic, at) = (SharedReads::default(), Topic::polled("a"), clock());
        assert!(!reads.expect(topic, at(10)));
        assert!(reads.expect(topic, at(20)));
        reads.put(topic, at(20), None);
        reads.put(topic, at(10), Some(&object("deleted")));
        assert_eq!(reads.get(topic, at(0), at(30)), None);
    }
}
