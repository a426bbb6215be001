//! Slow or unrepeatable calls to an outside system, followed across passes and restarts.
//!
//! An operator describes its system with a [`Backend`], which also says where an object keeps its [`Journal`]. A
//! pass then goes in this order:
//!
//! 1. [`Pass::follow`] asks once about the operation that is under way, and [`Pass::await_unanswered`] about a start
//!    that got no reply.
//! 2. The reconciler looks at the system, and plans.
//! 3. [`Pass::start`] takes the plan's next step, or [`Pass::settle`] records that there is none.
//!
//! # Guarantees
//!
//! - No step starts while another runs, or while an unanswered one can still take effect.
//! - After a failure the next step waits, twice as long each time, up to five minutes. A restart does not end
//!   the wait, but an edit of the spec does.
//! - A step that has succeeded five times without the object settling is tried only once an hour.

mod journal;
mod steps;

use std::time::{Duration, SystemTime};

use anyhow::Result;
use async_trait::async_trait;

pub use self::journal::{Failure, Journal, Repeats};
use crate::Outcome;
#[cfg(doc)]
use crate::Pass;

/// An outside system that runs operations for objects of the kind `K`.
#[async_trait]
pub trait Backend<K>: Send + Sync {
    /// What the system answers a start with, such as a job's ID.
    type Handle: Clone + Send + Sync;

    /// The reason that is reported after an operation has failed.
    const FAILED: &'static str;

    /// Reads the journal from the object. One that is missing or damaged is empty.
    fn load(&self, object: &K) -> Journal<Self::Handle>;

    /// Puts the journal on the object, in annotations or in status.
    fn store(&mut self, object: &mut K, journal: Journal<Self::Handle>) -> Result<()>;

    /// Asks the system once how an operation is doing.
    async fn progress(&self, handle: &Self::Handle) -> Result<Progress>;

    /// What to report while the operation runs.
    fn describe(&self, handle: &Self::Handle) -> Underway;

    /// Whether a start that ended in this error may have taken effect, or may yet do so.
    fn is_unanswered(&self, error: &anyhow::Error) -> bool;

    /// Whether `time` has passed by the clock that decides if a late request is still carried out.
    async fn has_passed(&self, time: SystemTime) -> Result<bool> {
        Ok(time < SystemTime::now())
    }
}

/// What a [`Backend`] knows about an operation.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Progress {
    /// It has not ended.
    Running,
    /// It has ended well.
    Succeeded,
    /// It has ended badly, with this message for status.
    Failed(String),
    /// The system has forgotten it or will not say. Only a look at its subject shows what came of it.
    Unknown,
}

/// The report on a running operation.
#[derive(Clone, Debug)]
pub struct Underway {
    /// The reason of the waiting outcome.
    pub reason: &'static str,
    /// Its message.
    pub message: String,
    /// When the operation began, if the handle tells.
    pub since: Option<SystemTime>,
}

impl Underway {
    /// A waiting outcome. What has run long will probably run longer, so it is looked at less often.
    pub fn outcome(self) -> Outcome {
        let pause = match self.since {
            Some(since) => since.elapsed().unwrap_or_default() / 4,
            None => Duration::from_secs(2),
        };
        let pause = pause.clamp(Duration::from_millis(500), Duration::from_secs(15));
        Outcome::waiting(self.reason, self.message).recheck_after(pause)
    }
}

/// One step of a plan.
#[derive(Clone, Debug)]
pub struct Step {
    action: String,
    effective_until: Option<SystemTime>,
}

impl Step {
    /// A step that does no harm if it is sent twice. `action` completes "Would ...".
    pub fn repeatable(action: impl Into<String>) -> Self {
        Self { action: action.into(), effective_until: None }
    }

    /// A step that must not be sent twice. Its intent is stored first, and if it gets no reply, no other step starts
    /// before `effective_until`: the last moment at which the system could still carry it out.
    pub fn once(action: impl Into<String>, effective_until: SystemTime) -> Self {
        Self { action: action.into(), effective_until: Some(effective_until) }
    }
}

/// What [`Pass::follow`] found.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Followed<H> {
    /// Nothing is under way.
    Idle,
    /// The operation goes on. Answer with this outcome.
    Running(Outcome),
    /// This operation has just succeeded.
    Succeeded(H),
    /// The operation has just failed, and the failure is on record.
    Failed(Outcome),
}

/// What came of [`Pass::start`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Started {
    /// The system has carried the step out at once.
    Done,
    /// The system is working on it. Answer with this outcome.
    Running(Outcome),
    /// Nothing was sent, for the reason that this outcome gives.
    Held(Outcome),
    /// Nothing was sent, and the dry run lists the step.
    Previewed,
}

impl Started {
    /// The outcome that the pass ends with, unless it can go on to its next step.
    pub fn outcome(self) -> Option<Outcome> {
        match self {
            Self::Running(outcome) | Self::Held(outcome) => Some(outcome),
            Self::Done | Self::Previewed => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_is_looked_at_less_often_as_it_ages() {
        for (age, seconds) in [(None, 2), (Some(0), 0), (Some(20), 5), (Some(3600), 15)] {
            let since = age.map(|age| SystemTime::now() - Duration::from_secs(age));
            let outcome = Underway { reason: "Working", message: String::new(), since }.outcome();
            assert_eq!(outcome.recheck.unwrap().as_secs(), seconds, "{age:?}");
        }
    }
}
