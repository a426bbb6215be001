use std::time::{Duration, Instant};

use proxmox_sim::{OPERATOR_PRIVILEGES, Options, PASSWORD, TOKEN_ID, USER};
use serde_json::{Value, json};

use crate::client::{
    Answer, CLONE, CREATE, Client, GET_CONFIG, NEW_CONTAINER, PULL, PUT_CONFIG, Params, column,
};

async fn log_in(client: &Client, password: &str) -> Answer {
    Answer::to(client.anonymous("POST /access/ticket", &[("username", USER), ("password", password)])).await
}

async fn with_ticket(client: &Client, login: &Answer, endpoint: &str, csrf: bool) -> Answer {
    let field = |key: &str| login.body["data"][key].as_str().unwrap().to_owned();
    let request =
        client.anonymous(endpoint, &[]).header("Cookie", format!("PVEAuthCookie={}", field("ticket")));
    Answer::to(if csrf {
        request.header("CSRFPreventionToken", field("CSRFPreventionToken"))
    } else {
        request
    })
    .await
}

#[tokio::test]
async fn a_ticket_needs_its_csrf_token_for_writes_and_can_expire() {
    let client = Client::with_container();
    let login = log_in(&client, PASSWORD).await;
    let start = "POST /nodes/pve1/lxc/100/status/start";
    assert_eq!(with_ticket(&client, &login, "GET /version", false).await.status, 200);
    assert_eq!(
        with_ticket(&client, &login, start, false).await.line(),
        "401 Permission denied - invalid csrf token"
    );
    assert_eq!(with_ticket(&client, &login, start, true).await.status, 200);
    assert_eq!(log_in(&client, login.body["data"]["ticket"].as_str().unwrap()).await.status, 200);

    client.pve.expire_tickets();
    let refused = with_ticket(&client, &login, "GET /version", true).await;
    assert_eq!((refused.status, refused.text.as_str()), (401, ""));
    assert!(!format!("{:?}", client.pve.requests()).contains(PASSWORD));
}

#[tokio::test]
async fn a_ticket_ends_with_its_lifetime() {
    let client = Client::with(Options { ticket_lifetime: Duration::ZERO, ..Options::default() });
    let login = log_in(&client, PASSWORD).await;
    assert_eq!(with_ticket(&client, &login, "GET /version", true).await.status, 401);
}

#[tokio::test]
async fn a_login_that_needs_a_second_factor_gives_a_useless_ticket() {
    let client = Client::new();
    client.pve.require_second_factor(USER);
    let login = log_in(&client, PASSWORD).await;
    assert_eq!((login.status, &login.body["data"]["NeedTFA"]), (200, &json!(1)));
    assert_eq!(with_ticket(&client, &login, "GET /version", true).await.line(), "401 No ticket");
}

#[tokio::test]
async fn wrong_credentials_are_refused_after_a_delay() {
    let delay = Duration::from_millis(100);
    let client = Client::with(Options { unauthorized_delay: delay, ..Options::default() });
    client.pve.set_password(USER, "changed");
    client.pve.set_token(TOKEN_ID, "changed");
    let began = Instant::now();
    assert_eq!(log_in(&client, PASSWORD).await.line(), "401 authentication failure");
    assert_eq!(client.refusal("GET /version", &[]).await, "401 Authentication failed!");
    assert!(began.elapsed() >= 2 * delay);
    assert_eq!(log_in(&client, "changed").await.status, 200);
}

#[tokio::test]
async fn a_guest_that_may_not_be_audited_looks_absent_but_keeps_its_vmid() {
    let client = Client::with_container();
    client.pve.grant(TOKEN_ID, "/vms/100", &[]);
    assert_eq!(column(&client.data("GET /nodes/pve1/lxc", &[]).await, "vmid"), ["9000"]);
    assert_eq!(column(&client.data("GET /cluster/resources", &[("type", "vm")]).await, "vmid"), ["9000"]);
    assert_eq!(client.refusal(GET_CONFIG, &[]).await, "403 Permission check failed (/vms/100, VM.Audit)");
    let taken = client.call("GET /cluster/nextid", &[("vmid", "100")]).await;
    assert_eq!((taken.status, &taken.body["errors"]), (400, &json!({ "vmid": "VM 100 already exists" })));

    assert_eq!(
        client.data("GET /access/permissions", &[("path", "/vms/100")]).await,
        json!({ "/vms/100": {} })
    );
    let all = client.data("GET /access/permissions", &[]).await;
    assert_eq!((&all["/vms"]["VM.Audit"], &all["/vms/100"]), (&json!(1), &Value::Null));
}

#[tokio::test]
async fn each_write_names_the_privilege_that_it_lacks() {
    let client = Client::with_container();
    let resize: Params = &[("disk", "rootfs"), ("size", "9G")];
    let cases: &[(&str, Params, &str, &str)] = &[
        (CLONE, &[("newid", "101")], "/vms/9000", "VM.Clone"),
        (CLONE, &[("newid", "101")], "/vms/101", "VM.Allocate"),
        (CLONE, &[("newid", "101")], "/storage/local-lvm", "Datastore.AllocateSpace"),
        (CLONE, &[("newid", "101")], "/sdn/zones/localnetwork/vmbr0", "SDN.Use"),
        (PUT_CONFIG, &[("cores", "2")], "/vms/100", "VM.Config.CPU"),
        (PUT_CONFIG, &[("hostname", "new")], "/vms/100", "VM.Config.Network"),
        (PUT_CONFIG, &[("description", "mine")], "/vms/100", "VM.Config.Options"),
        ("PUT /nodes/pve1/lxc/100/resize", resize, "/vms/100", "VM.Config.Options"),
        ("POST /nodes/pve1/lxc/100/status/start", &[], "/vms/100", "VM.PowerMgmt"),
        (PULL, &[("reference", "nginx:alpine")], "/nodes/pve1", "Sys.AccessNetwork"),
        (CREATE, &[NEW_CONTAINER, &[("unprivileged", "0")]].concat(), "/", "Sys.Modify"),
    ];
    for (endpoint, params, path, lacking) in cases {
        let rest: Vec<_> =
            OPERATOR_PRIVILEGES.iter().copied().filter(|privilege| privilege != lacking).collect();
        client.pve.grant(TOKEN_ID, "/", &rest);
        assert_eq!(
            client.refusal(endpoint, params).await,
            format!("403 Permission check failed ({path}, {lacking})")
        );
    }
    assert!(client.pve.tasks().is_empty());
}
