//! Starts Proxmox tasks, and follows them across passes and restarts.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use reconcile_core::operation::{Backend, Followed, Journal, Progress, Started, Step, Underway};
use reconcile_core::{Object, Pass, async_trait};

use super::record::{Record, Task};
use super::work::Work;
use crate::api::ConnectionRef;
use crate::connection::{Proxmox, Session};
use crate::pve::{self, Client, TaskState, Upid};
use crate::settings::Settings;

const LOG_LINES_SHOWN: usize = 3;

/// One pass's connection. What is under way is in the object's [`Record`].
pub struct Tracker {
    pub session: Arc<Session>,
    copy_logs: bool,
    /// From the log of the task that has just ended.
    warnings: Mutex<Vec<String>>,
}

impl Proxmox {
    /// Connects for the pass's object.
    pub async fn tracker<K: Object>(
        &self,
        pass: &mut Pass<K>,
        reference: Option<ConnectionRef>,
    ) -> Result<Tracker> {
        Ok(Tracker::new(self.sessions.resolve(pass, reference).await?, &self.settings))
    }
}

impl Tracker {
    pub fn new(session: Arc<Session>, settings: &Settings) -> Self {
        Self { session, copy_logs: settings.enable_task_logs, warnings: Mutex::default() }
    }

    pub fn client(&self) -> &Client {
        &self.session.client
    }

    /// Asks once about the recorded task, and shows the warnings of one that has ended.
    pub async fn follow<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<Followed<Task>> {
        let followed = pass.follow(self).await?;
        for warning in self.warnings.get_mut().unwrap_or_else(PoisonError::into_inner).drain(..) {
            pass.warn("TaskWarning", warning);
        }
        Ok(followed)
    }

    /// Sends a call that does no harm if it is sent twice. `action` completes "Would ...".
    pub async fn start<K: Object>(
        &mut self,
        pass: &mut Pass<K>,
        work: Work,
        action: String,
        call: impl Future<Output = pve::Result<Option<Upid>>>,
    ) -> Result<Started> {
        let call = async {
            let upid = call.await.with_context(|| format!("Trying to {action}"))?;
            Ok(upid.map(|upid| Task { upid, work }))
        };
        match pass.start(self, Step::repeatable(&action), call).await {
            Err(error) if work.is_moot(&error.root_cause().to_string()) => {
                Ok(Started::Held(work.under_way(None)))
            }
            started => started,
        }
    }
}

#[async_trait]
impl<K: Object> Backend<K> for Tracker {
    type Handle = Task;

    const FAILED: &'static str = "TaskFailed";

    fn load(&self, object: &K) -> Journal<Task> {
        let record = Record::of(object);
        let unanswered = record.unanswered_until.map(Duration::from_secs);
        Journal {
            unanswered: unanswered.and_then(|since_1970| SystemTime::UNIX_EPOCH.checked_add(since_1970)),
            running: record.task,
            failure: record.failure,
            repeats: record.repeats,
        }
    }

    fn store(&mut self, object: &mut K, journal: Journal<Task>) -> Result<()> {
        let unanswered = journal.unanswered.and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
        Record::edit(object, |record| {
            record.unanswered_until = unanswered.map(|since_1970| since_1970.as_secs());
            record.task = journal.running;
            record.failure = journal.failure;
            record.repeats = journal.repeats;
        })
    }

    async fn progress(&self, task: &Task) -> Result<Progress> {
        let Task { upid, work } = task;
        let state = match self.client().task_state(upid).await {
            Ok(TaskState::Running) => return Ok(Progress::Running),
            Ok(state) => state,
            // The task is forgotten, another login's or on a dead node. The guest itself shows what came of it.
            Err(error) if error.has_status(400) || error.has_status(403) || error.is_node_down() => {
                return Ok(Progress::Unknown);
            }
            Err(error) => return Err(error).context("Reading the task"),
        };
        // A destruction that leaves a disk behind says so only in its log, and ends with OK.
        let needs_log = state != TaskState::Succeeded || *work == Work::Destroying || self.copy_logs;
        let log = if needs_log { self.client().task_log(upid).await.unwrap_or_default() } else { Vec::new() };
        if self.copy_logs {
            log.iter().for_each(|line| tracing::info!(task = upid.kind(), "{line}"));
        }
        *self.warnings.lock().unwrap_or_else(PoisonError::into_inner) = warnings(*work, &log);
        Ok(match state {
            TaskState::Failed(error) if work.is_moot(&error) => Progress::Unknown,
            TaskState::Failed(error) => Progress::Failed(failure_message(*work, &error, &log)),
            _ => Progress::Succeeded,
        })
    }

    fn describe(&self, task: &Task) -> Underway {
        task.work.describe(Some(&task.upid))
    }

    fn is_unanswered(&self, error: &anyhow::Error) -> bool {
        !error.downcast_ref().is_some_and(pve::Error::had_no_effect)
    }
}

fn warnings(work: Work, log: &[String]) -> Vec<String> {
    let lines =
        log.iter().filter(|line| line.starts_with("WARN:") || line.starts_with("Could not remove disk"));
    let show = |line: &String| {
        format!("Asked to {}, Proxmox warned: {}", work.goal(), cut(line.trim_start_matches("WARN:")))
    };
    lines.take(LOG_LINES_SHOWN).map(show).collect()
}

fn cut(text: &str) -> String {
    text.trim().chars().take(300).collect()
}

fn failure_message(work: Work, error: &str, log: &[String]) -> String {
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
