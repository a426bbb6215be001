//! Signatures, envelopes, parameters, paging and TLS.

use cloudstack_sim::{Keys, NewEntry, Options, Simulator, seed};
use serde_json::json;

use crate::client::*;

const UNVERIFIED: &str = "unable to verify user credentials and/or request signature";

async fn get(client: &Client, query: &str) -> reqwest::Response {
    client.http.get(format!("{}?{query}", client.url)).send().await.unwrap()
}

#[tokio::test]
async fn a_signature_covers_each_parameter_by_get_and_post() {
    let (_cloud, admin) = start();
    let awkward = [("keyword", "a~b *+/&=é"), ("Zeta", ""), ("tags[10].key", "x"), ("tags[2].key", "y")];
    assert_eq!(admin.ok("listZones", &awkward).await, json!({}));

    let query = admin.sign(&[("command", "listZones"), ("name", "one")]);
    assert_eq!(get(&admin, &query).await.status(), 200);
    assert_eq!(get(&admin, &format!("{query}&name=two")).await.status(), 200, "only a first value counts");
    for changed in [query.replace("one", "two"), format!("{query}&page=1"), "command=listZones".into()] {
        assert_eq!(get(&admin, &changed).await.status(), 401, "{changed}");
    }
}

#[tokio::test]
async fn wrong_keys_and_unknown_commands_get_the_same_401() {
    let (cloud, admin) = start();
    for (api_key, secret_key) in [(seed::API_KEY, "DEMO-SECRET-KEY"), ("other", seed::SECRET_KEY)] {
        let client =
            Client::new(cloud.url(), Keys { api_key: api_key.into(), secret_key: secret_key.into() });
        client.fails("listZones", &[], 401, UNVERIFIED).await;
    }
    admin.fails("listzones", &[], 401, UNVERIFIED).await;
}

#[tokio::test]
async fn an_expiry_counts_only_with_version_3() {
    let (_cloud, admin) = start();
    let (v3, past) = (("signatureVersion", "3"), ("expires", "2020-01-01T00:00:00+0000"));
    admin.ok("listZones", &[v3, ("expires", "2999-01-01T00:00:00+0000")]).await;
    admin.ok("listZones", &[past]).await;
    for params in [&[v3, past][..], &[v3], &[v3, ("expires", "tomorrow")]] {
        admin.fails("listZones", params, 401, UNVERIFIED).await;
    }
}

#[tokio::test]
async fn the_default_format_is_xml_and_other_paths_are_html() {
    let (cloud, admin) = start();
    let body = get(&admin, &admin.sign(&[("command", "listZones")])).await.text().await.unwrap();
    assert!(body.starts_with("<?xml") && body.contains("<name>demo-zone</name>"), "{body}");

    let response = admin.http.get(cloud.url().replace("/api", "")).send().await.unwrap();
    assert_eq!(response.status(), 404);
    assert_eq!(response.headers()["content-type"], "text/html");
}

#[tokio::test]
async fn bad_parameters_get_431_and_unknown_ones_are_ignored() {
    let (cloud, admin) = start();
    admin.fails(CREATE, &[("name", "a")], 431, "due to missing parameter zoneid").await;
    admin.fails(CREATE, &external("", &[]), 431, "Invalid value provided for API arg: name").await;
    admin
        .fails(CREATE, &external(&"n".repeat(256), &[]), 431, "max allowed length 255 for param: name")
        .await;
    admin
        .fails(CREATE, &external("a", &[("size", "few")]), 431, "invalid value few for parameter size")
        .await;
    admin.fails(CREATE, &external("a", &[("networkid", UNKNOWN_ID)]), 431, "entity does not exist").await;
    admin.fails(CREATE, &external("a\u{1}", &[]), 431, "illegal ASCII non-printable").await;
    assert!(cloud.entries().is_empty());

    assert_eq!(admin.names("listZones", &[("colour", "red")]).await, [seed::ZONE_NAME]);
    assert_eq!(admin.ok("listNetworks", &[("NAME", "other")]).await, json!({}));
    cloud.set_version("4.20.1.0");
    assert_eq!(admin.names("listNetworks", &[("name", "other")]).await, [seed::NETWORK_NAME]);
}

#[tokio::test]
async fn lists_come_in_pages_of_a_limited_size() {
    let (cloud, admin) = start();
    cloud.set_max_page_size(2);
    for name in ["a", "b", "c"] {
        cloud.add_entry(NewEntry::named(name));
    }
    assert_eq!(admin.names(LIST, &[]).await, ["a", "b"]);
    assert_eq!(admin.ok(LIST, &[]).await["count"], 3);
    assert_eq!(admin.names(LIST, &[("page", "2"), ("pagesize", "2")]).await, ["c"]);
    assert_eq!(admin.ok(LIST, &[("page", "3"), ("pagesize", "2")]).await, json!({"count": 3}));
    assert_eq!(admin.names(LIST, &[("pagesize", "-1")]).await, ["a", "b", "c"]);

    admin.fails(LIST, &[("page", "1")], 431, r#""pagesize" parameter is required"#).await;
    admin.fails(LIST, &[("pagesize", "1")], 431, r#""page" parameter is required"#).await;
    for (command, code) in [("listUsers", 431), (LIST, 530)] {
        admin
            .fails(command, &[("page", "1"), ("pagesize", "3")], code, "max allowed page size value: 2")
            .await;
    }
}

#[tokio::test]
async fn the_log_has_each_request_and_no_credentials() {
    let (cloud, admin) = start();
    admin.ok("listZones", &[("Name", "x")]).await;
    admin.call(DELETE, &[]).await;

    let lines: Vec<String> = cloud.requests().iter().map(ToString::to_string).collect();
    assert_eq!(
        lines,
        [r#"admin POST listZones name="x" -> 200"#, "admin POST deleteKubernetesCluster -> 431"]
    );
    assert_eq!(cloud.writes().iter().map(|write| &write.command).collect::<Vec<_>>(), [DELETE]);
    assert_eq!(cloud.requests_for("listZones")[0].param("name"), Some("x"));
}

#[tokio::test]
async fn https_is_trusted_only_with_the_certificate() {
    let cloud = Simulator::start_with(Options { tls: true, ..Options::default() }).unwrap();
    let mut admin = Client::admin(cloud.url());
    assert!(admin.post("listZones", &[]).send().await.unwrap_err().is_connect());

    let certificate = reqwest::Certificate::from_pem(cloud.certificate_pem().unwrap().as_bytes()).unwrap();
    admin.http = http().tls_certs_only([certificate]).build().unwrap();
    assert_eq!(admin.names("listZones", &[]).await, [seed::ZONE_NAME]);
}

#[tokio::test]
async fn it_serves_a_given_socket_until_dropped() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/client/api", listener.local_addr().unwrap());
    let cloud = Simulator::start_with(Options { listener: Some(listener), ..Options::default() }).unwrap();
    let admin = Client::admin(&url);
    assert_eq!(admin.column("listVirtualMachines", &[], "id").await, seed::VM_IDS);

    drop(cloud);
    assert!(admin.post("listZones", &[]).send().await.is_err());
}
