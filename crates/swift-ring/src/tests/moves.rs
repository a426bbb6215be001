//! Building and rebalancing.

use fastrand::Rng;

use super::*;

#[test]
fn loads_follow_the_weights_up_to_one_replica_of_every_partition() {
    let cases: [(&[f64], usize, &[usize]); 6] = [
        (&[5.0], 1, &[64]),
        (&[1.0, 3.0], 1, &[16, 48]),
        (&[1.0, 10.0, 100.0], 3, &[64, 64, 64]),
        (&[1.0, 1.0, 2.0, 100.0], 3, &[32, 32, 64, 64]),
        (&[1.0, 0.0, 1.0], 2, &[64, 0, 64]),
        (&[1e-300, 1e300, 1e-300], 2, &[32, 64, 32]),
    ];
    for (weights, replicas, expected) in cases {
        let ring = built(6, &goal(weights, replicas));
        assert_eq!(loads(&ring), expected, "{weights:?}");
        assert_eq!((ring.is_ours(), ring.last_move(), ring.part_power()), (true, None, 6));
    }
}

#[test]
fn pods_on_one_node_count_as_one_server() {
    let mut goal = goal(&[1.0; 6], 3);
    goal.devices.iter_mut().enumerate().for_each(|(at, device)| device.meta = format!("node-{}", at / 2));
    for devices in built(6, &goal).placement() {
        let mut nodes: Vec<_> = devices.iter().map(|device| &device.meta).collect();
        nodes.sort();
        assert_eq!(nodes, ["node-0", "node-1", "node-2"]);
    }
}

#[test]
fn an_impossible_goal_is_explained() {
    let mut twice = goal(&[1.0, 1.0], 1);
    twice.devices[1].host = "s-0".into();
    let cases = [
        (4, goal(&[1.0, 0.0, 1.0], 3), "3 replicas need 3 devices with weight, and there are only 2"),
        (4, goal(&[1.0], 0), "a ring of part power 4 can have 1 to 64 replicas, not 0"),
        (21, goal(&[1.0], 1), "part power 21 is not between 1 and 20"),
        (4, goal(&[f64::NAN], 1), "device s-0:6200/pv cannot have weight NaN"),
        (4, goal(&[1.0, -1.0], 1), "device s-1:6200/pv cannot have weight -1"),
        (4, twice, "device s-0:6200/pv is listed twice"),
    ];
    for (power, goal, text) in cases {
        assert_eq!(build(power, &goal).unwrap_err().to_string(), text);
    }
}

#[test]
fn the_first_growth_need_not_wait_and_the_second_must() {
    let first = round(&built(8, &goal(&[1.0], 1)), &goal(&[1.0; 2], 1));
    assert_eq!((first.moved, first.next_move, first.ring.last_move()), (128, None, Some(1_000_000)));

    let mut more = Goal { now: 1_000_010, ..goal(&[1.0; 4], 1) };
    let second = round(&first.ring, &more);
    assert_eq!((second.moved, second.next_move), (64, Some(1_000_000 + HOUR)));
    assert_eq!(round(&second.ring, &more).ring, second.ring);
    assert_eq!(loads(&settle(&second.ring, &mut more).0), [64; 4]);
}

#[test]
fn a_hold_updates_the_devices_and_moves_nothing() {
    let goal4 = Goal { may_move: false, ..goal(&[1.0; 4], 3) };
    let held = round(&built(4, &goal(&[1.0; 3], 3)), &goal4);
    assert_eq!((loads(&held.ring), held.next_move), (vec![16, 16, 16, 0], Some(goal4.now)));
}

#[test]
fn a_drain_moves_only_what_the_device_held_and_its_removal_nothing() {
    let mut drain = Goal { rest_seconds: 0, ..goal(&[1.0, 2.0, 3.0, 0.0], 3) };
    let before = built(10, &goal(&[1.0, 2.0, 3.0, 2.0], 3));
    let (drained, moved) = settle(&before, &mut drain);
    assert_eq!((loads(&drained), moved), (vec![1024, 1024, 1024, 0], before.load("s-3")));
    let removed = round(&drained, &goal(&[1.0, 2.0, 3.0], 3));
    assert_eq!((removed.moved, removed.next_move, removed.ring.devices().count()), (0, None, 3));
}

#[test]
fn a_dead_device_is_replaced_at_once_and_its_id_used_later() {
    let mut goal = Goal { may_move: false, ..goal(&[1.0; 5], 3) };
    let before = built(8, &goal).adopt(goal.now);
    goal.devices[1] = device(5, 1, 1.0);
    let after = round(&before, &goal);
    assert_eq!((after.moved, after.next_move), (before.load("s-1"), None));
    assert_eq!(after.ring.devices[1], None);
    goal.devices.push(device(6, 1, 1.0));
    assert_eq!(round(&after.ring, &goal).ring.devices[1], Some(device(6, 1, 1.0)));
}

#[test]
fn rows_are_added_at_once_and_dropped_after_a_rest() {
    let raised = round(&built(6, &goal(&[1.0; 4], 1)), &goal(&[1.0; 4], 3));
    assert_eq!((loads(&raised.ring), raised.moved, raised.next_move), (vec![48; 4], 128, None));

    let mut lower = goal(&[1.0; 4], 2);
    let early = round(&raised.ring, &lower);
    assert_eq!((&early.ring, early.next_move), (&raised.ring, Some(lower.now + HOUR)));
    let (lowered, moved) = settle(&raised.ring, &mut lower);
    assert_eq!((loads(&lowered), moved), (vec![32; 4], 0));
}

