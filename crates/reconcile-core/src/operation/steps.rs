//! The order in which an operation is recorded, started and followed.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;

use super::journal::Moment;
use super::{Backend, Followed, Journal, Progress, Started, Step};
use crate::kubernetes::writer::Superseded;
use crate::{Object, Outcome, Pass};

/// How long a system may take from accepting a request to showing its effect.
const GRACE: Duration = Duration::from_secs(5);

impl<K: Object> Pass<K> {
    /// Asks once about the recorded operation, and forgets it when it has ended.
    ///
    /// # Errors
    ///
    /// The backend could not be asked. The operation stays on record.
    pub async fn follow<B: Backend<K>>(&mut self, backend: &mut B) -> Result<Followed<B::Handle>> {
        let mut journal = backend.load(self.object());
        let Some(handle) = journal.running.take() else { return Ok(Followed::Idle) };
        let followed = match backend.progress(&handle).await? {
            Progress::Running => return Ok(Followed::Running(backend.describe(&handle).outcome())),
            Progress::Succeeded => Followed::Succeeded(handle),
            Progress::Failed(message) => Followed::Failed(journal.fail(B::FAILED, message, self.moment())),
            Progress::Unknown => Followed::Idle,
        };
        backend.store(self.object_mut(), journal)?;
        Ok(followed)
    }

    /// The outcome to answer with while a [`Step::once`] that got no reply can still take effect.
    ///
    /// Only a look at the system that begins after this has returned `None` proves that the step did nothing. A look
    /// that finds the step's effect needs no wait: call [`confirm_start`](Self::confirm_start).
    pub async fn await_unanswered<B: Backend<K>>(&mut self, backend: &mut B) -> Result<Option<Outcome>> {
        let Some(until) = backend.load(self.object()).unanswered else { return Ok(None) };
        if !backend.has_passed(until + GRACE).await? {
            return Ok(Some(unconfirmed(until)));
        }
        self.confirm_start(backend)?;
        Ok(None)
    }

    /// Records that what came of an unanswered start is known.
    pub fn confirm_start<B: Backend<K>>(&mut self, backend: &mut B) -> Result<()> {
        self.edit_journal(backend, |journal| journal.unanswered = None)
    }

    /// Takes a step, unless it has to wait. `call` answers with a handle, or with `None` if the step is done at once.
    ///
    /// # Errors
    ///
    /// The intent could not be stored, or `call` failed.
    pub async fn start<B: Backend<K>>(
        &mut self,
        backend: &mut B,
        step: Step,
        call: impl Future<Output = Result<Option<B::Handle>>>,
    ) -> Result<Started> {
        if let Some(outcome) = self.obstacle(backend, &step.action) {
            return Ok(Started::Held(outcome));
        }
        if !self.approve_one(&step.action) {
            return Ok(Started::Previewed);
        }
        if let Some(until) = step.effective_until {
            self.store_intent(backend, until).await?;
        }
        let answer = call.await;
        if !answer.as_ref().is_err_and(|error| backend.is_unanswered(error)) {
            self.confirm_start(backend)?;
        }
        let handle = answer?;
        let started = match &handle {
            Some(handle) => Started::Running(backend.describe(handle).outcome()),
            None => Started::Done,
        };
        let now = self.moment();
        self.edit_journal(backend, |journal| {
            journal.running = handle;
            journal.count(&step.action, now);
        })?;
        Ok(started)
    }

    /// Records a failure that only the reconciler could see, so that the next step waits as after any other.
    pub fn fail<B: Backend<K>>(&mut self, backend: &mut B, message: impl Into<String>) -> Result<Outcome> {
        let now = self.moment();
        self.edit_journal(backend, |journal| journal.fail(B::FAILED, message.into(), now))
    }

    /// The last failure, while it is too early to try again. [`start`](Self::start) checks this by itself.
    pub fn backoff<B: Backend<K>>(&self, backend: &B) -> Option<Outcome> {
        backend.load(self.object()).backoff(B::FAILED, self.moment())
    }

    /// Forgets failures and repeats, now that the system is as the object asks.
    pub fn settle<B: Backend<K>>(&mut self, backend: &mut B) -> Result<()> {
        self.edit_journal(backend, |journal| {
            journal.failure = None;
            journal.repeats = None;
        })
    }

    fn obstacle<B: Backend<K>>(&self, backend: &B, action: &str) -> Option<Outcome> {
        let journal = backend.load(self.object());
        let running = journal.running.as_ref().map(|handle| backend.describe(handle).outcome());
        running
            .or_else(|| journal.unanswered.map(unconfirmed))
            .or_else(|| journal.backoff(B::FAILED, self.moment()))
            .or_else(|| journal.without_effect(action, self.moment()))
    }

    async fn store_intent<B: Backend<K>>(&mut self, backend: &mut B, until: SystemTime) -> Result<()> {
        self.edit_journal(backend, |journal| journal.unanswered = Some(until))?;
        match self.checkpoint_if_current().await {
            Ok(true) => Ok(()),
            Ok(false) => {
                self.confirm_start(backend)?;
                Err(Superseded.into())
            }
            Err(error) => {
                // It may be stored all the same, and would hold up the next pass for a step that was never sent.
                self.confirm_start(backend)?;
                self.checkpoint().await?;
                Err(error)
            }
        }
    }

    fn edit_journal<B: Backend<K>, T>(
        &mut self,
        backend: &mut B,
        edit: impl FnOnce(&mut Journal<B::Handle>) -> T,
    ) -> Result<T> {
        let mut journal = backend.load(self.object());
        let result = edit(&mut journal);
        backend.store(self.object_mut(), journal)?;
        Ok(result)
    }

    fn moment(&self) -> Moment {
        let generation = self.object().meta().generation.unwrap_or_default();
        Moment { generation, seconds: Timestamp::now().as_second() }
    }
}

fn unconfirmed(until: SystemTime) -> Outcome {
    let message = format!(
        "A request got no reply, and can take effect until {} by the server's clock",
        humantime::format_rfc3339_seconds(until)
    );
    Outcome::waiting("CreateUnconfirmed", message).recheck_after(Duration::from_secs(2))
}
