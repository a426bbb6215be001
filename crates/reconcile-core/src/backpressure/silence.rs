//! Tells a server that has stopped answering from one that is merely slow.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::lock;

/// A server is silent when it owes a reply for twice as long as its slow replies take, within these bounds.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_PATIENCE: Duration = Duration::from_secs(5);
/// After this much silence, the calls that are not sent count as failures.
const HUNG_AFTER: Duration = Duration::from_secs(10);
/// One slow call says little about a server, so this many are sent after its last reply in any case.
const CALLS_ON_TRUST: usize = 4;
/// Beyond those, a silent server gets one call this often, to find out whether it is back.
const TRIAL_EVERY: Duration = Duration::from_secs(3);
/// Calls that queued behind one that has just timed out must not each take their turn at timing out.
const REFUSING_AFTER_TIMEOUT: Duration = Duration::from_secs(1);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(600);

/// How one server has been answering, whichever client called it.
pub(crate) struct Responsiveness(Mutex<State>);

struct State {
    /// Since when the server has owed a reply without giving any.
    unanswered_since: Option<Instant>,
    calls_in_flight: usize,
    admitted_since_reply: usize,
    last_admitted: Instant,
    last_call_ended: Option<Instant>,
    /// The longest recent wait for a reply.
    slowest: Duration,
}

/// What to do with a new call.
#[derive(Debug, PartialEq)]
pub(crate) enum Admission {
    Send,
    /// A trial call is under way, and its reply would clear the server.
    AwaitTrial,
    /// The server is silent. That is not yet worth reporting.
    Postpone,
    /// The server is hung.
    Refuse,
}

impl Responsiveness {
    /// The entry for a scheme, host and port.
    pub fn of(origin: String) -> Arc<Self> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Arc<Responsiveness>>>> = LazyLock::new(Mutex::default);
        let mut known = lock(&KNOWN);
        if !known.contains_key(&origin) {
            known.retain(|_, server| lock(&server.0).last_admitted.elapsed() < FORGOTTEN_AFTER);
        }
        known.entry(origin).or_insert_with(|| Arc::new(Self::new(Instant::now()))).clone()
    }

    fn new(now: Instant) -> Self {
        Self(Mutex::new(State {
            unanswered_since: None,
            calls_in_flight: 0,
            admitted_since_reply: 0,
            last_admitted: now,
            last_call_ended: None,
            slowest: Duration::ZERO,
        }))
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        let state = lock(&self.0);
        state.silence(now) >= state.patience()
    }

    pub fn admit(&self, now: Instant) -> Admission {
        let mut state = lock(&self.0);
        let has_just_ended = state.last_call_ended.is_some_and(|ended| now < ended + REFUSING_AFTER_TIMEOUT);
        if has_just_ended && state.silence(now) >= HUNG_AFTER {
            return Admission::Refuse;
        }
        let since_last = now.saturating_duration_since(state.last_admitted);
        let is_trusted = state.silence(now) < state.patience() || state.admitted_since_reply < CALLS_ON_TRUST;
        if is_trusted || since_last >= TRIAL_EVERY {
            state.admitted_since_reply += 1;
            state.last_admitted = now;
            Admission::Send
        } else if since_last < state.patience() {
            Admission::AwaitTrial
        } else if state.silence(now) < HUNG_AFTER {
            Admission::Postpone
        } else {
            Admission::Refuse
        }
    }

    pub fn begin_call(&self, now: Instant) -> Call<'_> {
        let mut state = lock(&self.0);
        state.unanswered_since.get_or_insert(now);
        state.calls_in_flight += 1;
        Call { server: self, sent: now }
    }
}

/// A call in flight. Dropping it leaves it unanswered.
pub(crate) struct Call<'a> {
    server: &'a Responsiveness,
    sent: Instant,
}

impl Call<'_> {
    pub fn answered(self, now: Instant) {
        let mut state = lock(&self.server.0);
        state.unanswered_since = (state.calls_in_flight > 1).then_some(now);
        state.admitted_since_reply = 0;
        state.slowest = now.saturating_duration_since(self.sent).max(state.slowest.mul_f64(0.8));
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.server.0);
        state.calls_in_flight -= 1;
        state.last_call_ended = Some(Instant::now());
    }
}

impl State {
    fn silence(&self, now: Instant) -> Duration {
        self.unanswered_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    fn patience(&self) -> Duration {
        (self.slowest * 2).clamp(SHORTEST_PATIENCE, LONGEST_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_silent_server_gets_only_trial_calls_until_it_answers() {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let server = Responsiveness::new(start);
        drop(server.begin_call(start));
        for (millis, expected) in [
            (100, Admission::Send),
            (200, Admission::Send),
            (300, Admission::Send),
            (500, Admission::Send),
            (1200, Admission::AwaitTrial),
            (2000, Admission::Postpone),
            (3500, Admission::Send),
            (3600, Admission::AwaitTrial),
            (10_000, Admission::Send),
            (11_500, Admission::Refuse),
        ] {
            assert_eq!(server.admit(at(millis)), expected, "at {millis} ms");
        }
        server.begin_call(at(11_500)).answered(at(11_600));
        assert_eq!(server.admit(at(11_600)), Admission::Send);
    }

    #[test]
    fn calls_that_queued_behind_a_timeout_fail_at_once() {
        let ended = Instant::now();
        let sent = ended - HUNG_AFTER;
        let server = Responsiveness::new(sent);
        drop(server.begin_call(sent));
        assert_eq!(server.admit(ended), Admission::Refuse);
        assert_eq!(server.admit(Instant::now() + REFUSING_AFTER_TIMEOUT), Admission::Send);
    }

    #[test]
    fn one_slow_call_does_not_keep_others_from_a_server_that_answers_them() {
        let start = Instant::now();
        let server = Responsiveness::new(start);
        let _slow = server.begin_call(start);
        for now in (1..15).map(|step| start + Duration::from_secs(2 * step)) {
            assert_eq!(server.admit(now), Admission::Send);
            server.begin_call(now).answered(now);
        }
    }

    #[test]
    fn a_server_that_is_known_to_be_slow_is_not_silent() {
        let start = Instant::now();
        let server = Responsiveness::new(start);
        let _unanswered = server.begin_call(start);
        server.begin_call(start).answered(start + Duration::from_secs(2));
        assert!(!server.is_silent(start + Duration::from_secs(5)));
        assert!(server.is_silent(start + Duration::from_secs(6)));
    }
}
