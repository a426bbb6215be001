use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proxmox_sim::{OPERATOR_PRIVILEGES, SSH_KEY, TOKEN_ID, Version};
use serde_json::{Value, json};

use crate::client::{Client, GET_VM, POST_VM, PUT_VM, Params};

#[tokio::test]
async fn options_are_read_back_as_pve_stores_them() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.add_file("pve1", "local:iso/a.iso");
    let cases = [
        ("description", " a\n\nb \n\n", json!(" a\n\nb")),
        ("tags", "Web,db", json!("db;web")),
        ("cores", "4", json!(4)),
        ("memory", "2048", json!("2048")),
        ("vga", "type=virtio,memory=16", json!("type=virtio,memory=16")),
        ("cipassword", "hunter2", json!("**********")),
        (
            "net1",
            "tag=5,macaddr=02:00:00:00:00:01,model=e1000,bridge=vmbr1",
            json!("e1000=02:00:00:00:00:01,bridge=vmbr1,tag=5"),
        ),
        ("scsi1", "ssd=1,file=local-lvm:32", json!("local-lvm:vm-100-disk-1,size=32G,ssd=1")),
        ("ide0", "local:iso/a.iso,media=cdrom", json!("local:iso/a.iso,media=cdrom,size=120M")),
    ];
    for (option, written, read) in cases {
        assert_eq!(client.run(POST_VM, &[(option, written)]).await, "OK");
        assert_eq!(client.data(GET_VM, &[]).await[option], read, "{option}={written}");
    }
    let config = client.data(GET_VM, &[]).await;
    assert_eq!(config["boot"], "order=scsi0;ide0");
    assert_eq!(config["ide2"], "local-lvm:vm-100-cloudinit,media=cdrom");
    client.data(PUT_VM, &[("net1", "e1000,bridge=vmbr1")]).await;
    assert_ne!(client.pve.guest(100).unwrap().property("net1", "e1000").unwrap(), "02:00:00:00:00:01");
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_replaced_or_removed_disk_is_kept_until_its_unused_key_is_deleted() {
    let client = Client::with_vm(Version::V9_1);
    client.data(PUT_VM, &[("scsi0", "local-lvm:8")]).await;
    client.data(PUT_VM, &[("delete", "scsi0,ide2,onboot")]).await;
    let config = client.data(GET_VM, &[]).await;
    assert_eq!(
        [&config["unused0"], &config["unused1"]],
        ["local-lvm:vm-100-disk-0", "local-lvm:vm-100-disk-1"]
    );
    client.data(PUT_VM, &[("delete", "unused0"), ("virtio0", "local-lvm:vm-100-disk-1")]).await;
    assert_eq!(client.data(GET_VM, &[]).await["unused1"], Value::Null);
    let own = client.pve.volumes().into_iter().filter(|volume| volume.vmid == Some(100));
    assert_eq!(Vec::from_iter(own.map(|volume| volume.volid)), ["local-lvm:vm-100-disk-1"]);
}

#[tokio::test]
async fn a_running_vm_takes_some_changes_at_once_and_the_rest_when_it_stops() {
    let client = Client::with_vm(Version::V9_1);
    client.pve.start_guest(100);
    let live: Params =
        &[("name", "new"), ("ciuser", "me"), ("net1", "virtio,bridge=vmbr1"), ("scsi1", "local-lvm:1")];
    let cold: Params =
        &[("balloon", "0"), ("cores", "2"), ("memory", "4096"), ("sata0", "local-lvm:1"), ("sockets", "2")];
    client.data(PUT_VM, &[live, cold].concat()).await;
    assert!(client.pve.guest(100).unwrap().pending.keys().eq(cold.iter().map(|(option, _)| option)));
    assert_eq!(client.data(GET_VM, &[]).await["cores"], 2);
    assert_eq!(client.data(GET_VM, &[("current", "1")]).await["cores"], 1);
    let pending = client.data("GET /nodes/pve1/qemu/100/pending", &[]).await;
    assert!(pending.as_array().unwrap().contains(&json!({ "key": "cores", "value": 1, "pending": 2 })));

    let listed = async || {
        client.pve.refresh_statistics();
        let vm = client.data("GET /cluster/resources", &[("type", "vm")]).await[0].clone();
        json!([vm["maxcpu"], vm["maxmem"], vm["maxdisk"]])
    };
    assert_eq!(listed().await, json!([1, 1_u64 << 30, 4_u64 << 30]));
    assert_eq!(client.run("POST /nodes/pve1/qemu/100/status/stop", &[]).await, "OK");
    assert_eq!(listed().await, json!([4, 4_u64 << 30, 4_u64 << 30]));
}

#[tokio::test]
async fn a_failed_write_leaves_changes_pending() {
    let client = Client::with_vm(Version::V9_1);
    let status = client.run(POST_VM, &[("cores", "2"), ("ide3", "local-lvm:cloudinit")]).await;
    assert_eq!(status, "ide3 - cloud-init drive is already attached at 'ide2'");
    assert!(client.pve.guest(100).unwrap().pending.keys().eq(["cores"]));
    client.pve.start_guest(100);
    assert!(
        client
            .problem(PUT_VM, &[("net1", "virtio,bridge=nope")], "net1")
            .await
            .starts_with("hotplug problem")
    );
    assert!(client.pve.guest(100).unwrap().pending.keys().eq(["net1"]));
    client.data(PUT_VM, &[("revert", "net1")]).await;
    assert!(client.pve.guest(100).unwrap().pending.is_empty());
}

