//! The plan, the rollout and the outcome, from what a pass would have read.

use k8s_openapi::api::core::v1::Service;
use serde_json::{Value, from_value, json};
use swift_ring::{Device, Goal};

use super::claims::{Edit, HASH_VALUES, IGNORED_REQUEST};
use super::inputs::Inputs;
use super::observe::{Instance, Observed, Scripts};
use super::peers::Peers;
use super::plan::Plan;
use super::refusal::REJOIN;
use super::rollout::{self, Rollout, Step, TEMPLATE};
use super::shape::Shape;
use super::validate::Storage;
use super::{health, report};
use crate::api::SwiftStorage;
use crate::inputs::{Cache, Rings, SwiftConf};
use crate::reporter::{CleanPass, Report};

const NOW: i64 = 1_000_000;
const OUTSIDE: &str = "outside.example";

pub fn storage(spec: Value) -> Storage {
    let mut object = SwiftStorage::new("s", from_value(json!({})).unwrap());
    object.metadata.namespace = Some("ns".into());
    Storage { spec: from_value(spec).unwrap(), ..Storage::check(&object).unwrap() }
}

fn instance(ordinal: i32) -> Instance {
    let size = json!({"storage": "10Gi"});
    let claim = json!({"metadata": {"name": format!("swift-s-{ordinal}"), "annotations": {HASH_VALUES: "digest"}},
        "spec": {"resources": {"requests": size}}, "status": {"capacity": size}});
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": "1970-01-12T13:45:00Z"});
    let pod = json!({"metadata": {"annotations": {TEMPLATE: "old"}},
        "spec": {"containers": [], "volumes": [{"name": "peers"}]}, "status": {"conditions": [ready]}});
    let clean_pass = Some(CleanPass { after_rings: Some(500), age: 40 });
    Instance {
        ordinal,
        claim: from_value(claim).unwrap(),
        pod: from_value(pod).unwrap(),
        report: Ok(Report { clean_pass, used: 100, free: 900, ..Report::default() }),
        is_open: false,
    }
}

/// Three pods of ours, which have been ready for 100 seconds. The rings have these hosts.
fn observed(storage: &Storage, hosts: &[&str]) -> Observed {
    let device =
        |host: &&str| Device { host: host.to_string(), name: "pv".into(), weight: 1.0, ..Device::default() };
    let devices: Vec<_> = hosts.iter().map(device).collect();
    let template = json!({"metadata": {"annotations": crate::pod::own_mark()},
        "spec": {"containers": [], "volumes": [{"name": "peers"}]}});
    let spec = json!({"replicas": 3, "selector": {}, "podManagementPolicy": "Parallel", "template": template,
        "volumeClaimTemplates": [{"metadata": {"name": "swift"}}]});
    let status = json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": 3});
    Observed {
        shape: Shape::of_live(storage, &from_value(spec.clone()).unwrap(), &devices).unwrap(),
        workload: from_value(json!({"spec": spec, "status": status})).unwrap(),
        config: None,
        policy: None,
        instances: (0..3).map(instance).collect(),
        inputs: Inputs {
            rings: Rings {
                missing: None,
                only_archived: false,
                devices: Some(devices),
                files: Default::default(),
            },
            would_lose_rings: false,
            swift_conf: SwiftConf { name: "swift-conf".into(), missing: None, digest: Some("digest".into()) },
            cache: Cache::default(),
            certificates: Vec::new(),
        },
        scripts: Scripts::NotMounted,
        swift_rings: Vec::new(),
        now: NOW,
    }
}

fn healthy() -> (Storage, Observed) {
    let storage = storage(json!({"replicas": 3}));
    let seen = observed(&storage, &["s-0.s", "s-1.s", "s-2.s"]);
    (storage, seen)
}

fn annotate_claim(instance: &mut Instance, key: &str, value: Option<&str>) {
    let annotations = instance.claim.as_mut().unwrap().metadata.annotations.get_or_insert_default();
    annotations.remove(key);
    annotations.extend(value.map(|value| (key.to_owned(), value.to_owned())));
}

fn refuse(instance: &mut Instance, code: i32) {
    let status = json!({"name": "xattr-restore", "image": "", "imageID": "", "ready": false, "restartCount": 1,
        "state": {"running": {}}, "lastState": {"terminated": {"exitCode": code, "message": "has its cause\n"}}});
    instance.pod.as_mut().unwrap().status = from_value(json!({"initContainerStatuses": [status]})).unwrap();
}

fn report_of(instance: &mut Instance) -> &mut Report {
    instance.report.as_mut().unwrap()
}

