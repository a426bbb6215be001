//! What is remembered about an object's operations, and the pauses that follow from it.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Outcome, digest};

const LONGEST_PAUSE_SECONDS: i64 = 300;
const MOST_REPEATS: u32 = 5;
const REPEAT_PAUSE_SECONDS: i64 = 3600;
/// Bounds the stored form. A plan has far fewer different steps.
const MOST_STEPS_COUNTED: usize = 32;

/// An object's record of its operations. Each [`Backend`](super::Backend) chooses the form in which it is stored.
#[derive(Clone, Debug, PartialEq)]
pub struct Journal<H> {
    /// Until when a start that got no reply can still take effect.
    pub unanswered: Option<SystemTime>,
    /// The operation that is under way.
    pub running: Option<H>,
    /// The last failure since the object settled.
    pub failure: Option<Failure>,
    /// The steps that were taken since the object settled.
    pub repeats: Option<Repeats>,
}

impl<H> Default for Journal<H> {
    fn default() -> Self {
        Self { unanswered: None, running: None, failure: None, repeats: None }
    }
}

/// The last of a run of failures.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    /// What went wrong.
    pub message: String,
    /// How many failures there were in a row.
    pub count: u32,
    /// When to try again, in seconds since 1970.
    pub retry_at: i64,
    /// The generation of the spec that failed. Another one ends the wait.
    pub generation: i64,
}

/// How often each step was accepted for one generation of the spec.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Repeats {
    /// By a digest of the step's description.
    counts: BTreeMap<String, u32>,
    /// When the last step was accepted, in seconds since 1970.
    last_at: i64,
    generation: i64,
}

/// The spec's generation, and the time in seconds since 1970.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub generation: i64,
    pub seconds: i64,
}

impl<H> Journal<H> {
    /// Records a failure, and returns what to report. A step that fails is not one that succeeds without effect.
    pub(super) fn fail(&mut self, reason: &'static str, message: String, now: Moment) -> Outcome {
        let count = self.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
        let pause = 2i64.saturating_pow(count).min(LONGEST_PAUSE_SECONDS);
        let outcome = Outcome::failed(reason, &message).recheck_after(seconds(pause));
        self.failure =
            Some(Failure { message, count, retry_at: now.seconds + pause, generation: now.generation });
        self.repeats = None;
        outcome
    }

    /// The last failure, while it is too early to try again.
    pub(super) fn backoff(&self, reason: &'static str, now: Moment) -> Option<Outcome> {
        let failure = self.failure.as_ref().filter(|failure| failure.generation == now.generation)?;
        // A longer pause comes from an edit or from a clock that was set back.
        match failure.retry_at.saturating_sub(now.seconds) {
            pause @ 1..=LONGEST_PAUSE_SECONDS => {
                Some(Outcome::failed(reason, &failure.message).recheck_after(seconds(pause)))
            }
            _ => None,
        }
    }

    pub(super) fn count(&mut self, action: &str, now: Moment) {
        let current = self.repeats.take().filter(|repeats| repeats.generation == now.generation);
        let mut counts = current.unwrap_or_default().counts;
        if counts.len() > MOST_STEPS_COUNTED {
            counts.retain(|_, count| *count > 1);
        }
        let count = counts.entry(step_id(action)).or_default();
        *count = count.saturating_add(1);
        self.repeats = Some(Repeats { counts, last_at: now.seconds, generation: now.generation });
    }

    /// The refusal of a step that has been taken too often.
    pub(super) fn without_effect(&self, action: &str, now: Moment) -> Option<Outcome> {
        let repeats = self.repeats.as_ref().filter(|repeats| repeats.generation == now.generation)?;
        let count = repeats.counts.get(&step_id(action)).filter(|count| **count >= MOST_REPEATS)?;
        let pause = REPEAT_PAUSE_SECONDS.saturating_sub(now.seconds.saturating_sub(repeats.last_at));
        let message = format!(
            "The request to {action} was accepted {count} times without lasting effect. It is sent again in an \
             hour, or after an edit of the spec"
        );
        let outcome = Outcome::stalled("NoEffect", message).recheck_after(seconds(pause));
        (1..=REPEAT_PAUSE_SECONDS).contains(&pause).then_some(outcome)
    }
}

fn step_id(action: &str) -> String {
    digest(action).chars().take(8).collect()
}

fn seconds(count: i64) -> Duration {
    Duration::from_secs(count.unsigned_abs())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Moment {
        Moment { generation: 1, seconds }
    }

    #[test]
    fn the_pause_after_a_failure_doubles_up_to_its_limit() {
        let mut journal = Journal::<()>::default();
        let pauses = [(); 10].map(|()| journal.fail("Failed", "no".into(), at(0)).recheck.unwrap().as_secs());
        assert_eq!(pauses, [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    }

    #[test]
    fn time_an_edit_or_a_clock_that_was_set_back_ends_the_pause() {
        let mut journal = Journal::<()>::default();
        let reported = journal.fail("Failed", "no".into(), at(1000));
        assert_eq!(journal.backoff("Failed", at(1000)), Some(reported));
        for now in [at(1002), at(0), Moment { generation: 2, seconds: 1000 }] {
            assert_eq!(journal.backoff("Failed", now), None);
        }
    }

    #[test]
    fn steps_that_undo_each_other_are_limited_until_an_hour_has_passed_or_the_spec_changes() {
        let mut journal = Journal::<()>::default();
        for action in ["stop", "start"].repeat(5) {
            assert_eq!(journal.without_effect(action, at(10)), None);
            journal.count(action, at(10));
        }
        assert_eq!(journal.without_effect("stop", at(3609)).unwrap().reason(), "NoEffect");
        assert_eq!(journal.without_effect("resize", at(10)), None);
        assert_eq!(journal.without_effect("stop", at(3610)), None);
        assert_eq!(journal.without_effect("stop", Moment { generation: 2, seconds: 10 }), None);
    }

    #[test]
    fn the_counts_stay_small() {
        let mut journal = Journal::<()>::default();
        (0..1000).for_each(|number| journal.count(&format!("step {number}"), at(0)));
        assert!(journal.repeats.unwrap().counts.len() <= MOST_STEPS_COUNTED + 1);
    }
}
