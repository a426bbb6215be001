//! The one exit of every pass: turns the answer into writes, events, metrics and the next run.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::context::ControllerContext;
use super::history::History;
use super::{counts, events};
use crate::backoff::{backoff, jittered};
use crate::backpressure::Backpressure;
use crate::conditions::{self, Condition, Findings};
use crate::kubernetes::diff::append;
use crate::kubernetes::events::Event;
use crate::kubernetes::writer::Superseded;
use crate::kubernetes::{now, refusal_code};
use crate::metrics::METRICS;
use crate::outcome::{Outcome, State, describe, shorten};
use crate::pass::PassState;
use crate::queue::{NextPass, Priority};

const OBSTACLE: &str = "reconcile-core/deletion-blocked";
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A server that has put off every pass for this long is reported like any other failure.
const LONGEST_POSTPONEMENT: Duration = Duration::from_secs(300);

pub(super) async fn conclude(
    context: &ControllerContext,
    state: &mut PassState,
    answer: Result<Outcome>,
    history: &mut History,
    backpressure: &Backpressure,
) -> NextPass {
    let status_before = state.writer.status().into_owned();
    let may_postpone = !history.has_failed_for(LONGEST_POSTPONEMENT);
    let postponement = |outcome: &Outcome| {
        backpressure.requested_wait().filter(|_| may_postpone && outcome.state == State::Failed)
    };

    let mut outcome = outcome_of(answer).map(|outcome| with_contest(outcome, state.contest.take()));
    let keeps_ready = outcome.as_ref().is_some_and(|outcome| keeps_ready(outcome, state, history));
    outcome = match outcome {
        None => None,
        // What a pass noted before it was put off is incomplete, and matters only if it records an action.
        Some(outcome) if postponement(&outcome).is_some() && state.last_action.is_none() => Some(outcome),
        Some(outcome) if postponement(&outcome).is_some() || keeps_ready => {
            outcome_of(store_edits(state).await.map(|()| outcome))
        }
        Some(outcome) => outcome_of(store(context, state, outcome).await),
    };
    let wait = outcome.as_ref().and_then(postponement);
    let outcome = outcome.filter(|_| wait.is_none());
    events::publish(context, state, outcome.as_ref(), &status_before, history).await;

    let Some(outcome) = outcome else {
        METRICS.passes.with_label_values(&[&context.name, "requeue"]).inc();
        return match wait {
            Some(wait) => postpone(history, wait),
            None => restart(history),
        };
    };
    tracing::debug!(state = ?outcome.state, reason = outcome.reason, "The pass ended: {outcome}");
    counts::count(context, &outcome, history, keeps_ready);
    let mut next = schedule(context, &outcome, history);
    if let Some(grace) = outcome.ready_grace.filter(|_| keeps_ready) {
        next.delay = next.delay.min(grace);
    }
    if state.writer.is_superseded() {
        // Our write absorbed someone else's change, so the watch will not bring it as news.
        next = NextPass::after(Duration::ZERO, Priority::Urgent);
    }
    next.hold = backpressure.requested_wait().unwrap_or_default();
    next
}

/// `None` if the pass was given up because the object had changed.
fn outcome_of(answer: Result<Outcome>) -> Option<Outcome> {
    match answer {
        Ok(outcome) => Some(outcome),
        Err(error) if error.is::<Superseded>() => None,
        Err(error) => Some(Outcome::from_error(&error)),
    }
}

/// A contested child is reported unless the pass has met a problem of its own. It is looked at again in any case.
fn with_contest(outcome: Outcome, contest: Option<Outcome>) -> Outcome {
    let Some(contest) = contest else { return outcome };
    let recheck = outcome.recheck.into_iter().chain(contest.recheck).min();
    match outcome.state {
        State::Ready | State::Waiting => Outcome { recheck, ..contest },
        State::Stalled => Outcome { recheck, ..outcome },
        State::Failed | State::Suspended | State::Ignored => outcome,
    }
}

fn keeps_ready(outcome: &Outcome, state: &PassState, history: &History) -> bool {
    let Some(grace) = outcome.ready_grace.filter(|_| outcome.state == State::Failed) else { return false };
    let status = state.writer.status();
    let was_ready = conditions::find(&status["conditions"], "Ready").is_some_and(|it| it["status"] == "True");
    was_ready && status["observedGeneration"] == state.writer.generation() && !history.has_failed_for(grace)
}

/// The watch normally brings the newer object sooner. Backing off matters only if it is far behind.
fn restart(history: &mut History) -> NextPass {
    history.restarts = history.restarts.saturating_add(1);
    NextPass::after(backoff(history.restarts, Duration::from_millis(10), LONGEST_RETRY), Priority::Urgent)
}

fn postpone(history: &mut History, wait: Duration) -> NextPass {
    tracing::debug!("The pass is put off, since a server is busy or silent");
    history.failing_since.get_or_insert_with(Instant::now);
    history.postponements = history.postponements.saturating_add(1);
    let delay = backoff(history.postponements, Duration::from_secs(1), Duration::from_secs(8));
    NextPass { hold: wait, ..NextPass::after(delay, Priority::Routine) }
}

