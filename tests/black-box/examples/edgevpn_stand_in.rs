//! Stands in for edgevpn on the test node. It takes the same arguments and variables, carries bytes between pods
//! that agree on the token and the service's name, and answers the reads of the API in the form of v0.33.1. It has
//! none of edgevpn's protocol or encryption.
//!
//! Peers announce themselves by a broadcast on the pod network. As in edgevpn, an entry outlives its peer.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::net::{IpAddr, Ipv4Addr};
use std::ops::Range;
use std::process::Command;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};

/// Each container of a pod takes one.
const ANNOUNCEMENT_PORTS: Range<u16> = 4001..4005;
/// How long after its last heartbeat the API lists a peer.
const SECONDS_ONLINE: i64 = 600;

/// The peers that have been heard of, by ID.
static LEDGER: Mutex<BTreeMap<String, Peer>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Deserialize, Serialize)]
struct Peer {
    id: String,
    network: u64,
    /// The name that it publishes. A consumer has none.
    service: Option<String>,
    host: IpAddr,
    port: u16,
    heartbeat: i64,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = run() => result,
    }
}

async fn run() -> Result<()> {
    let mut token = DefaultHasher::new();
    std::env::var("EDGEVPNTOKEN").context("EDGEVPNTOKEN")?.replace(['\r', '\n'], "").hash(&mut token);
    let host = Ipv4Addr::UNSPECIFIED.into();
    let own = Peer { id: own_id()?, network: token.finish(), service: None, host, port: 0, heartbeat: 0 };
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => vpn().await,
        ["api", "--log-level", _, "--listen", address] => {
            tokio::try_join!(listen(own.network), serve_api(address)).map(drop)
        }
        ["service-add", "--log-level", _, service, target] => {
            let peers = TcpListener::bind("0.0.0.0:0").await?;
            let own = Peer { service: Some(service.to_owned()), port: peers.local_addr()?.port(), ..own };
            tokio::try_join!(announce(own), publish(peers, target)).map(drop)
        }
        ["service-connect", "--log-level", _, service, address] => {
            tokio::try_join!(listen(own.network), announce(own), consume(service, address)).map(drop)
        }
        _ => bail!("unexpected arguments {arguments:?}"),
    }
}

/// The base58 of the public key's multihash if there is a key file, and otherwise a random one.
fn own_id() -> Result<String> {
    const DIGITS: &[u8] = b"123456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz";
    let folder = std::env::var("EDGEVPNPRIVKEYCACHEDIR").unwrap_or_default();
    let Ok(file) = std::fs::read(format!("{folder}/privkey")) else {
        return Ok(format!("12D3KooW{:x}", RandomState::new().hash_one(0)));
    };
    let mut number = [&[0x24, 0x08, 0x01, 0x12, 0x20], file.get(36..).context("the key is short")?].concat();
    let mut id = Vec::new();
    while number.iter().any(|byte| *byte != 0) {
        let mut remainder = 0;
        for byte in &mut number {
            let value = remainder * 256 + usize::from(*byte);
            *byte = (value / 58).try_into()?;
            remainder = value % 58;
        }
        id.insert(0, DIGITS[remainder]);
    }
    Ok(format!("1{}", String::from_utf8(id)?))
}

