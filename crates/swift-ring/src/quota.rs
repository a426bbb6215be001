//! Rounds each tier's share of the table to a whole number of replicas.

use super::tiers::{ROOT, Tiers};

/// A rounding that spares a move may be this much worse than the best one, as a part of a device's load.
const SLACK: f64 = 0.005;

/// The replicas that each tier should hold, given those it holds now.
///
/// Every tier gets its exact figure rounded down or up. Among such roundings this picks one in which the
/// worst device is nearly as well off as it can be, and which is closest to the present loads.
pub fn quotas(tiers: &Tiers, parts: usize, loads: &[i64]) -> Vec<i64> {
    let exact: Vec<_> = tiers.all.iter().map(|tier| tier.share * parts as f64).collect();
    let leaves = tiers.devices().map(|id| exact[tiers.leaf(id)]);
    let mut errors: Vec<_> = leaves.flat_map(|it| [error(it.floor(), it), error(it.ceil(), it)]).collect();
    errors.sort_by(f64::total_cmp);
    let possible = |worst| ranges(tiers, parts, &exact, worst).iter().all(|(low, high)| low <= high);
    let best = errors.get(errors.partition_point(|&worst| !possible(worst))).unwrap_or(&f64::MAX);
    let slack = if loads[ROOT] > 0 { SLACK } else { 0.0 };
    let ranges = ranges(tiers, parts, &exact, best + slack);

    let mut quotas = loads.to_vec();
    for (at, tier) in tiers.all.iter().enumerate().rev() {
        if tier.device.is_none() {
            quotas[at] = tier.children.iter().map(|&child| quotas[child]).sum();
        }
        quotas[at] = quotas[at].max(ranges[at].0).min(ranges[at].1);
    }
    for (at, tier) in tiers.all.iter().enumerate().filter(|(_, tier)| tier.device.is_none()) {
        let mut missing = quotas[at] - tier.children.iter().map(|&child| quotas[child]).sum::<i64>();
        let mut children = tier.children.clone();
        let need = |child: usize| (exact[child] - quotas[child] as f64) * missing.signum() as f64;
        children.sort_by(|&a, &b| need(b).total_cmp(&need(a)));
        for child in children {
            let quota = (quotas[child] + missing).max(ranges[child].0).min(ranges[child].1);
            missing -= quota - quotas[child];
            quotas[child] = quota;
        }
    }
    quotas
}

fn error(load: f64, exact: f64) -> f64 {
    if exact > 0.0 { (load - exact).abs() / exact } else { 0.0 }
}

/// The lowest and highest quota of each tier, if no device may be off by more than `worst`.
fn ranges(tiers: &Tiers, parts: usize, exact: &[f64], worst: f64) -> Vec<(i64, i64)> {
    let mut ranges = vec![(0, 0); exact.len()];
    for (at, tier) in tiers.all.iter().enumerate().rev() {
        let down = exact[at].floor();
        let up = exact[at].ceil();
        let (low, high) = if tier.device.is_some() {
            let too_far = |load| i64::from(error(load, exact[at]) > worst);
            (down as i64 + too_far(down), up as i64 - too_far(up))
        } else {
            tier.children.iter().fold((0, 0), |(low, high), &it| (low + ranges[it].0, high + ranges[it].1))
        };
        let least = (tier.least * parts) as i64;
        let most = (tier.most * parts) as i64;
        ranges[at] = (low.max(down as i64).max(least), high.min(up as i64).min(most));
    }
    ranges
}
