//! Reads what another object's controller has reported.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Deserialize;

/// The part of a status that the runtime writes. A status type holds it as
/// `#[serde(flatten, skip_serializing)] #[schemars(skip)] reported: ReportedStatus`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedStatus {
    observed_generation: Option<i64>,
    conditions: Vec<ReportedCondition>,
}

/// One entry of `status.conditions`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportedCondition {
    #[serde(rename = "type")]
    kind: String,
    /// The generation that it describes.
    pub observed_generation: Option<i64>,
    /// When its status last changed.
    pub last_transition_time: Option<Time>,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, as one word.
    pub reason: String,
    /// The cause and its cure.
    pub message: String,
}

/// What `Ready` says about an object's present spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Readiness {
    /// There is no such condition, or it describes an earlier spec.
    #[default]
    Unreported,
    /// It is true.
    Ready {
        /// Its message.
        message: String,
    },
    /// It is false or unknown.
    NotReady {
        /// Its reason.
        reason: String,
        /// Its message.
        message: String,
        /// Whether someone has to act.
        stalled: bool,
    },
}

impl ReportedStatus {
    /// `generation` is the object's `metadata.generation`. A status that names no generation counts as current.
    pub fn readiness(&self, generation: Option<i64>) -> Readiness {
        let Some(ready) = self.condition("Ready") else { return Readiness::Unreported };
        let observed = ready.observed_generation.or(self.observed_generation);
        if observed.is_some() && observed != generation {
            return Readiness::Unreported;
        }
        let message = ready.message.clone();
        if ready.is_true() {
            return Readiness::Ready { message };
        }
        let stalled = self.condition("Stalled").is_some_and(ReportedCondition::is_true);
        Readiness::NotReady { reason: ready.reason.clone(), message, stalled }
    }

    /// The condition of a type, whichever generation it describes.
    pub fn condition(&self, kind: &str) -> Option<&ReportedCondition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }
}

impl ReportedCondition {
    /// Whether its status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

impl Readiness {
    /// Whether the object is known to be ready.
    pub fn is_ready(&self) -> bool {
        matches!(self, Self::Ready { .. })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_condition_about_the_present_spec_counts() {
        let ready = |generation| json!({"type": "Ready", "status": "True", "observedGeneration": generation});
        let stuck = json!([{"type": "Ready", "status": "False", "reason": "A"}, {"type": "Stalled", "status": "True"}]);
        let is_ready = Readiness::Ready { message: String::new() };
        for (status, expected) in [
            (json!({}), Readiness::Unreported),
            (json!({"conditions": [ready(Some(2))]}), is_ready.clone()),
            (json!({"conditions": [ready(Some(1))], "observedGeneration": 2}), Readiness::Unreported),
            (json!({"conditions": [ready(None)], "observedGeneration": 1}), Readiness::Unreported),
            (json!({"conditions": [ready(None)]}), is_ready.clone()),
            (
                json!({"conditions": stuck, "observedGeneration": 2}),
                Readiness::NotReady { reason: "A".into(), message: String::new(), stalled: true },
            ),
        ] {
            assert_eq!(
                ReportedStatus::deserialize(&status).unwrap().readiness(Some(2)),
                expected,
                "{status}"
            );
        }
    }
}
