//! Logins, certificates, and a Proxmox that is out of service.

use anyhow::Result;
use harness::eventually;
use proxmox_sim::{Options, Outage, PASSWORD, TOKEN_ID, TOKEN_SECRET, USER};
use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::world::{CONNECTION, KIND, World, assert_says, message};

async fn trouble(world: &World, reason: &str, words: &str) -> Result<()> {
    let name = world.id("pve");
    world.ns.wait_for(CONNECTION, &name, words, |it| message(it, "Ready").contains(words)).await?;
    world.ns.wait_condition(CONNECTION, &name, "Ready", "False", reason).await.map(drop)
}

fn login(password: &str) -> Value {
    json!({"tokenID": null, "secret": null, "username": USER, "password": password})
}

fn secret(value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pve"}, "stringData": {"key": value}})
}

#[tokio::test]
async fn a_ticket_is_shared_and_renewed() -> Result<()> {
    let world = World::new(Options::default()).await?;
    world.pve.set_password(USER, "a&b=c;d+e %");
    world.connect(login("a&b=c;d+e %")).await?;
    let _operator = world.operator().start(&world.ns).await?;
    let logins = || world.pve.requests().iter().filter(|it| it.path == "/access/ticket").count();
    world.run("web", json!({})).await?;
    assert_eq!(world.ns.wait_ready(CONNECTION, &world.id("pve")).await?["status"]["version"], "9.1.1");
    assert_eq!(logins(), 1);
    world.pve.expire_tickets();
    world.delete("web").await?;
    assert_eq!((logins(), world.pve.guests().len()), (2, 1));
    Ok(())
}

#[tokio::test]
async fn credentials_come_from_a_secret_and_follow_its_rotation() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let operator = world
        .operator()
        .arg("--log-level=debug")
        .env("POD_NAMESPACE", world.ns.name())
        .start(&world.ns)
        .await?;
    world.connect(json!({"secret": null, "secretFrom": {"name": "pve", "key": "key"}})).await?;
    world.create("web", json!({})).await?;
    world.not_ready("web", "SecretNotFound").await?;
    world.ns.apply_object(secret("")).await?;
    trouble(&world, "SecretKeyMissing", "spec.secretFrom.key").await?;
    world.ns.apply_object(secret(&format!("{TOKEN_SECRET}\n"))).await?;
    world.running("web").await?;

    world.pve.set_token(TOKEN_ID, "rotated-secret");
    world.not_ready("web", "Unauthorized").await?;
    world.ns.apply_object(secret("rotated-secret")).await?;
    world.running("web").await?;
    let events = world.ns.events(KIND, &world.id("web")).await?;
    let said = format!("{} {} {events:?}", operator.logs(), operator.metrics().await?);
    assert!(!said.contains(TOKEN_SECRET) && !said.contains("rotated-secret"));
    Ok(())
}

#[tokio::test]
async fn credentials_come_from_the_environment_only_without_a_reference() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let operator = world
        .operator()
        .env("PROXMOX_ENDPOINT", world.pve.address().to_string())
        .env("PROXMOX_USERNAME", USER)
        .env("PROXMOX_PASSWORD", PASSWORD)
        .env("PROXMOX_INSECURE_SKIP_TLS_VERIFY", "true");
    let _operator = operator.start(&world.ns).await?;
    world.create("lost", json!({"connectionRef": {"name": "nowhere"}})).await?;
    world.not_ready("lost", "ConnectionNotFound").await?;
    world.run("web", json!({"connectionRef": null})).await?;
    assert_eq!(world.pve.guests().len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_bad_connection_says_what_is_wrong_and_recovers() -> Result<()> {
    let (world, _operator) = World::start().await?;
    let stranger = proxmox_sim::Simulator::start(Options::default())?;
    world.pve.set_password("careful@pve", "password");
    world.pve.require_second_factor("careful@pve");
    let mut second_factor = login("password");
    second_factor["username"] = "careful@pve".into();
    let mut without_realm = login(PASSWORD);
    without_realm["username"] = "root".into();
    let pasted = world.connect(json!({"tokenID": format!("{TOKEN_ID}={TOKEN_SECRET}")})).await;
    assert_says(&format!("{:#}", pasted.unwrap_err()), "spec.tokenID takes only user@realm!name");
    for (patch, reason, words) in [
        (json!({"endpoint": "https://root:hunter2@127.0.0.1"}), "InvalidSpec", "spec.endpoint"),
        (json!({"caBundle": "not PEM"}), "InvalidSpec", "no PEM certificate"),
        (json!({"insecureSkipVerify": true}), "InvalidSpec", "remove one"),
        (json!({"caBundle": stranger.ca_pem()}), "ProxmoxConnectionError", "the CA that signed it"),
        (json!({"tokenID": "operator"}), "InvalidSpec", "spec.tokenID must be user@realm!name"),
        (
            json!({"secret": format!("{TOKEN_ID}={TOKEN_SECRET}")}),
            "InvalidSpec",
            "spec.secret holds the token's id",
        ),
        (without_realm, "InvalidSpec", "spec.username must end in its realm"),
        (login("wrong"), "ProxmoxConnectionError", "refused the credentials"),
        (second_factor, "ProxmoxConnectionError", "second factor"),
        (json!({"secret": "a\nX-Injected: b"}), "ProxmoxConnectionError", "line break"),
    ] {
        world.connect(patch).await?;
        trouble(&world, reason, words).await?;
    }
    world.connect(json!({})).await?;
    world
        .ns
        .wait_condition(CONNECTION, &world.id("pve"), "Ready", "True", "ProxmoxConnectionReady")
        .await
        .map(drop)
}

#[tokio::test]
async fn an_outage_is_shown_and_is_never_taken_for_absence() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let _operator = world.operator().arg("--resync-period=500ms").start(&world.ns).await?;
    let guest = world.run("web", json!({})).await?;
    for (outage, reason, words) in [
        (Outage::Refused, "ProxmoxUnreachable", "no reply from https://127.0.0.1"),
        (Outage::Html(502), "ProxmoxError", "502"),
        (Outage::Html(200), "ProxmoxError", "did not answer as the Proxmox API does"),
    ] {
        world.pve.set_outage(Some(outage));
        trouble(&world, "ProxmoxConnectionError", words).await?;
        world
            .ns
            .wait_for(KIND, &world.id("web"), words, |it| message(it, "Available").contains(words))
            .await?;
        assert_says(&world.not_ready("web", reason).await?, words);
        world.pve.set_outage(None);
        assert_eq!(world.running("web").await?, guest);
    }
    Ok(())
}

