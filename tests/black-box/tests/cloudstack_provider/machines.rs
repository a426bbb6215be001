//! A machine's VM, from its deploy to its destruction.

use std::io::Read;

use anyhow::Result;
use cloudstack_sim::{Outage, Role, VmState, seed};
use harness::{condition, eventually};
use serde_json::json;

use crate::world::*;

const DEPLOY: &str = "deployVirtualMachine";

#[tokio::test]
async fn a_vm_gets_all_that_its_spec_says_and_takes_only_its_own_disk_along() -> Result<()> {
    let mut spec = on_shared_network();
    spec["syncWithACS"] = json!(true);
    let (mut world, _operator) = World::provisioned(spec).await?;
    world.add_network("storage")?;
    world.before = world.cloud.inventory();
    let spec = json!({
        "offering": {"name": "custom"},
        "details": {"cpuNumber": "4", "cpuSpeed": "1000", "memory": "4096"},
        "diskOffering": {"name": "custom", "customSizeInGB": 7},
        "sshKey": seed::KEY_PAIR,
        "affinity": "Anti",
        "networks": [{"name": seed::NETWORK_NAME}, {"name": "storage", "ip": "10.1.1.77"}],
    });
    let vm = world.run_machine("web", spec.clone()).await?;

    let mut user_data = String::new();
    flate2::read::GzDecoder::new(&vm.user_data[..]).read_to_string(&mut user_data)?;
    assert_eq!(user_data, "#cloud-config\nhostname: web\n");
    assert_eq!((vm.details["memory"].as_str(), vm.affinity_group_ids.len()), ("4096", 1));
    assert_eq!(world.cloud.requests_for(DEPLOY)[0].param("size"), Some("7"));
    let object = world.ns.wait_condition(MACHINE, "web", "CKSSynced", "True", "Synced").await?;
    assert_eq!(object["spec"]["providerID"], format!("cloudstack:///{}", vm.id));
    assert_eq!(object["status"]["addresses"][1], json!({"type": "InternalIP", "address": "10.1.1.77"}));
    assert_eq!(object["status"]["initialization"]["provisioned"], true);
    assert!(world.cloud.entries()[0].member(&vm.id).is_some());

    let mut template = spec;
    template["template"] = json!({"name": "ubuntu-arm"});
    world.apply("CloudStackMachineTemplate", "workers", json!({"template": {"spec": template}})).await?;
    let status = world.ns.wait_ready("CloudStackMachineTemplate", "workers").await?["status"].take();
    assert_eq!(status["capacity"], json!({"cpu": "4", "memory": "4096Mi"}));
    assert_eq!(status["nodeInfo"]["architecture"], "arm64");

    world.cloud.attach_volume(&vm.id, "pvc");
    // CloudStack has detached both disks by the time it fails.
    world.cloud.fail_next_job("destroyVirtualMachine", 530, "Failed to expunge vm");
    world.delete_all().await?;
    // CloudStack gave the user's network a source NAT address when the VM started.
    assert_eq!(world.made(), ["address 203.0.113.10", "volume pvc of nobody"]);
    assert!(world.cloud.entries().is_empty());
    Ok(())
}

#[tokio::test]
async fn status_follows_the_vm_and_machines_at_rest_cost_one_list() -> Result<()> {
    let (world, operator) = World::provisioned(on_shared_network()).await?;
    let vm = world.run_machine("one", json!({})).await?;
    world.run_machine("two", json!({"uncompressedUserData": true})).await?;
    assert!(world.vm("two")?.user_data.starts_with(b"#cloud-config"));

    world.cloud.set_vm_state(&vm.id, VmState::Stopped);
    assert!(world.not_ready(MACHINE, "one", "VMNotRunning").await?.contains("Stopped"));
    world.cloud.set_vm_state(&vm.id, VmState::Running);
    world.ns.wait_ready(MACHINE, "one").await?;

    let wait_polls = async |more| {
        let polls = world.count("listVirtualMachines") + more;
        eventually("more polls", async || Ok(world.count("listVirtualMachines") >= polls)).await
    };
    wait_polls(3).await?;
    let (requests, writes) = (world.cloud.requests().len(), operator.writes()?.len());
    wait_polls(3).await?;
    let at_rest = world.cloud.requests().split_off(requests);
    assert!(at_rest.iter().all(|it| it.command == "listVirtualMachines" && it.param("id").is_none()));
    assert_eq!(operator.writes()?.len(), writes);

    world.cloud.start_outage(Outage::Html(502));
    world.ns.wait_event(MACHINE, "one", "CloudStackUnreachable").await?;
    assert_eq!(condition(&world.ns.get(MACHINE, "one").await?, "Ready").unwrap()["status"], "True");
    world.cloud.expunge_vm(&vm.id);
    world.cloud.end_outage();
    world.not_ready(MACHINE, "one", "VMNotFound").await?;
    assert_eq!(world.count(DEPLOY), 2);
    world.finish().await
}

