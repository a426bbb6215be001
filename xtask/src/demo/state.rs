//! How far an example has come, as its status tells.

use harness::{condition, current_condition};
use serde_json::Value;

/// How far an object can come in this cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Goal {
    Ready,
    /// Its pods cannot run here, so the operator's part ends with waiting for them.
    Waiting,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub is_ready: bool,
    /// Whether it has reached its goal.
    pub is_settled: bool,
    pub text: String,
}

impl State {
    pub fn unsettled(text: &str) -> Self {
        Self { is_ready: false, is_settled: false, text: text.to_owned() }
    }
}

pub fn judge(object: &Value, goal: Goal) -> State {
    let Some(ready) = current_condition(object, "Ready") else {
        return State::unsettled("has yet to be reconciled");
    };
    let [status, reason, message] =
        ["status", "reason", "message"].map(|it| ready[it].as_str().unwrap_or_default());
    let is_ready = status == "True";
    let waits = reason.starts_with("WaitingFor") && condition(object, "Stalled").is_none();
    let is_settled = is_ready || (waits && goal == Goal::Waiting);
    State { is_ready, is_settled, text: format!("Ready={status} {reason}: {message}") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_example_settles_only_when_nothing_more_can_happen_here() {
        let cases = [
            ("True", "Running", 2, Goal::Ready, true),
            ("True", "Running", 1, Goal::Ready, false),
            ("True", "PodRunning", 2, Goal::Waiting, true),
            ("False", "WaitingForPods", 2, Goal::Ready, false),
            ("False", "WaitingForPods", 2, Goal::Waiting, true),
            ("False", "SecretNotFound", 2, Goal::Waiting, false),
        ];
        for (status, reason, observed, goal, is_settled) in cases {
            let ready =
                json!({"type": "Ready", "status": status, "reason": reason, "observedGeneration": observed});
            let object = json!({"metadata": {"generation": 2}, "status": {"conditions": [ready]}});
            assert_eq!(judge(&object, goal).is_settled, is_settled, "{goal:?} {object}");
        }
    }
}
