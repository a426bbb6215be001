use proxmox_sim::{Attachment, StorageKind, TaskKind, Version};

use crate::client::{Client, PUT_VM, column, eventually};

const ADD: &str = "POST /cluster/ha/resources";
const EDIT: &str = "PUT /cluster/ha/resources/vm:100";
const RULE: &str = "POST /cluster/ha/rules";

/// Three nodes, with the VMs 100 and up on shared storage, one to a node and started by the HA manager.
async fn cluster(version: Version, count: u32) -> Client {
    let client = Client::of(version);
    client.pve.add_node("pve3");
    client.pve.add_storage("nas", StorageKind::Nfs);
    for index in 0..count {
        let (vmid, node) = ((100 + index).to_string(), format!("pve{}", index + 1));
        let vm = [("vmid", vmid.as_str()), ("name", "web"), ("scsi0", "nas:1")];
        assert_eq!(client.run(&format!("POST /nodes/{node}/qemu"), &vm).await, "OK");
        client.data(ADD, &[("sid", &vmid)]).await;
        runs_on(&client, 100 + index, &node).await;
    }
    client
}

async fn runs_on(client: &Client, vmid: u32, node: &str) {
    eventually(async || client.pve.guest(vmid).filter(|guest| guest.running() && guest.node == node)).await;
    reaches(client, vmid, "started").await;
}

async fn reaches(client: &Client, vmid: u32, state: &str) {
    eventually(async || client.pve.ha_state(vmid).filter(|own| *own == state)).await;
}

#[tokio::test]
async fn power_and_migration_go_through_the_manager() {
    let client = cluster(Version::V9_1, 1).await;
    let pve = &client.pve;
    assert_eq!(
        client.refusal(ADD, &[("sid", "vm:100")]).await,
        "500 create resource failed: resource ID 'vm:100' already defined"
    );
    let watch = pve.watch_running("web");
    let migrate = [("target", "pve2"), ("online", "1")];
    pve.fail_next_task(TaskKind::Migrate, "migration aborted");
    assert_eq!(client.run("POST /nodes/pve1/qemu/100/migrate", &migrate).await, "OK");
    eventually(async || {
        pve.tasks().pop().filter(|it| it.exit_status.as_deref() == Some("migration aborted"))
    })
    .await;
    runs_on(&client, 100, "pve1").await;
    client.run("POST /nodes/pve1/qemu/100/migrate", &migrate).await;
    runs_on(&client, 100, "pve2").await;
    assert_eq!(pve.fewest_running(watch), 1);

    pve.set_ignores_shutdown(100, true);
    assert_eq!(client.run("POST /nodes/pve2/qemu/100/status/shutdown", &[]).await, "OK");
    reaches(&client, 100, "stopped").await;
    assert_eq!((pve.guest(100).unwrap().power_cuts, pve.fewest_running(watch)), (1, 0));
    assert_eq!(client.data("GET /cluster/ha/resources/100", &[]).await["state"], "stopped");
    client.data(EDIT, &[("state", "ignored")]).await;
    assert!(client.refusal("DELETE /nodes/pve2/qemu/100", &[]).await.contains("purge parameter not set"));
    assert_eq!(client.run("DELETE /nodes/pve2/qemu/100", &[("purge", "1")]).await, "OK");
    assert!(pve.ha_resources().is_empty());
    pve.assert_requests_conform();
}

#[tokio::test]
async fn a_group_steers_recovery_and_takes_its_guest_back() {
    let client = cluster(Version::V8_4, 1).await;
    client.data("POST /cluster/ha/groups", &[("group", "web"), ("nodes", "pve1:2,pve3:1")]).await;
    client.data(EDIT, &[("group", "web")]).await;
    client.pve.kill_node("pve1");
    runs_on(&client, 100, "pve3").await;
    client.pve.set_node_online("pve1", true);
    runs_on(&client, 100, "pve1").await;
    assert!(client.refusal("DELETE /cluster/ha/groups/web", &[]).await.ends_with("used by service 'vm:100'"));
    assert_eq!(client.pve.guest(100).unwrap().boots.len(), 2);
    client.pve.assert_requests_conform();
    assert_eq!(client.call("GET /cluster/ha/rules", &[]).await.status, 501);
}

#[tokio::test]
async fn a_rule_that_keeps_guests_apart_blocks_migration_and_recovery() {
    let client = cluster(Version::V9_1, 3).await;
    assert!(client.refusal("GET /cluster/ha/groups", &[]).await.ends_with("migrated to rules"));
    let rule = |resources| {
        [("rule", "apart"), ("type", "resource-affinity"), ("affinity", "negative"), ("resources", resources)]
    };
    assert!(client.refusal(RULE, &rule("vm:100")).await.ends_with("Rule 'apart' is invalid."));
    assert!(client.refusal(RULE, &rule("vm:100,vm:7000")).await.ends_with("unmanaged resource(s) vm:7000."));
    client.data(RULE, &rule("vm:102,vm:101,vm:100")).await;
    let status =
        client.run("POST /nodes/pve1/qemu/100/migrate", &[("target", "pve2"), ("online", "1")]).await;
    assert_eq!(status, "command 'ha-manager migrate vm:100 pve2' failed: exit code 2");

    client.pve.kill_node("pve3");
    reaches(&client, 102, "recovery").await;
    let status = client.data("GET /cluster/ha/status/current", &[]).await;
    assert!(column(&status, "status").contains(&"vm:102 (pve3, recovery)".to_owned()));
    client.data("DELETE /cluster/ha/resources/vm:101", &[]).await;
    runs_on(&client, 102, "pve2").await;
    assert_eq!(column(&client.data("GET /cluster/ha/rules", &[]).await, "resources"), ["vm:100,vm:102"]);
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_guest_that_is_recovered_without_its_disk_ends_in_error() {
    let client = cluster(Version::V9_1, 1).await;
    client.data(PUT_VM, &[("scsi1", "local-lvm:1")]).await;
    assert!(column(&client.data("GET /cluster/replication", &[]).await, "guest").is_empty());
    client.pve.attach(100, Attachment::ReplicationJob);
    assert_eq!(column(&client.data("GET /cluster/replication", &[]).await, "guest"), ["100"]);
    client.pve.kill_node("pve1");
    reaches(&client, 100, "error").await;
    assert_eq!(client.pve.guest(100).unwrap().node, "pve2");
    assert!(client.run("POST /nodes/pve2/qemu/100/status/start", &[]).await.ends_with("exit code 255"));
    assert!(
        client.refusal(EDIT, &[("state", "stopped")]).await.ends_with("must be disabled and fixed first")
    );
    client.data(EDIT, &[("state", "disabled")]).await;
    reaches(&client, 100, "stopped").await;
}
