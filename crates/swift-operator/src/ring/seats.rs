//! Tells which devices can still take a replica of one partition.
//!
//! Each tier keeps its `least` seats reserved in its parent, used or not. So whatever has been seated can
//! always be completed to a partition that is within the limits of every tier.

use super::{VACANT, tiers::Tiers};

pub struct Seats<'a> {
    tiers: &'a Tiers,
    /// By tier, the seats that its children use or reserve.
    taken: Vec<usize>,
    /// The tiers that reserve a seat, children before their parents.
    reserving: Vec<usize>,
}

impl<'a> Seats<'a> {
    pub fn new(tiers: &'a Tiers) -> Self {
        let reserved = |children: &[usize]| children.iter().map(|&child| tiers.all[child].least).sum();
        Seats {
            tiers,
            taken: tiers.all.iter().map(|tier| reserved(&tier.children)).collect(),
            reserving: (0..tiers.all.len()).rev().filter(|&tier| tiers.all[tier].least > 0).collect(),
        }
    }

    pub fn fits(&self, id: u16) -> bool {
        for &tier in self.tiers.path(id) {
            if self.taken[tier] < self.tiers.all[tier].least {
                return true;
            }
            if !self.has_room(tier) {
                break;
            }
        }
        false
    }

    pub fn has_room(&self, tier: usize) -> bool {
        self.taken[tier] < self.tiers.all[tier].most
    }

    /// A tier that must get another replica, and has no such tier below it.
    pub fn wanting(&self) -> Option<usize> {
        self.reserving.iter().copied().find(|&tier| self.taken[tier] < self.tiers.all[tier].least)
    }

    pub fn take(&mut self, id: u16) {
        for &tier in self.tiers.path(id) {
            self.taken[tier] += 1;
            if self.taken[tier] <= self.tiers.all[tier].least {
                break;
            }
        }
    }

    pub fn leave(&mut self, id: u16) {
        for &tier in self.tiers.path(id) {
            self.taken[tier] -= 1;
            if self.taken[tier] < self.tiers.all[tier].least {
                break;
            }
        }
    }

    /// Seats all the replicas of a partition but one, for as long as it takes to look.
    pub fn without<T>(&mut self, ids: &[u16], absent: u16, look: impl FnOnce(&Self) -> T) -> T {
        let others = || ids.iter().filter(|&&id| id != absent && id != VACANT);
        others().for_each(|&id| self.take(id));
        let found = look(self);
        others().for_each(|&id| self.leave(id));
        found
    }
}
