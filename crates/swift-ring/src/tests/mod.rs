mod copies;
mod files;
mod moves;
mod rules;

use super::*;

const HOUR: i64 = 3600;

/// One device on each server.
fn device(server: usize, zone: u32, weight: f64) -> Device {
    let host = format!("s-{server}");
    Device { region: 1, zone, host, port: 6200, name: "pv".into(), weight, ..Device::default() }
}

fn goal(weights: &[f64], replicas: usize) -> Goal {
    let devices = weights.iter().enumerate().map(|(server, &weight)| device(server, 1, weight)).collect();
    Goal { devices, replicas, rest_seconds: HOUR, now: 1_000_000, may_move: true }
}

fn built(power: u8, goal: &Goal) -> Ring {
    let ring = build(power, goal).unwrap();
    assert_eq!(validate(None, &ring, goal), Ok(()));
    ring
}

fn round(old: &Ring, goal: &Goal) -> Rebalanced {
    let next = rebalance(old, goal).unwrap();
    assert_eq!(validate(Some(old), &next.ring, goal), Ok(()));
    next
}

/// Comes back whenever the next move is allowed. Returns the final ring and the sum of the moves.
fn settle(ring: &Ring, goal: &mut Goal) -> (Ring, usize) {
    let (mut ring, mut moved) = (ring.clone(), 0);
    for _ in 0..12 {
        let next = round(&ring, goal);
        (ring, moved) = (next.ring, moved + next.moved);
        match next.next_move {
            Some(time) => goal.now = goal.now.max(time),
            None => return (ring, moved),
        }
    }
    panic!("the ring does not become final");
}

fn loads(ring: &Ring) -> Vec<usize> {
    ring.devices().map(|device| ring.load(&device.host)).collect()
}
