//! The commands of each `docs/*/getting-started.md`, with the real kubectl and helm, print what the page shows.
//!
//! Each test provides what its page asks the reader to bring.

mod page;
mod reader;

use anyhow::{Context, Result};
use black_box::{provider::provider, tunnels};
use cloudstack_sim::seed;
use harness::cluster_api::{self, Management};
use harness::{Cluster, Node, Port, Program, images};
use serde_json::json;

use self::reader::Reader;

/// `None` if this machine has no node that images can be loaded into.
async fn cluster_with_node(page: &str) -> Result<Option<Cluster>> {
    let cluster = Cluster::with_node().await?;
    if cluster.as_ref().is_some_and(|cluster| cluster.node().is_none()) {
        harness::skip(page, "images cannot be loaded into a named cluster");
        return Ok(None);
    }
    Ok(cluster)
}

fn node(cluster: &Cluster) -> Result<&Node> {
    cluster.node().context("there is no node")
}

#[tokio::test]
async fn a_container_in_proxmox() -> Result<()> {
    const TOKEN: &str = "kubernetes@pve!operator";
    let Some(cluster) = cluster_with_node("proxmox's first page").await? else { return Ok(()) };
    let mut reader = Reader::open("proxmox", &cluster).await?;
    reader.push_image(json!({})).await?;

    // The token has the privileges that the page grants, and no others.
    let pve = proxmox_sim::Simulator::start_on(node(&cluster)?.listen()?, proxmox_sim::Options::default())?;
    let privileges = reader.page.split('"').find(|text| text.starts_with("VM.Audit")).context("no role")?;
    pve.set_token(TOKEN, proxmox_sim::TOKEN_SECRET);
    pve.grant(TOKEN, "/", &Vec::from_iter(privileges.split_whitespace()));
    pve.add_file("pve1", "local:vztmpl/debian-13-standard_13.1-2_amd64.tar.zst");
    reader.save("pve-root-ca.pem", pve.ca_pem())?;
    reader.replace("pve1.example.com:8006", pve.address().to_string());
    reader.replace("TOKEN_SECRET", proxmox_sim::TOKEN_SECRET);

    reader.follow().await?;
    assert!(pve.guests_named("web").is_empty());
    Ok(())
}

#[tokio::test]
async fn an_image_from_image_builder() -> Result<()> {
    let Some(cluster) = cluster_with_node("image-builder's first page").await? else { return Ok(()) };
    let mut reader = Reader::open("image-builder", &cluster).await?;
    reader.push_image(json!({})).await?;
    reader.follow().await
}

#[tokio::test]
async fn a_tunnel_from_entangle() -> Result<()> {
    let Some(cluster) = cluster_with_node("entangle's first page").await? else { return Ok(()) };
    let mut reader = Reader::open("entangle", &cluster).await?;
    reader.push_image(json!({"edgevpn": tunnels::load_edgevpn(node(&cluster)?).await?})).await?;
    reader.follow().await
}

#[tokio::test]
async fn a_bucket_in_swift() -> Result<()> {
    const PAGE: &str = "swift's first page";
    let Some(cluster) = cluster_with_node(PAGE).await? else { return Ok(()) };
    let clients = tokio::task::spawn_blocking(harness::s3_clients).await?;
    if let Some(obstacle) = images::swift_obstacle().or(clients.as_ref().err().map(|it| format!("{it:#}"))) {
        harness::skip(PAGE, &obstacle);
        return Ok(());
    }
    let mut reader = Reader::open("swift", &cluster).await?;
    reader.add_program("aws", &clients?.join("aws"))?;
    reader.push_image(json!({"swiftImage": cluster.load_swift_image().await?})).await?;

    let _volumes = cluster.provide_volumes("standard").await?;
    let make_default =
        ["annotate", "storageclass/standard", "storageclass.kubernetes.io/is-default-class=true"];
    cluster.run(Program::KUBECTL, &make_default).await?;
    let port = Port::reserve()?;
    reader.replace("9000:8080", format!("{}:8080", port.number));
    reader.replace("127.0.0.1:9000", format!("127.0.0.1:{}", port.number));
    reader.follow().await
}

#[tokio::test]
async fn a_cluster_in_cloudstack() -> Result<()> {
    if let Some(obstacle) = cluster_api::obstacle() {
        harness::skip("cloudstack's first page", &obstacle);
        return Ok(());
    }
    let management = Management::start().await?;
    let home = management.cluster.namespace().await?;
    let _operator = provider().without_policies().all_namespaces().start(&home).await?;

    // Cluster API calls the new cluster's endpoint, so that must be a port of this test.
    let cloud = cloudstack_sim::Simulator::start()?;
    let port = Port::reserve()?;
    cloud.set_public_addresses(&["127.0.0.1"]);
    let before = cloud.inventory();
    let mut reader = Reader::open("cloudstack", &management.cluster).await?;
    reader.replace("port: 6443", format!("port: {}", port.number));
    reader.replace("https://cloud.example.com/client/api", cloud.url());
    reader.replace("API_KEY", seed::API_KEY);
    reader.replace("SECRET_KEY", seed::SECRET_KEY);

    reader.follow().await.with_context(|| management.logs())?;
    assert_eq!(cloud.inventory(), before);
    Ok(())
}
