use std::time::Duration;

use proxmox_sim::{Options, StorageKind, TEMPLATE_VMID, TaskKind};
use serde_json::{Value, json};

use crate::client::{
    CLONE, CREATE, Client, GET_CONFIG, NEW_CONTAINER, PULL, PUT_CONFIG, Params, column, eventually,
};

const START: &str = "POST /nodes/pve1/lxc/100/status/start";
const STOP: &str = "POST /nodes/pve1/lxc/100/status/stop";
const DESTROY: &str = "DELETE /nodes/pve1/lxc/100";
const INTERFACES: &str = "GET /nodes/pve1/lxc/100/interfaces";

#[tokio::test]
async fn a_clone_is_named_at_once_and_locks_its_source() {
    let client = Client::new();
    client.pve.set_option(TEMPLATE_VMID, "tags", "golden");
    client.pve.hold_tasks(TaskKind::Clone);
    let upid = client
        .data(CLONE, &[("newid", "100"), ("hostname", "web"), ("description", "mine"), ("full", "1")])
        .await;
    assert!(upid.as_str().unwrap().ends_with(":vzclone:9000:demo@pve!operator:"));

    let early = client.data(GET_CONFIG, &[]).await;
    let shown =
        ["hostname", "description", "tags", "lock", "rootfs", "template"].map(|option| &early[option]);
    assert_eq!(json!(shown), json!(["web", "mine\n", "golden", "create", null, null]));
    assert_eq!(client.refusal(CLONE, &[("newid", "101")]).await, "500 CT is locked (disk)");
    assert_eq!(client.refusal(PUT_CONFIG, &[("cores", "2")]).await, "500 CT is locked (create)");
    let active = client.data("GET /nodes/pve1/tasks", &[("source", "active"), ("vmid", "9000")]).await;
    assert_eq!((&active[0]["upid"], &active[0]["status"]), (&upid, &json!("RUNNING")));
    assert_eq!(client.data("GET /nodes/pve1/tasks", &[]).await, json!([]));

    client.pve.release_tasks(TaskKind::Clone);
    assert_eq!(client.exit_status(&upid).await, "OK");
    let [clone, source] = &client.pve.guests()[..] else { panic!("expected two guests") };
    assert_eq!((clone.get("lock"), source.get("lock")), (None, None));
    assert_eq!(clone.get("rootfs"), Some("local-lvm:vm-100-disk-0,size=4G"));
    assert_ne!(clone.property("net0", "hwaddr"), source.property("net0", "hwaddr"));
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_refused_clone_leaves_nothing_behind() {
    let client = Client::with_container();
    client.pve.start_guest(100);
    let before = client.pve.guests();
    let of_running = "POST /nodes/pve1/lxc/100/clone";
    let cases: [(&str, Params, &str); 5] = [
        (CLONE, &[("storage", "local-lvm")], "parameter 'storage' not allowed for linked clones"),
        (CLONE, &[("storage", "nvme"), ("full", "1")], "storage 'nvme' does not exist"),
        (CLONE, &[("target", "pve2")], "can't clone CT to node 'pve2' (CT uses local storage)"),
        (of_running, &[], "Full clone of a running container is only possible from a snapshot"),
        (of_running, &[("full", "0")], "Linked clone feature for 'local-lvm:vm-100-disk-0' is not available"),
    ];
    for (endpoint, params, error) in cases {
        assert_eq!(
            client.refusal(endpoint, &[params, &[("newid", "101")]].concat()).await,
            format!("500 {error}")
        );
    }
    assert_eq!(client.pve.guests(), before);
}

#[tokio::test]
async fn shared_storage_lets_a_clone_go_to_another_node() {
    let client = Client::new();
    client.pve.add_storage("nas", StorageKind::Nfs);
    let params = [("newid", "100"), ("full", "1"), ("storage", "nas"), ("target", "pve2")];
    assert_eq!(client.run(CLONE, &params).await, "OK");
    assert_eq!(column(&client.data("GET /nodes/pve2/lxc", &[]).await, "vmid"), ["100"]);
}

#[tokio::test]
async fn a_container_made_from_an_image_is_nameless_until_it_is_unpacked() {
    let client = Client::new();
    let image = [("reference", "registry.example:5000/library/nginx:alpine")];
    assert_eq!(client.run(PULL, &image).await, "OK");
    assert_eq!(
        client.refusal(PULL, &image).await,
        "500 refusing to override existing file 'nginx_alpine.tar'"
    );
    let files = async |node| client.data(&format!("GET /nodes/{node}/storage/local/content"), &[]).await;
    let volid = "local:vztmpl/nginx_alpine.tar";
    assert!(column(&files("pve1").await, "volid").contains(&volid.to_owned()));
    assert_eq!(files("pve2").await, json!([]));

    client.pve.hold_tasks(TaskKind::Create);
    let options = [
        ("hostname", "web"),
        ("description", "mine"),
        ("net0", "name=eth0,bridge=vmbr0,ip=dhcp"),
        ("start", "1"),
    ];
    let upid = client
        .data(
            CREATE,
            &[[("vmid", "100"), ("ostemplate", volid), ("rootfs", "2"), ("storage", "local-lvm")], options]
                .concat(),
        )
        .await;
    let early = client.data(GET_CONFIG, &[]).await;
    assert_eq!(early, json!({ "lock": "create", "digest": early["digest"] }));
    assert_eq!(column(&client.data("GET /nodes/pve1/lxc", &[]).await, "name"), ["CT100", "debian-template"]);

    client.pve.release_tasks(TaskKind::Create);
    assert_eq!(client.exit_status(&upid).await, "OK");
    let config = client.data(GET_CONFIG, &[]).await;
    let shown =
        ["hostname", "description", "lock", "unprivileged", "memory", "ostype"].map(|option| &config[option]);
    assert_eq!(json!(shown), json!(["web", "mine\n", null, 1, 512, "alpine"]));
    assert!(config["net0"].as_str().unwrap().contains("host-managed=1") && config["lxc"].is_array());
    assert!(client.pve.guest(100).unwrap().running());
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn a_failed_task_cleans_up() {
    let client = Client::new();
    let before = (client.pve.guests(), client.pve.volumes());
    client.pve.fail_next_task(TaskKind::Clone, "no space");
    client.pve.fail_next_task(TaskKind::Create, "no space");
    client.pve.set_pullable("nginx:nope", false);
    assert_eq!(client.run(CLONE, &[("newid", "100")]).await, "clone failed: no space");
    assert_eq!(client.run(CREATE, NEW_CONTAINER).await, "unable to create CT 100 - no space");
    let missing = [("vmid", "100"), ("ostemplate", "local:vztmpl/a.tar"), ("storage", "local-lvm")];
    assert_eq!(
        client.run(CREATE, &missing).await,
        "unable to create CT 100 - volume 'local:vztmpl/a.tar' does not exist"
    );
    assert!(client.run(PULL, &[("reference", "nginx:nope")]).await.starts_with("command 'skopeo copy"));
    assert_eq!((client.pve.guests(), client.pve.volumes()), before);
}

#[tokio::test]
async fn a_task_takes_time_and_may_succeed_with_warnings() {
    let client = Client::with_container();
    let duration = Duration::from_millis(100);
    client.pve.set_task_duration(duration);
    client.pve.warn_next_task(TaskKind::Start, "old systemd");
    let began = std::time::Instant::now();
    let upid = client.data(START, &[]).await;
    assert_eq!(client.exit_status(&upid).await, "WARNINGS: 1");
    assert!(began.elapsed() >= duration);
    assert_eq!(client.task(&upid, "log").await[0], json!({ "n": 1, "t": "WARN: old systemd" }));
    assert_eq!(client.refusal(START, &[]).await, "500 CT 100 already running");
    let elsewhere =
        client.call(&format!("GET /nodes/pve2/tasks/{}/status", upid.as_str().unwrap()), &[]).await;
    assert_eq!((elsewhere.status, &elsewhere.body["errors"]["upid"]), (400, &json!("no such task")));
}

#[tokio::test]
async fn what_keeps_a_container_from_starting_shows_only_in_the_task() {
    let client = Client::new();
    assert!(client.run(START, &[]).await.ends_with("100.conf' does not exist"));
    assert_eq!(client.refusal(STOP, &[]).await, "500 CT 100 not running");
    client.pve.add_container("pve1", "web");
    client.pve.lock(100, "backup");
    assert_eq!(client.run(START, &[]).await, "CT is locked (backup)");
    client.pve.unlock(100);
    client.data(PUT_CONFIG, &[("net0", "name=eth0,bridge=vmbr9")]).await;
    assert_eq!(client.run(START, &[]).await, "startup for container '100' failed");
    client.pve.add_bridge("vmbr9");
    assert_eq!(client.run(START, &[]).await, "OK");
}

#[tokio::test]
async fn not_every_power_action_heeds_every_lock() {
    let client = Client::with_container();
    for (lock, action, status) in [
        ("mounted", "start", "OK"),
        ("backup", "stop", "CT is locked (backup)"),
        ("backup", "reboot", "OK"),
        ("mounted", "shutdown", "CT is locked (mounted)"),
        ("mounted", "stop", "OK"),
    ] {
        client.pve.lock(100, lock);
        assert_eq!(
            client.run(&format!("POST /nodes/pve1/lxc/100/status/{action}"), &[]).await,
            status,
            "{action}"
        );
    }
}

#[tokio::test]
async fn only_a_running_container_with_a_lease_has_an_address() {
    for (dhcp_delay, inet) in [(Duration::ZERO, json!("10.0.0.102/16")), (Duration::MAX, Value::Null)] {
        let client = Client::with(Options { dhcp_delay, ..Options::default() });
        client.pve.add_container("pve1", "web");
        assert_eq!(client.data(INTERFACES, &[]).await, Value::Null);
        client.pve.start_guest(100);
        let interfaces = client.data(INTERFACES, &[]).await;
        assert_eq!((&interfaces[0]["inet"], &interfaces[1]["inet"]), (&json!("127.0.0.1/8"), &inet));
    }
}

#[tokio::test]
async fn destroying_is_refused_until_nothing_stands_in_the_way() {
    let client = Client::with_container();
    client.pve.start_guest(100);
    client.pve.set_ha_managed(100, true);
    client.pve.set_option(100, "protection", "1");
    assert_eq!(client.refusal(DESTROY, &[]).await, "500 can't remove CT 100 - protection mode enabled");
    client.pve.remove_option(100, "protection");
    assert!(
        client.refusal(DESTROY, &[]).await.ends_with("used in HA resources and purge parameter not set.")
    );
    let purge = [("purge", "1")];
    assert_eq!(client.refusal(DESTROY, &purge).await, "500 unable to destroy CT 100 - container is running");

    client.pve.hold_tasks(TaskKind::Stop);
    assert_eq!(client.run(STOP, &[]).await, "OK");
    assert!(client.pve.guest(100).unwrap().running(), "the HA task only files a request");
    client.pve.release_tasks(TaskKind::Stop);
    eventually(async || client.pve.guest(100).filter(|guest| !guest.running())).await;
    assert_eq!(client.run(DESTROY, &purge).await, "OK");
    assert!(client.pve.volumes().iter().all(|volume| volume.vmid != Some(100)));
    assert_eq!(client.data("GET /cluster/nextid", &[]).await, "100");
    client.pve.assert_requests_conform();
}
