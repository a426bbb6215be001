//! Entries and their members.

use cloudstack_sim::{ClusterType, NewEntry, Plugin, Role, VmState, seed};
use serde_json::json;

use crate::client::*;

const VMS: &str = "virtualmachineids";

#[tokio::test]
async fn an_entry_is_created_filled_emptied_and_deleted() {
    let (cloud, admin) = start();
    let [control, worker, outsider] = seed::VM_IDS;
    let accepted = admin.ok(CREATE, &external("a - b", &[("networkid", seed::NETWORK_ID)])).await;
    let id = accepted["id"].as_str().unwrap();
    let created = &admin.job(&accepted).await["jobresult"]["kubernetescluster"];
    assert_eq!((&created["id"], &created["state"]), (&json!(id), &json!("Running")));

    admin.ok(ADD, &[("id", id), (VMS, control), ("iscontrolnode", "true")]).await;
    admin.ok(ADD, &[("id", id), (VMS, &format!("{control},{worker}"))]).await;
    let row = &admin.ok(LIST, &[("id", id)]).await["kubernetescluster"][0];
    assert_eq!((&row["controlnodes"], &row["size"]), (&json!(1), &json!(1)), "adding again keeps the role");
    assert_eq!(row["virtualmachines"][1]["id"], worker);

    let removed = admin.ok(REMOVE, &[("id", id), (VMS, &format!("{outsider},{worker}"))]).await;
    let rows = json!([
        {"id": worker, "success": true},
        {"id": outsider, "success": false, "displaytext": "VM is not part of the cluster"},
    ]);
    assert_eq!(removed, json!({"count": 2, "removevirtualmachinesfromkubernetesclusterresponse": rows}));
    assert_eq!(cloud.entry(id).unwrap().members.len(), 1);

    assert_eq!(admin.run_job(DELETE, &[("id", id)]).await["jobresult"], json!({"success": true}));
    assert!(cloud.entries().is_empty());
    assert!(cloud.vms().iter().all(|vm| vm.state == VmState::Running));
    cloud.assert_requests_conform();
}

#[tokio::test]
async fn names_may_repeat_and_match_whole_in_any_case() {
    let (cloud, admin) = start();
    for name in ["web", "WEB", "web-2"] {
        admin.create(name, &[]).await;
    }
    cloud.add_entry(NewEntry { cluster_type: ClusterType::CloudManaged, ..NewEntry::named("Web") });
    assert_eq!(admin.names(LIST, &[("name", "web")]).await, ["web", "WEB", "Web"]);
    assert_eq!(admin.names(LIST, &[("keyword", "b-")]).await, ["web-2"]);
    assert_eq!(admin.names(LIST, &[("clustertype", "CloudManaged")]).await, ["Web"]);
    admin.fails(LIST, &[("clustertype", "externalmanaged")], 530, "Unable to resolve cluster type").await;
}

#[tokio::test]
async fn a_load_balancer_must_be_an_address() {
    let (cloud, admin) = start();
    let param = "externalloadbalanceripaddress";
    let by_name = [(param, "api.example.com")];
    admin.fails(CREATE, &external("a", &by_name), 530, "Invalid external load balancer IP address").await;
    for address in ["192.0.2.1", "2001:db8::1"] {
        let id = admin.create("a", &[(param, address)]).await;
        assert_eq!(cloud.entry(&id).unwrap().load_balancer_ip.as_deref(), Some(address));
    }
}

#[tokio::test]
async fn some_deletions_destroy_the_members() {
    for (cluster_type, param, fate) in [
        (ClusterType::ExternalManaged, ("cleanup", "false"), VmState::Running),
        (ClusterType::ExternalManaged, ("cleanup", "true"), VmState::Destroyed),
        (ClusterType::ExternalManaged, ("expunge", "TRUE"), VmState::Expunged),
        (ClusterType::CloudManaged, ("cleanup", "false"), VmState::Expunged),
    ] {
        let (cloud, admin) = start();
        let id = cloud.add_entry(NewEntry { cluster_type, ..NewEntry::named("a") });
        cloud.add_member(&id, seed::VM_IDS[0]);
        admin.run_job(DELETE, &[("id", &id), param]).await;
        let states: Vec<VmState> = cloud.vms().iter().map(|vm| vm.state).collect();
        assert_eq!(states, [fate, VmState::Running, VmState::Running], "{cluster_type:?} {param:?}");
    }
}

#[tokio::test]
async fn a_deleted_entry_differs_from_one_that_never_was() {
    let (cloud, admin) = start();
    let id = admin.create("a", &[]).await;
    cloud.delete_entry(&id);
    let vm = (VMS, seed::VM_IDS[0]);

    assert_eq!(admin.ok(LIST, &[("id", &id)]).await, json!({}));
    assert_job_failed(&admin.run_job(DELETE, &[("id", &id)]).await, 530, "Invalid cluster id specified");
    for command in [ADD, REMOVE] {
        admin.fails(command, &[("id", &id), vm], 530, "Invalid Kubernetes cluster ID specified").await;
    }
    for command in [LIST, DELETE, ADD, REMOVE] {
        admin.fails(command, &[("id", UNKNOWN_ID), vm], 431, "entity does not exist").await;
    }
}

