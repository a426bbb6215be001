//! Sends a plan's actions to CloudStack, and follows their jobs across passes, restarts and moves.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use kube::ResourceExt;
use reconcile_core::operation::{Failure, Followed, Journal, Repeats, Started, Step, Underway};
use reconcile_core::{Object, Outcome, Pass};
use serde::{Deserialize, Serialize};

use super::claims::Claims;
use crate::cloudstack::{Change, Client, Error};
use crate::jobs::{self, StoredForm};

/// Status would not do, since `clusterctl move` drops it.
const ANNOTATION: &str = "cloudstack-operator/state";

/// One step of a plan.
pub struct Action {
    /// Completes "Would ...".
    pub description: String,
    pub change: Change,
    /// The key under which what it makes is claimed. Such an action is never sent twice blindly.
    pub claim: Option<String>,
}

/// What an object remembers. Stored objects outlive releases, so fields are only ever added.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    #[serde(skip_serializing_if = "Claims::is_empty")]
    pub claims: Claims,
    /// The tag that says which cluster uses a network. It holds the cluster's first UID, which a move changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<RunningJob>,
    /// In seconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    unanswered_until: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeats: Option<Repeats>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct RunningJob {
    id: String,
    action: String,
    /// In seconds since 1970.
    since: u64,
}

/// What came of an action.
pub struct Taken {
    /// What to answer with. The next pass looks at what the action did.
    pub outcome: Outcome,
    /// The ID of what it made.
    pub id: Option<String>,
}

pub type Jobs = jobs::Jobs<InState>;

/// Keeps the journal in the object's [`State`].
pub struct InState;

impl AsRef<str> for RunningJob {
    fn as_ref(&self) -> &str {
        &self.id
    }
}

impl Action {
    pub fn new(description: impl Into<String>, change: Change) -> Self {
        Self { description: description.into(), change, claim: None }
    }

    pub fn claiming(self, key: impl Into<String>) -> Self {
        Self { claim: Some(key.into()), ..self }
    }
}

impl State {
    /// One that is missing or damaged is empty, and so claims nothing.
    pub fn of(object: &impl ResourceExt) -> Self {
        object
            .annotations()
            .get(ANNOTATION)
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn edit(object: &mut impl ResourceExt, edit: impl FnOnce(&mut Self)) -> Result<()> {
        let before = Self::of(object);
        let mut state = before.clone();
        edit(&mut state);
        if state == before {
            return Ok(());
        }
        if state == Self::default() {
            object.annotations_mut().remove(ANNOTATION);
        } else {
            object.annotations_mut().insert(ANNOTATION.to_owned(), serde_json::to_string(&state)?);
        }
        Ok(())
    }
}

impl Jobs {
    pub fn new(client: Arc<Client>) -> Self {
        Self { client, form: InState }
    }

    /// The outcome to answer with, unless no earlier action can change anything any more. Call it before looking.
    pub async fn await_earlier<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<Option<Outcome>> {
        match pass.follow(self).await? {
            Followed::Running(outcome) | Followed::Failed(outcome) => Ok(Some(outcome)),
            Followed::Idle | Followed::Succeeded(_) => pass.await_unanswered(self).await,
        }
    }

    pub async fn take<K: Object>(&mut self, pass: &mut Pass<K>, action: &Action) -> Result<Taken> {
        let client = self.client.clone();
        let mut step = Step::repeatable(&action.description);
        let mut expiry = None;
        if let Some(key) = &action.claim {
            let time = client.early_expiry().await?;
            step = Step::once(&action.description, time);
            expiry = Some(time);
            State::edit(pass.object_mut(), |state| state.claims.set(key, ""))?;
        }
        let mut id = None;
        let call = async {
            let answer = client.send(&action.change, expiry).await;
            let answer = answer.with_context(|| format!("Trying to {}", action.description))?;
            id = answer.id;
            let since = seconds(SystemTime::now());
            Ok(answer.job_id.map(|id| RunningJob { id, action: action.description.clone(), since }))
        };
        let started = pass.start(self, step, call).await;

        if let Some(key) = &action.claim {
            let was_accepted = matches!(started, Ok(Started::Done | Started::Running(_)));
            State::edit(pass.object_mut(), |state| match &id {
                Some(id) => state.claims.set(key, id),
                None if was_accepted || state.unanswered_until.is_some() => {}
                None => state.claims.remove(key),
            })?;
        }
        let waiting =
            Outcome::waiting("Working", format!("Waiting for CloudStack to {}", action.description));
        let outcome = match started? {
            Started::Running(outcome) | Started::Held(outcome) => outcome,
            Started::Done => waiting.recheck_after(Duration::ZERO),
            Started::Previewed => waiting,
        };
        Ok(Taken { outcome, id })
    }
}

impl<K: Object> StoredForm<K> for InState {
    type Job = RunningJob;

    fn load(&self, object: &K) -> Journal<RunningJob> {
        let state = State::of(object);
        let unanswered = state.unanswered_until.map(time);
        Journal { unanswered, running: state.job, failure: state.failure, repeats: state.repeats }
    }

    fn store(&self, object: &mut K, journal: Journal<RunningJob>) -> Result<()> {
        State::edit(object, |state| {
            state.unanswered_until = journal.unanswered.map(seconds);
            state.job = journal.running;
            state.failure = journal.failure;
            state.repeats = journal.repeats;
        })
    }

    fn describe(&self, job: &RunningJob) -> Underway {
        let since = time(job.since.min(seconds(SystemTime::now())));
        Underway {
            reason: "Working",
            message: format!("Waiting for CloudStack to {}", job.action),
            since: Some(since),
        }
    }

    fn describe_failure(&self, job: &RunningJob, error: &Error) -> String {
        format!("Trying to {}: {error}", job.action)
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn time(seconds: u64) -> SystemTime {
    UNIX_EPOCH.checked_add(Duration::from_secs(seconds)).unwrap_or(UNIX_EPOCH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_is_read_and_written() {
        let stored = concat!(
            r#"{"claims":{"network":"1"},"clusterTag":"CAPC_cluster_2","job":{"id":"3","action":"a","since":4},"#,
            r#""unansweredUntil":5,"failure":{"message":"m","count":6,"retryAt":7,"generation":8},"#,
            r#""repeats":{"counts":{"b":9},"lastAt":10,"generation":11}}"#,
        );
        assert_eq!(serde_json::to_string(&serde_json::from_str::<State>(stored).unwrap()).unwrap(), stored);
    }
}