fn outcome(storage: &Storage, seen: &Observed) -> reconcile_core::Outcome {
    let plan = Plan::new(storage, seen).unwrap();
    report::outcome(seen, &plan, &Rollout::default(), seen.workload.as_ref().unwrap())
}

#[test]
fn pods_go_when_they_hold_nothing_or_all_stop() {
    let all = ["s-0.s", "s-1.s", "s-2.s"];
    for (replicas, hosts, is_empty, expected) in [
        (3, &all[..], true, (3, 3, None)),
        (2, &all, true, (3, 3, Some("ScaleInRefused"))),
        (1, &all[..2], true, (2, 2, Some("ScaleInRefused"))),
        (2, &all[..2], true, (2, 2, None)),
        (2, &all[..2], false, (3, 3, Some("ScaleInRefused"))),
        (0, &all, false, (0, 3, None)),
        (0, &["s-2.s", OUTSIDE], false, (3, 3, Some("ScaleInRefused"))),
        (0, &[OUTSIDE], true, (0, 0, None)),
    ] {
        let storage = storage(json!({"replicas": replicas}));
        let mut seen = observed(&storage, hosts);
        seen.instances.iter_mut().for_each(|instance| report_of(instance).empty = is_empty);
        let plan = Plan::new(&storage, &seen).unwrap();
        let found = (plan.pods, plan.instances.len(), plan.surplus.map(|outcome| outcome.reason()));
        assert_eq!(found, expected, "{replicas} of {hosts:?}");
    }
}

#[test]
fn a_working_pod_is_replaced_only_while_the_others_are_up_and_have_replicated() {
    let down = |pod: &str| format!("pod {pod} is ready, so that two are never down at once");
    let lagging = |pod: &str| format!("pod {pod} has replicated without a failure");
    // o: old. n: new. -: down. l: old, and last replicated before all were up. r: retired and down.
    for (pods, expected) in [
        ("ooo", Step::Replace(2)),
        ("oon", Step::Replace(1)),
        ("nnn", Step::All),
        ("---", Step::All),
        ("-nn", Step::All),
        ("o--", Step::AwaitLater(0)),
        ("-oo", Step::Hold(2, down("s-0"))),
        ("o-o", Step::Hold(2, down("s-1"))),
        ("lon", Step::Hold(1, lagging("s-0"))),
        ("roo", Step::Replace(2)),
    ] {
        let (storage, mut seen) = healthy();
        for (instance, state) in seen.instances.iter_mut().zip(pods.chars()) {
            let pod = instance.pod.as_mut().unwrap();
            match state {
                'n' => pod.metadata.annotations = Some([(TEMPLATE.into(), "new".into())].into()),
                '-' | 'r' => pod.status = None,
                'l' => report_of(instance).clean_pass = Some(CleanPass { after_rings: Some(500), age: 101 }),
                _ => {}
            }
            annotate_claim(instance, super::RETIRED, (state == 'r').then_some("true"));
        }
        assert_eq!(
            rollout::next_step(&seen, &Plan::new(&storage, &seen).unwrap(), "new"),
            expected,
            "{pods}"
        );
    }
}

#[test]
fn a_held_change_is_not_begun_unless_it_is_forced() {
    for (forces_rollout, partition) in [(false, None), (true, Some(0))] {
        let (storage, mut seen) = healthy();
        seen.instances[0].pod = None;
        let storage = Storage { forces_rollout, ..storage };
        let rollout =
            Rollout::new(&storage, &seen, &Plan::new(&storage, &seen).unwrap(), &Service::default());
        let strategy = rollout.children.and_then(|it| it.workload.spec?.update_strategy?.rolling_update);
        assert_eq!(
            (strategy.and_then(|it| it.partition), rollout.held.is_none()),
            (partition, forces_rollout)
        );
    }
}

#[test]
fn claims_are_marked_and_expanded() {
    type Change = fn(&mut Observed);
    let inherit: Change =
        |seen| seen.workload.as_mut().unwrap().spec.as_mut().unwrap().template.metadata = None;
    let cases: [(&str, Change, Option<Edit>); 9] = [
        ("10Gi", |_| {}, None),
        ("20Gi", |_| {}, Some(Edit::Expand("20Gi".into()))),
        ("20Gi", inherit, Some(Edit::NoteIgnoredRequest("20Gi".into()))),
        ("20Gi", |seen| annotate_claim(&mut seen.instances[0], IGNORED_REQUEST, Some("20Gi")), None),
        (
            "30Gi",
            |seen| annotate_claim(&mut seen.instances[0], IGNORED_REQUEST, Some("20Gi")),
            Some(Edit::Expand("30Gi".into())),
        ),
        ("10Gi", |seen| annotate_claim(&mut seen.instances[0], REJOIN, Some("true")), Some(Edit::EndRejoin)),
        (
            "10Gi",
            |seen| annotate_claim(&mut seen.instances[0], HASH_VALUES, None),
            Some(Edit::NoteHashValues("digest".into())),
        ),
        (
            "10Gi",
            |seen| {
                annotate_claim(&mut seen.instances[0], HASH_VALUES, None);
                seen.instances[0].pod = None;
            },
            None,
        ),
        (
            "10Gi",
            |seen| {
                annotate_claim(&mut seen.instances[0], HASH_VALUES, None);
                refuse(&mut seen.instances[1], 96);
            },
            None,
        ),
    ];
    for (row, (size, change, expected)) in cases.into_iter().enumerate() {
        let (_, mut seen) = healthy();
        change(&mut seen);
        let storage = storage(json!({"replicas": 3, "storageRequest": size}));
        assert_eq!(super::claims::edits(&storage, &seen, &seen.instances[0]).pop(), expected, "row {row}");
    }
}

