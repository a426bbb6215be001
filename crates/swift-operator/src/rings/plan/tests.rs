use serde_json::{from_value, json};

use super::*;
use crate::storage::Disk;

const GB: u64 = 1_000_000_000;
const RULES: Rules = Rules { part_power: 6, replicas: 3, rest_seconds: 0, now: 1_000_000 };

fn settled() -> Report {
    Report { replicated: true, used: GB, free: 9 * GB, ..Report::default() }
}

fn members(count: usize) -> Vec<Member> {
    let member = |ordinal| {
        let disk = Disk {
            pod_name: format!("s-{ordinal}"),
            host: format!("s-{ordinal}.s"),
            device: "pv".into(),
            claim: from_value(json!({"status": {"capacity": {"storage": "10G"}}})).unwrap(),
            pod: from_value(json!({"spec": {"nodeName": format!("node-{ordinal}"), "containers": []}}))
                .unwrap(),
            ..Disk::default()
        };
        Member { disk, zone: (1, 1), health: Health::Reported(settled(), true) }
    };
    (0..count).map(member).collect()
}

fn built(count: usize) -> RingSet {
    next(None, &members(count), &RULES).unwrap().rings
}

/// Plans until nothing changes.
fn converge(mut rings: RingSet, members: &[Member], rules: &Rules) -> Plan {
    for _ in 0..10 {
        let plan = next(Some(rings), members, rules).unwrap();
        if !plan.is_new {
            return plan;
        }
        rings = plan.rings;
    }
    panic!("the rings never come to rest");
}

fn loads(plan: &Plan) -> Vec<usize> {
    plan.rings[2].devices().map(|device| plan.rings[2].load(&device.host)).collect()
}

fn retire(member: &mut Member) {
    member.health = Health::Silent("is not ready".into());
    member.disk.is_retired = true;
}

#[test]
fn first_rings_wait_for_every_claim_and_need_enough_disks() {
    let mut unbound = members(4);
    unbound[3].disk.claim = None;
    assert_eq!(next(None, &unbound, &RULES).err().unwrap().reason(), "WaitingForDisks");
    let refusal = next(None, &members(2), &RULES).err().unwrap().to_string();
    assert!(refusal.contains("is 3, but there are 2 disks"), "{refusal}");
}

#[test]
fn nothing_moves_until_every_disk_has_digested_the_last_move() {
    for health in [
        Health::Silent("is not ready".into()),
        Health::Absent("is gone".into()),
        Health::Reported(settled(), false),
        Health::Reported(Report { replicated: false, ..settled() }, true),
        Health::Reported(Report { misplaced: true, ..settled() }, true),
    ] {
        let mut members = members(4);
        members[1].health = health;
        let plan = next(Some(built(3)), &members, &RULES).unwrap();
        assert!(!plan.is_new && plan.unsettled.unwrap().starts_with("pod s-1 "));
    }
    assert_eq!(loads(&converge(built(3), &members(4), &RULES)), [48; 4]);
}

#[test]
fn a_full_disk_does_not_hold_up_its_own_cure() {
    let mut members = members(4);
    members[0].health = Health::Reported(Report { misplaced: true, ..settled() }, true);
    members[1].health = Health::Reported(Report { used: 10 * GB, free: GB / 10, ..settled() }, true);
    for (rest_seconds, moves) in [(0, false), (3600, true)] {
        assert_eq!(next(Some(built(3)), &members, &Rules { rest_seconds, ..RULES }).unwrap().is_new, moves);
    }
}

#[test]
fn a_disk_that_is_not_up_gets_nothing() {
    let mut members = members(4);
    members[3].health = Health::Silent("is not ready".into());
    assert_eq!(loads(&converge(built(3), &members, &RULES)), [64; 3]);
}

#[test]
fn a_leaving_disk_stays_in_the_rings_until_it_is_empty() {
    let mut members = members(4);
    members[3].disk.is_leaving = true;
    let drained = converge(built(4), &members, &RULES);
    assert_eq!(loads(&drained), [64, 64, 64, 0]);

    members[3].disk.is_leaving = false;
    assert_eq!(loads(&converge(drained.rings.clone(), &members, &RULES)), [48; 4], "a change of mind");
    members[3].disk.is_leaving = true;
    members[3].health = Health::Reported(Report { empty: true, ..settled() }, true);
    assert_eq!(loads(&converge(drained.rings, &members, &RULES)), [64; 3]);
}

#[test]
fn a_shrink_is_refused_with_the_numbers() {
    let mut few = members(4);
    few[2..].iter_mut().for_each(|member| member.disk.is_leaving = true);
    let mut full = members(4);
    full[3].disk.is_leaving = true;
    for member in &mut full {
        member.health = Health::Reported(Report { used: 9 * GB, free: GB, ..settled() }, true);
    }
    let mut dead = members(3);
    retire(&mut dead[0]);
    for (members, numbers) in [
        (few, "2 disks would remain for 3 replicas"),
        (full, "hold 12.0 GB on a disk of 10.0 GB"),
        (dead, "2 disks would remain for 3 replicas"),
    ] {
        let plan = next(Some(built(members.len())), &members, &RULES).unwrap();
        let refusal = plan.refusal.unwrap().to_string();
        assert!(!plan.is_new && refusal.contains(numbers), "{refusal}");
    }
}

#[test]
fn a_dead_disk_goes_at_once_whatever_the_clock_and_the_others_say() {
    let rules = Rules { rest_seconds: 3600, ..RULES };
    let resting = next(Some(built(3)), &members(4), &rules).unwrap().rings;
    let mut members = members(4);
    retire(&mut members[0]);
    members[1].health = Health::Reported(settled(), false);
    assert_eq!(loads(&next(Some(resting), &members, &rules).unwrap()), [64; 3]);
}

#[test]
fn other_peoples_devices_keep_their_weight_and_their_share() {
    let mut members = members(5);
    members.remove(0);
    members[3].disk.is_leaving = true;
    let plan = converge(built(5), &members, &RULES);
    assert_eq!(loads(&plan), [48, 48, 48, 48, 0]);
    assert_eq!(plan.rings[2].devices().next(), built(5)[2].devices().next());
}

#[test]
fn the_replica_count_follows_the_spec_as_far_as_there_are_disks() {
    for (asked, expected) in [(2, 2), (4, 4), (5, 3)] {
        let plan = converge(built(4), &members(4), &Rules { replicas: asked, ..RULES });
        assert_eq!(plan.rings.each_ref().map(Ring::replicas), [expected; 3]);
        assert_eq!(plan.refusal.map(|it| it.reason()), (asked == 5).then_some("TooFewDevices"));
    }
}
