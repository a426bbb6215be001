//! Reconciles a GuestBackupPolicy: runs one backup or removal at a time, until the storage holds what it asks for.

mod observe;
mod plan;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::operation::{Followed, Started};
use reconcile_core::{Controller, Mode, Outcome, Pass, Reconciler, async_trait};

use self::observe::{Observed, observe};
use self::plan::{Step, Wanted};
use crate::api::{GuestBackupPolicy, GuestObjectKind};
use crate::connection::{Proxmox, name_in};
use crate::policy::Policy;
use crate::problems::Problems;
use crate::schedule::{self, Times};
use crate::target::{self, Criteria, Target};
use crate::task::{Record, SOON, Tracker, Work, explain};

/// How soon to look again for guests, or at one that cannot be backed up now.
const LATER: Duration = Duration::from_secs(10);

pub fn controller(proxmox: &Arc<Proxmox>) -> Controller {
    Controller::new(Policies(proxmox.clone())).transient_conditions(&["SpecHonoured"])
}

struct Policies(Arc<Proxmox>);

#[async_trait]
impl Reconciler for Policies {
    type Object = GuestBackupPolicy;

    async fn reconcile(&self, pass: &mut Pass<GuestBackupPolicy>) -> Result<Outcome> {
        explain(self.converge(pass).await)
    }

    fn mode(&self, policy: &GuestBackupPolicy) -> Result<Mode, String> {
        Policy::mode_without_guest(policy)
    }
}

impl Policies {
    async fn converge(&self, pass: &mut Pass<GuestBackupPolicy>) -> Result<Outcome> {
        let policy = pass.object().clone();
        let floor = self.0.settings.min_snapshot_interval;
        let times =
            schedule::times("spec.schedule", &policy.spec.schedule, &policy, floor, Timestamp::now())?;
        let criteria = criteria(&policy)?;
        pass.object_mut().status.get_or_insert_default().next_schedule_time = Some(times.next.to_string());
        if let Some(outcome) = self.follow(pass).await? {
            return Ok(outcome);
        }
        let selection = target::select(pass, &criteria).await?;
        if let Some(outcome) = selection.report(pass) {
            return Ok(outcome.recheck_after(LATER));
        }

        let mut tracker = self.tracker(pass).await?;
        let observed = observe(tracker.client(), &policy.spec.storage, &selection.targets).await;
        let wanted = wanted(&policy, self.0.cluster_id(pass.client()).await?, &times);
        let last_step = policy.status.as_ref().and_then(|status| status.last_step.as_deref());
        let steps = plan::plan(&wanted, &observed.subjects(), last_step.unwrap_or_default());
        if observed.troubles.is_empty() {
            note_progress(pass, &mut tracker, plan::complete_until(&wanted, &observed.subjects()))?;
        }
        match self.act(pass, &mut tracker, &observed, steps).await? {
            Acted::Started(outcome) => Ok(outcome),
            Acted::Idle { troubles } => report(pass, &mut tracker, &observed, &troubles, &times),
        }
    }

    /// The outcome while the recorded task runs, or when it has failed.
    async fn follow(&self, pass: &mut Pass<GuestBackupPolicy>) -> Result<Option<Outcome>> {
        if Record::of(pass.object()).task.is_none() {
            return Ok(None);
        }
        Ok(match self.tracker(pass).await?.follow(pass).await? {
            Followed::Running(outcome) => Some(in_progress(pass.object(), outcome)),
            Followed::Failed(outcome) => Some(outcome),
            Followed::Idle | Followed::Succeeded(_) => None,
        })
    }

    /// Starts the first step that can be started.
    async fn act(
        &self,
        pass: &mut Pass<GuestBackupPolicy>,
        tracker: &mut Tracker,
        observed: &Observed<'_>,
        steps: Vec<Step>,
    ) -> Result<Acted> {
        if let Some(backoff) = pass.backoff(tracker).filter(|_| !steps.is_empty()) {
            return Ok(Acted::Started(backoff));
        }
        let mut troubles = observed.troubles.clone();
        for step in steps {
            pass.object_mut().status.get_or_insert_default().last_step = Some(step.to_string());
            let started = match &step {
                Step::BackUp { subject, notes, due, .. } => {
                    let due = Timestamp::from_second(*due)?;
                    self.back_up(pass, tracker, observed.targets[*subject], notes, due).await
                }
                Step::Remove { node, volume } => {
                    pass.confirm().await?;
                    let session = tracker.session.clone();
                    let call = session.client.delete_file(node, volume);
                    tracker.start(pass, Work::RemovingFile, step.to_string(), call).await
                }
            };
            let started = started?;
            note_troubles(pass, &troubles);
            match started {
                Started::Running(outcome) => return Ok(Acted::Started(in_progress(pass.object(), outcome))),
                Started::Done => return Ok(Acted::Started(Work::BackingUp.under_way(None))),
                Started::Held(outcome) => troubles.push(format!("Cannot {step}: {outcome}")),
                Started::Previewed => troubles.push(format!("Has yet to {step}")),
            }
        }
        Ok(Acted::Idle { troubles })
    }

