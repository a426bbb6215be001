//! Tokens, the cache, encryption keys and the end of a pod.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn a_token_ends_with_its_key_and_a_proxy_ends_only_after_its_uploads() -> Result<()> {
    let ns = namespace().await?;
    let _operator = operator().start(&ns).await?;
    let set_users = async |users| ns.patch("Secret", "team", json!({"stringData": users})).await;
    let users = json!({"lab.ann": "%(here)s#;=\n", "lab.bob": "bob", "lab.eve": "eve"});
    ns.apply_object(core("Secret", "team", "stringData", users)).await?;
    let own_user = "[filter:tempauth]\nuse = egg:swift#tempauth\nuser_lab_guest = guest\n";
    let spec = json!({
        "auth": {"usersSecret": "team"},
        "override": {"service": {"internal": {"endpointURL": "https://S3.example.com"}}},
        "defaultConfigOverwrite": {"01-proxy-server.conf": own_user},
    });
    let Some(mut swift) = Loopback::start("Swift's logins", &ns, spec).await? else { return Ok(()) };
    let pod = ready_pod(&ns).await?;
    let ann = Session::open(&swift, "lab:ann", "%(here)s#;=").await?;
    assert_eq!(ann.put("data", "").await?, 201);
    assert_eq!(Session::open(&swift, "lab:guest", "guest").await?.put("other", "").await?, 403);

    let bob = Session::open(&swift, "lab:bob", "bob").await?;
    set_users(json!({"lab.bob": "changed"})).await?;
    bob.wait_status("data", 401).await?;
    assert_eq!(Session::open(&swift, "lab:bob", "changed").await?.status(Method::GET, "data").await?, 204);

    // A removal does not wait for the rest to be in order.
    let eve = Session::open(&swift, "lab:eve", "eve").await?;
    ns.patch(PROXY.0, PROXY.1, json!({"spec": {"encryptionSecret": "missing"}})).await?;
    why_not(&ns, PROXY, "SecretNotFound").await?;
    ns.patch("Secret", "team", json!({"data": {"lab.eve": null}})).await?;
    eve.wait_status("data", 401).await?;
    ns.patch(PROXY.0, PROXY.1, json!({"spec": {"encryptionSecret": null}})).await?;
    assert_eq!(ready_pod(&ns).await?["metadata"]["uid"], pod["metadata"]["uid"], "users restart nothing");
    let renamed =
        Session { token: eve.token.replace(&hex::encode("lab:eve"), &hex::encode("lab:ann")), ..eve };
    assert_eq!(renamed.status(Method::GET, "data").await?, 401);

    storage_urls_are_https_behind_tls(&swift).await?;
    the_cache_tells_and_grants_nothing(&swift, &ann).await?;
    requests_are_counted(&swift).await?;
    an_upload_outlasts_sigterm(&mut swift, &ann).await
}

async fn storage_urls_are_https_behind_tls(swift: &Loopback) -> Result<()> {
    for (host, header, value, scheme) in [
        ("swift.example.com", "X-Forwarded-Proto", "https", "https"),
        ("swift.example.com", "Forwarded", "for=192.0.2.1;proto=https", "https"),
        ("s3.example.com", "Accept", "*/*", "https"),
        ("swift.example.com", "X-Forwarded-Proto", "http", "http"),
    ] {
        let reply =
            login(swift, "lab:bob", "changed").header("Host", host).header(header, value).send().await?;
        assert_eq!(reply.headers()["x-storage-url"], format!("{scheme}://{host}/v1/AUTH_lab"), "{header}");
    }
    Ok(())
}

/// As any pod could where no NetworkPolicy is enforced: reads every entry, and then makes each one a public ACL.
async fn the_cache_tells_and_grants_nothing(swift: &Loopback, owner: &Session) -> Result<()> {
    status(owner.request(Method::POST, "data").header("X-Container-Meta-Temp-URL-Key", "planted")).await?;
    assert_eq!(owner.put("data/private", "text").await?, 201);
    let mut cache = BufReader::new(TcpStream::connect((swift.ip.as_str(), 11211)).await?);
    let mut ask = async |command: String| {
        cache.write_all(format!("{command}\r\n").as_bytes()).await?;
        let mut reply = String::new();
        while !["END\r\n", "STORED\r\n"].iter().any(|end| reply.ends_with(end)) {
            anyhow::ensure!(cache.read_line(&mut reply).await? > 0 && !reply.starts_with("BUSY"), "{reply}");
        }
        Ok(reply)
    };
    let dump = ask("lru_crawler metadump hash".to_owned()).await?;
    let keys: Vec<_> = dump.split_whitespace().filter_map(|word| word.strip_prefix("key=")).collect();
    assert!(!keys.is_empty(), "the proxy uses the cache");
    let public =
        json!({"status": 200, "read_acl": ".r:*", "write_acl": null, "meta": {}, "sysmeta": {}}).to_string();
    for key in keys {
        let entry = ask(format!("get {key}")).await?;
        assert!(!entry.contains("planted") && !entry.contains("status"), "{entry}");
        ask(format!("set {key} 2 60 {}\r\n{public}", public.len())).await?;
    }
    assert_eq!(status(http().get(format!("{}/data/private", owner.account_url))).await?, 401);
    ask("set x 0 1 1\r\nx\r\nflush_all noreply".to_owned()).await?;
    assert_eq!(owner.read("data/private").await?, "text", "no token is in the cache");
    Ok(())
}

