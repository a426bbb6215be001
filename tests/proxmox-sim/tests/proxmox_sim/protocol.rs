use proxmox_sim::{Options, Version};
use serde_json::{Value, json};

use crate::client::{Answer, CLONE, CREATE, Client, GET_CONFIG, NEW_CONTAINER, PULL, PUT_CONFIG, column};

const MISSING: &str = "Configuration file 'nodes/pve1/lxc/100.conf' does not exist";

#[tokio::test]
async fn an_error_is_in_the_reason_phrase_and_in_newer_releases_also_in_the_body() {
    let with_message = json!({ "data": null, "message": format!("{MISSING}\n") });
    for (version, body) in [
        (Version::V8_2, json!({ "data": null })),
        (Version::V8_4, with_message.clone()),
        (Version::V9_1, with_message),
    ] {
        let answer = Client::of(version).call(GET_CONFIG, &[]).await;
        assert_eq!((answer.line(), answer.body), (format!("500 {MISSING}"), body));
    }
}

#[tokio::test]
async fn release_8_has_no_oci_and_makes_privileged_containers() {
    let client = Client::of(Version::V8_2);
    assert_eq!(client.data("GET /version", &[]).await["release"], "8.2");
    assert_eq!(
        client.refusal(PULL, &[("reference", "a:b")]).await,
        format!("501 Method '{PULL}' not implemented")
    );
    assert_eq!(client.run(CREATE, NEW_CONTAINER).await, "OK");
    assert_eq!(client.data(GET_CONFIG, &[]).await["unprivileged"], Value::Null);
    assert_eq!(client.call(PUT_CONFIG, &[("entrypoint", "/bin/sh")]).await.status, 400);
    assert_eq!(client.data("GET /nodes/pve1/lxc/100/status/current", &[]).await["vmid"], "100");
}

#[tokio::test]
async fn bad_parameters_are_named() {
    let client = Client::with_container();
    let before = client.pve.guests();
    let cases = [
        (PUT_CONFIG, "onboot", "true", "type check ('boolean') failed - got 'true'"),
        (PUT_CONFIG, "cores", "0", "minimum value of 1"),
        (PUT_CONFIG, "memory", "1.5", "type check ('integer')"),
        (PUT_CONFIG, "hostname", "a_b", "valid DNS name"),
        (PUT_CONFIG, "tags", "a;b/c", "invalid characters in tag"),
        (PUT_CONFIG, "description", &"x".repeat(8193), "only be 8192 characters"),
        (PUT_CONFIG, "net0", "bridge=vmbr0", "name: property is missing"),
        (PUT_CONFIG, "net0", "name=eth0,model=virtio", "model: property is not defined"),
        (PUT_CONFIG, "net0", "virtio,name=eth0", "value without key"),
        (PUT_CONFIG, "net32", "name=eth0", "not defined in schema"),
        (PUT_CONFIG, "delete", "colour", "unknown option"),
        (CLONE, "newid", "99", "valid VM ID"),
        (CLONE, "tags", "a", "not defined in schema"),
        (PULL, "reference", "nginx", "regex pattern"),
        (PULL, "reference", "nginx@sha256:abcd", "regex pattern"),
    ];
    for (endpoint, name, value, problem) in cases {
        let answer = client.call(endpoint, &[(name, value)]).await;
        assert_eq!(answer.line(), "400 Parameter verification failed.", "{name}={value}");
        assert!(answer.body["errors"][name].as_str().unwrap().contains(problem), "{answer:?}");
    }
    assert_eq!(client.call(CLONE, &[("newid", "101"), ("snapname", "a")]).await.status, 501);
    assert_eq!(client.pve.guests(), before);
}