#[tokio::test]
async fn an_expunged_member_is_hidden_and_cannot_be_removed() {
    let (cloud, admin) = start();
    let [member, outsider, _] = seed::VM_IDS;
    let id = admin.create("a", &[]).await;
    cloud.add_member(&id, member);
    cloud.expunge_vm(outsider);
    admin.run_job("destroyVirtualMachine", &[("id", member), ("expunge", "true")]).await;

    let row = &admin.ok(LIST, &[]).await["kubernetescluster"][0];
    assert_eq!((&row["virtualmachines"], &row["size"]), (&json!([]), &json!(1)));
    assert_eq!(admin.ok("listVirtualMachines", &[("id", member)]).await, json!({}));
    admin.fails("destroyVirtualMachine", &[("id", member)], 431, "Unable to find UUID for id").await;
    admin.fails(REMOVE, &[("id", &id), (VMS, member)], 530, "is null").await;

    assert_eq!(
        admin.column(REMOVE, &[("id", &id), (VMS, outsider)], "displaytext").await,
        ["VM is already removed"]
    );
    admin.fails(ADD, &[("id", &id), (VMS, outsider)], 530, "Invalid VM ID specified").await;
    admin.fails(ADD, &[("id", &id), (VMS, UNKNOWN_ID)], 431, "Invalid parameter virtualmachineids").await;
}

#[tokio::test]
async fn changes_need_access_to_the_entry_and_the_vm() {
    let (cloud, admin) = start();
    let team = tenant(&cloud, seed::ROOT_DOMAIN_ID, "team", Role::User);
    let (own_vm, own) = (cloud.add_vm(&team.account, "own"), team.client.create("own", &[]).await);
    let foreign = admin.create("foreign", &[]).await;
    let denied = "does not have permission";

    team.client.fails(ADD, &[("id", &foreign), (VMS, &own_vm)], 530, denied).await;
    team.client
        .fails(ADD, &[("id", &own), (VMS, &format!("{own_vm},{}", seed::VM_IDS[0]))], 530, denied)
        .await;
    assert!(cloud.entry(&own).unwrap().members.is_empty());
    assert_job_failed(&team.client.run_job(DELETE, &[("id", &foreign)]).await, 530, denied);
    assert_job_failed(
        &team.client.run_job(DELETE, &[("id", &own), ("expunge", "true")]).await,
        530,
        "Admin only",
    );
    let as_admin = [("account", "admin"), ("domainid", seed::ROOT_DOMAIN_ID)];
    team.client.fails(CREATE, &external("a", &as_admin), 531, denied).await;
    assert_eq!(cloud.entries().len(), 2);
}

#[tokio::test]
async fn the_plugin_can_be_off_in_two_ways() {
    let (cloud, admin) = start();
    let id = admin.create("a", &[]).await;
    let params = external("a", &[]).into_iter().chain([("id", id.as_str()), (VMS, seed::VM_IDS[0])]);
    let params: Vec<_> = params.collect();
    let enabled =
        async || admin.ok("listCapabilities", &[]).await["capability"]["kubernetesserviceenabled"].take();

    cloud.set_plugin(Plugin::SwitchedOff);
    assert_eq!(enabled().await, false);
    for command in [CREATE, LIST, ADD, REMOVE] {
        admin.fails(command, &params, 530, "Kubernetes Service plugin is disabled").await;
    }
    assert_job_failed(&admin.run_job(DELETE, &params).await, 530, "plugin is disabled");

    cloud.set_plugin(Plugin::OffSinceStart);
    assert_eq!(enabled().await, false);
    for command in [CREATE, LIST, ADD, REMOVE, DELETE] {
        admin.fails(command, &params, 401, "unable to verify").await;
    }

    cloud.set_plugin(Plugin::On);
    assert_eq!(enabled().await, true);
    assert_eq!(admin.names(LIST, &[]).await, ["a"]);
}

#[tokio::test]
async fn a_server_before_4_19_has_no_external_entries() {
    let (cloud, admin) = start();
    cloud.set_version("4.18.2.0");
    assert_eq!(admin.ok("listCapabilities", &[]).await["capability"]["cloudstackversion"], "4.18.2.0");
    admin.fails(CREATE, &external("a", &[]), 431, "missing parameter kubernetesversionid").await;
    admin.fails(ADD, &[], 401, "unable to verify").await;

    cloud.set_version("4.19.0.0-SNAPSHOT");
    admin.create("a", &[]).await;
}
