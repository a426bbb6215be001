use proxmox_sim::{GuestKind, StorageKind, TaskKind, USER, Version};
use serde_json::{Value, json};

use crate::client::{Client, GET_VM, PUT_VM, Params, column};

const CLONE: &str = "POST /nodes/pve1/qemu/9001/clone";
const CREATE: &str = "POST /nodes/pve1/qemu";
const DESTROY: &str = "DELETE /nodes/pve1/qemu/100";

async fn power(client: &Client, action: &str, params: Params<'_>) -> String {
    client.run(&format!("POST /nodes/pve1/qemu/100/status/{action}"), params).await
}

#[tokio::test]
async fn a_new_vm_has_only_a_lock_until_its_disks_are_made() {
    let client = Client::new();
    let wanted: Params = &[
        ("vmid", "100"),
        ("name", "db"),
        ("tags", "b;A"),
        ("scsi0", "local-lvm:8"),
        ("net0", "virtio,bridge=vmbr0"),
        ("cdrom", "local:iso/a.iso"),
    ];
    assert_eq!(
        client.run(CREATE, wanted).await,
        "unable to create VM 100 - volume local:iso/a.iso does not exist"
    );
    assert_eq!(client.pve.guest(100), None);

    client.pve.add_file("pve1", "local:iso/a.iso");
    client.pve.hold_tasks(TaskKind::Create);
    let upid = client.data(CREATE, wanted).await;
    assert_eq!(column(&client.data("GET /nodes/pve1/qemu", &[]).await, "name"), ["VM 100"]);
    assert_eq!(
        client.refusal(CREATE, wanted).await,
        "500 unable to create VM 100 - VM 100 already exists on node 'pve1'"
    );
    client.pve.release_tasks(TaskKind::Create);
    assert_eq!(client.task(&upid, "status").await["type"], "qmcreate");
    let config = client.data(GET_VM, &[]).await;
    assert_eq!(
        json!([config["lock"], config["tags"], config["boot"]]),
        json!([null, "b;A", "order=scsi0;ide2;net0"])
    );
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_clone_is_nameless_and_locked_at_first_and_its_source_is_not() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.hold_tasks(TaskKind::Clone);
    let upid =
        client.data(CLONE, &[("newid", "101"), ("name", "a"), ("description", "mine"), ("full", "1")]).await;
    client.data(CLONE, &[("newid", "102")]).await;
    let early = client.pve.guest(101).unwrap();
    assert_eq!((early.name().as_str(), early.get("lock")), ("VM 101", Some("clone")));
    assert_eq!(early.get("description"), Some(" qmclone temporary file"));
    assert_eq!(
        client.refusal(CLONE, &[("newid", "101")]).await,
        "500 unable to create VM 101: config file already exists"
    );

    client.pve.release_tasks(TaskKind::Clone);
    assert_eq!(client.exit_status(&upid).await, "OK");
    let (clone, source) = (client.pve.guest(101).unwrap(), client.pve.guest(9001).unwrap());
    assert_eq!(
        [clone.get("name"), clone.get("description"), clone.get("lock")],
        [Some("a"), Some("mine"), None]
    );
    assert_eq!(clone.get("scsi0"), Some("local-lvm:vm-101-disk-0,size=4G"));
    assert_eq!(clone.get("ide2"), Some("local-lvm:vm-101-cloudinit,media=cdrom,size=4M"));
    assert_ne!(clone.get("net0"), source.get("net0"));
    assert_eq!(client.pve.guest(102).unwrap().name(), "Copy-of-VM-ubuntu-template");
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_failed_clone_removes_its_own_target_but_never_a_rival() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.fail_next_task(TaskKind::Clone, "no space");
    assert_eq!(client.run(CLONE, &[("newid", "101")]).await, "clone failed: no space");
    assert_eq!(client.pve.guest(101), None);
    client.pve.steal_next_vmid();
    assert_eq!(
        client.run(CLONE, &[("newid", "101")]).await,
        "unable to create VM 101: config file already exists"
    );
    assert_eq!(client.pve.guest(101).unwrap().name(), "rival");
}

#[tokio::test]
async fn power_errors_come_in_the_task_and_a_reboot_starts_the_vm_in_another() {
    let client = Client::with_vm(Version::V9_1);
    assert_eq!(power(&client, "stop", &[]).await, "OK");
    assert_eq!(
        client.refusal("POST /nodes/pve1/qemu/100/status/reboot", &[]).await,
        "500 VM 100 not running"
    );
    assert_eq!(power(&client, "start", &[]).await, "OK");
    assert_eq!(power(&client, "start", &[]).await, "VM 100 already running");

    client.data(PUT_VM, &[("cores", "2")]).await;
    client.pve.hold_tasks(TaskKind::Start);
    assert_eq!(power(&client, "reboot", &[]).await, "OK");
    assert!(!client.pve.guest(100).unwrap().running());
    client.pve.release_tasks(TaskKind::Start);
    assert_eq!(client.pve.guest(100).unwrap().boots[1]["cores"], "2");
    assert_eq!(client.pve.tasks().last().unwrap().user, USER);
}

