//! Finds a table that crowds no tier, meets every device's quota, and differs little from an old one.
//!
//! It does not care how many replicas of a partition move. That is for [`super::step`].

mod chains;

use fastrand::Rng;

use super::{
    Table, VACANT,
    quota::quotas,
    seats::{Seats, TierRule},
    tiers::{ROOT, Tiers},
};

/// Chance spreads each device's partners over the cluster. A fixed seed keeps the result repeatable.
const SEED: u64 = 0x5231_4e47;

struct Solver<'a> {
    tiers: &'a Tiers,
    old: &'a Table,
    table: Table,
    seats: Seats<'a>,
    needs: Needs<'a>,
    /// The partitions, shuffled, and those that can move today first.
    order: Vec<u32>,
    rng: Rng,
}

/// How many replicas each tier lacks. A surplus is negative.
struct Needs<'a> {
    tiers: &'a Tiers,
    lacking: Vec<i64>,
    quotas: Vec<i64>,
}

/// `old` may have vacancies, and another number of replicas. Where there is a choice, rested partitions move.
pub fn solve(tiers: &Tiers, old: &Table, replicas: usize, rested: impl Fn(usize) -> bool) -> Table {
    let mut rng = Rng::with_seed(SEED);
    let mut order: Vec<_> = (0..old.parts() as u32).collect();
    rng.shuffle(&mut order);
    order.sort_by_key(|&part| !rested(part as usize));
    let table = Table::vacant(old.parts(), replicas);
    let seats = Seats::new(tiers);
    let needs = Needs::new(tiers, old);
    let mut solver = Solver { tiers, old, table, seats, needs, order, rng };
    solver.repair();
    // A replica that has to move anyway can go somewhere else at no cost, so that is tried first.
    solver.shift_along_chains(0, TierRule::Keep);
    solver.shift_along_chains(0, TierRule::Nothing);
    solver.shift_directly(TierRule::Repair);
    while solver.shift_directly(TierRule::Keep) {}
    solver.shift_along_chains(1, TierRule::Keep);
    solver.shift_along_chains(u32::MAX, TierRule::Nothing);
    solver.table
}

/// A table from nothing.
pub fn deal(tiers: &Tiers, parts: usize, replicas: usize) -> Table {
    let mut table = solve(tiers, &Table::vacant(parts, replicas), replicas, |_| true);
    // Swift gives the first replica extra duties, which should not all fall to one zone.
    let mut rng = Rng::with_seed(SEED);
    (0..parts).for_each(|part| rng.shuffle(table.part_mut(part)));
    table
}

impl Solver<'_> {
    /// Gives each partition its number of replicas, and none in a crowded tier.
    fn repair(&mut self) {
        let Self { tiers, old, table, seats, needs, order, rng } = self;
        let mut ids = Vec::new();
        for part in order.iter().map(|&part| part as usize) {
            ids.clear();
            ids.extend(old.part(part).iter().filter(|&&id| id != VACANT));
            ids.iter().for_each(|&id| seats.take(id));
            loop {
                if seats.is_short(ROOT) {
                    ids.push(needs.place(ROOT, seats, rng));
                } else if let Some(id) = needs.evict(&ids, seats) {
                    ids.retain(|&other| other != id);
                    let refill = tiers.path(id).iter().find(|&&tier| seats.is_short(tier));
                    ids.extend(refill.map(|&tier| needs.place(tier, seats, rng)));
                } else {
                    break;
                }
            }
            ids.iter().for_each(|&id| seats.leave(id));
            table.part_mut(part).copy_from_slice(&ids);
        }
    }

    /// Moves at most one replica of each partition from a surplus to a lack, and tells whether any moved.
    fn shift_directly(&mut self, tier_rule: TierRule) -> bool {
        let mut hungry: Vec<_> = self.tiers.devices().filter(|&id| self.needs.of(id) > 0).collect();
        let mut order = self.order.clone();
        // A second move in a partition has to wait for another round.
        order.sort_by_cached_key(|&part| self.has_changed(part as usize));
        let mut givers = Vec::new();
        let mut any = false;
        for part in order.into_iter().map(|part| part as usize) {
            if hungry.is_empty() {
                break;
            }
            let ids = self.table.part(part);
            let needs = &self.needs;
            let by_urge = |a: &u16, b: &u16| needs.urge(*a).total_cmp(&needs.urge(*b));
            givers.clear();
            givers.extend(ids.iter().filter(|&&id| needs.of(id) < 0));
            givers.sort_by(by_urge);
            let found = self.seats.with(ids, |seats| {
                let taker = |from| {
                    hungry.iter().copied().filter(|&to| seats.allows(from, to, tier_rule)).max_by(by_urge)
                };
                givers.iter().find_map(|&from| Some((from, taker(from)?)))
            });
            if let Some((from, to)) = found {
                self.shift(part, from, to);
                hungry.retain(|&id| self.needs.of(id) > 0);
                any = true;
            }
        }
        any
    }

    fn has_changed(&self, part: usize) -> bool {
        self.table.part(part).iter().any(|id| !self.old.part(part).contains(id))
    }

    fn shift(&mut self, part: usize, from: u16, to: u16) {
        self.table.part_mut(part).iter_mut().filter(|id| **id == from).for_each(|id| *id = to);
        self.needs.add(from, 1);
        self.needs.add(to, -1);
    }
}