    async fn back_up(
        &self,
        pass: &mut Pass<GuestBackupPolicy>,
        tracker: &mut Tracker,
        target: &Target,
        notes: &str,
        due: Timestamp,
    ) -> Result<Started> {
        let session = target.session(pass, &self.0).await?;
        let at = match target.idle_guest(pass, &self.0, &session.client).await? {
            Ok(guest) => guest.at,
            Err(waiting) => return Ok(Started::Held(waiting)),
        };
        let storage = pass.object().spec.storage.clone();
        // The runtime pauses an action that keeps succeeding, so each time's backup must read differently.
        let action = format!("back up {} to {storage} for {due}", target.title());
        tracker.start(pass, Work::BackingUp, action, session.client.back_up(&at, &storage, notes)).await
    }

    async fn tracker(&self, pass: &mut Pass<GuestBackupPolicy>) -> Result<Tracker> {
        let reference = pass.object().spec.connection_ref.clone();
        let session = self.0.sessions.resolve_for_allowed_guests(pass, reference.as_ref()).await?;
        Ok(Tracker::new(session, &self.0.settings))
    }
}

enum Acted {
    Started(Outcome),
    /// `troubles` says what is left undone.
    Idle {
        troubles: Vec<String>,
    },
}

fn criteria(policy: &GuestBackupPolicy) -> Result<Criteria, Outcome> {
    let mut problems = Problems::default();
    problems.id("spec.storage", &policy.spec.storage);
    problems.or(Criteria {
        kinds: vec![GuestObjectKind::VirtualMachine, GuestObjectKind::Container],
        labels: reconcile_core::selector("spec.labelSelector", &policy.spec.label_selector)?,
        namespaces: Vec::new(),
        connection: Some(name_in(policy.spec.connection_ref.as_ref()).unwrap_or_default().to_owned()),
    })
}

fn wanted(policy: &GuestBackupPolicy, cluster: &str, times: &Times) -> Wanted {
    Wanted {
        policy: format!("{cluster}/{}/{}", policy.namespace().unwrap_or_default(), policy.name_any()),
        due: times.last.map(Timestamp::as_second),
        keep: policy.spec.keep.map(|keep| keep.max(1) as usize),
    }
}

/// Backups take hours each night, and nothing is amiss meanwhile unless one has failed or cannot start.
fn in_progress(policy: &GuestBackupPolicy, outcome: Outcome) -> Outcome {
    if Record::of(policy).failure.is_some() {
        return outcome;
    }
    match policy.status.as_ref().and_then(|status| status.overdue.as_ref()) {
        Some(why) => Outcome::waiting("BackupOverdue", why.clone()).recheck_after(SOON),
        None => Outcome::ready(outcome.reason(), outcome.to_string()).recheck_after(SOON),
    }
}

/// Returns what it noted. Most passes only follow another guest's backup, and could not find the trouble again.
fn note_troubles(pass: &mut Pass<GuestBackupPolicy>, troubles: &[String]) -> Option<String> {
    let (first, others) = troubles.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" (and {} more)", others.len()) };
    let overdue = Some(format!("{first}{more}"));
    pass.object_mut().status.get_or_insert_default().overdue = overdue.clone();
    overdue
}

/// A round that takes longer than the schedule's period runs into the next, so the policy may never be idle.
fn note_progress(
    pass: &mut Pass<GuestBackupPolicy>,
    tracker: &mut Tracker,
    complete_until: Option<i64>,
) -> Result<()> {
    let Some(time) = complete_until.and_then(|seconds| Timestamp::from_second(seconds).ok()) else {
        return Ok(());
    };
    let status = pass.object_mut().status.get_or_insert_default();
    if status.last_complete_time.as_ref().and_then(|shown| shown.parse::<Timestamp>().ok()) < Some(time) {
        status.last_complete_time = Some(time.to_string());
        status.overdue = None;
        pass.settle(tracker)?;
    }
    Ok(())
}

fn report(
    pass: &mut Pass<GuestBackupPolicy>,
    tracker: &mut Tracker,
    observed: &Observed,
    troubles: &[String],
    times: &Times,
) -> Result<Outcome> {
    if let Some(why) = note_troubles(pass, troubles) {
        return Ok(Outcome::waiting("BackupOverdue", why).recheck_after(LATER));
    }
    pass.settle(tracker)?;
    let status = pass.object_mut().status.get_or_insert_default();
    status.last_step = None;
    status.overdue = None;
    status.last_complete_time = times.last.map(|time| time.to_string()).or(status.last_complete_time.take());
    let message = format!("Backing up {} guests", observed.targets.len());
    Ok(Outcome::ready("Scheduled", message).recheck_after(times.until_next()))
}
