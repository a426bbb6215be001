//! Creating, starting, upgrading and destroying a guest.

use super::*;
use crate::api::Image;
use crate::guest::observation::Remains;
use crate::policy::Policy;
use crate::pve::Shutdown;

fn image(reference: &str) -> Image {
    Image { reference: reference.into(), storage: "local".into() }
}

fn with_image(reference: &str, protected: bool) -> Wanted {
    let template = json!({"name": null, "image": image(reference), "disk": [{"storage": "lvm", "size": 8}]});
    container(json!({"deletionProtection": protected, "template": template})).unwrap()
}

#[test]
fn power_follows_the_spec_and_the_record() {
    let old = record(container(json!({})));
    let new = Record { new: true, ..old.clone() };
    let rebooting = Record { rebooting: true, ..old.clone() };
    let written = Record { written: ["features".into()].into(), ..old.clone() };
    let timed_out = Record { shutdown_timed_out: Some(0), ..written.clone() };
    let manual = json!({"enableAutoStart": false});
    let shutdown = |timeout_seconds, force| Shutdown { timeout_seconds, force };
    for (patch, status, record, expected) in [
        (json!({}), "stopped", &old, Some(Start)),
        (manual.clone(), "stopped", &old, None),
        (manual.clone(), "stopped", &new, Some(Start)),
        (manual, "stopped", &rebooting, Some(Start)),
        (json!({"enableAutoStart": false, "powerState": "Running"}), "stopped", &old, Some(Start)),
        (json!({"powerState": "Stopped"}), "stopped", &new, None),
        (json!({"powerState": "Stopped"}), "running", &written, Some(Stop(shutdown(600, true)))),
        (json!({}), "running", &old, None),
        (json!({}), "running", &written, Some(Reboot(shutdown(600, false)))),
        (json!({"shutdownTimeoutSeconds": 5}), "running", &written, Some(Reboot(shutdown(5, false)))),
        (json!({}), "running", &timed_out, None),
        (json!({"rebootPolicy": "Force"}), "running", &timed_out, Some(Reboot(shutdown(600, true)))),
        (json!({"rebootPolicy": "Manual"}), "running", &written, None),
    ] {
        let guest = with(&container_guest(status, ""), &[("startup", "order=2,down=600")]);
        let seen = Existing { pending: vec!["features".into()], ..seen(&guest) };
        assert_eq!(
            changes(plan_for(&container(patch.clone()).unwrap(), seen, record)).pop(),
            expected,
            "{patch}"
        );
    }
}

#[test]
fn the_ha_manager_is_never_asked_for_a_reboot() {
    let power = serde_json::from_value(json!({"status": "running", "ha": {"managed": 1}})).unwrap();
    let container_guest = Guest { power, ..container_guest("", "") };
    let vm_guest = Guest { power: container_guest.power.clone(), ..vm_guest() };
    for (wanted, guest, expected) in [
        (vm(json!({})), vm_guest, vec![RebootOutsideHa(60)]),
        (container(json!({})), container_guest, vec![]),
    ] {
        let record = Record { written: ["cores".into()].into(), ..record(wanted.clone()) };
        let plan =
            plan_for(&wanted.unwrap(), Existing { pending: vec!["cores".into()], ..seen(&guest) }, &record);
        assert!(plan.reboot_pending.is_some());
        assert_eq!(changes(plan), expected);
    }
}

#[test]
fn only_an_unprotected_guest_of_a_known_image_is_upgraded() {
    let guest = container_guest("running", "img-app-1");
    let decide = |wanted: Wanted, guest: &Guest, reported: Option<&str>| {
        let seen = Existing { reported_image: reported.map(image), ..seen(guest) };
        let plan = plan_for(&wanted, seen, &record(container(json!({}))));
        let actions = plan.actions.iter().map(Action::to_string).collect::<Vec<_>>().join("; ");
        (actions, plan.differences.first().map(|(reason, _)| *reason))
    };
    let refused = (String::new(), Some("ImageNotApplied"));
    assert_eq!(decide(with_image("app:1", false), &guest, Some("app:1")), (String::new(), None));
    let helper = "create container upgrade-of-100 from app:2 on node n1".to_owned();
    assert_eq!(decide(with_image("app:2", false), &guest, Some("app:1")), (helper, None));
    assert_eq!(decide(with_image("app:2", true), &guest, Some("app:1")), refused);
    assert_eq!(decide(with_image("app:2", false), &guest, None), refused);
    for obstacle in [("protection", "1"), ("lxc.idmap", "u 0 1000 1"), ("rootfs", "/srv/root")] {
        assert_eq!(decide(with_image("app:2", false), &with(&guest, &[obstacle]), Some("app:1")), refused);
    }
    let unmanaged = Wanted { policy: Policy::EnsureExists, ..with_image("app:2", false) };
    assert_eq!(decide(unmanaged, &guest, Some("app:1")), (String::new(), Some("NotManaged")));
}

#[test]
fn a_guest_that_has_vanished_is_waited_for_unless_it_was_never_finished() {
    let wanted = Wanted { recreate_after: Duration::from_secs(300), ..with_image("app:1", false) };
    for (new, missing_since, awaited_since) in [
        (false, None, Some(1000)),
        (false, Some(701), Some(701)),
        (false, Some(700), None),
        (false, Some(5000), Some(1000)),
        (true, None, None),
    ] {
        let mut site = Site { supports_images: true, now: 1000, ..Site::default() };
        site.cluster.nodes = serde_json::from_value(json!([{"node": "n1"}])).unwrap();
        let record = Record { new, missing_since, ..Record::default() };
        let plan =
            crate::guest::plan::plan(&wanted, &identity(), &Observed::Missing(Box::new(site)), record, None);
        assert_eq!(plan.awaited.map(|awaited| awaited.since), awaited_since);
        assert_eq!(plan.actions.len(), if awaited_since.is_some() { 0 } else { 2 });
    }
}

#[test]
fn a_guest_that_will_not_be_destroyed_is_not_stopped() {
    let plain = with(&vm_guest(), &[("startup", "down=600")]);
    let stop = Stop(Shutdown { timeout_seconds: 600, force: true });
    for (guest, may_destroy, expected, reason) in [
        (plain.clone(), true, vec![stop, Destroy], "Deleted"),
        (plain.clone(), false, vec![], "Forbidden"),
        (with(&plain, &[("protection", "1")]), true, vec![], "GuestProtected"),
    ] {
        let plan = deletion(
            &identity(),
            &Remains::Guest { guest: Box::new(guest), leftovers: Box::default(), may_destroy },
            None,
        );
        assert_eq!((plan.outcome.reason(), changes(plan)), (reason, expected));
    }
}

#[test]
fn the_applied_image_is_read_from_status_and_tags() {
    for (tags, reported, adopting, expected) in [
        ("prod;img-app-2", None, false, Some("app:2")),
        ("", None, true, Some("app:2")),
        ("", None, false, None),
        ("prod", None, true, None),
        ("img-app-1", Some("app:1"), true, Some("app:1")),
        ("img-app-2", Some("app:1"), true, Some("app:2")),
    ] {
        let applied = binding::applied_image(
            &with_image("app:2", false),
            &container_guest("running", tags),
            reported.map(image),
            adopting,
        );
        assert_eq!(applied, expected.map(image), "{tags} {reported:?}");
    }
}
