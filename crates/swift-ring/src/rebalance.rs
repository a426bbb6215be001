//! Decides whether a ring has to change, and by how much it may today.

use std::collections::BTreeMap;

use serde_json::Map;

use super::{
    Device, Error, Goal, History, MOST_DEVICES, Rebalanced, Ring, Table, VACANT, check_devices,
    checked_parts,
    file::tidy,
    measure::{crowded, dispersion},
    solve::{deal, solve},
    step::step,
    tiers::Tiers,
};

/// No data is moved for a gain in balance or dispersion of less than this percentage.
const WORTHWHILE: f64 = 1.0;
/// The header's count of changes, which Swift's tools show.
const VERSION: &str = "version";

/// A new ring. It holds no data yet, so no partition has to rest.
pub fn build(part_power: u8, goal: &Goal) -> Result<Ring, Error> {
    let parts = check(part_power, goal)?;
    let devices = update_devices(&[], goal)?;
    let table = deal(&Tiers::new(&devices, goal.replicas), parts, goal.replicas);
    let other = Map::from_iter([(VERSION.into(), 1.into())]);
    Ok(Ring { devices, table, sources: None, history: Some(History::new(parts, |_| None)), other })
}

/// One round of moves towards the goal. Repeat it until there is no next move.
pub fn rebalance(old: &Ring, goal: &Goal) -> Result<Rebalanced, Error> {
    if !old.is_ours() {
        return Err(Error::NotOurs);
    }
    if old.is_copying() {
        return Err(Error::Copying);
    }
    let parts = check(old.part_power(), goal)?;
    let devices = update_devices(&old.devices, goal)?;
    let table = next_table(old, &devices, goal);

    let arrivals = |part| table.part(part).iter().filter(|id| !old.table.part(part).contains(id)).count();
    let moved = (0..parts).map(arrivals).sum();
    let changed = |part| table.part(part) != old.table.part(part);
    let history = History::new(parts, |part| old.moved_at(part).max(changed(part).then_some(goal.now)));
    let mut ring = Ring { devices, table, sources: None, history: Some(history), other: old.other.clone() };
    if ring != *old {
        let version = old.other.get(VERSION).and_then(|it| it.as_u64()).unwrap_or(0);
        ring.other.insert(VERSION.into(), version.saturating_add(1).into());
    }
    Ok(Rebalanced { next_move: next_move(&ring, goal), ring, moved })
}

/// Returns the number of partitions.
fn check(power: u8, goal: &Goal) -> Result<usize, Error> {
    let parts = checked_parts(power, goal.replicas)?;
    check_devices(goal.devices.iter())?;
    match weighted(goal) {
        devices if devices < goal.replicas => Err(Error::TooFewDevices { replicas: goal.replicas, devices }),
        _ => Ok(parts),
    }
}

fn weighted(goal: &Goal) -> usize {
    goal.devices.iter().filter(|device| device.weight > 0.0).count()
}

/// A known device keeps its id. A new one fills a gap, but not one that opens in this same round.
fn update_devices(old: &[Option<Device>], goal: &Goal) -> Result<Vec<Option<Device>>, Error> {
    let known = old.iter().enumerate().filter_map(|(id, it)| it.as_ref().map(|it| (it.identity(), (id, it))));
    let known: BTreeMap<_, _> = known.collect();
    let mut gaps = (0..old.len()).filter(|&id| old[id].is_none());
    let mut devices = vec![None; old.len()];
    for wanted in &goal.devices {
        let mut device = wanted.clone();
        let mut id = None;
        if let Some(&(known_id, before)) = known.get(&wanted.identity()) {
            id = Some(known_id);
            device.other = before.other.clone().into_iter().chain(device.other).collect();
            if before.weighs(wanted.weight) {
                device.weight = before.weight;
            }
        }
        match id.or_else(|| gaps.next()) {
            Some(id) => devices[id] = Some(tidy(device)),
            None => devices.push(Some(tidy(device))),
        }
    }
    if devices.len() > MOST_DEVICES { Err(Error::TooManyDevices(devices.len())) } else { Ok(devices) }
}

fn next_table(old: &Ring, devices: &[Option<Device>], goal: &Goal) -> Table {
    let kept = survivors(&old.table, devices);
    let lost = kept.slots.contains(&VACANT);
    let rested = |part| rest_ends(old.moved_at(part), goal) <= goal.now;
    let may_drop = goal.may_move && rest_ends(old.last_move(), goal) <= goal.now;
    let replicas = if goal.replicas >= old.replicas() || may_drop {
        goal.replicas
    } else if lost {
        old.replicas().min(weighted(goal))
    } else {
        old.replicas()
    };
    let forced = lost || replicas != old.replicas();
    // While a row waits to be dropped, other moves would only restart the clock.
    let free = goal.may_move && replicas == goal.replicas && (0..kept.parts()).any(rested);
    let tiers = Tiers::new(devices, replicas);
    if !forced && (!free || is_final(&tiers, &kept)) {
        return kept;
    }
    let target = solve(&tiers, &kept, replicas, rested);
    if forced {
        let refilled = step(&tiers, &kept, &target, |_| false);
        if !free || is_final(&tiers, &refilled) {
            return refilled;
        }
    }
    step(&tiers, &kept, &target, rested)
}

/// Vacates the replicas on removed devices, and the second of two on one device, which old rings can have.
fn survivors(table: &Table, devices: &[Option<Device>]) -> Table {
    let mut table = table.clone();
    for ids in table.slots.chunks_exact_mut(table.replicas) {
        for at in 0..ids.len() {
            if devices[usize::from(ids[at])].is_none() || ids[..at].contains(&ids[at]) {
                ids[at] = VACANT;
            }
        }
    }
    table
}

fn next_move(ring: &Ring, goal: &Goal) -> Option<i64> {
    if ring.replicas() != goal.replicas {
        return Some(rest_ends(ring.last_move(), goal));
    }
    let tiers = Tiers::new(&ring.devices, goal.replicas);
    let table = &ring.table;
    if is_final(&tiers, table) {
        return None;
    }
    let ready = |part| rest_ends(ring.moved_at(part), goal);
    let target = solve(&tiers, table, goal.replicas, |part| ready(part) <= goal.now);
    let pending = |&part: &usize| target.part(part).iter().any(|id| !table.part(part).contains(id));
    (0..table.parts()).filter(pending).map(ready).min()
}

fn rest_ends(moved_at: Option<i64>, goal: &Goal) -> i64 {
    moved_at.map_or(goal.now, |time| time.saturating_add(goal.rest_seconds))
}

/// The clock plays no part in this, so a ring that is final stays so.
fn is_final(tiers: &Tiers, table: &Table) -> bool {
    let loads = table.loads(tiers.ids());
    let balanced = tiers.devices().all(|id| {
        let exact = tiers.all[tiers.leaf(id)].share * table.parts() as f64;
        let off = (loads[usize::from(id)] as f64 - exact).abs();
        // Anything short of a whole replica is rounding.
        off < 1.0 - 1e-6 || off < exact * WORTHWHILE / 100.0
    });
    if !balanced {
        return false;
    }
    // Swift's builder acts only on a tier with too many replicas, so a takeover must not ask for more.
    let gain =
        || dispersion(tiers, table) - dispersion(tiers, &solve(tiers, table, table.replicas, |_| true));
    crowded(tiers, table) < WORTHWHILE || gain() < WORTHWHILE
}
