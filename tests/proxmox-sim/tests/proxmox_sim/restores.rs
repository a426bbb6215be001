//! Going back to a backup or a snapshot.

use proxmox_sim::{TaskKind, Version};

use crate::client::{CREATE, Client, PUT_CONFIG, PUT_VM, eventually};

const CREATE_VM: &str = "POST /nodes/pve1/qemu";

#[tokio::test]
async fn a_restored_vm_has_all_of_the_original_that_is_not_overridden() {
    let client = Client::with_vm(Version::V9_1);
    let pve = &client.pve;
    client.data(PUT_VM, &[("scsi1", "local-lvm:1,backup=0"), ("description", "owner: me")]).await;
    pve.write_disk(100, "scsi0", "saved");
    let archive = pve.add_backup(100, "local");
    pve.write_disk(100, "scsi0", "later");
    let file = client.data("GET /nodes/pve1/vzdump/extractconfig", &[("volume", &archive)]).await;
    assert!(file.as_str().unwrap().starts_with("#owner%3A me\n"), "{file}");

    let restore = |vmid, option| [("vmid", vmid), ("archive", archive.as_str()), option];
    let problem = client.problem(CREATE_VM, &restore("101", ("ide0", "none")), "ide0").await;
    assert_eq!(problem, "option conflicts with option 'archive'");
    assert_eq!(client.run(CREATE_VM, &restore("101", ("name", "copy"))).await, "OK");
    assert_eq!(client.run(CREATE_VM, &restore("102", ("unique", "1"))).await, "OK");
    let [original, copy, unique] = [100, 101, 102].map(|vmid| pve.guest(vmid).unwrap());
    assert_eq!(
        (copy.name(), copy.get("description"), copy.get("scsi1")),
        ("copy".into(), Some("owner: me"), None)
    );
    assert_eq!(copy.get("net0"), original.get("net0"));
    assert_ne!(unique.get("net0"), original.get("net0"));
    assert_eq!(pve.read_disk(101, "scsi0").as_deref(), Some("saved"));

    pve.fail_next_task(TaskKind::Restore, "no space");
    assert_eq!(client.run(CREATE_VM, &restore("103", ("name", "lost"))).await, "no space");
    assert!(pve.guest(103).unwrap().config.is_empty());
    pve.assert_requests_conform();
}

#[tokio::test]
async fn a_restored_container_has_the_data_of_the_mount_points_that_were_backed_up() {
    let client = Client::with_container();
    let pve = &client.pve;
    client.data(PUT_CONFIG, &[("mp0", "local-lvm:1,mp=/a,backup=1"), ("mp1", "local-lvm:1,mp=/b")]).await;
    let disks = ["rootfs", "mp0", "mp1"];
    disks.into_iter().for_each(|disk| pve.write_disk(100, disk, disk));
    let archive = pve.add_backup(100, "local");
    let restore = [("vmid", "101"), ("ostemplate", &archive), ("restore", "1"), ("storage", "local-lvm")];
    assert!(client.problem(CREATE, &restore[..3], "storage").await.contains("'local' does not support"));
    assert_eq!(client.run(CREATE, &restore).await, "OK");
    assert_eq!(disks.map(|disk| pve.read_disk(101, disk).unwrap()), ["rootfs", "mp0", ""]);
    pve.assert_requests_conform();
}

#[tokio::test]
async fn a_rollback_brings_back_data_and_options_but_not_the_description() {
    let client = Client::with_vm(Version::V9_1);
    let pve = &client.pve;
    pve.write_disk(100, "scsi0", "saved");
    pve.add_snapshot(100, "one", "");
    pve.write_disk(100, "scsi0", "later");
    client.data(PUT_VM, &[("tags", "later"), ("description", "later"), ("scsi1", "local-lvm:1")]).await;
    pve.add_snapshot(100, "two", "");
    pve.start_guest(100);
    let roll_back = "POST /nodes/pve1/qemu/100/snapshot/one/rollback";
    assert_eq!(client.run(roll_back, &[]).await, "OK");
    let vm = pve.guest(100).unwrap();
    assert_eq!((vm.running(), vm.get("tags"), vm.get("description")), (false, None, Some("later")));
    assert_eq!(vm.get("unused0"), Some("local-lvm:vm-100-disk-1"));
    assert_eq!(pve.read_disk(100, "scsi0").as_deref(), Some("saved"));
    assert_eq!(client.data("GET /nodes/pve1/qemu/100/config", &[]).await["parent"], "one");

    client.run(roll_back, &[("start", "1")]).await;
    eventually(async || pve.guest(100).filter(|vm| vm.running())).await;
    pve.fail_next_task(TaskKind::Rollback, "storage is gone");
    client.run(roll_back, &[]).await;
    assert_eq!(pve.guest(100).unwrap().get("lock"), Some("rollback"));
    pve.assert_requests_conform();
}
