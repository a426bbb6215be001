//! What is remembered about an object between passes. Losing it costs a repeated event or write, no more.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use serde_json::Value;

use super::Key;
use crate::kubernetes::meta;
use crate::kubernetes::writer::Writer;
use crate::lock;

/// How long pruned status counts as stored, and so how soon an upgraded CRD is noticed.
const PRUNED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Memos(Mutex<HashMap<Key, Memo>>);

#[derive(Default)]
pub(super) struct Memo {
    uid: u64,
    /// Failed passes in a row.
    pub failures: u32,
    /// Passes in a row that were given up because the object had changed.
    pub restarts: u32,
    /// Fingerprints of the last outcome and of the last pass's events.
    pub outcome: Option<u64>,
    events: Vec<u64>,
    pruned: Option<Box<Pruned>>,
    tally: Option<Tally>,
}

struct Pruned {
    status: Value,
    version: String,
    since: Instant,
}

/// Counts an object in a gauge for as long as it lives.
struct Tally(IntGauge);

impl Drop for Tally {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Memos {
    /// Takes out the object's memo for a pass. A namesake's is not inherited.
    pub fn take(&self, key: &Key, object: &Value) -> Memo {
        let uid = fingerprint(meta(object, "uid"));
        lock(&self.0)
            .remove(key)
            .filter(|memo| memo.uid == uid)
            .unwrap_or_else(|| Memo { uid, ..Memo::default() })
    }

    pub fn put(&self, key: &Key, memo: Memo) {
        lock(&self.0).insert(key.clone(), memo);
    }

    pub fn forget(&self, key: &Key) {
        lock(&self.0).remove(key);
    }
}

impl Memo {
    /// The status fields that the server pruned from this very version of the object.
    pub fn recall_pruned(&mut self, object: &Value) -> Option<Value> {
        self.pruned.take_if(|kept| {
            kept.version != meta(object, "resourceVersion") || kept.since.elapsed() > PRUNED_FOR
        });
        self.pruned.as_ref().map(|kept| kept.status.clone())
    }

    pub fn keep_pruned(&mut self, writer: &Writer) {
        let since = self.pruned.as_ref().map_or_else(Instant::now, |kept| kept.since);
        let version = || meta(writer.stored(), "resourceVersion").to_owned();
        self.pruned = writer
            .pruned()
            .map(|status| Box::new(Pruned { status: status.clone(), version: version(), since }));
    }

    /// Returns what had been said before. A pass that was given up may not have come to say it again, so it forgets
    /// nothing.
    pub fn note_events(&mut self, mut said: Vec<u64>, is_whole_pass: bool) -> Vec<u64> {
        if !is_whole_pass {
            said.extend(&self.events);
            said.sort_unstable();
            said.dedup();
        }
        std::mem::replace(&mut self.events, said)
    }

    pub fn count_in(&mut self, gauge: Option<IntGauge>) {
        self.tally = gauge.inspect(IntGauge::inc).map(Tally);
    }
}

/// A hash that is only ever compared within this process.
pub(super) fn fingerprint(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_pass_forgets_the_events_that_it_did_not_repeat() {
        let mut memo = Memo::default();
        memo.note_events(vec![1, 2], true);
        assert_eq!(memo.note_events(vec![], false), [1, 2]);
        assert_eq!(memo.note_events(vec![2, 3], false), [1, 2]);
        assert_eq!(memo.note_events(vec![3], true), [1, 2, 3]);
        assert_eq!(memo.note_events(vec![], true), [3]);
    }
}
