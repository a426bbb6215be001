//! Goes towards a target table as far as is safe in one round.

use super::{
    Table, VACANT,
    tiers::{LEVELS, Tiers},
};

/// Gives each partition the target's number of replicas. One that had it moves one replica, if `movable`.
///
/// The replicas of a partition in any tier end up between their old number and the target's, so no round
/// puts them closer together than they were or will be.
pub fn step(tiers: &Tiers, old: &Table, target: &Table, movable: impl Fn(usize) -> bool) -> Table {
    let mut table = Table::vacant(old.parts(), target.replicas);
    let mut ids = Vec::new();
    for (part, (before, wanted)) in old.iter().zip(target.iter()).enumerate() {
        ids.clear();
        ids.extend(before.iter().filter(|&&id| id != VACANT));
        if ids.len() == wanted.len() && before.len() == wanted.len() && movable(part) {
            change(tiers, &mut ids, wanted);
        }
        for _ in 0..ids.len().abs_diff(wanted.len()) {
            change(tiers, &mut ids, wanted);
        }
        // A replica that stays keeps its row, if that row does.
        let after = table.part_mut(part);
        for (slot, id) in after.iter_mut().zip(before).filter(|(_, id)| ids.contains(id)) {
            *slot = *id;
        }
        ids.retain(|id| !after.contains(id));
        after.iter_mut().filter(|slot| **slot == VACANT).zip(&ids).for_each(|(slot, id)| *slot = *id);
    }
    table
}

/// Drops a replica if there are too many, adds one if there are too few, and otherwise moves one.
fn change(tiers: &Tiers, ids: &mut Vec<u16>, wanted: &[u16]) {
    let only_in = |these: &[u16], those: &[u16]| -> Vec<_> {
        these.iter().filter(|id| !those.contains(id)).map(|&id| Some(id)).collect()
    };
    let mut leaving = if ids.len() < wanted.len() { vec![None] } else { only_in(ids, wanted) };
    let coming = if ids.len() > wanted.len() { vec![None] } else { only_in(wanted, ids) };
    // Someone is waiting for a device that drains.
    leaving.sort_by_key(|id| id.is_some_and(|id| tiers.all[tiers.leaf(id)].has_weight));

    let approaches = |&(from, to): &(Option<u16>, Option<u16>)| {
        (0..LEVELS - 1).all(|level| {
            let tier = |id: u16| tiers.path(id)[level];
            let count = |ids: &[u16], like: u16| ids.iter().filter(|&&id| tier(id) == tier(like)).count();
            from.map(tier) == to.map(tier)
                || (from.is_none_or(|id| count(ids, id) > count(wanted, id))
                    && to.is_none_or(|id| count(ids, id) < count(wanted, id)))
        })
    };
    let mut pairs = leaving.iter().flat_map(|&from| coming.iter().map(move |&to| (from, to)));
    if let Some((from, to)) = pairs.find(approaches) {
        ids.retain(|&id| Some(id) != from);
        ids.extend(to);
    }
}