#[tokio::test]
async fn put_refuses_in_the_reply_what_post_refuses_in_the_task() {
    for (version, word) in [(Version::V8_2, "missmatch"), (Version::V9_1, "mismatch")] {
        let client = Client::with_vm(version);
        let cases: [(Params, &str); 4] = [
            (&[("cores", "2"), ("digest", "abc")], &format!("checksum {word} (file change by other user?)")),
            (
                &[("hostpci0", "0000:03:00.2,pcie=1")],
                "only root can set 'hostpci0' config for non-mapped devices",
            ),
            (&[("boot", "order=scsi5")], "invalid bootorder: device 'scsi5' does not exist'"),
            (&[("balloon", "2000")], "balloon value too large (must be smaller than assigned memory)"),
        ];
        for (params, error) in cases {
            assert_eq!(client.refusal(PUT_VM, params).await, format!("500 {error}"));
            assert_eq!(client.run(POST_VM, params).await, error);
        }
        assert_eq!(client.refusal(POST_VM, &[("args", "-S")]).await, "500 only root can set 'args' config");
        assert_eq!(
            client.call_as_root(PUT_VM, &[("hostpci0", "0000:03:00.2"), ("args", "-S")]).await.status,
            200
        );
    }
}

#[tokio::test]
async fn ssh_keys_must_be_encoded_twice_and_well_formed() {
    let client = Client::with_vm(Version::V9_1);
    assert!(
        client
            .problem(PUT_VM, &[("sshkeys", SSH_KEY)], "sshkeys")
            .await
            .contains("invalid urlencoded string")
    );
    let cut = client.refusal(PUT_VM, &[("sshkeys", "ssh-ed25519%20AAAAC3Nz")]).await;
    assert_eq!(cut, "500 SSH public key validation error");
    let encoded = utf8_percent_encode(&format!("{SSH_KEY}\n{SSH_KEY}\n"), NON_ALPHANUMERIC).to_string();
    client.data(PUT_VM, &[("sshkeys", &encoded)]).await;
    assert_eq!(client.data(GET_VM, &[]).await["sshkeys"], encoded);
    assert_eq!(client.pve.guest(100).unwrap().ssh_keys(), [SSH_KEY, SSH_KEY]);
}

#[tokio::test]
async fn an_image_is_imported_from_import_content_or_by_root_from_a_path() {
    let client = Client::with_vm(Version::V8_4);
    client.pve.add_file("pve1", "local:iso/a.img");
    client.pve.add_file("pve1", "local:import/a.qcow2");
    let by_path: Params = &[("scsi1", "local-lvm:0,import-from=/var/lib/vz/template/iso/a.img")];
    assert_eq!(client.refusal(POST_VM, by_path).await, "500 Only root can pass arbitrary filesystem paths.");
    assert_eq!(client.call_as_root(PUT_VM, by_path).await.status, 200);
    for (value, problem) in [
        ("local-lvm:0,import-from=local:iso/a.img", "has wrong type 'iso'"),
        ("local-lvm:8,import-from=local:import/a.qcow2", "requires special syntax"),
        ("local:iso/a.img", "explicit 'media=cdrom' is required"),
    ] {
        assert!(client.problem(POST_VM, &[("scsi2", value)], "scsi2").await.contains(problem), "{value}");
    }
    let missing = client.run(POST_VM, &[("scsi2", "local-lvm:0,import-from=local:import/b.qcow2")]).await;
    assert!(missing.starts_with("cannot import from"), "{missing}");
    assert_eq!(client.run(POST_VM, &[("scsi2", "local-lvm:0,import-from=local:import/a.qcow2")]).await, "OK");
    assert_eq!(client.data(GET_VM, &[]).await["scsi2"], "local-lvm:vm-100-disk-2,size=2252M");
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn each_call_needs_its_privilege() {
    let client = Client::with_vm(Version::V8_4);
    let cases: &[(&str, Params, &str, &str)] = &[
        (PUT_VM, &[("sockets", "2")], "/vms/100", "VM.Config.CPU"),
        (PUT_VM, &[("scsihw", "lsi")], "/vms/100", "VM.Config.HWType"),
        (PUT_VM, &[("tags", "a")], "/vms/100", "VM.Config.Options"),
        (PUT_VM, &[("boot", "order=net0")], "/vms/100", "VM.Config.Disk"),
        (PUT_VM, &[("delete", "ide2")], "/vms/100", "VM.Config.Cloudinit"),
        (PUT_VM, &[("ide0", "none,media=cdrom")], "/vms/100", "VM.Config.CDROM"),
        (PUT_VM, &[("hostpci0", "mapping=gpu")], "/mapping/pci/gpu", "Mapping.Use"),
        (PUT_VM, &[("scsi1", "local-lvm:1")], "/storage/local-lvm", "Datastore.AllocateSpace"),
        ("POST /nodes/pve1/qemu/9001/clone", &[("newid", "101")], "/vms/101", "VM.Allocate"),
        ("POST /nodes/pve1/qemu/100/snapshot", &[("snapname", "one")], "/vms/100", "VM.Snapshot"),
        ("GET /nodes/pve1/qemu/100/agent/get-osinfo", &[], "/vms/100", "VM.Monitor"),
        ("DELETE /nodes/pve1/storage/local/content/iso/a.iso", &[], "/storage/local", "Datastore.Allocate"),
        ("DELETE /nodes/pve1/certificates/custom", &[], "/nodes/pve1", "Sys.Modify"),
    ];
    for (endpoint, params, path, lacking) in cases {
        let rest: Vec<_> = OPERATOR_PRIVILEGES.iter().copied().filter(|held| held != lacking).collect();
        client.pve.grant(TOKEN_ID, "/", &rest);
        assert_eq!(
            client.refusal(endpoint, params).await,
            format!("403 Permission check failed ({path}, {lacking})")
        );
    }
}