async fn announce(mut own: Peer) -> Result<()> {
    let interval: i64 = std::env::var("HEALTHCHECKINTERVAL").map_or(Ok(120), |text| text.parse())?;
    let socket = UdpSocket::bind("0.0.0.0:0").await?;
    socket.set_broadcast(true)?;
    loop {
        let now = Timestamp::now().as_second();
        if now >= own.heartbeat + interval {
            own.heartbeat = now;
        }
        for port in ANNOUNCEMENT_PORTS {
            socket.send_to(&serde_json::to_vec(&own)?, (Ipv4Addr::BROADCAST, port)).await?;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn listen(network: u64) -> Result<()> {
    let addresses: Vec<std::net::SocketAddr> =
        ANNOUNCEMENT_PORTS.map(|port| (Ipv4Addr::UNSPECIFIED, port).into()).collect();
    let socket = UdpSocket::bind(addresses.as_slice()).await?;
    let mut buffer = [0; 1024];
    loop {
        let (length, sender) = socket.recv_from(&mut buffer).await?;
        let peer = Peer { host: sender.ip(), ..serde_json::from_slice(&buffer[..length])? };
        if peer.network == network {
            let mut ledger = LEDGER.lock().unwrap();
            // A name belongs to the last peer that announced it.
            ledger.retain(|_, other| other.service.is_none() || other.service != peer.service);
            ledger.insert(peer.id.clone(), peer);
        }
    }
}

async fn serve_api(address: &str) -> Result<()> {
    fn list(entry: impl Fn(&Peer) -> Option<String>) -> String {
        format!("[{}]\n", LEDGER.lock().unwrap().values().filter_map(entry).collect::<Vec<_>>().join(","))
    }
    let node = |peer: &Peer| {
        let is_online = peer.heartbeat + SECONDS_ONLINE > Timestamp::now().as_second();
        is_online.then(|| format!(r#"{{"ID":"{}","Online":true}}"#, peer.id))
    };
    let service =
        |peer: &Peer| Some(format!(r#"{{"PeerID":"{}","Name":"{}"}}"#, peer.id, peer.service.as_ref()?));
    let user =
        |peer: &Peer| peer.service.is_none().then(|| format!(r#"{{"PeerID":"{}","Timestamp":""}}"#, peer.id));
    // A value of the ledger is JSON, inside a JSON string.
    let heartbeat = async |Path(id): Path<String>| {
        let time =
            LEDGER.lock().unwrap().get(&id).and_then(|peer| Timestamp::from_second(peer.heartbeat).ok());
        format!("{:?}\n", time.map(|time| format!("\"{time}\"")).unwrap_or_default())
    };
    let routes = Router::new()
        .route("/api/nodes", get(move || async move { list(node) }))
        .route("/api/services", get(move || async move { list(service) }))
        .route("/api/users", get(move || async move { list(user) }))
        .route("/api/ledger/healthcheck/{id}", get(heartbeat));
    Ok(axum::serve(TcpListener::bind(address).await?, routes).await?)
}

async fn publish(peers: TcpListener, target: &str) -> Result<()> {
    loop {
        let target = target.to_owned();
        tokio::spawn(relay(peers.accept().await?.0, async { Ok(TcpStream::connect(target).await?) }));
    }
}

async fn consume(service: &str, address: &str) -> Result<()> {
    let everywhere = if address.starts_with(':') { "0.0.0.0" } else { "" };
    let clients = TcpListener::bind(format!("{everywhere}{address}")).await?;
    loop {
        let client = clients.accept().await?.0;
        let publisher =
            LEDGER.lock().unwrap().values().find(|peer| peer.service.as_deref() == Some(service)).cloned();
        tokio::spawn(relay(client, async {
            let publisher = publisher.context("no peer publishes the service")?;
            Ok(TcpStream::connect((publisher.host, publisher.port)).await?)
        }));
    }
}

/// As in edgevpn, the end of either direction closes both.
async fn relay(mut near: TcpStream, far: impl Future<Output = Result<TcpStream>>) -> Result<u64> {
    let mut far = far.await.inspect_err(|error| eprintln!("dropping a connection: {error}"))?;
    let ((mut from_near, mut to_near), (mut from_far, mut to_far)) = (near.split(), far.split());
    Ok(tokio::select! {
        copied = copy(&mut from_near, &mut to_far) => copied?,
        copied = copy(&mut from_far, &mut to_near) => copied?,
    })
}

/// Needs what edgevpn needs: /dev/net/tun and NET_ADMIN.
async fn vpn() -> Result<()> {
    let address = std::env::var("ADDRESS").unwrap_or("10.1.0.1/24".into());
    for line in [
        "tuntap add mode tun edgevpn0",
        &format!("address replace {address} dev edgevpn0"),
        "link set edgevpn0 up",
    ] {
        ensure!(Command::new("/usr/bin/ip").args(line.split(' ')).status()?.success(), "ip {line} failed");
    }
    std::future::pending().await
}
