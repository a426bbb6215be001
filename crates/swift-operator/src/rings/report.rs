//! What a pass says about a SwiftRing.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Outcome, Pass};
use swift_ring::Ring;

use super::disks::{Disks, Health, Member, RingSet};
use super::plan::Plan;
use super::redundancy::Redundancy;
use super::rules::{FOLLOW_SPEC, REDUCE_TO, Rules};
use crate::api::SwiftRing;
use crate::checks;
use crate::reporter::POLL;

/// The pause between looks at something that is not expected to change soon.
const SLOW_POLL: Duration = Duration::from_secs(60);

pub fn left_alone(pass: &mut Pass<SwiftRing>, why: Outcome) -> Outcome {
    figures(pass, None, None);
    why
}

/// Rings that only have yet to even out are ready, since that can take days and the store serves meanwhile.
pub fn conclude(
    pass: &mut Pass<SwiftRing>,
    published: Option<&RingSet>,
    plan: &Plan,
    disks: &Disks,
    rules: &Rules,
) -> Outcome {
    let resting_until = plan.next_move.filter(|&time| time > rules.now);
    figures(pass, published, resting_until);
    remarks(pass, plan, disks, rules);
    let redundancy = published.map(|rings| Redundancy::judge(rings, disks, plan.is_new, rules.now));
    if let Some(Redundancy { holds, reason, message }) = &redundancy {
        pass.set_condition("Redundant", *holds, reason, message);
        if *reason == Redundancy::SINGLE_REPLICA {
            pass.warn(reason, message);
        }
    }

    let next_step = match (resting_until, &plan.awaited) {
        (_, Some(why)) => format!("the next step waits while {why}"),
        (Some(time), None) => format!("minPartHours allows the next move at {}", date(time)),
        (None, None) => "data is on its way".to_owned(),
    };
    if plan.next_move.is_none() {
        pass.set_condition("Balanced", true, "Balanced", "No further move would improve the rings");
    } else {
        pass.set_condition("Balanced", false, "Rebalancing", format!("More must move; {next_step}"));
    }

    if disks.are_stopped {
        return Outcome::ready("Stopped", "The rings stay as they are while the store is stopped");
    }
    if let Some(refusal) = &plan.refusal {
        return refusal.clone().recheck_after(SLOW_POLL);
    }
    let unmet = unmet(plan, &disks.members, &next_step);
    let is_busy = unmet.is_some() || plan.next_move.is_some() || plan.is_held_back;
    let resting_for = resting_until.filter(|_| plan.awaited.is_none()).map(|time| time.abs_diff(rules.now));
    let pauses = [
        is_busy.then(|| POLL.max(Duration::from_secs(resting_for.unwrap_or_default()))),
        redundancy.and_then(|it| match it.reason {
            Redundancy::REPLICATING => Some(POLL),
            Redundancy::DISK_DOWN => Some(SLOW_POLL),
            _ => None,
        }),
    ];
    let outcome = unmet.unwrap_or(Outcome::ready("Ready", "Setup complete"));
    match pauses.into_iter().flatten().min() {
        Some(pause) => outcome.recheck_after(pause),
        None => outcome,
    }
}

fn figures(pass: &mut Pass<SwiftRing>, rings: Option<&RingSet>, next_move: Option<i64>) {
    let worst = |measure: fn(&Ring) -> f64| {
        rings
            .map_or_else(String::new, |rings| format!("{:.2}", rings.iter().map(measure).fold(0.0, f64::max)))
    };
    let status = pass.object_mut().status.get_or_insert_default();
    status.devices = rings.map(|[.., objects]| objects.devices().count() as i64);
    status.replicas = rings.map(|[.., objects]| objects.replicas() as i64);
    status.balance = worst(Ring::balance);
    status.dispersion = worst(Ring::dispersion);
    status.next_move = next_move.map(date).unwrap_or_default();
}

fn remarks(pass: &mut Pass<SwiftRing>, plan: &Plan, disks: &Disks, rules: &Rules) {
    let pods = |is_meant: &dyn Fn(&Member) -> bool| {
        let names: Vec<_> =
            disks.members.iter().filter(|it| is_meant(it)).map(|it| &*it.disk.pod_name).collect();
        Some(names.join(", ")).filter(|names| !names.is_empty())
    };
    if let Some(names) = pods(&|member| member.disk.is_retired) {
        let message =
            format!("The disk of pod {names} is retired; delete its claim and the pod for a new one");
        pass.set_condition("DisksRetired", true, "Retired", message);
    }
    let takeover = plan.history.takeover.clone().unwrap_or_default();
    if let Some(names) = pods(&|member| takeover.keeps_weight_of(member)) {
        let message = format!(
            "The inherited weight of pod {names} is kept, though its capacity gives another; to follow capacities, \
             annotate the SwiftRing with {FOLLOW_SPEC}=true"
        );
        pass.note(&message);
        pass.set_condition("WeightsKept", true, "Inherited", message);
    }
    let ignored = ignored_fields(plan, rules);
    ignored.iter().for_each(|remark| pass.note(remark));
    checks::report_ignored(pass, ignored);
}

fn ignored_fields(plan: &Plan, rules: &Rules) -> Vec<String> {
    let mut ignored = Vec::new();
    let [.., objects] = &plan.rings;
    if objects.part_power() != rules.part_power {
        let power = objects.part_power();
        ignored.push(format!("spec.partPower cannot change once rings exist; set it to their {power}"));
    }
    if let Some(asked) = rules.replicas
        && let Some(kept) = plan.replicas.into_iter().rfind(|&count| count != asked)
    {
        let order = if asked < kept {
            format!("to give copies up, annotate the SwiftRing with {REDUCE_TO}={asked}")
        } else {
            format!("to make more copies, annotate the SwiftRing with {FOLLOW_SPEC}=true")
        };
        ignored.push(format!(
            "spec.ringReplicas is {asked}, but the rings keep their {kept}; set it to that or, {order}"
        ));
    }
    ignored
}

/// What the specs ask for and the rings do not have yet.
fn unmet(plan: &Plan, members: &[Member], next_step: &str) -> Option<Outcome> {
    let waiting = |reason, what: String| Outcome::waiting(reason, format!("{what}; {next_step}"));
    let has_joined = |member: &Member| plan.rings.iter().all(|ring| member.device_in(ring).is_some());
    let of_member = |member: &Member| {
        let pod = &member.disk.pod_name;
        match &member.health {
            _ if !member.stays() => {
                member.is_in(&plan.rings).then(|| waiting("Draining", format!("Draining pod {pod}")))
            }
            Health::Absent(_) => Some(waiting("DisksMissing", format!("The rings use pod {pod}"))),
            Health::Silent(trouble) if !has_joined(member) => {
                Some(waiting("WaitingForDisks", format!("Pod {pod} cannot join: it {trouble}")))
            }
            _ => None,
        }
    };
    let joining = members.iter().find(|member| member.stays() && !has_joined(member));
    let changing = plan.rings.iter().zip(plan.replicas).find(|(ring, count)| ring.replicas() != *count);
    members
        .iter()
        .find_map(of_member)
        .or(joining.map(|it| waiting("Rebalancing", format!("Pod {} has yet to join", it.disk.pod_name))))
        .or(changing.map(|(_, count)| waiting("Rebalancing", format!("Changing to {count} replicas"))))
}

fn date(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
}
