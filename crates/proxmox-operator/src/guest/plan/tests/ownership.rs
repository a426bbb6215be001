//! Guests that are adopted, reconnected or not managed.

use super::*;
use crate::guest::mark::{Mark, Summary};
use crate::policy::Policy;

#[test]
fn an_unmanaged_guest_is_only_finished() {
    let guest = container_guest("stopped", "");
    let wanted = container(template(json!({"cores": 4}))).unwrap();
    for (policy, new, count) in
        [(Policy::EnsureExists, true, 2), (Policy::EnsureExists, false, 0), (Policy::WatchOnly, true, 0)]
    {
        let record = Record { new, ..record(container(json!({}))) };
        assert_eq!(plan(&Wanted { policy, ..wanted.clone() }, &guest, &record).actions.len(), count);
    }
}

#[test]
fn an_adopted_guest_keeps_what_differs_until_the_spec_changes() {
    let wanted = |size, bridge| {
        container(template(json!({"disk": [{"size": size}], "network": [{"bridge": bridge}]}))).unwrap()
    };
    let guest = container_guest("running", "");
    let adoption =
        plan_for(&wanted(50, "a"), Existing { proof: Proof::Adopted, ..seen(&guest) }, &Record::default());
    assert!(adoption.binding.is_none());
    let [Change::Mark { notes, binding }] = &changes(adoption)[..] else { panic!("it is not only marked") };
    assert_eq!(
        json!(binding.record.tolerated),
        json!({"net0": &reconcile_core::digest("bridge=a")[..8], "rootfs": &reconcile_core::digest("50")[..8]})
    );
    // The notes stand in for a record that is lost.
    let marked = with(&guest, &[("description", notes)]);
    for record in [&binding.record, &Record::default()] {
        assert_eq!(summary(plan(&wanted(50, "a"), &marked, record)), (vec![], vec!["AdoptedAsIs"]));
        assert!(matches!(
            changes(plan(&wanted(51, "b"), &marked, record))[..],
            [Configure { .. }, Grow(_, 51)]
        ));
    }
}

#[test]
fn a_guest_that_is_reconnected_gets_the_edits_that_were_made_meanwhile() {
    let earlier = Mark { owner: Owner { cluster: "lost".into(), ..identity().owner }, vmid: 100 };
    let summary = Summary { added: ["net0.tag".into()].into(), ..Summary::of(&record(container(json!({})))) };
    let guest =
        with(&container_guest("running", ""), &[("description", &earlier.written_into("", Some(&summary)))]);
    let wanted = container(template(json!({"disk": [{"size": 9}]}))).unwrap();
    let plan = plan_for(&wanted, Existing { proof: Proof::Adopted, ..seen(&guest) }, &Record::default());
    let untagged = set(&[("net0", &format!("name=eth0,bridge=vmbr0,hwaddr={MAC}"))]);
    assert_eq!(changes(plan)[1..], [untagged, vec![Grow("rootfs".into(), 9)]].concat());
}
