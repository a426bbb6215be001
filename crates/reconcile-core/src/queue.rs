//! Decides which object gets the next pass. An object is never in two passes at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use crate::hash::hash;
use crate::lock;
use crate::metrics::METRICS;

/// Routine work gets one pass in this many while urgent work is waiting too, so that it is never starved.
const ROUTINE_SHARE: u32 = 8;

/// `namespace/name`, or the name alone for a cluster-scoped object.
pub(crate) type Key = Arc<str>;

pub(crate) struct Queue {
    name: String,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Priority {
    /// Something has changed, or work is under way.
    Urgent,
    /// A retry or a resync.
    Routine,
}

/// One version of one object.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Revision(u64);

impl Revision {
    pub fn new(uid: &str, version: &str) -> Self {
        Self(hash((uid, version)))
    }
}

/// An object whose pass begins.
#[derive(Debug, PartialEq)]
pub(crate) struct Turn {
    pub key: Key,
    /// When the pass became due, or was last asked for if that is later.
    pub asked_for: Instant,
}

/// When an object's next pass is due, as its last one decided.
pub(crate) struct NextPass {
    /// The time until the next pass, if nothing changes.
    pub delay: Duration,
    pub priority: Priority,
    /// No pass begins sooner than this, whatever changes.
    pub hold: Duration,
    /// Changes of other objects are gathered for this long, and get one pass between them.
    pub gather: Duration,
    /// The versions of other objects that the pass has seen, and that are therefore no news.
    pub seen: Vec<Revision>,
}

impl NextPass {
    pub fn after(delay: Duration, priority: Priority) -> Self {
        Self { delay, priority, hold: Duration::ZERO, gather: Duration::ZERO, seen: Vec::new() }
    }
}

#[derive(Default)]
struct State {
    waiting: HashMap<Key, WaitingPass>,
    /// The waiting objects of each priority, by when they are due.
    urgent: BTreeSet<(Instant, Key)>,
    routine: BTreeSet<(Instant, Key)>,
    active: HashMap<Key, ActivePass>,
    finished: HashMap<Key, FinishedPass>,
    passes: u32,
}

struct WaitingPass {
    due: Instant,
    priority: Priority,
    last_request: Instant,
}

struct ActivePass {
    since: Instant,
    woken: bool,
    /// What the watches have brought meanwhile. Only the end of the pass tells which of it is news.
    revisions: Vec<Revision>,
}

struct FinishedPass {
    held_until: Instant,
    gathering_until: Instant,
    /// Sorted.
    seen: Box<[Revision]>,
}

impl Queue {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), state: Mutex::default(), changed: Notify::new() }
    }

    /// Asks for a pass that begins after this call.
    pub fn wake(&self, key: &Key) {
        self.wake_as(key, Priority::Urgent);
    }

    pub fn wake_as(&self, key: &Key, priority: Priority) {
        let mut state = lock(&self.state);
        match state.active.get_mut(key) {
            Some(pass) => pass.woken = true,
            None => self.schedule(&mut state, key, Instant::now(), priority),
        }
    }

    /// Asks for a pass because another object has changed, unless the latest pass has seen this version of it.
    pub fn wake_for(&self, key: &Key, revision: Revision) {
        let mut state = lock(&self.state);
        match state.active.get_mut(key) {
            Some(pass) => pass.revisions.push(revision),
            None => self.schedule_for(&mut state, key, revision),
        }
    }

    pub fn has_seen(&self, key: &Key, revision: Revision) -> bool {
        lock(&self.state).has_seen(key, revision)
    }

    /// Asks for a pass unless one is under way. That one checks for itself what it missed, since only it can
    /// tell the echo of its own write from news.
    pub fn wake_if_idle(&self, key: &Key, priority: Priority) {
        let mut state = lock(&self.state);
        if !state.active.contains_key(key) {
            self.schedule(&mut state, key, Instant::now(), priority);
        }
    }

    /// Waits for the next object that is due. It is the caller's until [`finish`](Self::finish).
    pub async fn next(&self) -> Turn {
        loop {
            match self.take_due() {
                Ok(turn) => return turn,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Ends a pass. Without a next one the object is forgotten, unless it was woken meanwhile.
    pub fn finish(&self, key: &Key, next: Option<NextPass>) {
        let mut state = lock(&self.state);
        let Some(pass) = state.active.remove(key) else { return };
        METRICS.work_seconds.with_label_values(&self.labels()).observe(pass.since.elapsed().as_secs_f64());
        let now = Instant::now();
        if let Some(NextPass { delay, priority, hold, gather, mut seen }) = next {
            seen.sort_unstable();
            let finished =
                FinishedPass { held_until: now + hold, gathering_until: now + gather, seen: seen.into() };
            state.finished.insert(key.clone(), finished);
            if let Some(due) = now.checked_add(delay) {
                self.schedule(&mut state, key, due, priority);
            }
        }
        if pass.woken {
            self.schedule(&mut state, key, now, Priority::Urgent);
        }
        for revision in pass.revisions {
            self.schedule_for(&mut state, key, revision);
        }
    }

    /// Brings the gauges up to date.
    pub fn measure(&self) {
        let state = lock(&self.state);
        let now = Instant::now();
        let labels = self.labels();
        let depth = state.waiting.values().filter(|pass| pass.due <= now).count();
        let ages = state.active.values().map(|pass| pass.since.elapsed().as_secs_f64());
        METRICS.queue_depth.with_label_values(&labels).set(depth as i64);
        METRICS
            .unfinished_seconds
            .with_label_values(&labels)
            .set(ages.clone().fold(0.0, |sum, age| sum + age));
        METRICS.longest_seconds.with_label_values(&labels).set(ages.fold(0.0, f64::max));
        METRICS.active_workers.with_label_values(&[&self.name]).set(state.active.len() as i64);
    }

    /// The next object, or else when the next one is due.
    fn take_due(&self) -> Result<Turn, Option<Instant>> {
        let mut state = lock(&self.state);
        let now = Instant::now();
        let mut heads = [state.urgent.first().cloned(), state.routine.first().cloned()];
        if state.passes % ROUTINE_SHARE == ROUTINE_SHARE - 1 {
            heads.reverse();
        }
        let earliest = heads.iter().flatten().map(|(due, _)| *due).min();
        let (due, key) = heads.into_iter().flatten().find(|(due, _)| *due <= now).ok_or(earliest)?;
        let asked_for = state.unschedule(&key).map_or(now, |pass| pass.last_request.max(due));
        state.finished.remove(&key);
        state.active.insert(key.clone(), ActivePass { since: now, woken: false, revisions: Vec::new() });
        state.passes = state.passes.wrapping_add(1);
        METRICS.queue_adds.with_label_values(&self.labels()).inc();
        METRICS.queue_seconds.with_label_values(&self.labels()).observe((now - due).as_secs_f64());
        Ok(Turn { key, asked_for })
    }

    fn schedule_for(&self, state: &mut State, key: &Key, revision: Revision) {
        if !state.has_seen(key, revision) {
            let now = Instant::now();
            let due = state.finished.get(key).map_or(now, |pass| pass.gathering_until.max(now));
            self.schedule(state, key, due, Priority::Urgent);
        }
    }

    /// Of several requests for an object, the earliest time and the highest priority win.
    fn schedule(&self, state: &mut State, key: &Key, mut due: Instant, mut priority: Priority) {
        if let Some(pass) = state.finished.get(key) {
            due = due.max(pass.held_until);
        }
        if let Some(other) = state.unschedule(key) {
            due = due.min(other.due);
            priority = priority.min(other.priority);
        }
        state.waiting.insert(key.clone(), WaitingPass { due, priority, last_request: Instant::now() });
        state.line(priority).insert((due, key.clone()));
        self.changed.notify_one();
    }

    fn labels(&self) -> [&str; 2] {
        [&self.name, &self.name]
    }
}

impl State {
    fn has_seen(&self, key: &Key, revision: Revision) -> bool {
        self.finished.get(key).is_some_and(|pass| pass.seen.binary_search(&revision).is_ok())
    }

    fn unschedule(&mut self, key: &Key) -> Option<WaitingPass> {
        let pass = self.waiting.remove(key)?;
        self.line(pass.priority).remove(&(pass.due, key.clone()));
        Some(pass)
    }

    fn line(&mut self, priority: Priority) -> &mut BTreeSet<(Instant, Key)> {
        match priority {
            Priority::Urgent => &mut self.urgent,
            Priority::Routine => &mut self.routine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn resync() -> NextPass {
        NextPass::after(HOUR, Priority::Routine)
    }

    /// A queue with a pass under way.
    fn busy() -> (Queue, Key) {
        let queue = Queue::new("test");
        queue.wake(&Key::from("a"));
        let key = queue.take_due().unwrap().key;
        (queue, key)
    }

    #[test]
    fn many_wakes_give_one_pass_and_never_two_at_once() {
        let (queue, key) = busy();
        queue.wake(&key);
        queue.wake(&key);
        assert_eq!(queue.take_due(), Err(None));
        queue.finish(&key, Some(resync()));
        queue.wake(&key);
        assert_eq!(queue.take_due().unwrap().key, key);
        queue.finish(&key, None);
        assert_eq!(queue.take_due(), Err(None));
    }

    #[test]
    fn only_a_version_that_the_pass_has_not_seen_is_news_whenever_it_comes() {
        let seen = Revision::new("1", "5");
        for (revision, is_news) in
            [(seen, false), (Revision::new("1", "6"), true), (Revision::new("2", "5"), true)]
        {
            for comes_early in [true, false] {
                let (queue, key) = busy();
                if comes_early {
                    queue.wake_for(&key, revision);
                }
                queue.finish(&key, Some(NextPass { seen: vec![seen], ..resync() }));
                if !comes_early {
                    queue.wake_for(&key, revision);
                }
                assert_eq!(queue.take_due().is_ok(), is_news);
            }
        }
    }

    #[test]
    fn a_delay_outlasts_an_echo_but_not_a_wake() {
        let (queue, key) = busy();
        queue.wake_if_idle(&key, Priority::Urgent);
        queue.finish(&key, Some(resync()));
        assert!(matches!(queue.take_due(), Err(Some(_))));
        queue.wake_if_idle(&key, Priority::Urgent);
        assert_eq!(queue.take_due().unwrap().key, key);
        assert_eq!(queue.take_due(), Err(None));
    }

    #[test]
    fn an_edit_ends_the_gathering_of_changes_but_not_a_hold() {
        let (queue, key) = busy();
        queue.finish(&key, Some(NextPass { gather: HOUR, ..resync() }));
        queue.wake_for(&key, Revision::new("1", "5"));
        assert!(queue.take_due().is_err());
        queue.wake(&key);
        assert!(queue.take_due().is_ok());
        queue.finish(&key, Some(NextPass { hold: HOUR, ..resync() }));
        queue.wake(&key);
        assert!(queue.take_due().is_err());
    }

    #[test]
    fn a_pass_is_asked_for_at_its_latest_wake_and_not_before_it_is_due() {
        let (queue, key) = busy();
        let delay = Duration::from_millis(5);
        let due = Instant::now() + delay;
        queue.finish(&key, Some(NextPass::after(delay, Priority::Urgent)));
        std::thread::sleep(delay);
        assert!(queue.take_due().unwrap().asked_for >= due);

        queue.finish(&key, Some(NextPass::after(Duration::ZERO, Priority::Urgent)));
        std::thread::sleep(delay);
        let before = Instant::now();
        queue.wake(&key);
        let after = Instant::now();
        assert!((before..=after).contains(&queue.take_due().unwrap().asked_for));
    }

    #[test]
    fn edits_go_before_retries_without_starving_them() {
        let queue = Queue::new("test");
        for number in 0..10 {
            queue.wake_as(&format!("retry {number}").into(), Priority::Routine);
            queue.wake(&format!("edit {number}").into());
        }
        let initials: String = (0..12).map(|_| queue.take_due().unwrap().key[..1].to_owned()).collect();
        assert_eq!(initials, "eeeeeeereeer");
    }
}
