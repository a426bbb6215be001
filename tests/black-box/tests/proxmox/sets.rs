//! VirtualMachineSets.

use std::time::Duration;

use anyhow::Result;
use harness::{Program, eventually};
use proxmox_sim::Version;
use serde_json::{Value, json};

use crate::world::{ADOPT, BOTH_RELEASES, SET, VM, World, assert_says, kubemox_status, message};

#[tokio::test]
async fn a_set_scales_and_edits_only_its_own_members() -> Result<()> {
    for version in BOTH_RELEASES {
        let machines = World::with_vms(version).await?;
        let (sets, pve, _operator) = (machines.of(SET), &machines.pve, machines.start_operator().await?);
        let label = async |name, labels| {
            machines.ns.patch(VM, &machines.id(name), json!({"metadata": {"labels": labels}})).await
        };
        let stranger = machines.run("farm-2", json!({"name": "stranger"})).await?;
        label("farm-2", json!({"owner": sets.id("farm")})).await?;

        sets.create("farm", json!({"replicas": 2})).await?;
        let status = &sets.ready("farm", "Available").await?["status"];
        assert_eq!([&status["replicas"], &status["readyReplicas"]], [2, 2]);
        let first = machines.running("farm-0").await?;
        assert_eq!(first.name(), sets.id("farm-0"));
        label("farm-0", json!({"team": "shop"})).await?;

        let target = format!("virtualmachineset/{}", sets.id("farm"));
        sets.ns.cluster().run(Program::KUBECTL, &["scale", &target, "--replicas=3"]).await?;
        assert_says(&sets.not_ready("farm", "ChildConflict").await?, "farm-2");

        sets.edit("farm", json!({"replicas": 1, "template": {"memory": 512}})).await?;
        sets.ready("farm", "Available").await?;
        let edited = machines.running("farm-0").await?;
        assert_eq!((edited.serial, edited.get("memory")), (first.serial, Some("512")));
        assert_eq!(machines.get("farm-0").await?["metadata"]["labels"]["team"], "shop");
        assert!(pve.guests_named(&sets.id("farm-1")).is_empty());

        sets.delete("farm").await?;
        assert_eq!((pve.guest(first.vmid), machines.running("farm-2").await?), (None, stranger));
    }
    Ok(())
}

#[tokio::test]
async fn a_set_takes_its_members_back_after_an_orphan_deletion_and_a_restore() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (sets, pve, mut operator) = (machines.of(SET), &machines.pve, machines.start_operator().await?);
    sets.create("farm", json!({"replicas": 3, "tags": ["old"]})).await?;
    sets.ready("farm", "Available").await?;
    machines.edit("farm-0", json!({"deletionProtection": true})).await?;
    machines.annotate("farm-0", "example.com/note", json!("mine")).await?;
    let guests = pve.guests();

    sets.ns.delete_orphaning(SET, &sets.id("farm")).await?;
    sets.gone("farm").await?;
    sets.create("farm", json!({"replicas": 2, "tags": ["old"]})).await?;
    sets.ready("farm", "Available").await?;
    let warning = sets.ns.wait_event(SET, &sets.id("farm"), "MembersLeft").await?;
    assert_says(warning["message"].as_str().unwrap(), "farm-2");
    sets.ns.replace_object(sets.manifest("farm", json!({"replicas": 3, "tags": ["old"]}))).await?;
    assert_eq!(sets.ready("farm", "Available").await?["status"]["readyReplicas"], 3);
    assert_eq!(pve.guests(), guests);

    operator.kill();
    let backup = sets.ns.backup(&[VM, SET], &format!("test={}", sets.ns.name())).await?;
    sets.ns.erase(&backup).await?;
    let restored = sets.ns.restore(&backup).await?;
    operator.restart().await?;
    for guest in guests.iter().filter(|guest| !guest.is_template()) {
        let name = guest.name();
        let owner = &restored[3]["metadata"]["uid"];
        let is_owned = |it: &Value| it["metadata"]["ownerReferences"][0]["uid"] == *owner;
        sets.ns.wait_for(VM, &name, "the set to take it back", is_owned).await?;
        let adopt = json!({"metadata": {"annotations": {ADOPT: guest.vmid.to_string()}}});
        sets.ns.patch(VM, &name, adopt).await?;
    }
    sets.edit("farm", json!({"tags": null})).await?;
    sets.ready("farm", "Available").await?;
    let first = machines.get("farm-0").await?;
    assert_eq!((&first["spec"]["tags"], &first["spec"]["deletionProtection"]), (&Value::Null, &json!(true)));
    assert_eq!(first["metadata"]["annotations"]["example.com/note"], "mine");
    assert!(pve.guests().iter().map(|it| it.serial).eq(guests.iter().map(|it| it.serial)));
    Ok(())
}

