//! Traffic on a real node, with the operator installed by its chart.
//!
//! The pods run the static edgevpn that `EDGEVPN_BINARY` names. Without one they run a stand-in, which proves the
//! way from a client to the tunnel and from the tunnel to a Service, and nothing about edgevpn itself.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use harness::images::{TestImage, program_image, test_image};
use harness::{Cluster, Namespace, Node, Program, eventually, workspace};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{EXAMPLES, KIND, entanglement, new_token, webhook};

const OPERATOR: &str = "entangle-operator";

/// Peers find each other by multicast alone, and quickly.
const OFFLINE: [(&str, &str); 8] = [
    ("EDGEVPNDHT", "false"),
    ("EDGEVPNAUTORELAY", "false"),
    ("EDGEVPNNATMAP", "false"),
    ("EDGEVPNNATSERVICE", "false"),
    ("EDGEVPNHOLEPUNCH", "false"),
    ("EDGEVPNLISTENMADDRS", "/ip4/0.0.0.0/tcp/0"),
    ("EDGEVPNLEDGERINTERVAL", "1"),
    ("EDGEVPNLEDGERSYNCINTERVAL", "1"),
];

const ECHO: &str = "
apiVersion: v1
kind: Pod
metadata: {name: echo, labels: {app: echo}}
spec: {containers: [{name: echo, image: 'busybox:1.37', command: [nc, -ll, -p, '7', -e, cat]}]}
---
apiVersion: v1
kind: Service
metadata: {name: echo}
spec: {selector: {app: echo}, ports: [{port: 8445, targetPort: 7}]}";

/// An operator that watches every namespace cannot share a cluster, so this is one test in stages.
#[tokio::test]
async fn bytes_cross_tunnels_and_a_vpn_gets_its_interface() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let Some(node) = cluster.node() else {
        harness::skip("tunnels on a node", "images cannot be loaded into a named cluster");
        return Ok(());
    };
    let (system, there, here) =
        tokio::try_join!(cluster.namespace(), cluster.namespace(), cluster.namespace())?;
    install(&system, node).await?;

    let token = new_token("network").await?;
    there.apply_object(token.clone()).await?;
    there.apply(ECHO).await?;
    there.apply_object(tunnel("out", json!({"serviceRef": "echo"}))).await?;
    here.apply_object(token).await?;
    here.apply_object(new_token("other").await?).await?;
    for (name, secret) in [("in", "network"), ("stranger", "other")] {
        let fields =
            json!({"secretRef": secret, "inbound": true, "serviceSpec": {"ports": [{"port": 8445}]}});
        here.apply_object(tunnel(name, fields)).await?;
    }

    let mut open = working_connection(node, service_address(&here, "in").await?).await?;
    a_stranger_gets_nothing(node, &here).await?;
    tokio::try_join!(through_a_sidecar(node, &here), a_job_finishes(&here))?;
    restart_the_operator(&system, &here).await?;
    echo_a_megabyte(&mut open).await.context("on the connection from before the restart")?;
    a_vpn_comes_up(node, &here).await
}

async fn install(system: &Namespace, node: &Node) -> Result<()> {
    let (operator, edgevpn) = (test_image(OPERATOR).await?, edgevpn_image(node).await?);
    tokio::try_join!(node.load_image(&operator.archive), node.load_image(&edgevpn.archive))?;
    let values = json!({
        "crds": {"enabled": false},
        "image": {"repository": operator.repository, "tag": operator.tag},
        "edgevpn": {
            "image": edgevpn.reference(), "imagePullPolicy": "Never",
            "podDefaults": {"annotations": {"note": "$(POD_NAMESPACE) $$"}},
            // Unlike edgevpn's own image, this one does not run as root.
            "vpnPodDefaults": {"securityContext": {"runAsUser": 0}},
        },
    });
    let (chart, values) = (workspace::chart(OPERATOR), format!("--set-json={values}"));
    let args = ["install", OPERATOR, &chart, "--namespace", system.name(), "--wait", "--timeout=4m", &values];
    system.cluster().run(Program::HELM, &args).await.map(drop)
}

async fn edgevpn_image(node: &Node) -> Result<TestImage> {
    let binary = match std::env::var_os("EDGEVPN_BINARY").filter(|path| !path.is_empty()) {
        Some(path) => PathBuf::from(path),
        None => workspace::example("edgevpn_stand_in")?,
    };
    let ip = PathBuf::from(node.run("sh", &["-c", "command -v ip"]).await?.trim());
    program_image("edgevpn", &[("/usr/bin/edgevpn", &binary), ("/usr/bin/ip", &ip)])
}

fn offline_env() -> Vec<Value> {
    OFFLINE.map(|(name, value)| json!({"name": name, "value": value})).into()
}

fn tunnel(name: &str, mut fields: Value) -> Value {
    fields["serviceUUID"] = json!("orders-db");
    fields["env"] = offline_env().into();
    entanglement(name, fields)
}

