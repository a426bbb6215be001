use proxmox_sim::{OPERATOR_PRIVILEGES, SSH_KEY, TOKEN_ID, Version};
use serde_json::Value;

use crate::client::{CLONE, CREATE, Client, NEW_CONTAINER, PUT_CONFIG, Params, column};

#[tokio::test]
async fn a_container_is_created_with_keys_addresses_and_mount_points() {
    let client = Client::new();
    let bad_key = [NEW_CONTAINER, &[("ssh-public-keys", "ssh-rsa AAAA")]].concat();
    assert_eq!(client.refusal(CREATE, &bad_key).await, "500 SSH public key validation error");
    let more: Params = &[
        ("ssh-public-keys", SSH_KEY),
        ("net0", "name=eth0,bridge=vmbr0,ip=192.0.2.7/24,gw=192.0.2.1,tag=7"),
        ("nameserver", "192.0.2.1,192.0.2.2"),
        ("mp0", "local-lvm:2,mp=/data"),
        ("features", "nesting=1"),
    ];
    assert_eq!(client.run(CREATE, &[NEW_CONTAINER, more].concat()).await, "OK");
    let guest = client.pve.guest(100).unwrap();
    assert_eq!(guest.ssh_keys(), [SSH_KEY]);
    assert_eq!(guest.property("net0", "tag").unwrap(), "7");
    assert_eq!(guest.get("nameserver"), Some("192.0.2.1 192.0.2.2"));
    assert_eq!(guest.get("mp0"), Some("local-lvm:vm-100-disk-1,mp=/data,size=2G"));
    client.pve.assert_requests_conform();
}

#[tokio::test]
async fn only_root_gives_features_to_a_privileged_container() {
    let (client, wanted) =
        (Client::of(Version::V8_4), [NEW_CONTAINER, &[("features", "nesting=1")]].concat());
    assert!(
        client.refusal(CREATE, &wanted).await.contains("privileged container is only allowed for root@pam")
    );
    assert_eq!(client.call_as_root(CREATE, &wanted).await.status, 200);
}

#[tokio::test]
async fn a_reboot_applies_nesting_even_if_the_container_ignores_shutdown() {
    let client = Client::with_container();
    client.pve.start_guest(100);
    client.pve.set_ignores_shutdown(100, true);
    client.data(PUT_CONFIG, &[("features", "nesting=1")]).await;
    assert_eq!(client.run("POST /nodes/pve1/lxc/100/status/shutdown", &[]).await, "container did not stop");
    assert_eq!(client.pve.guest(100).unwrap().get("features"), None);
    assert_eq!(client.run("POST /nodes/pve1/lxc/100/status/reboot", &[]).await, "OK");
    assert_eq!(client.pve.guest(100).unwrap().get("features"), Some("nesting=1"));
}

#[tokio::test]
async fn privileges_on_a_pool_hold_for_the_guests_that_join_it() {
    let client = Client::new();
    let clone: Params = &[("newid", "101"), ("pool", "team")];
    assert_eq!(
        client.refusal(CLONE, clone).await,
        "403 Permission check failed (pool 'team' does not exist)"
    );
    client.pve.add_pool("team");
    client.pve.grant(TOKEN_ID, "/vms", &["VM.Clone"]);
    assert_eq!(client.call(CREATE, NEW_CONTAINER).await.status, 403);
    assert_eq!(client.run(CREATE, &[NEW_CONTAINER, &[("pool", "team")]].concat()).await, "OK");
    assert_eq!(client.run(CLONE, clone).await, "OK");

    let listed = async || client.data("GET /cluster/resources", &[("type", "vm")]).await;
    assert_eq!(column(&listed().await, "pool"), ["team", "team"]);
    let rest: Vec<_> = OPERATOR_PRIVILEGES.iter().copied().filter(|held| *held != "Pool.Audit").collect();
    client.pve.grant(TOKEN_ID, "/pool/team", &rest);
    assert_eq!((&listed().await[0]["vmid"], &listed().await[0]["pool"]), (&100.into(), &Value::Null));
    client.pve.destroy_guest(101);
    assert_eq!(client.pve.pool_of(101), None);
}
