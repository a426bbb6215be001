//! Decides which of a pass's events are news, and sends them.

use serde_json::Value;

use super::context::ControllerContext;
use super::history::History;
use crate::conditions;
use crate::hash::hash;
use crate::kubernetes::events::Event;
use crate::outcome::{Outcome, State};
use crate::pass::PassState;

/// `outcome` is `None` for a pass that was given up.
pub(super) async fn publish(
    context: &ControllerContext,
    state: &mut PassState,
    outcome: Option<&Outcome>,
    status_before: &Value,
    history: &mut History,
) {
    let mut events = std::mem::take(&mut state.events);
    // After a restart, status tells what was announced before it.
    let repeats_status = history.outcome.is_none()
        && context.options.layout.is_some()
        && outcome.is_none_or(|outcome| outcome.state != State::Ignored)
        && *state.writer.status() == *status_before;
    let is_in_status = |event: &Event| repeats_status && (event.warning || event.reason == "DryRun");
    // A pass that was given up has written no status, so the next one has to judge those events anew.
    let said = events.iter().filter(|event| outcome.is_some() || !is_in_status(event));
    let said_before = history.note_events(said.map(hash).collect(), outcome.is_some());
    let announcement = outcome.and_then(|outcome| announcement(outcome, status_before, history));
    let announcement = announcement.filter(|new| events.iter().all(|event| event.reason != new.reason));
    events.retain(|event| !is_in_status(event) && !said_before.contains(&hash(event)));
    for event in events.into_iter().chain(announcement) {
        event.publish(&state.context.server, state.writer.stored()).await;
    }
}

/// The event for an outcome that differs from the one before. A new message alone makes one only if someone
/// has to act.
fn announcement(outcome: &Outcome, status_before: &Value, history: &mut History) -> Option<Event> {
    let warning = matches!(outcome.state, State::Stalled | State::Failed);
    let message_counts = warning || outcome.state == State::Suspended;
    let gist = |reason: &str, message: &str| hash((reason, message_counts.then_some(message)));
    let stored = conditions::find(&status_before["conditions"], "Ready").map(|ready| {
        gist(ready["reason"].as_str().unwrap_or_default(), ready["message"].as_str().unwrap_or_default())
    });
    let current = gist(outcome.reason, &outcome.message);
    let news = match history.outcome.replace(current).or(stored) {
        Some(previous) => previous != current,
        // Nothing is known. An object that is ready at first sight has probably been so all along.
        None => !outcome.is_ready(),
    };
    let event = Event { warning, reason: outcome.reason, message: outcome.message.clone() };
    (news && outcome.state != State::Ignored).then_some(event)
}