async fn requests_are_counted(swift: &Loopback) -> Result<()> {
    let metrics = http().get(format!("{}/metrics", swift.agent_url().await?)).send().await?.text().await?;
    for line in [
        r#"swift_proxy_requests_total{type="object",method="PUT",code="201"} 1"#,
        r#"swift_proxy_requests_total{type="object",method="GET",code="401"} 1"#,
        r#"swift_proxy_request_duration_seconds_bucket{type="container",method="PUT",le="+Inf"} 2"#,
    ] {
        assert!(metrics.lines().any(|it| it == line), "{line}: {metrics}");
    }
    Ok(())
}

async fn an_upload_outlasts_sigterm(swift: &mut Loopback, owner: &Session) -> Result<()> {
    let address = swift.url.trim_start_matches("http://").to_owned();
    let mut idle = TcpStream::connect(&address).await?;
    idle.write_all(b"GET /healthcheck HTTP/1.1\r\nHost: a\r\n\r\n").await?;
    let mut upload = TcpStream::connect(&address).await?;
    let head = "PUT /v1/AUTH_lab/data/slow HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\nExpect: 100-continue";
    upload.write_all(format!("{head}\r\nX-Auth-Token: {}\r\n\r\n", owner.token).as_bytes()).await?;
    let mut reply = [0; 12];
    upload.read_exact(&mut reply).await?;
    assert_eq!(&reply, b"HTTP/1.1 100");

    let mut container = swift.terminate_proxy()?;
    harness::eventually("the proxy to stop listening", async || {
        Ok(TcpStream::connect(&address).await.is_err())
    })
    .await?;
    let early_end = tokio::time::timeout(Duration::from_secs(3), container.wait()).await;
    assert!(early_end.is_err(), "the container ended during the upload");
    upload.write_all(b"slow").await?;
    let mut rest = String::new();
    upload.read_to_string(&mut rest).await?;
    assert!(rest.contains("HTTP/1.1 201"), "{rest}");
    assert!(tokio::time::timeout(Duration::from_secs(90), container.wait()).await??.success());
    Ok(())
}

#[tokio::test]
async fn objects_stay_readable_through_rotations_of_the_key_and_their_reverts() -> Result<()> {
    let ns = namespace().await?;
    let _operator = operator().start(&ns).await?;
    let [first, second, third] = ["1", "2", "3"].map(|digit| digit.repeat(44));
    for (name, key) in [("key", &first), ("key-2027", &third)] {
        ns.apply_object(core("Secret", name, "stringData", json!({"rootSecret": key}))).await?;
    }
    let spec = json!({"encryptionEnabled": true, "encryptionSecret": "key"});
    let Some(mut swift) = Loopback::start("Swift's encryption", &ns, spec).await? else { return Ok(()) };
    let admin = Session::of_admin(&swift).await?;
    admin.put("data", "").await?;
    admin.put("data/first", "first").await?;

    let file = format!(
        "[keymaster]\nencryption_root_secret = {first}\nencryption_root_secret_2 = {second}\nactive_root_secret_id = 2\n"
    );
    let by_override = json!({"defaultConfigOverwrite": {"keymaster.conf": file}});
    let by_secret = json!({"defaultConfigOverwrite": null, "encryptionRotationSecrets": ["key-2027"]});
    for (spec, name, key) in [(by_override, "second", "_2"), (by_secret, "third", "_key-2027")] {
        swift.edit(spec).await?;
        assert!(message(&ns.get(PROXY.0, PROXY.1).await?, "Encrypting").ends_with(key));
        assert_eq!(admin.put(&format!("data/{name}"), name).await?, 201);
    }
    ns.delete("Secret", "key-2027").await?;
    swift.edit(json!({"encryptionRotationSecrets": null})).await?;

    let record = secret_text(&ns, "swift-proxy-keymaster", "keymaster.conf").await?;
    for (name, key) in [("first", first), ("second", second), ("third", third)] {
        assert!(record.contains(&key), "{name}");
        assert_eq!(admin.read(&format!("data/{name}")).await?, name);
    }
    Ok(())
}
