//! What a pass says about a SwiftRing.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Outcome, Pass};
use swift_ring::Ring;

use super::members::{Health, Member};
use super::plan::{Plan, RingSet, Rules, device};
use crate::api::SwiftRing;
use crate::checks;
use crate::reporter::POLL;

/// Rings that only have yet to even out are ready, since that can take days and the store serves meanwhile.
pub fn conclude(pass: &mut Pass<SwiftRing>, plan: &Plan, members: &[Member], rules: &Rules) -> Outcome {
    let resting_until = plan.next_move.filter(|&time| time > rules.now);
    figures(pass, Some(&plan.rings), resting_until);
    remarks(pass, plan, members, rules);

    let unmet = unmet(&plan.rings, members, rules);
    let next_step = match (resting_until, &plan.unsettled) {
        (_, Some(why)) => format!("the next step waits while {why}"),
        (Some(time), None) => format!("minPartHours allows the next move at {}", date(time)),
        (None, None) => "data is on its way".to_owned(),
    };
    let is_balanced = plan.next_move.is_none();
    if is_balanced {
        pass.set_condition("Balanced", true, "Balanced", "No further move would improve the rings");
    } else {
        pass.set_condition("Balanced", false, "Rebalancing", format!("More must move; {next_step}"));
    }

    let outcome = match (&plan.refusal, &unmet) {
        (Some(refusal), _) => return refusal.clone().recheck_after(12 * POLL),
        (None, Some((reason, what))) => Outcome::waiting(reason, format!("{what}; {next_step}")),
        (None, None) => Outcome::ready("Ready", "Setup complete"),
    };
    match resting_until.filter(|_| plan.unsettled.is_none()) {
        Some(time) => outcome.recheck_after(POLL.max(Duration::from_secs(time.abs_diff(rules.now)))),
        None if is_balanced && unmet.is_none() && !weights_differ(&plan.rings, members) => outcome,
        None => outcome.recheck_after(POLL),
    }
}

pub fn figures(pass: &mut Pass<SwiftRing>, rings: Option<&RingSet>, next_move: Option<i64>) {
    let worst = |measure: fn(&Ring) -> f64| {
        rings
            .map_or_else(String::new, |rings| format!("{:.2}", rings.iter().map(measure).fold(0.0, f64::max)))
    };
    if !pass.is_dry_run() {
        let status = pass.object_mut().status.get_or_insert_default();
        status.devices = rings.map(|[.., objects]| objects.devices().count() as i64);
        (status.balance, status.dispersion) = (worst(Ring::balance), worst(Ring::dispersion));
        status.next_move = next_move.map(date).unwrap_or_default();
    }
}

fn remarks(pass: &mut Pass<SwiftRing>, plan: &Plan, members: &[Member], rules: &Rules) {
    match plan.rings.iter().map(Ring::replicas).min().unwrap_or_default() {
        1 => {
            let message = "There is one replica, so the loss of any disk loses data; raise ringReplicas to 3";
            pass.set_condition("Redundant", false, "SingleReplica", message);
            pass.warn("SingleReplica", message);
        }
        count => pass.set_condition("Redundant", true, "Replicated", format!("There are {count} replicas")),
    }
    let retired = members.iter().filter(|it| it.disk.is_retired).map(|it| it.disk.pod_name.as_str());
    if let names @ [_, ..] = retired.collect::<Vec<_>>().as_slice() {
        let message = format!(
            "The disk of pod {} is retired; delete its claim and the pod for a new one",
            names.join(", ")
        );
        pass.set_condition("DisksRetired", true, "Retired", message);
    }
    let [.., objects] = &plan.rings;
    let fixed =
        format!("spec.partPower cannot change once rings exist; set it to their {}", objects.part_power());
    checks::report_ignored(pass, (objects.part_power() != rules.part_power).then_some(fixed));
}

/// What the specs ask for and the rings do not have yet.
fn unmet(rings: &RingSet, members: &[Member], rules: &Rules) -> Option<(&'static str, String)> {
    let of_member = |member: &Member| {
        let (pod, mut devices) = (&member.disk.pod_name, rings.iter().map(|ring| device(ring, member)));
        match &member.health {
            _ if !member.stays() => {
                devices.any(|it| it.is_some()).then(|| ("Draining", format!("Draining pod {pod}")))
            }
            Health::Absent(_) => Some(("DisksMissing", format!("The rings use pod {pod}"))),
            _ if devices.all(|it| it.is_some()) => None,
            Health::Silent(trouble) => {
                Some(("WaitingForDisks", format!("Pod {pod} cannot join: it {trouble}")))
            }
            _ => Some(("Rebalancing", format!("Pod {pod} has yet to join"))),
        }
    };
    let has_other_count = rings.iter().any(|ring| ring.replicas() != rules.replicas);
    let count = has_other_count.then(|| ("Rebalancing", format!("Changing to {} replicas", rules.replicas)));
    members.iter().find_map(of_member).or(count)
}

fn weights_differ(rings: &RingSet, members: &[Member]) -> bool {
    let differs = |member: &Member| {
        let weights = rings.iter().filter_map(|ring| device(ring, member)).map(|device| device.weight);
        member.disk.weight().is_some_and(|weight| weights.into_iter().any(|other| other != weight))
    };
    members.iter().any(differs)
}

fn date(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
}
