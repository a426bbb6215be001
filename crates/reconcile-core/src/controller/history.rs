//! What is remembered about an object between passes. Losing it costs a repeated event or write, no more.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use prometheus::IntGauge;
use serde_json::Value;

use crate::hash::hash;
use crate::kubernetes::meta;
use crate::kubernetes::writer::Writer;
use crate::lock;
use crate::pass::Repairs;
use crate::queue::Key;

/// How long pruned status counts as stored, and so how soon an upgraded CRD is noticed.
const PRUNED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Histories(Mutex<HashMap<Key, History>>);

#[derive(Default)]
pub(super) struct History {
    uid: u64,
    /// Failed passes in a row.
    pub failures: u32,
    /// When the passes began to fail or to be put off.
    pub failing_since: Option<Instant>,
    /// Passes in a row that a server put off.
    pub postponements: u32,
    pub repairs: Repairs,
    /// Passes in a row that were given up because the object had changed.
    pub restarts: u32,
    /// Hashes of the last outcome and of the last pass's events.
    pub outcome: Option<u64>,
    events: Vec<u64>,
    pruned: Option<Box<Pruned>>,
    gauge_entry: Option<GaugeEntry>,
}

struct Pruned {
    status: Value,
    version: String,
    since: Instant,
}

/// Counts an object in a gauge for as long as it lives.
struct GaugeEntry(IntGauge);

impl Drop for GaugeEntry {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Histories {
    /// Takes out the object's history for a pass. A namesake's is not inherited.
    pub fn take(&self, key: &Key, object: &Value) -> History {
        let uid = hash(meta(object, "uid"));
        let known = lock(&self.0).remove(key).filter(|history| history.uid == uid);
        let mut history = known.unwrap_or_else(|| History { uid, ..History::default() });
        history.repairs.forget_old(Instant::now());
        history
    }

    pub fn put(&self, key: &Key, history: History) {
        lock(&self.0).insert(key.clone(), history);
    }

    pub fn forget(&self, key: &Key) {
        lock(&self.0).remove(key);
    }
}

impl History {
    pub fn has_failed_for(&self, period: Duration) -> bool {
        self.failing_since.is_some_and(|since| since.elapsed() >= period)
    }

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

    /// Remembers a pass's events, and returns those of the pass before. A pass that was given up may have ended before
    /// an event that still applies, so its events are added to the earlier ones.
    pub fn note_events(&mut self, mut said: Vec<u64>, is_whole_pass: bool) -> Vec<u64> {
        if !is_whole_pass {
            said.extend(&self.events);
            said.sort_unstable();
            said.dedup();
        }
        std::mem::replace(&mut self.events, said)
    }

    pub fn count_in(&mut self, gauge: Option<IntGauge>) {
        self.gauge_entry = gauge.inspect(IntGauge::inc).map(GaugeEntry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_pass_forgets_the_events_that_it_did_not_repeat() {
        let mut history = History::default();
        history.note_events(vec![1, 2], true);
        assert_eq!(history.note_events(vec![], false), [1, 2]);
        assert_eq!(history.note_events(vec![2, 3], false), [1, 2]);
        assert_eq!(history.note_events(vec![3], true), [1, 2, 3]);
        assert_eq!(history.note_events(vec![], true), [3]);
    }
}