#[tokio::test]
async fn machines_that_are_made_together_share_their_lookups() -> Result<()> {
    let world = World::new().await?;
    let _operator = provider().arg("--cloudstackmachine-concurrency=1").start(&world.ns).await?;
    let mut spec = on_shared_network();
    spec["syncWithACS"] = json!(true);
    world.apply(CLUSTER, INFRA, spec).await?;
    world.ns.wait_condition(CLUSTER, INFRA, "CKSSynced", "True", "Synced").await?;
    let shared = ["listServiceOfferings", "listTemplates", "listKubernetesClusters"];
    let before = shared.map(|command| world.count(command));

    let names: Vec<_> = (0..10).map(|number| format!("web-{number}")).collect();
    for name in &names {
        world.add_machine(name, json!({})).await?;
    }
    for name in &names {
        world.ns.wait_condition(MACHINE, name, "CKSSynced", "True", "Synced").await?;
    }
    assert_eq!(world.cloud.entries()[0].members.len(), names.len());
    for (command, before) in shared.into_iter().zip(before) {
        assert!(world.count(command) - before < names.len(), "{command}");
    }
    Ok(())
}

#[tokio::test]
async fn a_lost_reply_gives_one_vm_and_a_strangers_namesake_stays() -> Result<()> {
    let (mut world, mut operator) = World::provisioned(on_shared_network()).await?;
    let stranger = world.cloud.add_vm(seed::ADMIN_ACCOUNT_ID, "taken");
    world.before = world.cloud.inventory();
    world.add_machine("taken", json!({})).await?;
    assert!(world.not_ready(MACHINE, "taken", "VMConflict").await?.contains(&stranger));
    world.add_machine("forged", json!({"instanceID": stranger})).await?;
    world.not_ready(MACHINE, "forged", "VMConflict").await?;

    world.cloud.drop_next_reply(DEPLOY);
    world.add_machine("web", json!({})).await?;
    eventually("the deploy", async || Ok(world.count(DEPLOY) > 0)).await?;
    operator.restart().await?;
    world.ns.wait_ready(MACHINE, "web").await?;
    assert_eq!(world.count(DEPLOY), 1);
    world.finish().await
}

#[tokio::test]
async fn a_plain_users_project_owns_all_and_a_destroyed_vm_is_waited_for() -> Result<()> {
    let world = World::new().await?;
    let account = world.cloud.add_account(seed::ROOT_DOMAIN_ID, "team", Role::User);
    let project = world.cloud.add_project(seed::ROOT_DOMAIN_ID, "shop", &[&account]);
    world.use_keys(&world.cloud.rotate_keys(&world.cloud.add_user(&account, "alice"))).await?;
    let mut spec = on_network(json!({"name": "shop"}));
    spec["failureDomains"][0]["project"] = json!("shop");
    let _operator = world.provision(spec).await?;
    let vm = world.run_machine("control", json!({"affinity": "pro"})).await?;
    assert_eq!(vm.owner_id(), project);

    // This user may not expunge, and CloudStack keeps a network until it has done that itself.
    world.delete(MACHINE, "control").await?;
    assert_eq!(world.vm("control")?.state, VmState::Destroyed);
    world.ns.delete(CLUSTER, INFRA).await?;
    assert!(
        world.not_ready(NETWORK, "demo-infra-shop", "JobFailed").await?.contains("Failed to delete network")
    );
    world.cloud.expunge_vm(&vm.id);
    world.ns.wait_gone(CLUSTER, INFRA).await?;
    assert_eq!(world.cloud.inventory(), world.before);
    world.cloud.assert_requests_conform();
    Ok(())
}
