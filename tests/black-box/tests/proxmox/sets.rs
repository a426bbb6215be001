//! VirtualMachineSets.

use anyhow::Result;
use harness::{Program, eventually};
use proxmox_sim::Version;
use serde_json::json;

use crate::world::{BOTH_RELEASES, SET, VM, World, assert_says, kubemox_status};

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
