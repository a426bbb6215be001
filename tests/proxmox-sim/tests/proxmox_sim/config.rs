use std::time::Duration;

use proxmox_sim::{Options, TaskKind};
use serde_json::{Value, json};

use crate::client::{Client, GET_CONFIG, PUT_CONFIG, column};

#[tokio::test]
async fn options_are_read_back_as_pve_stores_them() {
    let client = Client::with_container();
    let mac = "hwaddr=02:00:00:00:00:01";
    let cases = [
        ("description", "owner: 100% é; a=b", json!("owner: 100% é; a=b\n")),
        ("description", " a\n\nb \n\n\n", json!(" a\n\nb \n")),
        ("description", "", Value::Null),
        ("tags", "Web,db web", json!("db;web")),
        ("tags", "", json!(" ")),
        ("cores", "4", json!(4)),
        (
            "net1",
            &format!("ip=dhcp,{mac},bridge=vmbr1,name=eth1"),
            json!(format!("name=eth1,bridge=vmbr1,{mac},ip=dhcp,type=veth")),
        ),
        ("mp0", "local-lvm:0.5,mp=/data", json!("local-lvm:vm-100-disk-1,mp=/data,size=512M")),
    ];
    for (option, written, read) in cases {
        assert_eq!(client.data(PUT_CONFIG, &[(option, written)]).await, Value::Null);
        assert_eq!(client.data(GET_CONFIG, &[]).await[option], read, "{option}={written}");
    }
    client.data(PUT_CONFIG, &[("delete", "mp0,cores")]).await;
    assert_eq!(client.data(GET_CONFIG, &[]).await["unused0"], "local-lvm:vm-100-disk-1");
    client.data(PUT_CONFIG, &[("delete", "unused0")]).await;
    assert_eq!(client.pve.volumes().iter().filter(|volume| volume.vmid == Some(100)).count(), 1);
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_device_written_without_its_mac_gets_a_new_one() {
    let client = Client::with_container();
    let mac = || client.pve.guest(100).unwrap().property("net0", "hwaddr").unwrap();
    let before = mac();
    client.data(PUT_CONFIG, &[("net0", "name=eth0,bridge=vmbr0,ip=dhcp")]).await;
    assert_ne!(mac(), before);
}

#[tokio::test]
async fn a_refused_write_changes_nothing() {
    let client = Client::with_container();
    let stale = client.data(GET_CONFIG, &[]).await["digest"].as_str().unwrap().to_owned();
    client.data(PUT_CONFIG, &[("memory", "64"), ("digest", &stale)]).await;
    client.pve.start_guest(100);
    let before = client.pve.guests();
    for (name, value, refusal) in [
        (
            "digest",
            stale.as_str(),
            "500 detected modified configuration - file changed by other user? Try again.",
        ),
        ("unprivileged", "1", "500 unable to modify read-only option: 'unprivileged'"),
        ("delete", "memory", "500 unable to delete required option 'memory'"),
        ("net0", "name=eth0,bridge=vmbr9", "400 Parameter verification failed."),
    ] {
        assert_eq!(client.refusal(PUT_CONFIG, &[("cores", "8"), (name, value)]).await, refusal);
    }
    assert_eq!(client.refusal(PUT_CONFIG, &[]).await, "500 no options specified");
    assert_eq!(client.pve.guests(), before);
}

#[tokio::test]
async fn what_cannot_be_hot_plugged_waits_for_a_reboot() {
    let client = Client::with_container();
    client.pve.start_guest(100);
    client.data(PUT_CONFIG, &[("cores", "2"), ("nameserver", "192.0.2.53")]).await;
    assert_eq!(client.data(GET_CONFIG, &[]).await["nameserver"], "192.0.2.53");
    let current = client.data(GET_CONFIG, &[("current", "1")]).await;
    assert_eq!((&current["cores"], &current["nameserver"]), (&json!(2), &Value::Null));
    let pending = client.data("GET /nodes/pve1/lxc/100/pending", &[]).await;
    assert!(pending.as_array().unwrap().contains(&json!({ "key": "nameserver", "pending": "192.0.2.53" })));

    assert_eq!(client.run("POST /nodes/pve1/lxc/100/status/reboot", &[]).await, "OK");
    let boots = client.pve.guest(100).unwrap().boots;
    assert_eq!(
        boots.iter().map(|config| config.contains_key("nameserver")).collect::<Vec<_>>(),
        [false, true]
    );
}

#[tokio::test]
async fn a_write_waits_for_a_task_that_has_the_file() {
    for (lock_timeout, status) in [(Duration::ZERO, 500), (Duration::from_secs(60), 200)] {
        let client = Client::with(Options { lock_timeout, ..Options::default() });
        client.pve.add_container("pve1", "web");
        client.pve.hold_tasks(TaskKind::Start);
        client.data("POST /nodes/pve1/lxc/100/status/start", &[]).await;
        if status == 200 {
            client.pve.release_tasks(TaskKind::Start);
        }
        let answer = client.call(PUT_CONFIG, &[("cores", "2")]).await;
        assert_eq!((answer.status, answer.reason.starts_with("can't lock file")), (status, status == 500));
        assert_eq!(client.pve.guest(100).unwrap().running(), status == 200);
    }
}

#[tokio::test]
async fn a_disk_only_grows() {
    let client = Client::with_container();
    let resize = "PUT /nodes/pve1/lxc/100/resize";
    let to = |size| [("disk", "rootfs"), ("size", size)];
    assert_eq!(client.refusal(resize, &to("2G")).await, "500 unable to shrink disk size");
    assert_eq!(client.refusal(resize, &to("4096M")).await, "500 disk is already at specified size");
    assert_eq!(client.run(resize, &to("+8M")).await, "OK");
    assert_eq!(client.data(GET_CONFIG, &[]).await["rootfs"], "local-lvm:vm-100-disk-0,size=4104M");
    let content = client.data("GET /nodes/pve1/storage/local-lvm/content", &[("vmid", "100")]).await;
    assert_eq!(column(&content, "size"), [(4104_u64 << 20).to_string()]);
    client.pve.assert_requests_conform();
}
