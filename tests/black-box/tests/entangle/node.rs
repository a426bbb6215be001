//! Traffic on a real node, with the operator installed by its chart.
//!
//! The pods run the static edgevpn that `EDGEVPN_BINARY` names. Without one they run a stand-in, which proves the
//! way from a client to the tunnel and from the tunnel to a Service, and nothing about edgevpn itself.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use black_box::chart;
use black_box::tunnels::{ECHO, echo_a_megabyte, load_edgevpn};
use harness::{Cluster, Namespace, Node, Program, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{EXAMPLES, KIND, enforce, entanglement, new_token, vpn, webhook};

const OPERATOR: &str = "entangle-operator";

/// Makes a peer that has gone count as gone within seconds.
const HEARTBEAT: &str = "HEALTHCHECKINTERVAL";

/// An operator that watches every namespace cannot share a cluster, so this is one test in stages.
#[tokio::test]
async fn bytes_cross_tunnels_and_a_vpn_gets_its_interface() -> Result<()> {
    let Some(cluster) = Cluster::with_node().await? else { return Ok(()) };
    let Some(node) = cluster.node() else {
        harness::skip("tunnels on a node", "images cannot be loaded into a named cluster");
        return Ok(());
    };
    let system = cluster.namespace().await?;
    install(&system, node).await?;

    let token = new_token("network").await?;
    let member = async || {
        // Discovery, probes and the kubelet's refresh of a Secret each take their time.
        let ns = cluster.namespace().await?.with_timeout(Duration::from_secs(240));
        ns.apply_object(token.clone()).await.map(|_| ns)
    };
    let (there, here, restricted) = tokio::try_join!(member(), member(), member())?;
    there.apply(ECHO).await?;
    here.apply_object(new_token("other").await?).await?;
    enforce("restricted", &restricted).await?;
    there.apply_object(tunnel("out", json!({"serviceRef": "echo", "peerPort": 4100}))).await?;
    let service = json!({"ports": [{"name": "first", "port": 8445}, {"name": "second", "port": 7}]});
    restricted.apply_object(tunnel("in", json!({"inbound": true, "serviceSpec": service}))).await?;
    here.apply_object(tunnel(
        "stranger",
        json!({"secretRef": "other", "inbound": true, "serviceSpec": service}),
    ))
    .await?;

    let address = service_address(&restricted, "in").await?;
    let mut open = working_connection(node, address).await?;
    working_connection(node, SocketAddr::new(address.ip(), 7)).await?;
    restricted.wait_condition(KIND, "in", "Connected", "True", "PublisherFound").await?;
    the_observers_api_is_out_of_reach(node, &restricted).await?;
    there.wait_condition(KIND, "out", "Connected", "True", "ConsumerFound").await?;
    tokio::try_join!(through_a_sidecar(node, &here), a_job_finishes(&here))?;
    a_stranger_gets_nothing(node, &here).await?;
    restart_the_operator(&system, &restricted).await?;
    echo_a_megabyte(&mut open).await.context("on the connection from before the restart")?;
    tokio::try_join!(
        connected_falls_and_rises_with_the_publisher(&there, &restricted),
        a_new_token_restarts_the_sidecar(&here),
        a_vpn_comes_up(node, &there),
    )
    .map(drop)
}

async fn install(system: &Namespace, node: &Node) -> Result<()> {
    let mut edgevpn = load_edgevpn(node).await?;
    edgevpn["podDefaults"] = json!({"annotations": {"note": "$(POD_NAMESPACE) $$"}});
    chart::install(system, OPERATOR, &json!({"edgevpn": edgevpn})).await
}

/// It has a second port, which is a low one.
fn tunnel(name: &str, mut fields: Value) -> Value {
    fields["serviceUUID"] = json!("orders-db");
    fields["additionalPorts"] = json!([{"serviceUUID": "echo", "port": "7"}]);
    fields["env"] = json!([{"name": HEARTBEAT, "value": "6"}]);
    entanglement(name, fields)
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

async fn the_observers_api_is_out_of_reach(node: &Node, ns: &Namespace) -> Result<()> {
    let observer = ns.list("Pod", "entangle.kairos.io/observer=in").await?.remove(0);
    assert!(node.connect(address(&observer["status"]["podIP"], 8080)?).is_err());
    Ok(())
}

async fn a_stranger_gets_nothing(node: &Node, ns: &Namespace) -> Result<()> {
    ns.wait_condition(KIND, "stranger", "Connected", "False", "NoPublisher").await?;
    let address = address(&ns.get("Service", "stranger").await?["spec"]["clusterIP"], 8445)?;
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
    let mut pod = webhook::pod(json!({"service": "orders-db", "host": "0.0.0.0"}));
    pod["metadata"]["name"] = json!("app");
    pod["spec"]["containers"][0] =
        json!({"name": "app", "image": "busybox:1.37", "command": ["sleep", "inf"]});
    eventually("the webhook's Service", async || ns.create_as("test", pod.clone()).await.map(drop)).await?;
    let pod = ns.wait_ready("Pod", "app").await?;
    working_connection(node, address(&pod["status"]["podIP"], 5432)?).await.map(drop)
}

async fn a_job_finishes(ns: &Namespace) -> Result<()> {
    ns.apply_file(format!("{EXAMPLES}/more/job.yaml")).await?;
    ns.wait_for("Job", "greet", "its end", |job| job["status"]["succeeded"] == 1).await.map(drop)
}

/// Returns once a new leader has made a pass over the tunnel `in`.
async fn restart_the_operator(system: &Namespace, ns: &Namespace) -> Result<()> {
    let args = ["delete", "pods", "--all", "--wait", "--namespace", system.name()];
    system.cluster().run(Program::KUBECTL, &args).await?;
    ns.patch(KIND, "in", json!({"spec": {"serviceSpec": {"sessionAffinity": "None"}}})).await?;
    ns.wait_ready(KIND, "in").await.map(drop)
}

/// The publisher comes back under the identity that it had, or its observer would not call it connected.
async fn connected_falls_and_rises_with_the_publisher(there: &Namespace, here: &Namespace) -> Result<()> {
    let identities = there.get(KIND, "out").await?["status"]["peerIDs"].take();
    there.patch(KIND, "out", json!({"spec": {"pod": {"nodeSelector": {"no": "node"}}}})).await?;
    here.wait_condition(KIND, "in", "Connected", "False", "NoPublisher").await?;
    there.patch(KIND, "out", json!({"spec": {"pod": null}})).await?;
    here.wait_condition(KIND, "in", "Connected", "True", "PublisherFound").await?;
    let publisher = there.wait_condition(KIND, "out", "Connected", "True", "ConsumerFound").await?;
    assert_eq!(publisher["status"]["peerIDs"], identities);
    Ok(())
}

async fn a_new_token_restarts_the_sidecar(ns: &Namespace) -> Result<()> {
    let restarts = |pod: &Value| pod["status"]["containerStatuses"][1]["restartCount"].as_u64();
    assert_eq!(restarts(&ns.get("Pod", "app").await?), Some(0));
    ns.apply_object(new_token("network").await?).await?;
    ns.wait_for("Pod", "app", "a restart", |pod| restarts(pod) > Some(0)).await?;
    let event = ns.wait_event("Pod", "app", "Unhealthy").await?;
    assert!(event["message"].to_string().contains("The network token has changed"), "{event}");
    Ok(())
}

/// It has one node, and shares its token with tunnels. Under edgevpn's DHCP, either could leave it without an address.
async fn a_vpn_comes_up(node: &Node, ns: &Namespace) -> Result<()> {
    ns.apply_object(vpn(json!({"secretRef": "network"}))).await?;
    let ready = ns.wait_condition("VPN", "a", "Ready", "True", "PodsRunning").await?;
    let address = ready["status"]["addresses"]["harness"].as_str().context("the node has no address")?;
    let shown = async || node.run("ip", &["address", "show", "up", "dev", "edgevpn0"]).await;
    eventually("the interface", async || Ok(shown().await?.contains(address))).await
}
