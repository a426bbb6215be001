//! What it takes to send bytes through a tunnel of entangle-operator on the harness's node.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use harness::images::{SEARCH_PATH, TestImage, program_image};
use harness::{Node, workspace};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The example program that runs in place of edgevpn.
pub const STAND_IN: &str = "edgevpn_stand_in";

/// The Service `echo`, which sends back what it gets on the ports 7 and 8445.
pub const ECHO: &str = "
apiVersion: v1
kind: Pod
metadata: {name: echo, labels: {app: echo}}
spec: {containers: [{name: echo, image: 'busybox:1.37', command: [nc, -ll, -p, '7', -e, cat]}]}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {selector: {app: echo}, ports: [{name: a, port: 8445, targetPort: 7}, {name: b, port: 7}]}";

/// The static edgevpn that `EDGEVPN_BINARY` names. Without one, the pods run the stand-in.
pub fn real_edgevpn() -> Option<PathBuf> {
    std::env::var_os("EDGEVPN_BINARY").filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Loads an image of edgevpn into the node, and returns the chart's value `edgevpn` that runs it.
pub async fn load_edgevpn(node: &Node) -> Result<Value> {
    let image = edgevpn_image(node).await?;
    node.load_image(&image.archive).await?;
    Ok(json!({
        "image": image.reference(),
        "imagePullPolicy": "Never",
        "privateDiscovery": true,
        // Unlike edgevpn's own image, this one does not run as root.
        "vpnPodDefaults": {"securityContext": {"runAsUser": 0}},
    }))
}

/// The Secret that the `token` command prints, where it has no cluster to talk to.
pub async fn new_token(name: &str) -> Result<Value> {
    let binary = tokio::task::spawn_blocking(|| workspace::binary("entangle-operator")).await??;
    let printed = harness::run(Command::new(binary).args(["token", "--name", name]).env_clear())?;
    Ok(workspace::parse_yaml(&printed)?.remove(0))
}

/// The stream stays open meanwhile, since closing one direction would close both.
pub async fn echo_a_megabyte(stream: &mut TcpStream) -> Result<()> {
    let sent: Vec<_> = (0..1u32 << 18).flat_map(u32::to_le_bytes).collect();
    let mut received = vec![0; sent.len()];
    let (mut reader, mut writer) = stream.split();
    let exchange = async { tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)) };
    tokio::time::timeout(Duration::from_secs(30), exchange).await??;
    ensure!(received == sent, "other bytes came back");
    Ok(())
}

async fn edgevpn_image(node: &Node) -> Result<TestImage> {
    let binary = match real_edgevpn() {
        Some(path) => path,
        None => workspace::example(STAND_IN)?,
    };
    let ip = PathBuf::from(node.run("sh", &["-c", "command -v ip"]).await?.trim());
    let busybox = PathBuf::from(node.run("sh", &["-c", "command -v busybox"]).await?.trim());
    let tools = ["base64", "cat", "cut", "date", "grep", "sleep", "tr", "wget"]
        .map(|tool| format!("{SEARCH_PATH}/{tool}"));
    let mut programs = vec![("/usr/bin/edgevpn", &*binary), ("/usr/bin/ip", &*ip), ("/bin/sh", &*busybox)];
    programs.extend(tools.iter().map(|tool| (tool.as_str(), &*busybox)));
    program_image("edgevpn", &programs)
}
