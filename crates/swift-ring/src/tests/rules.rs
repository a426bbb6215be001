//! The validator refuses a ring that breaks any one rule.

use super::*;

/// Three zones of two devices each. The first two partitions are on devices 0, 2 and 4.
fn start() -> (Ring, Goal) {
    let mut goal = goal(&[1.0; 6], 3);
    goal.devices.iter_mut().zip([1, 1, 2, 2, 3, 3]).for_each(|(device, zone)| device.zone = zone);
    let mut ring = built(4, &goal).adopt(goal.now - HOUR);
    ring.table.slots[..6].copy_from_slice(&[0, 2, 4, 0, 2, 4]);
    (ring, goal)
}

/// Gives partition 1 other devices, and records that.
fn with(ring: &Ring, ids: [u16; 3], goal: &Goal) -> Ring {
    let mut ring = ring.clone().adopt(goal.now);
    ring.table.part_mut(1).copy_from_slice(&ids);
    ring
}

#[test]
fn replicas_are_on_distinct_devices_that_exist() {
    let (old, goal) = start();
    let check = |ids| validate(Some(&old), &with(&old, ids, &goal), &goal);
    assert_eq!(check([1, 2, 4]), Ok(()));
    assert_eq!(check([0, 2, 2]), Err(Error::SharedDevice { part: 1, id: 2 }));
    assert_eq!(check([0, 2, 6]), Err(Error::NoSuchDevice { part: 1, id: 6 }));
    assert_eq!(check([0, 2, VACANT]), Err(Error::NoSuchDevice { part: 1, id: VACANT }));
}

#[test]
fn replicas_are_as_far_apart_as_the_weights_allow() {
    let (old, goal) = start();
    let crowded = with(&old, [0, 2, 1], &goal);
    let text = "partition 1 would have 2 replicas in zone 1 of region 1, whose weight asks for 1";
    assert_eq!(validate(Some(&old), &crowded, &goal).unwrap_err().to_string(), text);
    assert_eq!(validate(None, &crowded, &goal).unwrap_err().to_string(), text);

    // In a new ring, a zone that is large enough has a replica of every partition.
    let mut goal = goal;
    goal.devices.iter_mut().zip([1, 1, 2, 3, 4, 5]).for_each(|(device, zone)| device.zone = zone);
    let refused = validate(None, &with(&built(4, &goal), [3, 2, 4], &goal), &goal);
    assert!(matches!(refused, Err(Error::Spread { part: 1, found: 0, wanted: 1, .. })), "{refused:?}");
}

#[test]
fn nothing_moves_to_a_device_that_drains() {
    let (old, mut goal) = start();
    goal.devices[1].weight = 0.0;
    let old = round(&old, &Goal { may_move: false, ..goal.clone() }).ring;
    let refused = validate(Some(&old), &with(&old, [1, 2, 4], &goal), &goal);
    assert!(matches!(refused, Err(Error::Spread { part: 1, found: 1, wanted: 0, .. })), "{refused:?}");
}

#[test]
fn one_replica_of_a_partition_moves_at_a_time() {
    let (old, mut goal) = start();
    let many = Err(Error::ManyMoves { part: 1, moves: 2 });
    assert_eq!(validate(Some(&old), &with(&old, [1, 3, 4], &goal), &goal), many);

    // The refill after a removal is that one move.
    goal.devices.remove(0);
    let refilled = round(&old, &goal).ring;
    assert_eq!(validate(Some(&old), &with(&refilled, [1, 3, 4], &goal), &goal), many);
}

#[test]
fn a_partition_rests_and_a_hold_is_kept() {
    let (old, goal) = start();
    let fewer = Goal { replicas: 2, ..goal.clone() };
    for (part, new, goal) in [(1, with(&old, [1, 2, 4], &goal), goal), (0, round(&old, &fewer).ring, fewer)] {
        let early = Goal { rest_seconds: HOUR + 5, ..goal.clone() };
        assert_eq!(validate(Some(&old), &new, &early), Err(Error::Resting { part, seconds: 5 }));
        assert_eq!(validate(Some(&old), &new, &Goal { may_move: false, ..goal }), Err(Error::Held(part)));
    }
}

#[test]
fn the_mark_and_the_history_are_kept() {
    let (old, goal) = start();
    let check = |new: Ring| validate(Some(&old), &new, &goal);
    assert_eq!(check(Ring { history: None, ..old.clone() }), Err(Error::NotOurs));
    assert_eq!(check(old.clone().adopt(0)), Err(Error::Unrecorded(0)));
    let unrecorded = Ring { history: old.history.clone(), ..with(&old, [1, 2, 4], &goal) };
    assert_eq!(check(unrecorded), Err(Error::Unrecorded(1)));
}

#[test]
fn the_shape_and_the_devices_are_those_asked_for() {
    let (old, goal) = start();
    assert_eq!(validate(Some(&old), &built(5, &goal), &goal), Err(Error::PowerChanged { from: 4, to: 5 }));
    let more = Goal { replicas: 4, ..goal.clone() };
    assert_eq!(validate(None, &old, &more), Err(Error::WrongReplicas { found: 3, wanted: 4 }));

    let check = |edit: fn(&mut Vec<Option<Device>>)| {
        let mut new = old.clone();
        edit(&mut new.devices);
        validate(Some(&old), &new, &goal).unwrap_err()
    };
    assert_eq!(check(|devices| devices[5] = None), Error::WrongDevice("s-5:6200/pv".into()));
    assert_eq!(
        check(|devices| devices[0] = Some(device(0, 1, 2.0))),
        Error::WrongDevice("s-0:6200/pv".into())
    );
    assert_eq!(
        check(|devices| devices.push(Some(device(9, 1, 1.0)))),
        Error::WrongDevice("s-9:6200/pv".into())
    );
    assert_eq!(check(|devices| devices.swap(0, 1)), Error::Renumbered("s-1:6200/pv".into()));
}
