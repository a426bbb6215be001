//! Stands in for edgevpn on the test node. It takes the same arguments and variables, and carries bytes between
//! pods that agree on the token and the service's name. It has none of edgevpn's protocol or encryption.
//!
//! A consumer finds its publisher by a broadcast on the pod network.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::signal::unix::{SignalKind, signal};

const PORT: u16 = 4001;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        result = run() => result,
    }
}

async fn run() -> Result<()> {
    let token = std::env::var("EDGEVPNTOKEN").context("EDGEVPNTOKEN")?;
    let key = |service: &str| {
        let mut hasher = DefaultHasher::new();
        (&token, service).hash(&mut hasher);
        hasher.finish().to_be_bytes()
    };
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => vpn().await,
        ["service-add", "--log-level", _, service, target] => publish(key(service), target).await,
        ["service-connect", "--log-level", _, service, address] => consume(key(service), address).await,
        _ => bail!("unexpected arguments {arguments:?}"),
    }
}

async fn publish(key: [u8; 8], target: &str) -> Result<()> {
    let (queries, peers) =
        (UdpSocket::bind(("0.0.0.0", PORT)).await?, TcpListener::bind(("0.0.0.0", PORT)).await?);
    let mut query = [0; 8];
    loop {
        tokio::select! {
            received = queries.recv_from(&mut query) => if query == key {
                queries.send_to(&key, received?.1).await?;
            },
            accepted = peers.accept() => {
                let target = target.to_owned();
                tokio::spawn(relay(accepted?.0, async { Ok(TcpStream::connect(target).await?) }));
            }
        }
    }
}

async fn consume(key: [u8; 8], address: &str) -> Result<()> {
    let everywhere = if address.starts_with(':') { "0.0.0.0" } else { "" };
    let clients = TcpListener::bind(format!("{everywhere}{address}")).await?;
    loop {
        tokio::spawn(relay(clients.accept().await?.0, find_publisher(key)));
    }
}

async fn find_publisher(key: [u8; 8]) -> Result<TcpStream> {
    let socket = UdpSocket::bind("0.0.0.0:0").await?;
    socket.set_broadcast(true)?;
    socket.send_to(&key, ("255.255.255.255", PORT)).await?;
    let (_, publisher) =
        tokio::time::timeout(Duration::from_secs(2), socket.recv_from(&mut [0; 8])).await??;
    Ok(TcpStream::connect(publisher).await?)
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
