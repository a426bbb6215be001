//! Decides whether a guest moves to another node.
//!
//! Only a change asks for that: of the spec's nodes, or of the connection's drained ones. That a guest is elsewhere
//! than its spec says is no reason, since HA or a person may have put it there, unless the spec asks for a failback.

use std::time::Duration;

use reconcile_core::Outcome;

use super::action::Change;
use super::changes::Remark;
use super::{ha, power};
use crate::guest::observation::Existing;
use crate::guest::wanted::Wanted;
use crate::task::{Migration, Record, SOON, Work};

/// The HA manager looks at its requests every ten seconds, and never says that it has dropped one.
const HA_ANSWERS_WITHIN_SECONDS: u64 = 60;
const LONGEST_PAUSE_SECONDS: u64 = 600;
const WHILE_NO_NODE_IS_USABLE: Duration = Duration::from_secs(60);

pub enum Step {
    Stay,
    Move(Change),
    /// The HA manager has the request.
    Wait(Outcome),
    /// The guest should move and cannot now. It is looked after where it is.
    Postponed {
        remark: Remark,
        retry_after: Duration,
    },
}

/// Notes the requests that have been met.
pub fn advance(wanted: &Wanted, seen: &Existing, record: &mut Record) {
    let node = &seen.guest.at.node;
    let placed = record.placed.get_or_insert_with(|| wanted.placement());
    if record.new || wanted.node.is_empty() || wanted.node == *node {
        if placed.node != wanted.node {
            record.returns_to = None;
        }
        placed.node.clone_from(&wanted.node);
    }
    if record.new || wanted.allows_node(node) {
        placed.nodes.clone_from(&wanted.nodes);
    }
    record.migration.take_if(|it| it.from != *node);
    record
        .returns_to
        .take_if(|origin| origin == node || !wanted.allows_node(origin) || !wanted.allows_migration);
    if wanted.fails_back() && wanted.allows_node(&wanted.node) {
        record.returns_to = Some(wanted.node.clone()).filter(|home| home != node);
    } else if wanted.allows_migration && wanted.drained_nodes.contains(node) {
        record.returns_to.get_or_insert_with(|| node.clone());
    }
    // A member does not return to a node that has meanwhile got more of its set.
    let cluster = &seen.site.cluster;
    record.returns_to.take_if(|origin| {
        !wanted.drained_nodes.contains(origin)
            && cluster.siblings_on(wanted, origin) > cluster.siblings_on(wanted, node)
    });
    if !is_asked_to_move(wanted, seen, record) {
        record.migration = None;
    }
}

/// Where the guest is to go, if it is asked to move and there is such a node.
pub fn destination<'a>(wanted: &'a Wanted, seen: &'a Existing, record: &'a Record) -> Option<&'a str> {
    let cluster = &seen.site.cluster;
    let node = &seen.guest.at.node;
    let is_usable = |name: &&str| cluster.usable(wanted).any(|it| it.name == *name);
    if !is_asked_to_move(wanted, seen, record) {
        return None;
    }
    let named = Some(wanted.node.as_str()).filter(|_| has_new_node(wanted, record)).filter(is_usable);
    let origin = record.returns_to.as_deref().filter(is_usable);
    named.or(origin).or(cluster.best(wanted).filter(|_| must_leave(wanted, node, record)))
}

pub fn plan(wanted: &Wanted, seen: &Existing, record: &Record) -> Step {
    let guest = &seen.guest;
    if !is_asked_to_move(wanted, seen, record) {
        return Step::Stay;
    }
    let Some(to) = destination(wanted, seen, record) else {
        let message = match (has_new_node(wanted, record), must_leave(wanted, &guest.at.node, record)) {
            (true, _) => {
                format!("spec.nodeName {} is unknown, offline, drained or not among spec.nodes", wanted.node)
            }
            (false, true) => {
                format!("The guest cannot leave node {}, since no other is usable", guest.at.node)
            }
            (false, false) => "The node that the guest is to return to is offline".to_owned(),
        };
        return Step::Postponed { remark: ("NoNodeUsable", message), retry_after: WHILE_NO_NODE_IS_USABLE };
    };
    let last = record.migration.as_ref().filter(|last| last.generation == wanted.generation);
    if let Some(step) = last.and_then(|last| after_attempt(last, seen)) {
        return step;
    }
    let migration = Migration {
        from: guest.at.node.clone(),
        to: to.to_owned(),
        generation: wanted.generation,
        since: seen.site.now,
        attempts: last.map_or(1, |last| last.attempts.saturating_add(1)),
        error: None,
    };
    let timeout_seconds = power::forced(wanted.shutdown_timeout, guest).timeout_seconds;
    Step::Move(Change::Relocate { migration, timeout_seconds })
}

/// How the guest's node differs from the spec, if nothing will be done about that.
pub fn difference(wanted: &Wanted, seen: &Existing, record: &Record) -> Option<Remark> {
    let node = &seen.guest.at.node;
    if is_asked_to_move(wanted, seen, record) || record.returns_to.is_some() {
        return None;
    }
    if wanted.drained_nodes.contains(node) && !wanted.is_template {
        let message = format!("Node {node} is being drained; migrate the guest, or set spec.allowMigration");
        return Some(("NodeDrained", message));
    }
    let is_elsewhere = match wanted.nodes.is_empty() {
        true => *node != wanted.node,
        false => !wanted.allows_node(node) || has_new_node(wanted, record),
    };
    let message =
        format!("The guest is on node {node} and is not moved; migrate it or change the spec's node");
    is_elsewhere.then_some(("OnAnotherNode", message))
}

