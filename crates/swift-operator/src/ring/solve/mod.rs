//! Finds a table that meets every tier's limits and every device's quota, and differs little from an old one.
//!
//! It does not care how many replicas of a partition move. That is for [`super::step`].

mod chains;

use fastrand::Rng;

use super::{Table, VACANT, quota::quotas, seats::Seats, tiers::Tiers};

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
    let (table, seats, needs) =
        (Table::vacant(old.parts(), replicas), Seats::new(tiers), Needs::new(tiers, old));
    let mut solver = Solver { tiers, old, table, seats, needs, order, rng };
    solver.keep_what_fits();
    solver.fill_vacancies();
    // A replica that has to move anyway can go somewhere else at no cost, so that is tried first.
    solver.shift_along_chains(0);
    while solver.shift_directly() {}
    solver.shift_along_chains(u32::MAX);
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
    /// Where the replicas of a partition are too close, the one on the fullest device gives way.
    fn keep_what_fits(&mut self) {
        let mut ids = Vec::new();
        for &part in &self.order {
            ids.clear();
            ids.extend(self.old.part(part as usize).iter().filter(|&&id| id != VACANT));
            ids.sort_by(|&a, &b| self.needs.urge(b).total_cmp(&self.needs.urge(a)));
            ids.retain(|&id| {
                let fits = self.seats.fits(id);
                if fits {
                    self.seats.take(id)
                } else {
                    self.needs.add(id, 1)
                }
                fits
            });
            self.table.part_mut(part as usize)[..ids.len()].copy_from_slice(&ids);
            ids.iter().for_each(|&id| self.seats.leave(id));
        }
    }

    fn fill_vacancies(&mut self) {
        for &part in &self.order {
            let ids = self.table.part_mut(part as usize);
            if !ids.contains(&VACANT) {
                continue;
            }
            // The vacancies come last, so all that was kept is seated before the first is filled.
            for id in ids.iter_mut() {
                if *id == VACANT {
                    *id = self.needs.neediest(&self.seats, &mut self.rng);
                    self.needs.add(*id, -1);
                }
                self.seats.take(*id);
            }
            ids.iter().for_each(|&id| self.seats.leave(id));
        }
    }

    /// Moves at most one replica of each partition from a surplus to a lack, and tells whether any moved.
    fn shift_directly(&mut self) -> bool {
        let mut hungry: Vec<_> = self.tiers.devices().filter(|&id| self.needs.of(id) > 0).collect();
        let mut order = self.order.clone();
        // A second move in a partition has to wait for another round.
        order.sort_by_cached_key(|&part| self.has_changed(part as usize));
        let (mut givers, mut any) = (Vec::new(), false);
        for part in order.into_iter().map(|part| part as usize) {
            if hungry.is_empty() {
                break;
            }
            let (ids, needs) = (self.table.part(part), &self.needs);
            let by_urge = |a: &u16, b: &u16| needs.urge(*a).total_cmp(&needs.urge(*b));
            givers.clear();
            givers.extend(ids.iter().filter(|&&id| needs.of(id) < 0));
            givers.sort_by(by_urge);
            let taker = |seats: &Seats| hungry.iter().copied().filter(|&id| seats.fits(id)).max_by(by_urge);
            let found = givers.iter().find_map(|&from| Some((from, self.seats.without(ids, from, taker)?)));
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

    /// The device for a vacancy: on each level, the tier with room that is furthest behind.
    fn neediest(&self, seats: &Seats, rng: &mut Rng) -> u16 {
        let mut tier = seats.wanting().expect("a partition with a vacancy has a reserved seat");
        loop {
            if let Some(id) = self.tiers.all[tier].device {
                return id;
            }
            let open = self.tiers.all[tier].children.iter().filter(|&&child| seats.has_room(child));
            let mut urge = |it: usize| (self.lacking[it] as f64 - rng.f64()) / self.quotas[it].max(1) as f64;
            let best = open.map(|&child| (urge(child), child)).max_by(|a, b| a.0.total_cmp(&b.0));
            tier = best.expect("a tier with room has a child with room").1;
        }
    }
}
