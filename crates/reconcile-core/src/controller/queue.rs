//! Decides which object gets the next pass. An object is never in two passes at once.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::Key;
use super::memo::fingerprint;
use crate::lock;
use crate::metrics::METRICS;

pub(super) struct Queue {
    name: String,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// When each waiting object is due, and the same in order.
    due: HashMap<Key, Instant>,
    order: BTreeSet<(Instant, Key)>,
    running: HashMap<Key, Turn>,
    /// The changes that each object's latest pass made itself.
    own_changes: HashMap<Key, Vec<Change>>,
}

struct Turn {
    since: Instant,
    again: bool,
    /// What the watches have brought meanwhile. An echo can come before the reply to its write.
    changes: Vec<Change>,
}

/// One version of one object.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Change(u64);

impl Change {
    pub fn new(uid: &str, version: &str) -> Self {
        Self(fingerprint((uid, version)))
    }
}

impl State {
    fn is_news(&self, key: &Key, change: Change) -> bool {
        !self.own_changes.get(key).is_some_and(|own| own.contains(&change))
    }
}

impl Queue {
    pub fn new(name: &str) -> Self {
        Self { name: name.to_owned(), state: Mutex::default(), changed: Notify::new() }
    }

    /// Asks for a pass that begins after this call.
    pub fn wake(&self, key: &Key) {
        let mut state = lock(&self.state);
        match state.running.get_mut(key) {
            Some(turn) => turn.again = true,
            None => self.schedule(&mut state, key, Duration::ZERO),
        }
    }

    /// Like [`wake`](Self::wake), unless the object's latest pass made this change, and so has seen its result.
    pub fn wake_for(&self, key: &Key, change: Change) {
        let mut state = lock(&self.state);
        if let Some(turn) = state.running.get_mut(key) {
            turn.changes.push(change);
        } else if state.is_news(key, change) {
            self.schedule(&mut state, key, Duration::ZERO);
        }
    }

    /// Notes a change that the pass under way has made.
    pub fn expect(&self, key: &Key, change: Change) {
        lock(&self.state).own_changes.entry(key.clone()).or_default().push(change);
    }

    /// Asks for a pass unless one is under way. That one checks for itself what it missed, since only it can
    /// tell the echo of its own write from news.
    pub fn wake_if_idle(&self, key: &Key) {
        let mut state = lock(&self.state);
        if !state.running.contains_key(key) {
            self.schedule(&mut state, key, Duration::ZERO);
        }
    }

    /// Waits for the object that has been due longest. It is the caller's until [`finish`](Self::finish).
    pub async fn next(&self) -> Key {
        loop {
            match self.take_due() {
                Ok(key) => return key,
                Err(Some(due)) => drop(tokio::time::timeout_at(due.into(), self.changed.notified()).await),
                Err(None) => self.changed.notified().await,
            }
        }
    }

    /// Ends a pass. Without a delay the object is forgotten, unless it was woken meanwhile.
    pub fn finish(&self, key: &Key, delay: Option<Duration>) {
        let mut state = lock(&self.state);
        let Some(turn) = state.running.remove(key) else { return };
        METRICS.work_seconds.with_label_values(&self.labels()).observe(turn.since.elapsed().as_secs_f64());
        let again = turn.again || turn.changes.iter().any(|change| state.is_news(key, *change));
        if let Some(delay) = if again { Some(Duration::ZERO) } else { delay } {
            self.schedule(&mut state, key, delay);
        }
    }

    /// Brings the gauges up to date.
    pub fn measure(&self) {
        let (state, now, labels) = (lock(&self.state), Instant::now(), self.labels());
        let depth = state.order.iter().take_while(|(due, _)| *due <= now).count();
        let ages = state.running.values().map(|turn| turn.since.elapsed().as_secs_f64());
        METRICS.queue_depth.with_label_values(&labels).set(depth as i64);
        METRICS
            .unfinished_seconds
            .with_label_values(&labels)
            .set(ages.clone().fold(0.0, |sum, age| sum + age));
        METRICS.longest_seconds.with_label_values(&labels).set(ages.fold(0.0, f64::max));
        METRICS.active_workers.with_label_values(&[&self.name]).set(state.running.len() as i64);
    }

    /// The next object, or else when the next one is due.
    fn take_due(&self) -> Result<Key, Option<Instant>> {
        let (mut state, now) = (lock(&self.state), Instant::now());
        let (due, key) = state.order.first().cloned().ok_or(None)?;
        if due > now {
            return Err(Some(due));
        }
        state.order.pop_first();
        state.due.remove(&key);
        state.own_changes.remove(&key);
        state.running.insert(key.clone(), Turn { since: now, again: false, changes: Vec::new() });
        METRICS.queue_adds.with_label_values(&self.labels()).inc();
        METRICS.queue_seconds.with_label_values(&self.labels()).observe((now - due).as_secs_f64());
        Ok(key)
    }

    /// The earliest request for an object wins.
    fn schedule(&self, state: &mut State, key: &Key, delay: Duration) {
        let Some(due) = Instant::now().checked_add(delay) else { return };
        if state.due.get(key).is_some_and(|earlier| *earlier <= due) {
            return;
        }
        if let Some(later) = state.due.insert(key.clone(), due) {
            state.order.remove(&(later, key.clone()));
        }
        state.order.insert((due, key.clone()));
        self.changed.notify_one();
    }

    fn labels(&self) -> [&str; 2] {
        [&self.name, &self.name]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn many_wakes_give_one_pass_and_never_two_at_once() {
        let (queue, key) = (Queue::new("test"), Key::from("a"));
        queue.wake(&key);
        queue.wake(&key);
        assert_eq!(queue.take_due(), Ok(key.clone()));
        queue.wake(&key);
        assert_eq!(queue.take_due(), Err(None));
        queue.finish(&key, Some(HOUR));
        assert_eq!(queue.take_due(), Ok(key.clone()));
        queue.finish(&key, None);
        assert_eq!(queue.take_due(), Err(None));
    }

    #[test]
    fn only_another_partys_change_is_news_whenever_it_comes() {
        let (own, later, namesakes) = (Change::new("1", "5"), Change::new("1", "6"), Change::new("2", "5"));
        for (change, is_news) in [(own, false), (later, true), (namesakes, true)] {
            for moment in 0..3 {
                let (queue, key) = (Queue::new("test"), Key::from("a"));
                let arrive = |now| (now == moment).then(|| queue.wake_for(&key, change));
                queue.wake(&key);
                queue.take_due().unwrap();
                arrive(0);
                queue.expect(&key, own);
                arrive(1);
                queue.finish(&key, Some(HOUR));
                arrive(2);
                assert_eq!(queue.take_due().is_ok(), is_news, "at {moment}");
            }
        }
    }

    #[test]
    fn a_delay_outlasts_an_echo_but_not_a_wake() {
        let (queue, key) = (Queue::new("test"), Key::from("a"));
        queue.wake(&key);
        queue.take_due().unwrap();
        queue.wake_if_idle(&key);
        queue.finish(&key, Some(HOUR));
        assert!(matches!(queue.take_due(), Err(Some(_))));
        queue.wake_if_idle(&key);
        assert_eq!(queue.take_due(), Ok(key));
        assert_eq!(queue.take_due(), Err(None));
    }
}
