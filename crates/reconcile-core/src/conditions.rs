//! Turns an outcome into `status.conditions`.

use serde_json::{Value, json};

use crate::outcome::{Outcome, State, shorten};

const MESSAGE_LIMIT: usize = 4096;

/// A condition before it is given its time and generation.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub kind: &'static str,
    pub status: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

/// How a kind lays out its conditions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub first: &'static [&'static str],
    pub mirrors: Vec<&'static str>,
    pub severity: bool,
}

impl Layout {
    /// The whole list after a pass. `own` holds what the pass set besides its outcome.
    pub fn render(
        &self,
        outcome: &Outcome,
        own: &[Condition],
        stored: &Value,
        generation: i64,
        now: &str,
    ) -> Value {
        let from_outcome = |kind, status| Condition {
            kind,
            status,
            reason: outcome.reason,
            message: outcome.message.clone(),
        };
        let ready = (outcome.state != State::Suspended).then_some(outcome.is_ready());
        let mut wanted = vec![from_outcome("Ready", ready)];
        wanted.extend(self.mirrors.iter().map(|kind| from_outcome(kind, ready)));
        match outcome.state {
            State::Waiting | State::Failed => wanted.push(from_outcome("Reconciling", Some(true))),
            State::Stalled => wanted.push(from_outcome("Stalled", Some(true))),
            State::Ready | State::Suspended | State::Ignored => {}
        }
        for condition in own {
            wanted.retain(|other| other.kind != condition.kind);
            wanted.push(condition.clone());
        }
        wanted.sort_by_key(|condition| {
            self.first.iter().position(|&kind| kind == condition.kind).unwrap_or(usize::MAX)
        });

        let render = |condition: &Condition| {
            let status = match condition.status {
                Some(true) => "True",
                Some(false) => "False",
                None => "Unknown",
            };
            let unchanged = find(stored, condition.kind).filter(|old| old["status"] == status);
            let mut rendered = json!({
                "type": condition.kind,
                "status": status,
                "reason": condition.reason,
                "message": shorten(&condition.message, MESSAGE_LIMIT),
                "observedGeneration": generation,
                "lastTransitionTime": unchanged.and_then(|old| old["lastTransitionTime"].as_str()).unwrap_or(now),
            });
            if self.severity && condition.status == Some(false) {
                rendered["severity"] = severity(outcome.state).into();
            }
            rendered
        };
        wanted.iter().map(render).collect()
    }
}

fn severity(state: State) -> &'static str {
    match state {
        State::Stalled => "Error",
        State::Failed => "Warning",
        _ => "Info",
    }
}

pub(crate) fn find<'a>(conditions: &'a Value, kind: &str) -> Option<&'a Value> {
    conditions.as_array()?.iter().find(|condition| condition["type"] == kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(conditions: &Value) -> String {
        let pair = |c: &Value| format!("{}={}", c["type"].as_str().unwrap(), c["status"].as_str().unwrap());
        conditions.as_array().unwrap().iter().map(pair).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn outcomes_follow_kstatus() {
        let stale = json!([{"type": "Stalled", "status": "True"}, {"type": "Leftover", "status": "True"}]);
        for (outcome, expected) in [
            (Outcome::ready("A", ""), "Ready=True"),
            (Outcome::waiting("A", ""), "Ready=False Reconciling=True"),
            (Outcome::failed("A", ""), "Ready=False Reconciling=True"),
            (Outcome::stalled("A", ""), "Ready=False Stalled=True"),
            (Outcome::new(State::Suspended, "A", ""), "Ready=Unknown"),
        ] {
            assert_eq!(summary(&Layout::default().render(&outcome, &[], &stale, 1, "now")), expected);
        }
    }

    #[test]
    fn a_kind_chooses_order_mirrors_and_severity() {
        let layout = Layout { first: &["Deleting", "Available"], mirrors: vec!["Available"], severity: true };
        let own = [Condition { kind: "Deleting", status: None, reason: "Deleting", message: String::new() }];
        let list = layout.render(&Outcome::stalled("A", ""), &own, &Value::Null, 1, "now");
        assert_eq!(summary(&list), "Deleting=Unknown Available=False Ready=False Stalled=True");
        assert_eq!((&list[0]["severity"], &list[1]["severity"]), (&Value::Null, &json!("Error")));
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let layout = Layout::default();
        let first = layout.render(&Outcome::waiting("A", "a"), &[], &Value::Null, 1, "one");
        let second = layout.render(&Outcome::failed("B", "b"), &[], &first, 2, "two");
        assert_eq!(
            (&second[0]["lastTransitionTime"], &second[0]["observedGeneration"]),
            (&json!("one"), &json!(2))
        );
        let third = layout.render(&Outcome::ready("C", "c"), &[], &second, 2, "three");
        assert_eq!(third[0]["lastTransitionTime"], "three");
    }
}