#[test]
fn only_disks_without_the_login_are_admitted_by_address() {
    let (storage, mut seen) = healthy();
    assert_eq!(Peers::new(&seen), Peers::default());
    assert_eq!(health::rsync(&seen).holds, Some(true));

    seen.instances[0].pod.as_mut().unwrap().spec.as_mut().unwrap().volumes = None;
    assert_eq!(Peers::new(&seen).without_login, ["s-0.s", "s-1.s", "s-2.s"]);
    assert_eq!(health::rsync(&seen).holds, Some(false));

    let mut seen = observed(&storage, &["s-0.s", OUTSIDE]);
    let devices = seen.inputs.rings.devices.as_mut().unwrap();
    devices[1].other.insert("replication_ip".into(), "192.0.2.1".into());
    assert_eq!(Vec::from_iter(Peers::new(&seen).outside), ["192.0.2.1", OUTSIDE]);
}

#[test]
fn a_refused_disk_is_named_with_its_cause_and_its_cure() {
    for (code, reason, cure) in [
        (95, "NoExtendedAttributes", "XFS"),
        (96, "HashValuesDiffer", "kubectl exec s-1 -c xattr-restore -- cat /srv/node/pv/.swift.conf"),
        (97, "PartPowerDiffers", "restore the rings"),
        (98, "DiskOutdated", REJOIN),
        (99, "DiskOutdated", REJOIN),
    ] {
        let (storage, mut seen) = healthy();
        refuse(&mut seen.instances[1], code);
        let outcome = outcome(&storage, &seen);
        let message = outcome.to_string();
        assert_eq!(outcome.reason(), reason);
        assert!(message.contains("claim swift-s-1 has its cause") && message.contains(cure), "{message}");
    }
}

#[test]
fn an_outdated_disk_is_given_up_only_where_the_others_have_its_data() {
    for (replicas, held, may_delete) in [(3, 2, true), (2, 1, true), (2, 2, false), (1, 1, false)] {
        let (storage, mut seen) = healthy();
        let devices = seen.inputs.rings.devices.clone().unwrap();
        let goal = Goal { devices, replicas, rest_seconds: 0, now: 0, may_move: true };
        let ring = swift_ring::build(4, &goal).unwrap().to_bytes();
        seen.inputs.rings.files.bare =
            swift_ring::FILES.map(|(name, _)| (name.to_owned(), ring.clone())).into();
        seen.instances.iter_mut().take(held).for_each(|instance| refuse(instance, 98));
        let message = outcome(&storage, &seen).to_string();
        assert_eq!(message.contains("delete the claim"), may_delete, "{held} of {replicas}: {message}");
    }
}

#[test]
fn ready_pods_are_not_enough_without_writable_disks() {
    for (error, free, expected) in
        [("", 900, "Ready"), ("Read-only file system", 900, "DiskUnwritable"), ("", 0, "DiskUnwritable")]
    {
        let (storage, mut seen) = healthy();
        report_of(&mut seen.instances[2]).write_error = error.to_owned();
        report_of(&mut seen.instances[2]).free = free;
        assert_eq!(outcome(&storage, &seen).reason(), expected);
    }
}

#[test]
fn a_closed_port_proves_the_policy_only_where_the_reporter_answers() {
    for (is_open, answers, expected) in [
        (true, true, Some(false)),
        (true, false, Some(false)),
        (false, true, Some(true)),
        (false, false, None),
    ] {
        let (storage, mut seen) = healthy();
        seen.instances[1].is_open = is_open;
        seen.instances.iter_mut().filter(|_| !answers).for_each(|it| it.report = Err("is silent".into()));
        assert_eq!(health::network_policy(&storage, &seen).holds, expected);
    }
}
