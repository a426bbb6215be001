//! The metrics of passes.

use super::context::ControllerContext;
use super::history::History;
use crate::metrics::METRICS;
use crate::outcome::{Outcome, State};
use crate::spans;

pub(super) fn count(
    context: &ControllerContext,
    outcome: &Outcome,
    history: &mut History,
    keeps_ready: bool,
) {
    let name = context.name.as_str();
    let (result, ready) = match outcome.state {
        State::Ready => ("success", Some("true")),
        State::Waiting => ("requeue_after", Some("false")),
        State::Stalled | State::Failed => ("error", Some("false")),
        State::Suspended => ("success", Some("unknown")),
        State::Ignored => ("success", None),
    };
    let ready = if keeps_ready { Some("true") } else { ready };
    history.count_in(
        ready.map(|ready| METRICS.objects.with_label_values(&[&context.passes.resource.kind, ready])),
    );
    METRICS.passes.with_label_values(&[name, result]).inc();
    if result == "error" {
        METRICS.errors.with_label_values(&[name]).inc();
        spans::record_failure(outcome.reason);
    }
    match outcome.state {
        State::Stalled => METRICS.stalls.with_label_values(&[name]).inc(),
        State::Failed => METRICS.queue_retries.with_label_values(&[name, name]).inc(),
        _ => {}
    }
}

/// Makes a controller's series exist from the start, so that a first failure shows as a rate.
pub(super) fn publish_zeros(context: &ControllerContext) {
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
        METRICS.objects.with_label_values(&[&context.passes.resource.kind, ready]);
    }
}
