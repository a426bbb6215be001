//! Starts Proxmox tasks, and follows them across passes and restarts.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Object, Outcome, Pass};
use serde::{Deserialize, Serialize};

use super::record::{Failure, Task};
use super::{Guest, SOON, Steward};
use crate::pve::{self, Location, TaskState, Upid, Vmid};

const LOG_LINES_SHOWN: usize = 3;
const LONGEST_PAUSE_SECONDS: i64 = 300;

/// What a task is for. The names are stored in records, and are the reasons shown while it runs.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Work {
    Pulling,
    Creating,
    Resizing,
    Starting,
    Stopping,
    Destroying,
}

impl Work {
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Pulling => ("Pulling", "pull the image"),
            Self::Creating => ("Creating", "create the guest"),
            Self::Resizing => ("Resizing", "grow the disk"),
            Self::Starting => ("Starting", "start the guest"),
            Self::Stopping => ("Stopping", "stop the guest"),
            Self::Destroying => ("Destroying", "destroy the guest"),
        }
    }

    /// A task that has run long will probably run longer, so it is looked at less often.
    pub fn under_way(self, task: Option<&Upid>) -> Outcome {
        let (reason, goal) = self.words();
        let age = task.map_or(0, |task| Timestamp::now().as_second().saturating_sub(task.started()));
        let pause = Duration::from_millis((age.clamp(0, 60) * 250).max(500).unsigned_abs());
        Outcome::waiting(reason, format!("Waiting for Proxmox to {goal}")).recheck_after(pause)
    }

    /// Whether Proxmox refused only because there was nothing left to do.
    fn is_moot(self, error: &str) -> bool {
        error.contains(match self {
            Self::Starting => "already running",
            Self::Stopping => "not running",
            Self::Resizing => "already at specified size",
            Self::Pulling | Self::Creating | Self::Destroying => return false,
        })
    }

    /// The work of a task that changes a guest without locking its configuration.
    fn of(task: &Upid) -> Option<Self> {
        match task.kind() {
            "vzcreate" => Some(Self::Creating),
            "vzstart" => Some(Self::Starting),
            "vzshutdown" | "vzstop" => Some(Self::Stopping),
            "vzdestroy" => Some(Self::Destroying),
            "resize" => Some(Self::Resizing),
            _ => None,
        }
    }
}

impl Steward {
    /// Ends the pass while the recorded task runs, or when it has failed. Returns the work of one that has just
    /// succeeded.
    pub async fn follow_task<K: Object>(&mut self, pass: &mut Pass<K>) -> Result<Option<Work>> {
        let Some(Task { upid, work }) = self.record.task.clone() else { return Ok(None) };
        let state = match self.client().task_state(&upid).await {
            Ok(TaskState::Running) => bail!(work.under_way(Some(&upid))),
            Ok(state) => Some(state),
            // The task is forgotten, another login's or on a dead node. The guest itself shows what came of it.
            Err(error) if error.has_status(400) || error.has_status(403) || error.is_node_unreachable() => {
                None
            }
            Err(error) => return Err(error).context("Reading the task"),
        };
        self.record.task = None;
        self.record.keep(pass)?;
        let failed = matches!(&state, Some(TaskState::Failed(error)) if !work.is_moot(error));
        let log = if failed || self.copy_task_logs {
            self.client().task_log(&upid).await.unwrap_or_default()
        } else {
            Vec::new()
        };
        if self.copy_task_logs {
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

    /// Ends the pass if the guest is busy. That includes a task of ours whose reply was lost.
    pub async fn ensure_idle(&self, guest: &Guest) -> Result<()> {
        guest.ensure_unlocked()?;
        let running = self
            .client()
            .running_tasks(&guest.at.node, Some(guest.at.vmid))
            .await
            .context("Listing tasks")?;
        match running.iter().find_map(|task| Some((Work::of(task)?, task))) {
            Some((work, task)) => bail!(work.under_way(Some(task))),
            None => Ok(()),
        }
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

    /// Chooses a VMID, records it, and starts the task that creates a guest with it. The caller holds the session's
    /// allocation lock.
    ///
    /// The recorded VMID is used again while it is free. So if an earlier request is still on its way, only one of
    /// the two can succeed.
    pub async fn launch_creation<K: Object, F: Future<Output = pve::Result<Option<Upid>>>>(
        &mut self,
        pass: &mut Pass<K>,
        node: &str,
        action: String,
        call: impl FnOnce(Location) -> F,
    ) -> Result<()> {
        let vmid = self.choose_vmid().await?;
        self.record.vmid = Some(vmid);
        self.record.endpoint = Some(self.client().access().endpoint.to_string());
        self.record.new = true;
        self.record.tolerated.clear();
        self.record.keep(pass)?;
        pass.checkpoint().await?;
        let at = Location { kind: self.identity.kind, node: node.to_owned(), vmid };
        self.launch(pass, Work::Creating, action, call(at)).await.map_err(|error| {
            match error.downcast_ref() {
                // The next pass looks at whose the winner is.
                Some(cause) if pve::Error::is_vmid_taken(cause) => Work::Creating.under_way(None).into(),
                _ => error,
            }
        })
    }

    async fn choose_vmid(&self) -> Result<Vmid> {
        let client = self.client();
        let Some(recorded) = self.record.vmid else {
            return client.next_vmid().await.context("Choosing a VMID");
        };
        if client.is_vmid_free(recorded).await.context("Checking the VMID")? {
            return Ok(recorded);
        }
        // It may have been taken since this pass looked, and by our own late request.
        let listed = client.guests().await.context("Listing guests")?;
        match self.by_vmid(&listed, recorded).await? {
            Some(guest) if self.identity.proof(&guest).is_some() => {
                bail!(Work::Creating.under_way(None).recheck_after(SOON))
            }
            _ => client.next_vmid().await.context("Choosing a VMID"),
        }
    }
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
    let headline = format!("Proxmox could not {}: {}", work.words().1, cut(error));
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
