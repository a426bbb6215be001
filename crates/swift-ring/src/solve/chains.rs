//! Evens out what direct moves cannot: one device gives a replica to a second, that one another to a third.
//!
//! These are the augmenting paths of a flow problem. While a device has a surplus, such a chain exists.

use super::{Solver, TierRule, VACANT};

/// Of a device's partitions, a search for a cheap chain looks at this many.
const SAMPLE: usize = 512;

#[derive(Clone, Copy)]
enum Search {
    /// For the fewest moves, and no more than this many.
    Cheapest(u32),
    /// For the fewest links, through all partitions. It finds the rare chain that a sample misses.
    Shortest,
}

#[derive(Clone, Copy)]
struct Link {
    from: u16,
    to: u16,
    /// The moves that it may add.
    cost: u32,
}

/// By device id, its partitions. One that it has given away stays listed.
type Held = Vec<Vec<u32>>;

impl Solver<'_> {
    /// Uses chains that each add at most `budget` moves, until none is left.
    pub(super) fn shift_along_chains(&mut self, budget: u32, tier_rule: TierRule) {
        if self.tiers.devices().all(|id| self.needs.of(id) == 0) {
            return;
        }
        let mut held = vec![Vec::new(); self.tiers.ids()];
        // Where nothing has been added or dropped, every link costs a move.
        let shrunk = self.table.replicas < self.old.replicas;
        for &part in self.order.iter().filter(|&&it| budget > 0 || shrunk || self.has_changed(it as usize)) {
            self.table.part(part as usize).iter().for_each(|&id| held[usize::from(id)].push(part));
        }
        // A build must not end with a tier short, and there no chain costs anything.
        let exhaustive = budget == u32::MAX || self.old.slots.iter().all(|&id| id == VACANT);
        while self.use_chain(&mut held, Search::Cheapest(budget), tier_rule)
            || (exhaustive && self.use_chain(&mut held, Search::Shortest, tier_rule))
        {}
    }

    /// Finds a chain and passes as many replicas along it as it can take. Tells whether that was any.
    fn use_chain(&mut self, held: &mut Held, search: Search, tier_rule: TierRule) -> bool {
        let chain = self.find_chain(held, search, tier_rule);
        let (Some(first), Some(last)) = (chain.first(), chain.last()) else { return false };
        let (mut cursors, mut any) = (vec![0; chain.len()], false);
        while self.needs.of(first.from) < 0 && self.needs.of(last.to) > 0 {
            let mut done = Vec::new();
            for (link, cursor) in chain.iter().zip(&mut cursors) {
                let rest = &held[usize::from(link.from)][*cursor..];
                let Some(found) = rest.iter().position(|&part| self.allows(part as usize, link, tier_rule))
                else {
                    break;
                };
                *cursor += found + 1;
                self.shift(rest[found] as usize, link.from, link.to);
                done.push((rest[found], link));
            }
            if done.len() < chain.len() {
                done.iter().rev().for_each(|&(part, link)| self.shift(part as usize, link.to, link.from));
                break;
            }
            done.iter().for_each(|&(part, link)| held[usize::from(link.to)].push(part));
            any = true;
        }
        any
    }

    fn allows(&mut self, part: usize, link: &Link, tier_rule: TierRule) -> bool {
        let ids = self.table.part(part);
        ids.contains(&link.from)
            && cost(self.old.part(part), link.from, link.to) <= link.cost
            && self.seats.with(ids, |seats| seats.allows(link.from, link.to, tier_rule))
    }

    /// Dijkstra's search from all devices with a surplus to any with a lack. Empty if there is no chain.
    fn find_chain(&mut self, held: &Held, search: Search, tier_rule: TierRule) -> Vec<Link> {
        const FAR: (u32, u32) = (u32::MAX, u32::MAX);
        let (budget, sample) = match search {
            Search::Cheapest(budget) => (budget, SAMPLE),
            Search::Shortest => (u32::MAX, usize::MAX),
        };
        // A distance is the moves, and then the links.
        let mut distance = vec![FAR; held.len()];
        let mut reached_by = vec![None::<Link>; held.len()];
        let mut open: Vec<_> = self.tiers.devices().collect();
        open.iter().filter(|&&id| self.needs.of(id) < 0).for_each(|&id| distance[usize::from(id)] = (0, 0));

        let rank = |distance: &[(u32, u32)], id: u16| (distance[usize::from(id)], self.needs.of(id) <= 0);
        let mut end = None;
        'search: while let Some(at) = (0..open.len()).min_by_key(|&at| rank(&distance, open[at])) {
            let from = open.swap_remove(at);
            let (moves, links) = distance[usize::from(from)];
            if (moves, links) == FAR || moves > budget {
                break;
            }
            if self.needs.of(from) > 0 {
                end = Some(from);
                break;
            }
            let parts = &held[usize::from(from)];
            let (head, tail) = parts.split_at(self.rng.u32(..=parts.len() as u32) as usize);
            let mut targets = open.clone();
            for part in tail.iter().chain(head).take(sample).map(|&part| part as usize) {
                let ids = self.table.part(part);
                let old = self.old.part(part);
                if !ids.contains(&from) {
                    continue;
                }
                self.seats.with(ids, |seats| {
                    targets.retain(|&to| {
                        if seats.allows(from, to, tier_rule) {
                            let cost =
                                if matches!(search, Search::Shortest) { 1 } else { cost(old, from, to) };
                            if (moves + cost, links + 1) < distance[usize::from(to)] {
                                distance[usize::from(to)] = (moves + cost, links + 1);
                                reached_by[usize::from(to)] = Some(Link { from, to, cost });
                                end = end.or((cost == 0 && self.needs.of(to) > 0).then_some(to));
                            }
                        }
                        distance[usize::from(to)] > (moves, links + 1)
                    });
                });
                if end.is_some() {
                    break 'search;
                }
                if targets.is_empty() {
                    break;
                }
            }
        }
        let link_to = |id: u16| reached_by[usize::from(id)];
        let mut chain: Vec<_> = std::iter::successors(end.and_then(link_to), |it| link_to(it.from)).collect();
        chain.reverse();
        chain
    }
}

/// It is no further move to redirect a replica that is moving, or to return one to where it was.
fn cost(old: &[u16], from: u16, to: u16) -> u32 {
    u32::from(old.contains(&from) && !old.contains(&to))
}