impl<'a> Needs<'a> {
    fn new(tiers: &'a Tiers, table: &Table) -> Self {
        let (by_id, mut loads) = (table.loads(tiers.ids()), vec![0; tiers.all.len()]);
        for id in tiers.devices() {
            tiers.path(id).iter().for_each(|&tier| loads[tier] += by_id[usize::from(id)] as i64);
        }
        let quotas = quotas(tiers, table.parts(), &loads);
        Needs { tiers, lacking: quotas.iter().zip(loads).map(|(quota, load)| quota - load).collect(), quotas }
    }

    fn of(&self, id: u16) -> i64 {
        self.lacking[self.tiers.leaf(id)]
    }

    fn add(&mut self, id: u16, change: i64) {
        self.tiers.path(id).iter().for_each(|&tier| self.lacking[tier] += change);
    }

    /// What a device lacks, as a part of its quota.
    fn urge(&self, id: u16) -> f64 {
        self.of(id) as f64 / self.quotas[self.tiers.leaf(id)].max(1) as f64
    }

    /// Adds a replica below a tier. On each level it goes to the tier with room that is furthest behind.
    fn place(&mut self, mut tier: usize, seats: &mut Seats, rng: &mut Rng) -> u16 {
        loop {
            if let Some(id) = self.tiers.all[tier].device {
                seats.take(id);
                self.add(id, -1);
                return id;
            }
            let open = self.tiers.all[tier].children.iter().filter(|&&child| seats.has_room(child));
            let mut urge = |it: usize| (self.lacking[it] as f64 - rng.f64()) / self.quotas[it].max(1) as f64;
            let ranked = open.map(|&child| (seats.is_short(child), urge(child), child));
            let best = ranked.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
            tier = best.expect("a tier with room has a child with room").2;
        }
    }

    /// Takes away the replica that relieves the most crowded tiers. Of equals, the fullest device gives.
    fn evict(&mut self, ids: &[u16], seats: &mut Seats) -> Option<u16> {
        // A replica cannot get out of a tier that needs it.
        let left = |id| self.tiers.path(id).iter().take_while(|&&tier| seats.can_spare(tier));
        let relief = |id| left(id).filter(|&&tier| seats.is_crowded(tier)).count();
        // One that is dropped gets no successor, so it has to get out of them all.
        let free = |id| !seats.is_crowded(ROOT) || left(id).any(|&tier| tier == ROOT);
        let candidates = ids.iter().copied().filter(|&id| relief(id) > 0 && free(id));
        let id = candidates
            .max_by(|&a, &b| relief(a).cmp(&relief(b)).then(self.urge(b).total_cmp(&self.urge(a))))?;
        seats.leave(id);
        self.add(id, 1);
        Some(id)
    }
}
