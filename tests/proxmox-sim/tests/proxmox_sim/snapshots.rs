use proxmox_sim::{StorageKind, TaskKind, Version};

use crate::client::{Client, PUT_VM, column};

const TAKE: &str = "POST /nodes/pve1/qemu/100/snapshot";
const LIST: &str = "GET /nodes/pve1/qemu/100/snapshot";

#[tokio::test]
async fn snapshots_form_a_chain() {
    let client = Client::with_vm(Version::V9_1);
    for name in ["one", "two", "three"] {
        assert_eq!(client.run(TAKE, &[("snapname", name), ("description", "by us\n")]).await, "OK");
    }
    let delete = "DELETE /nodes/pve1/qemu/100/snapshot/two";
    assert_eq!(client.run(delete, &[]).await, "OK");
    assert_eq!(client.run(delete, &[]).await, "snapshot 'two' does not exist");
    let list = client.data(LIST, &[]).await;
    assert_eq!(column(&list, "name"), ["current", "one", "three"]);
    assert_eq!(column(&list, "description"), ["You are here!", "by us", "by us"]);
    assert_eq!(client.pve.snapshots(100)[1].parent.as_deref(), Some("one"));
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_refused_or_failed_snapshot_leaves_the_others_and_no_lock() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.add_snapshot(100, "one", "");
    assert_eq!(client.run(TAKE, &[("snapname", "one")]).await, "snapshot name 'one' already used");
    assert_eq!(client.call(TAKE, &[("snapname", "1st")]).await.status, 400);
    assert_eq!(client.call(TAKE, &[("snapname", "current")]).await.status, 500);
    client.pve.fail_next_task(TaskKind::Snapshot, "no space");
    assert_eq!(client.run(TAKE, &[("snapname", "two")]).await, "no space");
    client.pve.add_storage("nas", StorageKind::Nfs);
    client.data(PUT_VM, &[("scsi1", "nas:1")]).await;
    assert_eq!(client.run(TAKE, &[("snapname", "two")]).await, "snapshot feature is not available");
    assert_eq!(column(&client.data(LIST, &[]).await, "name"), ["current", "one"]);
}

#[tokio::test]
async fn a_guest_is_locked_while_its_snapshot_is_taken() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.hold_tasks(TaskKind::Snapshot);
    client.data(TAKE, &[("snapname", "one")]).await;
    assert_eq!(client.data(LIST, &[]).await[0]["snapstate"], "prepare");
    assert_eq!(client.refusal(PUT_VM, &[("cores", "2")]).await, "500 VM is locked (snapshot)");
    assert_eq!(client.run(TAKE, &[("snapname", "two")]).await, "VM is locked (snapshot)");
    assert_eq!(client.pve.guest(100).unwrap().get("lock"), Some("snapshot"));
}
