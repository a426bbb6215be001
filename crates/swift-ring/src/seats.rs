//! Counts the replicas of one partition in each tier, to tell where they may go.
//!
//! No tier may hold more than its `most`. Falling short of `least` is a lesser flaw, as it is to Swift's
//! builder: it is avoided and mended wherever that costs no further move.

use super::tiers::Tiers;

/// What a move must do for the tiers that it crosses, besides crowding none.
#[derive(Clone, Copy)]
pub enum TierRule {
    /// Bring a replica to one that is short, and leave none short.
    Repair,
    /// Leave none short.
    Keep,
    Nothing,
}

pub struct Seats<'a> {
    tiers: &'a Tiers,
    taken: Vec<usize>,
}

impl<'a> Seats<'a> {
    pub fn new(tiers: &'a Tiers) -> Self {
        Seats { tiers, taken: vec![0; tiers.all.len()] }
    }

    pub fn take(&mut self, id: u16) {
        self.tiers.path(id).iter().for_each(|&tier| self.taken[tier] += 1);
    }

    pub fn leave(&mut self, id: u16) {
        self.tiers.path(id).iter().for_each(|&tier| self.taken[tier] -= 1);
    }

    /// Seats the replicas of a partition for as long as it takes to look.
    pub fn with<T>(&mut self, ids: &[u16], look: impl FnOnce(&Self) -> T) -> T {
        ids.iter().for_each(|&id| self.take(id));
        let found = look(self);
        ids.iter().for_each(|&id| self.leave(id));
        found
    }

    pub fn is_short(&self, tier: usize) -> bool {
        self.taken[tier] < self.tiers.all[tier].least
    }

    pub fn can_spare(&self, tier: usize) -> bool {
        self.taken[tier] > self.tiers.all[tier].least
    }

    pub fn has_room(&self, tier: usize) -> bool {
        self.taken[tier] < self.tiers.all[tier].most
    }

    pub fn is_crowded(&self, tier: usize) -> bool {
        self.taken[tier] > self.tiers.all[tier].most
    }

    pub fn allows(&self, from: u16, to: u16, tier_rule: TierRule) -> bool {
        let path = |id| self.tiers.path(id).iter().copied();
        let crossed = || path(from).zip(path(to)).take_while(|(left, entered)| left != entered);
        let keeps = || crossed().all(|(left, _)| self.can_spare(left));
        crossed().all(|(_, entered)| self.has_room(entered))
            && match tier_rule {
                TierRule::Repair => keeps() && crossed().any(|(_, entered)| self.is_short(entered)),
                TierRule::Keep => keeps(),
                TierRule::Nothing => true,
            }
    }
}
