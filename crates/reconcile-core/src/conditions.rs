//! Turns an outcome into `status.conditions`.

use std::collections::BTreeSet;
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::lock;
use crate::outcome::{Outcome, State, shorten};

const MESSAGE_LIMIT: usize = 4096;
const OF_THE_RUNTIME: [&str; 4] = ["Ready", "Reconciling", "Stalled", "DryRun"];

/// A condition before it is given its time and generation.
#[derive(Clone, Debug)]
pub(crate) struct Condition {
    pub kind: &'static str,
    pub status: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

/// How a kind lays out its conditions, and which types are its own.
#[derive(Debug, Default)]
pub(crate) struct Layout {
    pub first: &'static [&'static str],
    pub mirrors: Vec<&'static str>,
    pub severity: bool,
    /// Types that turn `Unknown` when a pass does not come to set them.
    pub lasting: Vec<&'static str>,
    /// Types that are removed instead.
    pub transient: Vec<&'static str>,
    /// Types that passes have set although the controller does not name them. They count as lasting.
    pub unnamed: Mutex<BTreeSet<&'static str>>,
}

/// What one pass has to say.
pub(crate) struct Findings<'a> {
    pub outcome: &'a Outcome,
    pub set: &'a [Condition],
    pub cleared: &'a [&'static str],
    pub generation: i64,
    pub now: &'a str,
}

impl Layout {
    /// The whole list after a pass: ours, and then those of other controllers as they were.
    pub fn render(&self, findings: &Findings<'_>, stored: &Value) -> Value {
        let unnamed = findings.set.iter().map(|it| it.kind).filter(|kind| !self.names(kind));
        lock(&self.unnamed).extend(unnamed);
        let ours: Vec<_> =
            self.wanted(findings, stored).iter().map(|it| self.json(it, findings, stored)).collect();

        let all_stored = stored.as_array().into_iter().flatten();
        let (stored_ours, theirs): (Vec<_>, Vec<_>) = all_stored.cloned().partition(|condition| {
            let kind = condition["type"].as_str().unwrap_or_default();
            self.names(kind) || findings.cleared.contains(&kind) || lock(&self.unnamed).contains(kind)
        });
        // Writing only to reorder them would never end if the other controller has an order of its own.
        if stored_ours == ours {
            return stored.clone();
        }
        ours.into_iter().chain(theirs).collect()
    }

    fn names(&self, kind: &str) -> bool {
        [&OF_THE_RUNTIME[..], self.first, &self.mirrors, &self.lasting, &self.transient]
            .iter()
            .any(|kinds| kinds.contains(&kind))
    }

    fn wanted(&self, findings: &Findings<'_>, stored: &Value) -> Vec<Condition> {
        let outcome = findings.outcome;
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
        for condition in findings.set {
            wanted.retain(|other| other.kind != condition.kind);
            wanted.push(condition.clone());
        }
        // A pass that is ready has run to its end, so what it did not set does not apply.
        if !outcome.is_ready() {
            for &kind in self.lasting.iter().chain(lock(&self.unnamed).iter()) {
                let is_settled = findings.cleared.contains(&kind) || wanted.iter().any(|it| it.kind == kind);
                if !is_settled && find(stored, kind).is_some() {
                    let message = "The last pass ended before it checked this".to_owned();
                    wanted.push(Condition { kind, status: None, reason: "NotChecked", message });
                }
            }
        }
        wanted.sort_by_key(|condition| {
            self.first.iter().position(|&kind| kind == condition.kind).unwrap_or(usize::MAX)
        });
        wanted
    }

    fn json(&self, condition: &Condition, findings: &Findings<'_>, stored: &Value) -> Value {
        let status = match condition.status {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        let unchanged = find(stored, condition.kind).filter(|old| old["status"] == status);
        let since = unchanged.and_then(|old| old["lastTransitionTime"].as_str()).unwrap_or(findings.now);
        let mut rendered = json!({
            "type": condition.kind,
            "status": status,
            "reason": condition.reason,
            "message": shorten(&condition.message, MESSAGE_LIMIT),
            "observedGeneration": findings.generation,
            "lastTransitionTime": since,
        });
        if self.severity && condition.status == Some(false) {
            rendered["severity"] = severity(findings.outcome.state).into();
        }
        rendered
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

    fn findings<'a>(outcome: &'a Outcome, set: &'a [Condition]) -> Findings<'a> {
        Findings { outcome, set, cleared: &[], generation: 1, now: "one" }
    }

    fn all_true(kinds: &[&str]) -> Value {
        kinds.iter().map(|kind| json!({"type": kind, "status": "True"})).collect()
    }

    #[test]
    fn outcomes_follow_kstatus() {
        for (outcome, expected) in [
            (Outcome::ready("A", ""), "Ready=True"),
            (Outcome::waiting("A", ""), "Ready=False Reconciling=True"),
            (Outcome::failed("A", ""), "Ready=False Reconciling=True"),
            (Outcome::stalled("A", ""), "Ready=False Stalled=True"),
            (Outcome::paused(""), "Ready=Unknown"),
        ] {
            let list = Layout::default().render(&findings(&outcome, &[]), &all_true(&["Stalled"]));
            assert_eq!(summary(&list), expected);
        }
    }

    #[test]
    fn theirs_stay_and_ours_turn_unknown_unless_they_no_longer_apply() {
        let layout =
            Layout { lasting: vec!["Valid", "Never"], transient: vec!["Scaling"], ..Layout::default() };
        let stored = all_true(&["Theirs", "Valid", "Scaling"]);
        let stalled = Outcome::stalled("A", "");
        let render = |findings| summary(&layout.render(&findings, &stored));
        assert_eq!(render(findings(&stalled, &[])), "Ready=False Stalled=True Valid=Unknown Theirs=True");
        let cleared = Findings { cleared: &["Valid"], ..findings(&stalled, &[]) };
        assert_eq!(render(cleared), "Ready=False Stalled=True Theirs=True");
        let ready = Outcome::ready("A", "");
        assert_eq!(render(findings(&ready, &[])), "Ready=True Theirs=True");

        let mut reordered = layout.render(&findings(&ready, &[]), &stored);
        reordered.as_array_mut().unwrap().reverse();
        assert_eq!(layout.render(&findings(&ready, &[]), &reordered), reordered);
    }

    #[test]
    fn a_kind_chooses_order_mirrors_and_severity() {
        let first = &["Deleting", "Available"];
        let layout = Layout { first, mirrors: vec!["Available"], severity: true, ..Layout::default() };
        let own = [Condition { kind: "Deleting", status: None, reason: "Deleting", message: String::new() }];
        let list = layout.render(&findings(&Outcome::stalled("A", ""), &own), &Value::Null);
        assert_eq!(summary(&list), "Deleting=Unknown Available=False Ready=False Stalled=True");
        assert_eq!((&list[0]["severity"], &list[1]["severity"]), (&Value::Null, &json!("Error")));
    }

    #[test]
    fn the_time_moves_only_with_the_status() {
        let layout = Layout::default();
        let render = |outcome, now, stored| {
            layout.render(&Findings { generation: 2, now, ..findings(&outcome, &[]) }, &stored)
        };
        let first = layout.render(&findings(&Outcome::waiting("A", "a"), &[]), &Value::Null);
        let second = render(Outcome::failed("B", "b"), "two", first);
        assert_eq!(
            (&second[0]["lastTransitionTime"], &second[0]["observedGeneration"]),
            (&json!("one"), &json!(2))
        );
        assert_eq!(render(Outcome::ready("C", "c"), "three", second)[0]["lastTransitionTime"], "three");
    }
}