#[test]
fn a_row_that_cannot_be_refilled_is_dropped_at_once() {
    let two = Goal { may_move: false, ..goal(&[1.0; 2], 2) };
    let next = round(&built(4, &goal(&[1.0; 3], 3)).adopt(two.now), &two);
    assert_eq!((loads(&next.ring), next.moved, next.next_move), (vec![16, 16], 0, None));
}

#[test]
fn a_small_gain_moves_nothing() {
    let ring = built(10, &goal(&[100.0; 4], 3));
    assert_eq!(round(&ring, &goal(&[100.0, 100.0, 100.0, 101.0], 3)).moved, 0);
    assert!(round(&ring, &goal(&[100.0, 100.0, 100.0, 103.0], 3)).moved > 0);
}

#[test]
fn new_zones_alone_spread_the_replicas() {
    let mut goal = goal(&[1.0; 6], 3);
    let ring = built(8, &goal);
    goal.devices.iter_mut().zip([1, 1, 2, 2, 3, 3]).for_each(|(device, zone)| device.zone = zone);
    assert!(round(&ring, &Goal { may_move: false, ..goal.clone() }).ring.dispersion() > 10.0);
    let (spread, _) = settle(&ring, &mut goal);
    assert_eq!((spread.dispersion(), loads(&spread)), (0.0, vec![128; 6]));
}

#[test]
fn a_ring_without_our_mark_is_left_alone_until_it_is_adopted() {
    let foreign = Ring { history: None, ..built(4, &goal(&[1.0; 3], 3)) };
    let goal = goal(&[1.0; 4], 3);
    assert_eq!(rebalance(&foreign, &goal).unwrap_err(), Error::NotOurs);
    let adopted = foreign.clone().adopt(goal.now);
    assert_eq!(validate(Some(&foreign), &adopted, &goal), Ok(()));
    let next = round(&adopted, &goal);
    assert_eq!((next.moved, next.next_move), (0, Some(goal.now + HOUR)));
}

#[test]
fn two_replicas_on_one_device_are_parted() {
    let goal = goal(&[1.0; 3], 3);
    let mut ring = built(4, &goal);
    ring.table.part_mut(5).copy_from_slice(&[2, 0, 2]);
    assert_eq!(round(&ring, &goal).ring.table.part(5), [2, 0, 1]);
}

#[test]
fn any_run_of_changes_is_safe_and_comes_to_rest() {
    for seed in 0..150 {
        println!("seed {seed}");
        run_changes(&mut Rng::with_seed(seed));
    }
}

fn run_changes(rng: &mut Rng) {
    let (regions, zones, nodes, mut servers) = (rng.u32(1..=2), rng.u32(1..=4), rng.u32(1..=6), 0..);
    let mut any_device = |rng: &mut Rng| {
        let weight = [1.0, 1.0, 2.0, 3.0, 10.0, 0.01 + rng.f64()][rng.usize(..6)];
        let device = device(servers.next().unwrap(), rng.u32(..zones), weight);
        Device { region: rng.u32(..regions), meta: format!("node-{}", rng.u32(..nodes)), ..device }
    };
    let mut goal = Goal { rest_seconds: HOUR * rng.i64(0..=1), ..goal(&[], rng.usize(1..=4)) };
    goal.devices = (0..goal.replicas + rng.usize(..10)).map(|_| any_device(rng)).collect();
    let mut ring = built(rng.u8(1..=7), &goal);
    assert_eq!(round(&ring, &goal).ring, ring);

    for _ in 0..8 {
        let at = rng.usize(..goal.devices.len());
        match rng.u8(..6) {
            0 => _ = goal.devices.remove(at),
            1 => goal.devices[at].weight = f64::from(rng.u8(..2) * 5),
            2 => goal.devices[at].zone = rng.u32(..=zones),
            3 => goal.replicas = rng.usize(1..=4),
            _ => goal.devices.extend((0..rng.u8(1..4)).map(|_| any_device(rng))),
        }
        while goal.devices.iter().filter(|device| device.weight > 0.0).count() < goal.replicas {
            goal.devices.push(any_device(rng));
        }
        (goal.now, goal.may_move) = (goal.now + rng.i64(0..HOUR), rng.u8(..4) > 0);
        let next = round(&ring, &goal);
        assert_eq!(next.ring, rebalance(&ring, &goal).unwrap().ring);
        ring = next.ring;
    }
    goal.may_move = true;
    let (ring, _) = settle(&ring, &mut goal);
    let again = round(&ring, &Goal { now: goal.now + 2 * HOUR, ..goal.clone() });
    assert_eq!((&again.ring, again.next_move), (&ring, None));

    // However it got here, it is about as good as a new ring.
    let fresh = built(ring.part_power(), &goal);
    for Device { host, weight, .. } in &goal.devices {
        let allowed = if *weight == 0.0 { 0 } else { 1 + fresh.load(host) / 50 };
        assert!(ring.load(host).abs_diff(fresh.load(host)) <= allowed, "{host}");
    }
}
