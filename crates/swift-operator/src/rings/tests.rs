//! The plan and the judgement of redundancy, from what a pass would have read.

use serde_json::{from_value, json};
use swift_ring::Ring;

use super::disks::{Disks, Health, Member, OutsideDisk, Place, RingSet};
use super::plan::{self, Plan};
use super::redundancy::Redundancy;
use super::rules::Rules;
use super::takeover::{History, Takeover};
use crate::reporter::{CleanPass, Report};
use crate::storage::Disk;

const GB: u64 = 1_000_000_000;
const NOW: i64 = 1_000_000;
const VERSION: &str = "0123abcd";

fn rules() -> Rules {
    with_replicas(3)
}

fn with_replicas(count: usize) -> Rules {
    Rules { part_power: 6, replicas: Some(count), now: NOW, ..Rules::default() }
}

fn clean_pass(after_rings: Option<i64>) -> CleanPass {
    CleanPass { after_rings, age: 30 }
}

fn settled() -> Report {
    Report {
        replicated: true,
        clean_pass: Some(clean_pass(Some(500))),
        used: GB,
        free: 9 * GB,
        ..Report::default()
    }
}

fn failing() -> Health {
    Health::Reported(Report { clean_pass: Some(clean_pass(None)), ..settled() })
}

fn down() -> Health {
    Health::Silent("is not ready".into())
}

fn disks(count: usize) -> Disks {
    let member = |ordinal| {
        let disk = Disk {
            pod_name: format!("s-{ordinal}"),
            host: format!("s-{ordinal}.s"),
            device: "pv".into(),
            ..Disk::default()
        };
        let mut member = Member { disk, place: Place::DEFAULT, health: Health::Reported(settled()) };
        resize(&mut member, "10G");
        run_on(&mut member, &format!("node-{ordinal}"));
        member
    };
    Disks { members: (0..count).map(member).collect(), rings_version: VERSION.into(), ..Disks::default() }
}

fn resize(member: &mut Member, size: &str) {
    member.disk.claim = from_value(json!({"status": {"capacity": {"storage": size}}})).unwrap();
}

/// The pod was made 100 seconds ago.
fn run_on(member: &mut Member, node: &str) {
    let metadata = json!({"creationTimestamp": "1970-01-12T13:45:00Z"});
    member.disk.pod =
        from_value(json!({"metadata": metadata, "spec": {"nodeName": node, "containers": []}})).unwrap();
}

fn retire(member: &mut Member) {
    member.health = down();
    member.disk.is_retired = true;
}

fn first(disks: &Disks, rules: &Rules) -> Result<Plan, reconcile_core::Outcome> {
    plan::next(None, disks, rules, History::default())
}

fn built(count: usize) -> RingSet {
    first(&disks(count), &rules()).unwrap().rings
}

fn next(rings: &RingSet, disks: &Disks, rules: &Rules) -> Plan {
    plan::next(Some(rings), disks, rules, History::default()).unwrap()
}

fn converge(rings: RingSet, disks: &Disks, rules: &Rules) -> Plan {
    converge_with(rings, disks, rules, &History::default())
}

