//! Starts Proxmox tasks, and follows them across passes and restarts.

mod record;
mod work;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Object, Outcome, Pass};

pub use self::record::{ANNOTATION, Record};
use self::record::{Failure, Task};
pub use self::work::Work;
use crate::connection::Session;
use crate::pve::{self, Client, TaskState, Upid};

/// How soon to look again at something that someone else is working on.
pub const SOON: Duration = Duration::from_secs(2);
const LOG_LINES_SHOWN: usize = 3;
const LONGEST_PAUSE_SECONDS: i64 = 300;

/// One pass's connection, and its object's record of what is under way.
pub struct Tracker {
    pub session: Arc<Session>,
    pub record: Record,
    pub copy_logs: bool,
}

impl Tracker {
    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// Ends the pass while the recorded task runs, or when it has failed. Returns the work of one that has just
    /// succeeded.
    pub async fn follow_task<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<Option<Work>> {
        let Some(Task { upid, work }) = self.record.task.clone() else { return Ok(None) };
        let state = match self.client().task_state(&upid).await {
            Ok(TaskState::Running) => bail!(work.under_way(Some(&upid))),
            Ok(state) => Some(state),
            // The task is forgotten, another login's or on a dead node. The guest itself shows what came of it.
            Err(error) if error.has_status(400) || error.has_status(403) || error.is_node_down() => None,
            Err(error) => return Err(error).context("Reading the task"),
        };
        self.record.task = None;
        self.record.keep(pass)?;
        let failed = matches!(&state, Some(TaskState::Failed(error)) if !work.is_moot(error));
        let log = if failed || self.copy_logs {
            self.client().task_log(&upid).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        if self.copy_logs {
            log.iter().for_each(|line| tracing::info!(task = upid.kind(), "{line}"));
        }
        match state {
            Some(TaskState::Failed(error)) if failed => {
                Err(self.fail(pass, failure_message(work, &error, &log))?.into())
            }
            Some(TaskState::Succeeded) => Ok(Some(work)),
            _ => Ok(None),
        }
    }

    /// Records a failure of slow work. The runtime's backoff would not do: it starts afresh with each pass that
    /// merely waits for the next attempt's task.
    pub fn fail<K: Object>(&mut self, pass: &mut Pass<K>, message: String) -> Result<Outcome> {
        let count = self.record.failure.as_ref().map_or(1, |failure| failure.count.saturating_add(1));
        let pause = 2i64.saturating_pow(count).min(LONGEST_PAUSE_SECONDS);
        let generation = pass.object().meta().generation.unwrap_or_default();
        let failure = Failure { message, count, retry_at: Timestamp::now().as_second() + pause, generation };
        let outcome = failure.outcome(pause);
        self.record.failure = Some(failure);
        self.record.keep(pass)?;
        Ok(outcome)
    }

    /// Ends the pass if it is too early to try again after a failure.
    pub fn ensure_rested<K: Object>(&self, pass: &Pass<K>) -> Result<(), Outcome> {
        let generation = pass.object().meta().generation;
        let Some(failure) =
            self.record.failure.as_ref().filter(|failure| Some(failure.generation) == generation)
        else {
            return Ok(());
        };
        match failure.retry_at.saturating_sub(Timestamp::now().as_second()) {
            pause @ 1..=LONGEST_PAUSE_SECONDS => Err(failure.outcome(pause)),
            _ => Ok(()),
        }
    }

    /// Forgets earlier failures, now that all is well.
    pub fn settle<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<()> {
        self.record.failure = None;
        self.record.keep(pass)
    }

    /// Starts a task, records it and ends the pass. Only a dry run goes on.
    pub async fn launch<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        work: Work,
        action: String,
        call: impl Future<Output = pve::Result<Option<Upid>>>,
    ) -> Result<()> {
        let effect = async {
            match call.await {
                Err(error) if work.is_moot(&error.to_string()) => Ok(None),
                result => result.with_context(|| format!("Trying to {action}")),
            }
        };
        let Some(task) = pass.act(&action, effect).await? else { return Ok(()) };
        self.record.task = task.map(|upid| Task { upid, work });
        self.record.keep(pass)?;
        bail!(work.under_way(None))
    }
}

/// Gives an error from Proxmox the reason that tools can act on.
pub fn explain(result: Result<Outcome>) -> Result<Outcome> {
    result.or_else(|error| {
        let message = format!("{error:#}");
        Ok(match error.downcast_ref::<pve::Error>() {
            None => return Err(error),
            Some(cause) if cause.is_busy() => Outcome::waiting("GuestLocked", message).recheck_after(SOON),
            Some(cause) if cause.is_node_unreachable() => Outcome::failed("NodeOffline", message),
            Some(cause) if cause.has_status(403) => {
                Outcome::failed("Forbidden", format!("{message}; grant that privilege"))
            }
            Some(pve::Error::Unauthorized(_)) => Outcome::failed("Unauthorized", message),
            Some(pve::Error::NoReply(_)) => Outcome::failed("ProxmoxUnreachable", message),
            Some(_) => Outcome::failed("ProxmoxError", message),
        })
    })
}

impl Failure {
    fn outcome(&self, pause: i64) -> Outcome {
        Outcome::failed("TaskFailed", &self.message).recheck_after(Duration::from_secs(pause.unsigned_abs()))
    }
}

fn failure_message(work: Work, error: &str, log: &[String]) -> String {
    let cut = |text: &str| text.trim().chars().take(300).collect::<String>();
    let lines: Vec<_> =
        log.iter().filter(|line| !line.starts_with("TASK ERROR") && *line != "no content").collect();
    let tail: Vec<_> =
        lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].iter().map(|line| cut(line)).collect();
    let headline = format!("Proxmox could not {}: {}", work.goal(), cut(error));
    if tail.is_empty() { headline } else { format!("{headline}. Its log ends: {}", tail.join(" | ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_shows_the_error_and_the_end_of_the_log() {
        let log = ["1", "2", "3", "4", "TASK ERROR: full"].map(String::from);
        let message = failure_message(Work::Creating, "full\n", &log);
        assert_eq!(message, "Proxmox could not create the guest: full. Its log ends: 2 | 3 | 4");
        assert_eq!(failure_message(Work::Starting, "no", &[]), "Proxmox could not start the guest: no");
    }
}