#[tokio::test]
async fn a_vm_that_ignores_shutdown_must_be_forced() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.set_ignores_shutdown(100, true);
    client.pve.start_guest(100);
    for action in ["shutdown", "reboot"] {
        assert_eq!(power(&client, action, &[]).await, "VM quit/powerdown failed - got timeout");
    }
    assert_eq!(power(&client, "shutdown", &[("forceStop", "1")]).await, "OK");

    client.pve.start_guest(100);
    client.pve.hold_tasks(TaskKind::Shutdown);
    let shutdown = client.data("POST /nodes/pve1/qemu/100/status/shutdown", &[]).await;
    assert_eq!(power(&client, "stop", &[("overrule-shutdown", "1")]).await, "OK");
    assert_eq!(client.exit_status(&shutdown).await, "received interrupt");
}

#[tokio::test]
async fn some_hardware_is_refused_only_at_start() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.add_pci_mapping("gpu");
    for (option, value, error) in [
        ("hostpci0", "mapping=gpu,pcie=1", "q35 machine model is not enabled"),
        ("hostpci0", "mapping=nic", "PCI device mapping not found for 'nic'"),
        ("cicustom", "user=local:snippets/a.yaml", "volume 'local:snippets/a.yaml' does not exist"),
        ("cores", "17", "MAX 16 vcpus allowed per VM on this node"),
        ("net1", "virtio,bridge=nope", "start failed: QEMU exited with code 1"),
    ] {
        client.data(PUT_VM, &[(option, value)]).await;
        assert_eq!(power(&client, "start", &[]).await, error);
        client.data(PUT_VM, &[("delete", option)]).await;
    }
    assert_eq!(power(&client, "start", &[]).await, "OK");
}

#[tokio::test]
async fn a_disk_only_grows() {
    let client = Client::with_vm(Version::V9_1);
    for (size, status) in [("4G", "OK"), ("+1G", "OK"), ("4G", "shrinking disks is not supported")] {
        assert_eq!(
            client.run("PUT /nodes/pve1/qemu/100/resize", &[("disk", "scsi0"), ("size", size)]).await,
            status
        );
    }
    assert_eq!(client.pve.guest(100).unwrap().property("scsi0", "size").unwrap(), "5G");
}

#[tokio::test]
async fn a_vm_is_destroyed_only_when_stopped_unlocked_and_without_linked_clones() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.add_storage("nas", StorageKind::Nfs);
    client.data(PUT_VM, &[("scsi1", "nas:1")]).await;
    client.pve.start_guest(100);
    assert_eq!(client.refusal(DESTROY, &[]).await, "500 VM 100 is running - destroy failed");
    client.pve.stop_guest(100);
    client.pve.lock(100, "backup");
    assert_eq!(client.run(DESTROY, &[]).await, "VM is locked (backup)");
    client.pve.unlock(100);

    assert_eq!(client.run("POST /nodes/pve1/qemu/100/template", &[]).await, "OK");
    assert_eq!(client.run("POST /nodes/pve1/qemu/100/clone", &[("newid", "101")]).await, "OK");
    let in_use = "base volume 'nas:100/base-100-disk-0.raw' is still in use by linked cloned";
    assert_eq!(client.run(DESTROY, &[]).await, in_use);
    client.pve.destroy_guest(101);
    assert_eq!(client.run(DESTROY, &[]).await, "OK");
    assert!(client.pve.volumes().iter().all(|volume| volume.vmid != Some(100)));
    assert_eq!(
        client.refusal(GET_VM, &[]).await,
        "500 Configuration file 'nodes/pve1/qemu-server/100.conf' does not exist"
    );
}

#[tokio::test]
async fn the_agent_answers_only_while_it_runs() {
    let (client, endpoint) =
        (Client::with_vm(Version::V9_1), "GET /nodes/pve1/qemu/100/agent/network-get-interfaces");
    assert_eq!(client.refusal(endpoint, &[]).await, "500 VM 100 is not running");
    client.data(PUT_VM, &[("ipconfig0", "ip=192.0.2.7/24,gw=192.0.2.1")]).await;
    client.pve.start_guest(100);
    assert_eq!(
        client.data(endpoint, &[]).await["result"][1]["ip-addresses"][0],
        json!({ "ip-address": "192.0.2.7", "ip-address-type": "ipv4", "prefix": 24 })
    );
    assert_eq!(client.data("GET /nodes/pve1/qemu/100/agent/get-osinfo", &[]).await["result"]["id"], "ubuntu");
    client.pve.set_agent_running(100, false);
    assert_eq!(client.refusal(endpoint, &[]).await, "500 QEMU guest agent is not running");
    client.pve.remove_option(100, "agent");
    assert_eq!(client.refusal(endpoint, &[]).await, "500 No QEMU guest agent configured");
}

#[tokio::test]
async fn guests_can_be_added_in_bulk() {
    let client = Client::new();
    client.pve.add_guests(GuestKind::Vm, "pve1", "vm", 250);
    assert_eq!(client.pve.add_guests(GuestKind::Container, "pve2", "ct", 250)[0], 350);
    let listed = client.data("GET /cluster/resources", &[("type", "vm")]).await;
    let is_running = |guest: &&Value| guest["status"] == "running";
    assert_eq!(listed.as_array().unwrap().iter().filter(is_running).count(), 500);
}