fn schedule(context: &ControllerContext, outcome: &Outcome, history: &mut History) -> NextPass {
    history.restarts = 0;
    history.postponements = 0;
    if outcome.state == State::Failed {
        history.failures = history.failures.saturating_add(1);
        history.failing_since.get_or_insert_with(Instant::now);
        let pause = backoff(history.failures, FIRST_RETRY, LONGEST_RETRY);
        return NextPass::after(pause.max(outcome.recheck.unwrap_or_default()), Priority::Routine);
    }
    history.failures = 0;
    history.failing_since = None;
    let resync = context.passes.settings.resync.unwrap_or(context.options.resync);
    match outcome.recheck.filter(|recheck| *recheck < resync) {
        Some(recheck) => NextPass::after(jittered(recheck), Priority::Urgent),
        None => NextPass::after(jittered(resync), Priority::Routine),
    }
}

/// Writes the pass's edits, and leaves the conditions as they are.
async fn store_edits(state: &mut PassState) -> Result<()> {
    state.save_object().await?;
    state.save_status().await
}

/// Writes the pass's edits, its conditions and the end of its finalizer. Returns the outcome that was reported.
async fn store(context: &ControllerContext, state: &mut PassState, mut outcome: Outcome) -> Result<Outcome> {
    if state.deleting && context.options.layout.is_none() {
        annotate_obstacle(state, &outcome);
    }
    let mut saved = state.save_object().await;
    if state.deleting && outcome.is_ready() && saved.is_ok() {
        saved = release(state).await;
        if saved.is_ok() && !state.dry_run {
            report_other_finalizers(context, state).await;
            return Ok(outcome);
        }
    }
    match saved {
        Err(error) if error.is::<Superseded>() || refusal_code(&error) == Some(429) => return Err(error),
        Err(error) if outcome.state != State::Failed => outcome = Outcome::from_error(&error),
        _ => {}
    }
    // A parent's preview changes nothing about a child that has nothing to do.
    if state.dry_run && !(state.inherits_dry_run && state.planned.is_empty()) {
        outcome = preview(state, outcome);
    }
    write_status(context, state, &outcome).await?;
    Ok(outcome)
}

/// A kind without conditions reports through events, which a namespace that is being deleted refuses.
fn annotate_obstacle(state: &mut PassState, outcome: &Outcome) {
    let obstacle = match outcome.state {
        State::Stalled | State::Failed => json!(shorten(&format!("{}: {outcome}", outcome.reason), 1024)),
        State::Ready | State::Waiting => Value::Null,
        State::Suspended | State::Ignored => return,
    };
    // An unknown mode changes nothing.
    if outcome.reason != "UnknownMode"
        && state.writer.stored()["metadata"]["annotations"][OBSTACLE] != obstacle
    {
        append(&mut state.object_changes, Some(json!({"metadata": {"annotations": {OBSTACLE: obstacle}}})));
    }
}

async fn write_status(context: &ControllerContext, state: &mut PassState, outcome: &Outcome) -> Result<()> {
    if let Some(layout) = context.options.layout.as_ref().filter(|_| outcome.state != State::Ignored) {
        let generation = state.writer.generation();
        let findings = Findings {
            outcome,
            set: &state.conditions,
            cleared: &state.cleared_conditions,
            generation,
            now: &now(),
        };
        let conditions = layout.render(&findings, &state.writer.status()["conditions"]);
        append(
            &mut state.status_changes,
            Some(json!({"conditions": conditions, "observedGeneration": generation})),
        );
    }
    state.save_status().await
}

/// No later pass reports on a released object, so its conditions must not go on describing the time before.
async fn report_other_finalizers(context: &ControllerContext, state: &mut PassState) {
    if state.writer.stored()["metadata"]["finalizers"].get(0).is_none() {
        return;
    }
    let held = Outcome::waiting("CleanedUp", "Clean-up is done; other finalizers still hold this object");
    if let Err(error) = write_status(context, state, &held).await {
        tracing::debug!("Could not report the end of the clean-up: {}", describe(&error));
    }
}

async fn release(state: &mut PassState) -> Result<()> {
    for finalizer in state.held_finalizers() {
        state.release_finalizer(finalizer).await?;
    }
    Ok(())
}

/// Says what a dry run left out. A problem that it met stays the outcome.
fn preview(state: &mut PassState, outcome: Outcome) -> Outcome {
    let actions = match state.planned.as_slice() {
        [] => "Would change nothing".to_owned(),
        actions => format!("Would {}", actions.join("; ")),
    };
    let plan = [&[actions], state.notes.as_slice()].concat().join(". ");
    state.conditions.push(Condition {
        kind: "DryRun",
        status: Some(true),
        reason: "DryRun",
        message: plan.clone(),
    });
    if state.planned.is_empty() {
        return outcome;
    }
    state.events.push(Event { warning: false, reason: "DryRun", message: plan.clone() });
    match outcome.state {
        State::Stalled | State::Failed => outcome,
        _ if outcome.holds_in_dry_run => outcome,
        _ => Outcome::waiting("DryRun", plan),
    }
}
