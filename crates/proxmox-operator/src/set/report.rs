//! Sums up the members in the set's status.

use kube::ResourceExt;
use reconcile_core::{Outcome, Pass, Readiness};

use super::health::{Health, condition, pending_reboot, readiness};
use super::members::LABEL;
use super::observe::{Member, Observed};
use crate::api::{VirtualMachine, VirtualMachineSet, VirtualMachineSetStatus};

const MOST_NAMED: usize = 3;

pub fn report(pass: &mut Pass<VirtualMachineSet>, observed: &Observed, max_unavailable: usize) -> Outcome {
    let members = || observed.members.iter().map(|member| &member.live);
    let updated = count(observed, |member| member.is_updated);
    pass.object_mut().status = Some(VirtualMachineSetStatus {
        replicas: Some((observed.members.len() + observed.surplus.len()) as i64),
        ready_replicas: Some(count(observed, is_ready) as i64),
        updated_replicas: Some(updated as i64),
        selector: Some(format!("{LABEL}={}", pass.object().name_any())),
    });

    let outdated = observed.members.len() - updated;
    if outdated > max_unavailable {
        pass.note(format!(
            "In all, {outdated} VirtualMachines would be updated, {max_unavailable} at a time"
        ));
    }
    if !observed.surplus.is_empty() {
        pass.set_condition("ScalingDown", true, "ScaledDown", still_to_go(&observed.surplus));
    }
    let pending: Vec<_> =
        members().filter(|it| pending_reboot(it).is_some()).map(|it| it.name_any()).collect();
    if !pending.is_empty() {
        let message = format!("Changes wait for the next start of {}", some_of(&pending, ", "));
        pass.set_condition("RebootPending", true, "ChangesPending", message);
    }
    let unapplied: Vec<_> = members().filter_map(unapplied_fields).collect();
    if !unapplied.is_empty() {
        pass.set_condition("SpecHonoured", false, "MembersDiffer", some_of(&unapplied, ". "));
    }
    if !observed.left_over.is_empty() {
        let names = some_of(&observed.left_over, ", ");
        let message = format!("An earlier set left {names}; raise spec.replicas to take them back");
        pass.warn("MembersLeft", message);
    }
    outcome(observed)
}

/// Names the first of the members that are on their way out, and what it says.
pub fn still_to_go(leaving: &[VirtualMachine]) -> String {
    let stuck = leaving.iter().find(|member| is_stalled(member)).or(leaving.first());
    let detail = stuck.and_then(|member| match readiness(member) {
        Readiness::NotReady { reason, message, .. } => {
            Some(format!(". {} is {reason}: {message}", member.name_any()))
        }
        _ => None,
    });
    format!("Waiting for {} VirtualMachines to go{}", leaving.len(), detail.unwrap_or_default())
}

fn outcome(observed: &Observed) -> Outcome {
    let wanted = observed.members.len() + observed.missing.len() + observed.uncontrolled.len();
    let ready = count(observed, is_ready);
    let outdated = count(observed, |member| !member.is_updated);
    let mut message = format!("{ready} of {wanted} VirtualMachines are ready");
    if outdated > 0 {
        message += &format!(", and {outdated} have yet to get the present spec");
    }
    let troubles = troubles(observed);
    if !troubles.is_empty() {
        message += &format!(". {}", some_of(&troubles, ". "));
    }

    // An outdated member's trouble may end when it gets the present spec.
    if observed.members.iter().any(|member| member.is_updated && is_stalled(&member.live)) {
        return Outcome::stalled("WaitingForMembers", message);
    }
    if outdated > 0 {
        let pauses = observed.members.iter().filter_map(|member| match member.health {
            Health::Starting(left) => Some(left),
            _ => None,
        });
        return match pauses.min() {
            Some(pause) => Outcome::waiting("RollingOut", message).recheck_after(pause),
            None => Outcome::waiting("RollingOut", message),
        };
    }
    if ready < wanted {
        return Outcome::waiting("WaitingForMembers", message);
    }
    if !observed.surplus.is_empty() {
        return Outcome::waiting("ScalingDown", format!("{message}. {}", still_to_go(&observed.surplus)));
    }
    Outcome::ready("Available", message)
}

/// A sentence for each member that is not ready. Those that need a person come first.
fn troubles(observed: &Observed) -> Vec<String> {
    let mut members: Vec<_> = observed.members.iter().collect();
    members.sort_by_key(|member| !is_stalled(&member.live));
    let sentences = members.into_iter().filter_map(|member| match &member.health {
        Health::Unready(why) => Some(format!("{} {why}", member.live.name_any())),
        _ => None,
    });
    sentences.collect()
}

fn unapplied_fields(member: &VirtualMachine) -> Option<String> {
    let honoured = condition(member, "SpecHonoured").filter(|it| it.status == "False")?;
    Some(format!("{}: {}", member.name_any(), honoured.message))
}

fn some_of(items: &[String], separator: &str) -> String {
    match items.split_at_checked(MOST_NAMED) {
        Some((named, rest)) if !rest.is_empty() => {
            format!("{} (and {} more)", named.join(separator), rest.len())
        }
        _ => items.join(separator),
    }
}

fn count(observed: &Observed, holds: impl Fn(&Member) -> bool) -> usize {
    observed.members.iter().filter(|member| holds(member)).count()
}

fn is_ready(member: &Member) -> bool {
    !matches!(member.health, Health::Unready(_))
}

fn is_stalled(member: &VirtualMachine) -> bool {
    matches!(readiness(member), Readiness::NotReady { stalled: true, .. })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::plan::tests::observed;
    use super::*;

    #[test]
    fn the_outcome_names_what_the_set_waits_for() {
        let outdated = "2 of 2 VirtualMachines are ready, and 1 have yet to get the present spec";
        for (members, expected) in [
            ("new new-booting", Outcome::ready("Available", "2 of 2 VirtualMachines are ready")),
            (
                "old new-booting",
                Outcome::waiting("RollingOut", outdated).recheck_after(Duration::from_secs(7)),
            ),
            ("new missing", Outcome::waiting("WaitingForMembers", "1 of 2 VirtualMachines are ready")),
            (
                "new-dead new-dead new-dead new-dead",
                Outcome::waiting(
                    "WaitingForMembers",
                    "0 of 4 VirtualMachines are ready. s-0 is dead. s-1 is dead. s-2 is dead (and 1 more)",
                ),
            ),
            (
                "new surplus",
                Outcome::waiting(
                    "ScalingDown",
                    "1 of 1 VirtualMachines are ready. Waiting for 1 VirtualMachines to go",
                ),
            ),
        ] {
            assert_eq!(outcome(&observed(members)), expected, "{members}");
        }
    }
}