#[tokio::test]
async fn polling_stops_with_the_connection_and_with_its_secret() -> Result<()> {
    let (world, _operator) = World::start().await?;
    // Another connection's polls are the clock.
    let clock = World::on(world.ns.cluster(), Options::default()).await?;
    clock.connect(json!({})).await?;
    world.create("clock", json!({"connectionRef": {"name": clock.id("pve")}})).await?;
    world.ready("clock", "Running").await?;
    let polls =
        |world: &World| world.pve.requests().iter().filter(|it| it.path == "/cluster/resources").count();
    let wait_polls = async |world: &World| {
        let before = polls(world);
        eventually("three polls", async || Ok(polls(world) >= before + 3)).await
    };

    for (kind, doomed) in [("Secret", "pve".to_owned()), (CONNECTION, world.id("pve"))] {
        world.ns.apply_object(secret(TOKEN_SECRET)).await?;
        world.connect(json!({"secret": null, "secretFrom": {"name": "pve", "key": "key"}})).await?;
        let name = kind.to_lowercase();
        world.run(&name, json!({"deletionProtection": true})).await?;
        wait_polls(&world).await?;
        world.delete(&name).await?;
        world.ns.delete(kind, &doomed).await?;
        if kind == "Secret" {
            trouble(&world, "SecretNotFound", "does not exist").await?;
        }

        wait_polls(&clock).await?;
        let before = world.pve.requests().len();
        wait_polls(&clock).await?;
        assert_eq!(world.pve.requests().len(), before, "{name}");
    }
    Ok(())
}

/// Another address of the simulator, which hangs up on everyone once it is switched off.
async fn second_door(world: &World) -> Result<(String, watch::Sender<bool>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("https://{}", listener.local_addr()?);
    let (switch, is_open) = watch::channel(true);
    let simulator = world.pve.address();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut is_open = is_open.clone();
            tokio::spawn(async move {
                let forward = async {
                    copy_bidirectional(&mut client, &mut TcpStream::connect(simulator).await?).await
                };
                tokio::select! {
                    biased;
                    _ = is_open.wait_for(|is_open| !is_open) => {}
                    _ = forward => {}
                }
            });
        }
    });
    Ok((url, switch))
}

#[tokio::test]
async fn another_node_answers_for_one_that_is_off_and_another_cluster_never_does() -> Result<()> {
    let world = World::new(Options::default()).await?;
    let _operator = world.start_restless_operator().await?;
    let (first, switch) = second_door(&world).await?;
    let stranger = proxmox_sim::Simulator::start(Options::default())?;
    stranger.set_token(TOKEN_ID, "another-secret");
    let fallbacks = [stranger.url(), world.pve.url()];
    let trust = format!("{}{}", world.pve.ca_pem(), stranger.ca_pem());
    world.connect(json!({"endpoint": first, "fallbackEndpoints": fallbacks, "caBundle": trust})).await?;
    let guest = world.run("web", json!({})).await?;
    let name = world.id("pve");
    let is_degraded_by = async |endpoint: &str| {
        let endpoint = endpoint.trim_end_matches("/api2/json");
        let names_it = |it: &Value| message(it, "Degraded").contains(&format!("{endpoint} cannot be used"));
        world.ns.wait_for(CONNECTION, &name, endpoint, names_it).await
    };
    is_degraded_by(&stranger.url()).await?;

    switch.send_replace(false);
    world.run("db", json!({})).await?;
    assert_says(&message(&is_degraded_by(&first).await?, "Ready"), &world.pve.address().to_string());
    assert_eq!(world.running("web").await?, guest);
    world.delete("web").await?;
    assert_eq!((world.pve.guest(guest.vmid), stranger.writes().len()), (None, 0));

    let mut by_password = login(PASSWORD);
    by_password["fallbackEndpoints"] = json!(fallbacks);
    world.connect(by_password).await?;
    trouble(&world, "InvalidSpec", "spec.fallbackEndpoints needs spec.tokenID").await
}
