//! The one exit of every pass: turns the answer into writes, events, metrics and the next run.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::memo::{Memo, fingerprint};
use super::{Context, backoff, jittered};
use crate::conditions::{self, Condition};
use crate::kubernetes::events::Event;
use crate::kubernetes::now;
use crate::kubernetes::writer::Superseded;
use crate::metrics::METRICS;
use crate::outcome::{Outcome, State, describe, shorten};
use crate::pass::{Record, append};
use crate::process::telemetry;

const OBSTACLE: &str = "reconcile-core/deletion-blocked";
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// Returns the time until the next pass.
pub(super) async fn conclude(record: &mut Record, answer: Result<Outcome>, memo: &mut Memo) -> Duration {
    let context = record.context.clone();
    let status_before = record.writer.status();
    let outcome = match store(record, answer).await {
        Ok(outcome) => Some(outcome),
        Err(error) if error.is::<Superseded>() => None,
        Err(error) => Some(Outcome::from_error(&error)),
    };
    publish_events(record, outcome.as_ref(), &status_before, memo).await;

    let Some(outcome) = outcome else {
        METRICS.passes.with_label_values(&[&context.name, "requeue"]).inc();
        // The watch normally brings the newer object sooner. Backing off matters only if it is far behind.
        memo.restarts = memo.restarts.saturating_add(1);
        return backoff(memo.restarts, Duration::from_millis(10), LONGEST_RETRY);
    };
    tracing::debug!(state = ?outcome.state, reason = outcome.reason, "The pass ended: {outcome}");
    count(&context, &outcome, memo);
    let resync = context.settings.resync.unwrap_or(context.options.resync);
    let failed = outcome.state == State::Failed;
    memo.failures = if failed { memo.failures.saturating_add(1) } else { 0 };
    memo.restarts = 0;
    if record.writer.is_superseded() {
        // Our write absorbed someone else's change, so the watch will not bring it as news.
        Duration::ZERO
    } else if failed {
        backoff(memo.failures, FIRST_RETRY, LONGEST_RETRY).max(outcome.recheck.unwrap_or_default())
    } else {
        jittered(outcome.recheck.unwrap_or(resync).min(resync))
    }
}

/// Writes the pass's edits, its conditions and the end of its finalizer. Returns the outcome that was reported.
async fn store(record: &mut Record, answer: Result<Outcome>) -> Result<Outcome> {
    let mut outcome = match answer {
        Ok(outcome) => outcome,
        Err(error) if error.is::<Superseded>() => return Err(error),
        Err(error) => Outcome::from_error(&error),
    };
    if record.deleting && record.context.options.layout.is_none() {
        annotate_obstacle(record, &outcome);
    }
    let mut saved = record.save_object().await;
    if record.deleting && outcome.is_ready() && saved.is_ok() {
        saved = release(record).await;
        if saved.is_ok() && !record.dry_run {
            report_other_finalizers(record).await;
            return Ok(outcome);
        }
    }
    match saved {
        Err(error) if error.is::<Superseded>() => return Err(error),
        Err(error) if outcome.state != State::Failed => outcome = Outcome::from_error(&error),
        _ => {}
    }
    if record.dry_run {
        outcome = preview(record, outcome);
    }
    write_status(record, &outcome).await?;
    Ok(outcome)
}

/// A kind without conditions reports through events, which a namespace that is being deleted refuses.
fn annotate_obstacle(record: &mut Record, outcome: &Outcome) {
    let obstacle = match outcome.state {
        State::Stalled | State::Failed => json!(shorten(&format!("{}: {outcome}", outcome.reason), 1024)),
        State::Ready | State::Waiting => Value::Null,
        State::Suspended | State::Ignored => return,
    };
    // An unknown mode changes nothing.
    if outcome.reason != "UnknownMode"
        && record.writer.stored()["metadata"]["annotations"][OBSTACLE] != obstacle
    {
        append(&mut record.object_changes, Some(json!({"metadata": {"annotations": {OBSTACLE: obstacle}}})));
    }
}

async fn write_status(record: &mut Record, outcome: &Outcome) -> Result<()> {
    let context = record.context.clone();
    if let Some(layout) = context.options.layout.as_ref().filter(|_| outcome.state != State::Ignored) {
        let (generation, stored) = (record.writer.generation(), record.writer.status());
        let conditions =
            layout.render(outcome, &record.conditions, &stored["conditions"], generation, &now());
        append(
            &mut record.status_changes,
            Some(json!({"conditions": conditions, "observedGeneration": generation})),
        );
    }
    if let Some(changes) = record.status_changes.take() {
        record.writer.write_status(&changes).await?;
    }
    Ok(())
}

/// No later pass reports on a released object, so its conditions must not go on describing the time before.
async fn report_other_finalizers(record: &mut Record) {
    if record.writer.stored()["metadata"]["finalizers"].get(0).is_none() {
        return;
    }
    let held = Outcome::waiting("CleanedUp", "Clean-up is done; other finalizers still hold this object");
    if let Err(error) = write_status(record, &held).await {
        tracing::debug!("Could not report the end of the clean-up: {}", describe(&error));
    }
}

