//! Decides which members to create, change and delete.

use std::fmt;

use kube::ResourceExt;
use serde_json::Value;

use super::health::{Health, running_guest};
use super::inheritance::Inheritance;
use super::members::has_revision_of;
use super::observe::{Member, Observed};
use crate::api::{VirtualMachine, VirtualMachineSet};

pub enum Action {
    Create(VirtualMachine),
    /// Makes the set the owner of its own orphan, and leaves the spec for the member's turn.
    TakeBack(VirtualMachine),
    Update(VirtualMachine),
    Inherit {
        member: VirtualMachine,
        patch: Value,
    },
    Delete(VirtualMachine),
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, member) = match self {
            Self::Create(member) => ("create", member),
            Self::TakeBack(member) => ("take back", member),
            Self::Update(member) => ("update", member),
            Self::Inherit { member, .. } => ("pass the set's protection and annotations on to", member),
            Self::Delete(member) => ("delete", member),
        };
        write!(f, "{verb} VirtualMachine {}", member.name_any())
    }
}

pub fn plan(set: &VirtualMachineSet, observed: &Observed, max_unavailable: usize) -> Vec<Action> {
    let mut actions = Vec::new();
    for member in &observed.surplus {
        actions.extend(inherit(set, member));
        if !is_deleting(member) {
            actions.push(Action::Delete(member.clone()));
        }
    }
    actions.extend(observed.members.iter().filter_map(|member| inherit(set, &member.live)));

    // These have the right spec already, so writing it disturbs nothing.
    let unrecorded = observed.members.iter().filter(|member| {
        member.is_updated && !has_revision_of(&member.live, &member.wanted) && !is_deleting(&member.live)
    });
    for member in unrecorded.chain(next_in_turn(observed, max_unavailable)) {
        actions.push(Action::Update(Inheritance::of(set, &member.live).added_to(member.wanted.clone())));
    }

    let complete = |wanted: &VirtualMachine| Inheritance::of(set, wanted).added_to(wanted.clone());
    actions.extend(observed.uncontrolled.iter().map(complete).map(Action::TakeBack));
    let placed = observed.missing.iter().filter(|member| !member.spec.node_name.is_empty());
    actions.extend(placed.map(complete).map(Action::Create));
    actions
}

/// Whether deleting the surplus members costs a guest.
pub fn destroys_guests(set: &VirtualMachineSet, observed: &Observed) -> bool {
    let has_guest =
        |member: &VirtualMachine| member.status.as_ref().is_some_and(|status| status.status.is_some());
    !set.spec.deletion_protection
        && observed.surplus.iter().any(|member| has_guest(member) && !member.spec.deletion_protection)
}

/// The outdated members that may get the new spec now, highest first.
///
/// One that is not available goes before the others, or a bad edit could never be reverted. But its guest may be
/// running all the same, as when Proxmox cannot be reached. Such members take turns too, or they would all reboot
/// together once it can.
fn next_in_turn(observed: &Observed, max_unavailable: usize) -> Vec<&Member> {
    let is_down = |member: &Member| member.health != Health::Available;
    let outdated = observed.members.iter().rev().filter(|it| !it.is_updated && !is_deleting(&it.live));
    let (down, available): (Vec<_>, Vec<_>) = outdated.partition(|member| is_down(member));
    let (running, mut chosen): (Vec<_>, Vec<_>) =
        down.into_iter().partition(|member| running_guest(&member.live).is_some());

    let absent = observed.missing.len() + observed.uncontrolled.len();
    let unavailable = absent + observed.members.iter().filter(|member| is_down(member)).count();
    let changing = chosen.len() + observed.members.iter().filter(|it| it.is_updated && is_down(it)).count();
    chosen.extend(running.into_iter().take(max_unavailable.saturating_sub(changing)));
    chosen.extend(available.into_iter().take(max_unavailable.saturating_sub(unavailable)));
    chosen
}

fn inherit(set: &VirtualMachineSet, member: &VirtualMachine) -> Option<Action> {
    let patch = Inheritance::of(set, member).patch_for(member)?;
    Some(Action::Inherit { member: member.clone(), patch })
}

fn is_deleting(member: &VirtualMachine) -> bool {
    member.metadata.deletion_timestamp.is_some()
}

#[cfg(test)]
pub mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::super::members::tests::set;
    use super::super::members::validate;
    use super::*;

    /// A word for each member: `old` or `new`, with `-booting`, `-failing` (still running) or `-dead` if it is not
    /// available; or `missing`, `orphan` or `surplus`.
    pub fn observed(words: &str) -> Observed {
        let wanted = validate(&set(json!({"spec": {"replicas": words.split(' ').count()}}))).unwrap();
        let mut observed = Observed::default();
        for (word, wanted) in words.split(' ').zip(wanted.members) {
            let (age, trouble) = word.split_once('-').unwrap_or((word, ""));
            let health = match trouble {
                "" => Health::Available,
                "booting" => Health::Starting(Duration::from_secs(7)),
                _ => Health::Unready(format!("is {trouble}")),
            };
            let state = if trouble == "dead" { "stopped" } else { "running" };
            let mut live = wanted.clone();
            live.status = serde_json::from_value(json!({"status": {"state": state}})).unwrap();
            match age {
                "missing" => observed.missing.push(wanted),
                "orphan" => observed.uncontrolled.push(wanted),
                "surplus" => observed.surplus.push(live),
                _ => observed.members.push(Member { live, wanted, is_updated: age == "new", health }),
            }
        }
        observed
    }

    fn summary(actions: &[Action]) -> String {
        let lines: Vec<_> =
            actions.iter().map(|it| it.to_string().replace("VirtualMachine s-", "")).collect();
        lines.join(", ")
    }

    #[test]
    fn members_change_in_turn_and_a_revert_reaches_the_one_that_failed() {
        for (members, max_unavailable, expected) in [
            ("new new new", 1, ""),
            ("old old old", 1, "update 2"),
            ("old old old", 2, "update 2, update 1"),
            ("old old new", 1, "update 1"),
            ("old old new-booting", 1, ""),
            ("old old new-dead", 1, ""),
            ("old old new-failing", 2, "update 1"),
            // The edit was reverted.
            ("new new old-dead", 1, "update 2"),
            ("new new old-failing", 1, "update 2"),
            // Another edit came while one was booting.
            ("old old-booting old", 1, "update 1"),
            // Proxmox cannot be reached.
            ("old-failing old-failing old-failing", 1, "update 2"),
            ("old-failing old-failing new-failing", 1, ""),
            ("old-failing old-dead old", 1, "update 1"),
            // None has ever run.
            ("old-dead old-dead new-dead", 1, "update 1, update 0"),
            ("old old missing", 1, "create 2"),
            ("old orphan old", 1, "take back 1"),
            ("old old surplus", 1, "delete 2, update 1"),
        ] {
            assert_eq!(
                summary(&plan(&set(json!({})), &observed(members), max_unavailable)),
                expected,
                "{members}"
            );
        }
    }

    #[test]
    fn protection_waits_for_no_turn_and_comes_before_a_deletion() {
        let protected = set(json!({"spec": {"deletionProtection": true}}));
        let actions = plan(&protected, &observed("old new-dead surplus"), 1);
        let summary = summary(&actions).replace("pass the set's protection and annotations on to", "protect");
        assert_eq!(summary, "protect 2, delete 2, protect 0, protect 1");
    }
}