#[tokio::test]
async fn bodies_are_read_as_pve_reads_them() {
    let client = Client::with_container();
    Answer::to(client.request(PUT_CONFIG, &[]).body("description=a+b=lost;cores=3")).await;
    let mut json = client.request(PUT_CONFIG, &[]).body(r#"{"onboot":true,"memory":64}"#).build().unwrap();
    json.headers_mut().insert("content-type", "application/json".parse().unwrap());
    let (http, _) = client.request(PUT_CONFIG, &[]).build_split();
    assert_eq!(http.execute(json).await.unwrap().status(), 200);
    let guest = client.pve.guest(100).unwrap();
    let stored = ["description", "cores", "onboot", "memory"].map(|option| guest.get(option).unwrap());
    assert_eq!(stored, ["a b\n", "3", "1", "64"]);

    let with_body = client.request("DELETE /nodes/pve1/lxc/100", &[]).body("purge=1");
    assert_eq!(Answer::to(with_body).await.line(), "501 Unexpected content for method 'DELETE'");
    let chunked = client.request(PUT_CONFIG, &[]).header("Transfer-Encoding", "chunked").body("cores=2");
    assert_eq!(Answer::to(chunked).await.line(), "501 chunked transfer encoding not supported");
}

#[tokio::test]
async fn the_certificate_is_valid_for_localhost_and_tls_can_be_left_out() {
    let client = Client::new();
    let (http, request) = client.request("GET /version", &[]).build_split();
    let mut request = request.unwrap();
    request.url_mut().set_host(Some("localhost")).unwrap();
    assert_eq!(http.execute(request).await.unwrap().status(), 200);
    assert!(http.get(Client::new().pve.url()).send().await.is_err(), "another cluster's CA was trusted");

    let plain = Client::with(Options { tls: false, ..Options::default() });
    assert!(plain.pve.url().starts_with("http://"));
    assert_eq!(plain.data("GET /cluster/nextid", &[]).await, "100");
}

#[tokio::test]
async fn a_guest_is_known_only_to_its_node_and_the_cluster_list_lags() {
    let client =
        Client::with(Options { statistics_interval: std::time::Duration::MAX, ..Options::default() });
    let listed = async || client.data("GET /cluster/resources", &[("type", "vm")]).await[0].clone();
    client.pve.add_container("pve1", "web");
    client.pve.migrate(100, "pve2");
    assert_eq!(client.refusal(GET_CONFIG, &[]).await, format!("500 {MISSING}"));
    assert_eq!(
        listed().await,
        json!({ "id": "lxc/100", "vmid": 100, "node": "pve2", "type": "lxc", "status": "unknown" })
    );
    client.pve.refresh_statistics();
    assert_eq!(listed().await["name"], "web");

    client.pve.set_node_online("pve2", false);
    assert_eq!(client.refusal("GET /nodes/pve2/lxc", &[]).await, "595 No route to host");
    assert_eq!(column(&client.data("GET /nodes", &[]).await, "status"), ["offline", "online"]);
    assert_eq!(listed().await["status"], "unknown");
    assert!(
        client.refusal("GET /nodes/pve3/lxc", &[]).await.starts_with("500 hostname lookup 'pve3' failed")
    );
}

#[tokio::test]
async fn virtual_machines_take_vmids() {
    let client = Client::new();
    client.pve.add_vm("pve1", "windows");
    assert_eq!(client.data("GET /cluster/nextid", &[]).await, "101");
    assert_eq!(column(&client.data("GET /nodes/pve1/qemu", &[]).await, "name"), ["windows"]);
    assert_eq!(client.refusal(CREATE, NEW_CONTAINER).await, "500 VM 100 already exists on node 'pve1'");
    assert_eq!(client.refusal(GET_CONFIG, &[]).await, format!("500 {MISSING}"));
}

#[tokio::test]
async fn requests_are_checked_against_a_schema_file() {
    let nic = json!({ "name": { "pattern": r"(?^:eth\d)" }, "tag": { "type": "integer", "maximum": 9, "optional": 1 } });
    let properties = json!({
        "node": {}, "vmid": { "type": "integer" }, "cores": { "type": "integer", "minimum": "1" },
        "arch": { "enum": ["amd64"], "optional": 1 }, "env": { "optional": 1 }, "net[n]": { "format": nic, "optional": 1 },
    });
    let schema = json!({
        "absent_in_8.4": { "PUT /nodes/{node}/lxc/{vmid}/config": ["env"], "GET /new": "endpoint" },
        "endpoints": {
            "/nodes/{node}/lxc/{vmid}/config": { "PUT": { "parameters": { "properties": properties } } },
            "/new": { "GET": {} },
        },
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, schema.to_string()).unwrap();

    let client = Client::of(Version::V8_4);
    client.call(PUT_CONFIG, &[("cores", "1"), ("net3", "name=eth3,tag=9")]).await;
    assert_eq!(client.pve.schema_violations(&file).unwrap(), [""; 0]);
    client
        .call(
            PUT_CONFIG,
            &[("arch", "z80"), ("env", "A=b"), ("colour", "red"), ("net0", "name=x,tag=10,a=b")],
        )
        .await;
    client.call(PUT_CONFIG, &[("cores", "0")]).await;
    client.call(PUT_CONFIG, &[("cores", "many")]).await;
    client.call("GET /new", &[]).await;
    let violations = client.pve.schema_violations(&file).unwrap();
    let expected = [
        "no such endpoint",
        r#"arch: "z80" breaks enum"#,
        "colour: unknown",
        r#"cores: "0" breaks minimum"#,
        r#"cores: "many" breaks type"#,
        "cores: missing",
        "env: not in this release",
        "net0: a: unknown",
        r#"net0: name: "x" breaks pattern"#,
        r#"net0: tag: "10" breaks maximum"#,
    ];
    assert_eq!(violations.len(), expected.len(), "{violations:#?}");
    assert!(
        violations.iter().zip(expected).all(|(found, expected)| found.contains(expected)),
        "{violations:#?}"
    );
}