/// Gives a pod's sidecar the same variables.
fn keep_offline(pod: &mut Value) {
    for (name, value) in OFFLINE {
        pod["metadata"]["annotations"][format!("entanglement.kairos.io/env.{name}")] = json!(value);
    }
}

async fn service_address(ns: &Namespace, name: &str) -> Result<SocketAddr> {
    ns.wait_condition(KIND, name, "Ready", "True", "PodRunning").await?;
    address(&ns.get("Service", name).await?["spec"]["clusterIP"], 8445)
}

fn address(ip: &Value, port: u16) -> Result<SocketAddr> {
    Ok(SocketAddr::new(ip.as_str().context("there is no address")?.parse()?, port))
}

/// A listener drops connections until it has found the publisher, so each try is a new one.
async fn working_connection(node: &Node, address: SocketAddr) -> Result<TcpStream> {
    eventually("a megabyte to come back", async || {
        let mut stream = node.connect(address)?;
        echo_a_megabyte(&mut stream).await?;
        Ok(Some(stream))
    })
    .await
}

/// The stream stays open meanwhile, since closing one direction would close both.
async fn echo_a_megabyte(stream: &mut TcpStream) -> Result<()> {
    let sent: Vec<_> = (0..1u32 << 18).flat_map(u32::to_le_bytes).collect();
    let mut received = vec![0; sent.len()];
    let (mut reader, mut writer) = stream.split();
    let exchange = async { tokio::try_join!(writer.write_all(&sent), reader.read_exact(&mut received)) };
    tokio::time::timeout(Duration::from_secs(30), exchange).await??;
    ensure!(received == sent, "other bytes came back");
    Ok(())
}

async fn a_stranger_gets_nothing(node: &Node, ns: &Namespace) -> Result<()> {
    let address = service_address(ns, "stranger").await?;
    let mut stream = eventually("its listener", async || node.connect(address).map(Some)).await?;
    let exchange = async {
        stream.write_all(b"hello").await?;
        stream.read_u8().await
    };
    let reply = tokio::time::timeout(Duration::from_secs(30), exchange).await;
    assert!(!matches!(reply, Ok(Ok(_))), "another token reached the service");

    let template = &ns.get("Deployment", "stranger").await?["spec"]["template"];
    assert_eq!(template["metadata"]["annotations"]["note"], "$(POD_NAMESPACE) $$");
    Ok(())
}

async fn through_a_sidecar(node: &Node, ns: &Namespace) -> Result<()> {
    let mut pod = webhook::pod(json!({"service": "orders-db", "nethost": "false", "host": "0.0.0.0"}));
    pod["metadata"]["name"] = json!("app");
    pod["spec"]["containers"][0] =
        json!({"name": "app", "image": "busybox:1.37", "command": ["sleep", "inf"]});
    keep_offline(&mut pod);
    eventually("the webhook's Service", async || ns.create_as("test", pod.clone()).await.map(drop)).await?;
    let pod = ns.wait_ready("Pod", "app").await?;
    working_connection(node, address(&pod["status"]["podIP"], 5432)?).await.map(drop)
}

async fn a_job_finishes(ns: &Namespace) -> Result<()> {
    let example = std::fs::read_to_string(workspace::root().join(EXAMPLES).join("more/job.yaml"))?;
    let mut job = workspace::parse_yaml(&example)?.remove(0);
    keep_offline(&mut job["spec"]["template"]);
    ns.apply_object(job).await?;
    ns.wait_for("Job", "greet", "its end", |job| job["status"]["succeeded"] == 1).await.map(drop)
}

/// Returns once a new leader has made a pass over the tunnel `in`.
async fn restart_the_operator(system: &Namespace, ns: &Namespace) -> Result<()> {
    let args = ["delete", "pods", "--all", "--wait", "--namespace", system.name()];
    system.cluster().run(Program::KUBECTL, &args).await?;
    ns.patch(KIND, "in", json!({"spec": {"serviceSpec": {"sessionAffinity": "None"}}})).await?;
    ns.wait_ready(KIND, "in").await.map(drop)
}

async fn a_vpn_comes_up(node: &Node, ns: &Namespace) -> Result<()> {
    let mut env = offline_env();
    env.push(json!({"name": "ADDRESS", "value": "10.1.0.7/24"}));
    let spec = json!({"secretRef": "network", "env": env});
    let vpn = json!({"apiVersion": "entangle.kairos.io/v1alpha1", "kind": "VPN", "metadata": {"name": "a"}, "spec": spec});
    ns.apply_object(vpn).await?;
    ns.wait_condition("VPN", "a", "Ready", "True", "PodsRunning").await?;
    let shown = async || node.run("ip", &["address", "show", "up", "dev", "edgevpn0"]).await;
    eventually("the interface", async || Ok(shown().await?.contains("10.1.0.7/24"))).await
}