/// Plans until nothing changes.
fn converge_with(mut rings: RingSet, disks: &Disks, rules: &Rules, history: &History) -> Plan {
    for _ in 0..10 {
        let plan = plan::next(Some(&rings), disks, rules, history.clone()).unwrap();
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

fn replicas(plan: &Plan) -> usize {
    let counts = plan.rings.each_ref().map(Ring::replicas);
    assert_eq!(counts, [counts[0]; 3]);
    counts[0]
}

/// The history of rings that are taken over under these rules.
fn taken_over(rings: &RingSet, disks: &Disks, rules: &Rules) -> History {
    let mut takeover = Takeover::begin(rules);
    takeover.note_disks(rings, &disks.members);
    History { takeover: Some(takeover), ..History::default() }
}

#[test]
fn first_rings_wait_for_every_claim_and_need_enough_disks() {
    let mut unbound = disks(4);
    unbound.members[3].disk.claim = None;
    assert_eq!(first(&unbound, &rules()).err().unwrap().reason(), "WaitingForDisks");
    let refusal = first(&disks(2), &rules()).err().unwrap().to_string();
    assert!(refusal.contains("is 3, but there are 2 disks"), "{refusal}");
}

#[test]
fn nothing_moves_until_every_disk_has_digested_the_last_move() {
    for health in [
        down(),
        Health::Absent("is gone".into()),
        Health::Behind(settled()),
        Health::Reported(Report { replicated: false, ..settled() }),
        Health::Reported(Report { misplaced: true, ..settled() }),
        failing(),
    ] {
        let mut disks = disks(4);
        disks.members[1].health = health;
        let plan = next(&built(3), &disks, &rules());
        assert!(!plan.is_new && plan.awaited.unwrap().starts_with("pod s-1 "));
    }
    assert_eq!(loads(&converge(built(3), &disks(4), &rules())), [48; 4]);
}

#[test]
fn a_round_waits_for_word_from_outside_disks_or_from_the_user() {
    let silent = || Err("does not answer".to_owned());
    for (clean_pass, confirmed, moves) in [
        (silent(), "", false),
        (Ok(clean_pass(None)), "", false),
        (Ok(clean_pass(Some(-100))), "", false),
        (Ok(clean_pass(Some(100))), "", true),
        (silent(), "an earlier version", false),
        (silent(), VERSION, true),
    ] {
        let mut disks = disks(4);
        disks.outside.push(OutsideDisk { host: disks.members.remove(0).disk.host, clean_pass });
        let plan = next(&built(3), &disks, &Rules { replicated: confirmed.into(), ..rules() });
        assert_eq!(plan.is_new, moves);
        assert!(plan.awaited.is_none_or(|why| why.ends_with(&format!("replicated={VERSION}"))));
    }
}

#[test]
fn a_full_disk_does_not_hold_up_its_own_cure() {
    let mut disks = disks(4);
    disks.members[0].health = Health::Reported(Report { misplaced: true, ..settled() });
    disks.members[1].health = Health::Reported(Report { used: 10 * GB, free: GB / 10, ..settled() });
    disks.members[2].health = failing();
    for (rest_seconds, moves) in [(0, false), (3600, true)] {
        assert_eq!(next(&built(3), &disks, &Rules { rest_seconds, ..rules() }).is_new, moves);
    }
}

#[test]
fn a_disk_that_is_not_up_gets_nothing_and_holds_up_other_newcomers_for_a_while() {
    let mut disks = disks(5);
    disks.members[4].health = down();
    assert_eq!(loads(&converge(built(3), &disks, &rules())), [64; 3]);
    assert_eq!(loads(&converge(built(3), &disks, &Rules { now: NOW + 600, ..rules() })), [48; 4]);
}

#[test]
fn growth_by_two_pods_moves_each_replica_once() {
    let disks = disks(5);
    let mut plan = next(&built(3), &disks, &rules());
    let mut moved = 0;
    while plan.is_new {
        moved += plan.moved;
        plan = next(&plan.rings, &disks, &rules());
    }
    assert_eq!(moved, loads(&plan)[3..].iter().sum::<usize>());
}

#[test]
fn a_leaving_disk_stays_in_the_rings_until_it_is_empty() {
    let mut disks = disks(4);
    disks.members[3].disk.is_leaving = true;
    let drained = converge(built(4), &disks, &rules());
    assert_eq!(loads(&drained), [64, 64, 64, 0]);

    disks.members[3].disk.is_leaving = false;
    assert_eq!(loads(&converge(drained.rings.clone(), &disks, &rules())), [48; 4], "a change of mind");
    disks.members[3].disk.is_leaving = true;
    disks.members[3].health = Health::Reported(Report { empty: true, ..settled() });
    assert_eq!(loads(&converge(drained.rings, &disks, &rules())), [64; 3]);
}

#[test]
fn a_shrink_is_refused_with_the_numbers() {
    let mut few = disks(4);
    few.members[2..].iter_mut().for_each(|member| member.disk.is_leaving = true);
    let mut full = disks(4);
    full.members[3].disk.is_leaving = true;
    for member in &mut full.members {
        member.health = Health::Reported(Report { used: 9 * GB, free: GB, ..settled() });
    }
    let mut dead = disks(3);
    retire(&mut dead.members[0]);
    for (disks, numbers) in [
        (few, "2 disks would remain for 3 replicas"),
        (full, "hold 12.0 GB on a disk of 10.0 GB"),
        (dead, "2 disks would remain for 3 replicas"),
    ] {
        let plan = next(&built(disks.members.len()), &disks, &rules());
        let refusal = plan.refusal.unwrap().to_string();
        assert!(!plan.is_new && refusal.contains(numbers), "{refusal}");
    }
}

#[test]
fn a_dead_disk_goes_at_once_whatever_the_clock_and_the_others_say() {
    let rules = Rules { rest_seconds: 3600, ..rules() };
    let mut disks = disks(4);
    let resting = next(&built(3), &disks, &rules).rings;
    retire(&mut disks.members[0]);
    disks.members[1].health = Health::Behind(settled());
    assert_eq!(loads(&next(&resting, &disks, &rules)), [64; 3]);
}

#[test]
fn other_peoples_devices_keep_their_weight_and_their_share() {
    let mut disks = disks(5);
    disks.members.remove(0);
    disks.members[3].disk.is_leaving = true;
    let plan = converge(built(5), &disks, &rules());
    assert_eq!(loads(&plan), [48, 48, 48, 48, 0]);
    assert_eq!(plan.rings[2].devices().next(), built(5)[2].devices().next());
}

#[test]
fn the_replica_count_rises_as_far_as_there_are_disks_and_falls_only_with_consent() {
    for (asked, reduce_to, expected) in [
        (Some(4), None, 4),
        (Some(5), None, 3),
        (Some(1), None, 3),
        (Some(1), Some(2), 3),
        (Some(2), Some(2), 2),
        (None, None, 3),
        (None, Some(1), 3),
    ] {
        let plan = converge(built(4), &disks(4), &Rules { replicas: asked, reduce_to, ..rules() });
        assert_eq!(replicas(&plan), expected, "{asked:?}");
        assert_eq!(plan.refusal.map(|it| it.reason()), (asked == Some(5)).then_some("TooFewDevices"));
    }
}

#[test]
fn a_replica_is_added_only_when_the_one_before_has_been_filled() {
    let single = first(&disks(3), &with_replicas(1)).unwrap().rings;
    let double = next(&single, &disks(3), &with_replicas(3));
    assert_eq!(replicas(&double), 2);

    let early = Report { clean_pass: Some(clean_pass(Some(20))), ..settled() };
    let full = Report { clean_pass: Some(clean_pass(None)), free: 0, ..settled() };
    for (case, health, seconds_later, expected) in [
        ("replicated", Health::Reported(settled()), 0, 3),
        ("failing", failing(), 0, 2),
        ("before the proxies had the rings", Health::Reported(early), 0, 2),
        ("full", Health::Reported(full), 7200, 2),
        ("no reporter", Health::Running, 60, 2),
        ("no reporter, an hour later", Health::Running, 3600, 3),
    ] {
        let mut disks = disks(3);
        disks.members[0].health = health;
        let rules = Rules { now: NOW + seconds_later, rest_seconds: 3600, ..with_replicas(3) };
        assert_eq!(replicas(&next(&double.rings, &disks, &rules)), expected, "{case}");
    }
}

#[test]
fn no_replica_is_added_in_the_round_that_replaces_a_dead_disk() {
    let double = first(&disks(4), &with_replicas(2)).unwrap().rings;
    let mut disks = disks(4);
    retire(&mut disks.members[0]);
    let plan = next(&double, &disks, &with_replicas(3));
    assert_eq!((loads(&plan).len(), replicas(&plan)), (3, 2));
}

#[test]
fn only_a_store_that_began_without_a_count_keeps_a_replica_for_each_pod_up_to_three() {
    let unset = Rules { replicas: None, ..rules() };
    for (pods, expected) in [(1, 1), (2, 2), (3, 3), (5, 3)] {
        assert_eq!(replicas(&first(&disks(pods), &unset).unwrap()), expected);
        for (rules, expected) in [(&unset, expected), (&with_replicas(1), 1)] {
            let small = first(&disks(1), rules).unwrap();
            assert_eq!(replicas(&converge_with(small.rings, &disks(pods), &unset, &small.history)), expected);
        }
    }
}

#[test]
fn what_the_go_operator_ignored_is_no_order_until_it_changes() {
    // Rings of two replicas, in which the pods weigh 10, 10, 30 and 0 and are on other Nodes than today.
    let mut then = disks(4);
    resize(&mut then.members[2], "30G");
    then.members[3].disk.is_leaving = true;
    let rings = converge(first(&disks(4), &with_replicas(2)).unwrap().rings, &then, &with_replicas(2)).rings;
    let mut disks = disks(4);
    run_on(&mut disks.members[0], "elsewhere");
    let history = taken_over(&rings, &disks, &rules());
    assert_eq!(converge_with(rings.clone(), &disks, &rules(), &history).rings, rings);

    let weights = |plan: &Plan| plan.rings[2].devices().map(|device| device.weight).collect::<Vec<_>>();
    resize(&mut disks.members[2], "20G");
    let resized = converge_with(rings.clone(), &disks, &rules(), &history);
    assert_eq!((weights(&resized), replicas(&resized)), (vec![10.0, 10.0, 60.0, 0.0], 2));

    let following = |rules: &Rules| History {
        takeover: history.takeover.clone().map(|it| it.follow(rules)),
        ..History::default()
    };
    let ordered = Rules { follows_spec: true, ..rules() };
    let followed = converge_with(rings.clone(), &disks, &ordered, &following(&ordered));
    assert_eq!((weights(&followed), replicas(&followed)), (vec![10.0, 10.0, 20.0, 10.0], 3));
    assert_eq!(
        replicas(&converge_with(rings, &disks, &rules(), &following(&with_replicas(2)))),
        3,
        "set back, and up"
    );
}

#[test]
fn an_only_replica_stays_on_its_source_until_that_has_copied_it() {
    let rules = with_replicas(1);
    let copying = next(&first(&disks(1), &rules).unwrap().rings, &disks(2), &rules);
    assert_eq!(loads(&copying), [64, 32]);
    let too_early = Health::Reported(Report { clean_pass: Some(clean_pass(Some(60))), ..settled() });
    for (ordinal, health, seconds, expected) in [
        (0, Health::Reported(settled()), 0, [32, 32]),
        (0, failing(), 0, [64, 32]),
        (0, too_early, 0, [64, 32]),
        (0, Health::Running, 0, [64, 32]),
        (0, Health::Running, 3600, [32, 32]),
        (1, Health::Behind(settled()), 0, [64, 32]),
        (1, failing(), 0, [32, 32]),
    ] {
        let mut disks = disks(2);
        disks.members[ordinal].health = health;
        assert_eq!(
            loads(&next(&copying.rings, &disks, &Rules { now: NOW + seconds, ..rules.clone() })),
            expected
        );
    }
}

#[test]
fn a_copy_to_a_disk_that_dies_leaves_the_data_where_it_was() {
    let rules = with_replicas(1);
    let before = first(&disks(2), &rules).unwrap().rings;
    let mut disks = disks(3);
    let copying = next(&before, &disks, &rules).rings;
    retire(&mut disks.members[2]);
    disks.members[0].health = failing();
    assert_eq!(next(&copying, &disks, &rules).rings[2].placement(), before[2].placement());
}

#[test]
fn redundancy_is_judged_by_what_the_disks_report() {
    type Change = fn(&mut Disks);
    let unwritable: Change = |disks| {
        disks.members[1].health = Health::Reported(Report { write_error: "I/O error".into(), ..settled() });
    };
    let just_back: Change = |disks| {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-12T13:46:30Z"});
        disks.members[1].disk.pod.as_mut().unwrap().status =
            from_value(json!({"conditions": [ready]})).unwrap();
    };
    let cases: [(Change, Option<bool>, &str); 9] = [
        (just_back, Some(false), "Replicating"),
        (|_| {}, Some(true), "Replicated"),
        (|disks| disks.members[0].health = failing(), Some(false), "Replicating"),
        (|disks| disks.members[0].health = Health::Behind(settled()), Some(false), "Replicating"),
        (|disks| disks.members[2].health = down(), Some(false), "DiskDown"),
        (unwritable, Some(false), "DiskDown"),
        (|disks| disks.members.iter_mut().for_each(|it| run_on(it, "one")), Some(false), "SingleNode"),
        (|disks| run_on(&mut disks.members[0], "node-1"), Some(true), "Replicated"),
        (|disks| disks.members[0].health = Health::Running, None, "NotReported"),
    ];
    for (change, holds, reason) in cases {
        let mut disks = disks(3);
        change(&mut disks);
        let found = Redundancy::judge(&built(3), &disks, false, NOW);
        assert_eq!((found.holds, found.reason), (holds, reason));
    }
    assert_eq!(
        Redundancy::judge(&built(3), &disks(3), true, NOW).holds,
        Some(false),
        "of rings that are just published"
    );
}