fn is_asked_to_move(wanted: &Wanted, seen: &Existing, record: &Record) -> bool {
    let may_return = record.returns_to.as_ref().is_some_and(|origin| !wanted.drained_nodes.contains(origin));
    // Linked clones can depend on a template's local disks.
    let is_tied_to_node = wanted.is_template && ha::obstacle(wanted, seen).is_some();
    wanted.allows_migration
        && !is_tied_to_node
        && (has_new_node(wanted, record) || must_leave(wanted, &seen.guest.at.node, record) || may_return)
}

fn has_new_node(wanted: &Wanted, record: &Record) -> bool {
    record.placed.as_ref().is_some_and(|placed| placed.node != wanted.node)
}

fn must_leave(wanted: &Wanted, node: &str, record: &Record) -> bool {
    let is_unlisted = record.placed.as_ref().is_some_and(|placed| placed.nodes != wanted.nodes);
    is_unlisted || wanted.drained_nodes.contains(node)
}

/// `None` once it is time for another attempt.
fn after_attempt(last: &Migration, seen: &Existing) -> Option<Step> {
    let power = &seen.guest.power;
    let age = seen.site.now.abs_diff(last.since);
    let mut pause = 2u64.saturating_pow(last.attempts).min(LONGEST_PAUSE_SECONDS);
    let error = match &last.error {
        Some(error) => error,
        None if !power.is_ha_managed() => return None,
        None if power.is_moved_by_ha() || age < HA_ANSWERS_WITHIN_SECONDS => {
            return Some(Step::Wait(Work::Relocating.under_way(None).recheck_after(SOON)));
        }
        None => {
            pause = (HA_ANSWERS_WITHIN_SECONDS + 5 * pause).min(LONGEST_PAUSE_SECONDS);
            "The HA manager has not moved it, and is asked again. It drops a request for a node that it does not \
             count as online yet; the log of pve-ha-crm on the HA master tells more"
        }
    };
    let left = pause.checked_sub(age).filter(|left| *left > 0)?;
    let message = format!("The guest has yet to move to node {}. {error}", last.to);
    Some(Step::Postponed { remark: ("MigrationFailed", message), retry_after: Duration::from_secs(left) })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::guest::plan::tests::{seen, vm_guest};
    use crate::virtual_machine::tests::validate;

    #[test]
    fn a_guest_moves_only_when_something_asks_for_it() {
        let failback = json!({"nodeName": "n2", "highAvailability": {"failback": true}});
        // The guest is on n1, and n3 is off.
        for (spec, placed, drained, returns_to, expected) in [
            (json!({}), "n1", "", None, "stay"),
            (json!({"nodeName": "n2"}), "n1", "", None, "n2"),
            (json!({"nodeName": "n2"}), "n2", "", None, "stay"),
            (json!({"nodeName": "n2", "allowMigration": false}), "n1", "", None, "stay"),
            (json!({"nodeName": "n2"}), "n1", "n2", None, "NoNodeUsable"),
            (json!({"nodeName": "n3"}), "n1", "", None, "NoNodeUsable"),
            (json!({"nodes": ["n2", "n3"]}), "n1", "", None, "n2"),
            (json!({"nodes": ["n1", "n2"]}), "n1", "", None, "stay"),
            (json!({}), "n1", "n1", None, "n2"),
            (json!({"nodes": ["n1", "n3"]}), "n1", "n1", None, "NoNodeUsable"),
            (json!({}), "n1", "n2", Some("n2"), "stay"),
            (json!({}), "n1", "", Some("n2"), "n2"),
            (failback.clone(), "n2", "", None, "n2"),
            (failback, "n2", "n2", None, "stay"),
        ] {
            let mut patch = json!({"allowMigration": true});
            json_patch::merge(&mut patch, &spec);
            let wanted = Wanted { drained_nodes: [drained.to_owned()].into(), ..validate(patch).unwrap() };
            let mut seen = seen(&vm_guest());
            let nodes = json!([{"node": "n1", "status": "online"}, {"node": "n2", "status": "online"}, {"node": "n3"}]);
            seen.site.cluster.nodes = from_value(nodes).unwrap();
            let mut record =
                from_value(json!({"placed": {"node": placed}, "returnsTo": returns_to})).unwrap();
            advance(&wanted, &seen, &mut record);
            let step = match plan(&wanted, &seen, &record) {
                Step::Move(Change::Relocate { migration, .. }) => migration.to,
                Step::Postponed { remark, .. } => remark.0.to_owned(),
                Step::Stay => "stay".to_owned(),
                Step::Move(_) | Step::Wait(_) => panic!("{spec}"),
            };
            assert_eq!(step, expected, "{spec} {placed} {drained}");
        }
    }

    #[test]
    fn a_request_that_ha_has_dropped_is_repeated_after_a_pause_that_grows() {
        for (attempts, age, expected) in
            [(1, 60, Some(10)), (1, 70, None), (3, 70, Some(30)), (99, 70, Some(530)), (99, 600, None)]
        {
            let last = json!({"from": "n1", "to": "n2", "generation": 1, "since": 0, "attempts": attempts});
            let mut seen = seen(&vm_guest());
            seen.guest.power = from_value(json!({"status": "running", "ha": {"managed": 1}})).unwrap();
            seen.site.now = age;
            let pause = after_attempt(&from_value(last).unwrap(), &seen).map(|step| match step {
                Step::Postponed { retry_after, .. } => retry_after.as_secs(),
                _ => panic!("it is not postponed"),
            });
            assert_eq!(pause, expected, "{attempts} {age}");
        }
    }
}