#[tokio::test]
async fn one_member_is_protected_alone() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (sets, _operator) = (machines.of(SET), machines.start_operator().await?);
    sets.create("farm", json!({"replicas": 2})).await?;
    sets.ready("farm", "Available").await?;
    machines.edit("farm-1", json!({"deletionProtection": true})).await?;
    for edit in [json!({"deletionProtection": true}), json!({"deletionProtection": false, "tags": ["new"]})] {
        sets.edit("farm", edit).await?;
        sets.ready("farm", "Available").await?;
    }
    let kept = machines.running("farm-1").await?;
    sets.delete("farm").await?;
    assert_eq!(machines.pve.guest(kept.vmid), Some(kept));
    assert!(machines.pve.guests_named(&sets.id("farm-0")).is_empty());
    Ok(())
}

/// With `FULL_SCALE=true` the set has 1,000 members.
#[tokio::test]
async fn a_change_of_one_member_costs_a_handful_of_requests() -> Result<()> {
    let replicas = if black_box::is_full_scale() { 1000 } else { 40 };
    let machines = World::with_vms(Version::V9_1).await?;
    let sets = machines.of(SET);
    let operator = machines.start_operator().await?;
    // Without a connection the members have nothing to do, and so make no requests of their own.
    sets.create("farm", json!({"replicas": replicas, "connectionRef": {"name": "none"}})).await?;
    let patient = sets.ns.with_timeout(Duration::from_secs(90 + replicas));
    let all_exist = |it: &Value| it["status"]["replicas"] == replicas;
    patient.wait_for(SET, &sets.id("farm"), "all members", all_exist).await?;
    let last = machines.id(&format!("farm-{}", replicas - 1));
    patient.wait_condition(VM, &last, "Ready", "False", "ConnectionNotFound").await?;

    let requests =
        async || anyhow::Ok(operator.metric("rest_client_requests_total", &[]).await?.unwrap_or(0.0));
    // The first rounds may still overlap with the members' creation.
    let mut cheapest = f64::MAX;
    for (mode, reason) in [("Disable", "Disabled"), ("Reconcile", "ConnectionNotFound")].repeat(3) {
        let before = requests().await?;
        machines.annotate("farm-0", "reconcile-core/mode", json!(mode)).await?;
        let shows = |it: &Value| message(it, "Ready").contains(&format!("farm-0 is {reason}"));
        patient.wait_for(SET, &sets.id("farm"), reason, shows).await?;
        cheapest = cheapest.min(requests().await? - before);
    }
    println!("A change of one member of {replicas} cost {cheapest} requests");
    assert!(cheapest <= 12.0, "{cheapest}");
    Ok(())
}

#[tokio::test]
async fn a_takeover_keeps_the_members_and_protection_reaches_them_before_they_go() -> Result<()> {
    let machines = World::with_vms(Version::V9_1).await?;
    let (sets, pve) = (machines.of(SET), &machines.pve);
    let set = sets.inherit(sets.manifest("farm", json!({"replicas": 2})), None, json!({})).await?;
    for name in ["farm-0", "farm-1"] {
        let vmid = pve.add_vm("pve1", &sets.id(name));
        pve.start_guest(vmid);
        let mut member = machines.manifest(name, json!({"name": sets.id(name)}));
        member["metadata"]["labels"]["owner"] = sets.id("farm").into();
        machines.inherit(member, Some(&set), kubemox_status(vmid)).await?;
    }
    let operator = sets.start_restless_operator().await?;
    sets.ready("farm", "Available").await?;
    sets.wait_at_rest(&operator).await?;
    sets.assert_only_marked(2);

    let guests = pve.guests();
    sets.edit("farm", json!({"replicas": 1, "deletionProtection": true})).await?;
    machines.gone("farm-1").await?;
    eventually("one member", async || Ok(sets.get("farm").await?["status"]["replicas"] == 1)).await?;
    sets.delete("farm").await?;
    assert_eq!(pve.guests(), guests);
    Ok(())
}
