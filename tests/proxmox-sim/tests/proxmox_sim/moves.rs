//! Guests and disks that change their place.

use proxmox_sim::{StorageKind, TaskKind, Version};

use crate::client::{Client, PUT_VM, Params, column};

const MIGRATE: &str = "POST /nodes/pve1/qemu/100/migrate";
const LIVE: Params = &[("target", "pve2"), ("online", "1"), ("with-local-disks", "1")];

/// The cause of a migration's failure, which only its log has.
async fn cause(client: &Client, endpoint: &str, params: Params<'_>) -> String {
    let upid = client.data(endpoint, params).await;
    assert_eq!(client.exit_status(&upid).await, "migration aborted");
    client.task(&upid, "log").await[0]["t"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn a_running_vm_moves_once_nothing_ties_it_to_its_node() {
    let client = Client::with_vm(Version::V8_4);
    let pve = &client.pve;
    pve.add_file("pve1", "local:iso/seed.iso");
    client.data(PUT_VM, &[("ide0", "local:iso/seed.iso,media=cdrom")]).await;
    pve.write_disk(100, "scsi0", "kept");
    pve.start_guest(100);
    assert_eq!(client.refusal(MIGRATE, &LIVE[..1]).await, "500 can't migrate running VM without --online");
    assert_eq!(
        column(&client.data("GET /nodes/pve1/qemu/100/migrate", &[]).await["local_disks"], "cdrom"),
        ["0", "1"]
    );
    assert!(cause(&client, MIGRATE, LIVE).await.ends_with("local cdrom image"));
    client.data(PUT_VM, &[("ide0", "none,media=cdrom")]).await;
    assert!(cause(&client, MIGRATE, &LIVE[..2]).await.ends_with("without with-local-disks option"));
    pve.add_snapshot(100, "one", "");
    assert!(cause(&client, MIGRATE, LIVE).await.ends_with("snapshot exists"));
    client.run("DELETE /nodes/pve1/qemu/100/snapshot/one", &[]).await;
    assert_eq!(client.run(MIGRATE, LIVE).await, "OK");
    let vm = pve.guest(100).unwrap();
    assert_eq!((vm.node.as_str(), vm.running(), vm.boots.len(), vm.get("lock")), ("pve2", true, 1, None));
    assert_eq!(pve.read_disk(100, "scsi0").as_deref(), Some("kept"));
    pve.assert_requests_conform();
}

#[tokio::test]
async fn a_running_container_is_restarted_wherever_its_migration_ends() {
    let client = Client::with_container();
    let migrate = "POST /nodes/pve1/lxc/100/migrate";
    client.pve.start_guest(100);
    assert_eq!(cause(&client, migrate, &LIVE[..2]).await, "lxc live migration is currently not implemented");
    client.pve.fail_next_task(TaskKind::Migrate, "migration aborted");
    for (node, boots) in [("pve1", 2), ("pve2", 3)] {
        client.run(migrate, &[("target", "pve2"), ("restart", "1")]).await;
        let guest = client.pve.guest(100).unwrap();
        assert_eq!((guest.node.as_str(), guest.running(), guest.boots.len()), (node, true, boots));
    }
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_disk_passes_from_a_stopped_vm_to_its_neighbour() {
    let client = Client::with_vm(Version::V9_1);
    let pve = &client.pve;
    pve.add_storage("nas", StorageKind::Nfs);
    client.data(PUT_VM, &[("scsi1", "nas:2,discard=on")]).await;
    pve.write_disk(100, "scsi1", "kept");
    let hand_over = async || {
        client.call("POST /nodes/pve1/qemu/100/move_disk", &[("disk", "scsi1"), ("target-vmid", "101")]).await
    };
    pve.add_vm("pve2", "next");
    assert_eq!(hand_over().await.line(), "500 Both VMs need to be on the same node (pve1 != pve2)");
    pve.migrate(101, "pve1");
    pve.start_guest(100);
    assert!(hand_over().await.line().ends_with("detach first"));
    pve.stop_guest(100);
    assert_eq!(client.exit_status(&hand_over().await.body["data"]).await, "OK");
    assert_eq!(pve.guest(101).unwrap().get("scsi1"), Some("nas:101/vm-101-disk-0.raw,discard=on,size=2G"));
    assert_eq!((pve.read_disk(100, "scsi1"), pve.read_disk(101, "scsi1")), (None, Some("kept".into())));
    pve.assert_requests_conform();
}