async fn release(record: &mut Record) -> Result<()> {
    for finalizer in record.context.options.held_finalizers(&record.writer) {
        if record.begin(format!("remove the finalizer {finalizer}"))? {
            // Another finalizer may keep the object for long, and its status must not go stale meanwhile.
            if let Some(changes) = record.status_changes.take() {
                record.writer.write_status(&changes).await?;
            }
            record.writer.remove_finalizer(finalizer).await?;
        }
    }
    Ok(())
}

/// Says what a dry run left out. A problem that it met stays the outcome.
fn preview(record: &mut Record, outcome: Outcome) -> Outcome {
    let actions = match record.planned.as_slice() {
        [] => "Would change nothing".to_owned(),
        actions => format!("Would {}", actions.join("; ")),
    };
    let plan = [&[actions], record.notes.as_slice()].concat().join(". ");
    record.conditions.push(Condition {
        kind: "DryRun",
        status: Some(true),
        reason: "DryRun",
        message: plan.clone(),
    });
    if record.planned.is_empty() {
        return outcome;
    }
    record.events.push(Event { warning: false, reason: "DryRun", message: plan.clone() });
    match outcome.state {
        State::Stalled | State::Failed => outcome,
        _ => Outcome::waiting("DryRun", plan),
    }
}

async fn publish_events(
    record: &mut Record,
    outcome: Option<&Outcome>,
    status_before: &Value,
    memo: &mut Memo,
) {
    let mut events = std::mem::take(&mut record.events);
    // After a restart, status tells what was announced before it.
    let repeats_status = memo.outcome.is_none()
        && record.context.options.layout.is_some()
        && record.writer.status() == *status_before;
    let is_in_status = |event: &Event| repeats_status && (event.warning || event.reason == "DryRun");
    // A pass that was given up has written no status, so the next one has to judge those events anew.
    let said = events.iter().filter(|event| outcome.is_some() || !is_in_status(event));
    let said_before = memo.note_events(said.map(fingerprint).collect(), outcome.is_some());
    let announcement = outcome.and_then(|outcome| announcement(outcome, status_before, memo));
    let announcement = announcement.filter(|new| events.iter().all(|event| event.reason != new.reason));
    events.retain(|event| !is_in_status(event) && !said_before.contains(&fingerprint(event)));
    for event in events.into_iter().chain(announcement) {
        event.publish(&record.context.server, record.writer.stored()).await;
    }
}

/// The event for an outcome that differs from the one before. Only a warning is news for its message alone.
fn announcement(outcome: &Outcome, status_before: &Value, memo: &mut Memo) -> Option<Event> {
    let warning = matches!(outcome.state, State::Stalled | State::Failed);
    let gist = |reason: &str, message: &str| fingerprint((reason, warning.then_some(message)));
    let stored = conditions::find(&status_before["conditions"], "Ready").map(|ready| {
        gist(ready["reason"].as_str().unwrap_or_default(), ready["message"].as_str().unwrap_or_default())
    });
    let current = gist(outcome.reason, &outcome.message);
    let news = match memo.outcome.replace(current).or(stored) {
        Some(previous) => previous != current,
        // Nothing is known. An object that is ready at first sight has probably been so all along.
        None => !outcome.is_ready(),
    };
    let event = Event { warning, reason: outcome.reason, message: outcome.message.clone() };
    (news && outcome.state != State::Ignored).then_some(event)
}

fn count(context: &Context, outcome: &Outcome, memo: &mut Memo) {
    let name = context.name.as_str();
    let (result, ready) = match outcome.state {
        State::Ready => ("success", Some("true")),
        State::Waiting => ("requeue_after", Some("false")),
        State::Stalled | State::Failed => ("error", Some("false")),
        State::Suspended => ("success", Some("unknown")),
        State::Ignored => ("success", None),
    };
    memo.count_in(ready.map(|ready| METRICS.objects.with_label_values(&[&context.resource.kind, ready])));
    METRICS.passes.with_label_values(&[name, result]).inc();
    if result == "error" {
        METRICS.errors.with_label_values(&[name]).inc();
        telemetry::record_failure(outcome.reason);
    }
    match outcome.state {
        State::Stalled => METRICS.stalls.with_label_values(&[name]).inc(),
        State::Failed => METRICS.queue_retries.with_label_values(&[name, name]).inc(),
        _ => {}
    }
}

/// Makes a controller's series exist from the start, so that a first failure shows as a rate.
pub(super) fn publish_zeros(context: &Context) {
    let name = context.name.as_str();
    for result in ["success", "error", "requeue", "requeue_after"] {
        METRICS.passes.with_label_values(&[name, result]);
    }
    for counter in [&METRICS.errors, &METRICS.stalls, &METRICS.panics, &METRICS.timeouts] {
        counter.with_label_values(&[name]);
    }
    for counter in [&METRICS.queue_adds, &METRICS.queue_retries] {
        counter.with_label_values(&[name, name]);
    }
    for ready in ["true", "false", "unknown"] {
        METRICS.objects.with_label_values(&[&context.resource.kind, ready]);
    }
}
