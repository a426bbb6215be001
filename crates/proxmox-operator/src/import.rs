//! `proxmox-operator import`: manifests for the guests that a Proxmox cluster already has.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::connection::from_environment;
use crate::guest::{ADOPT, ADOPT_AS_IS, owner_of};
use crate::problems::Problems;
use crate::pve::{Client, Guest, GuestKind};

/// Print manifests that adopt existing guests, changing nothing in Proxmox
///
/// The endpoint and the credentials come from PROXMOX_ENDPOINT with PROXMOX_TOKEN_ID and PROXMOX_SECRET, or with
/// PROXMOX_USERNAME and PROXMOX_PASSWORD. PROXMOX_CA_FILE names the authority to trust.
#[derive(clap::Args)]
pub struct Import {
    /// The ProxmoxConnection that the manifests refer to. Without it they use the operator's PROXMOX_* variables.
    #[arg(long, value_name = "NAME")]
    connection: Option<String>,
    /// Only the guests on this node.
    #[arg(long)]
    node: Option<String>,
}

pub async fn run(flags: Import) -> Result<()> {
    let access = from_environment(|variable| std::env::var(variable).ok())?;
    let client = Client::new(access).context("PROXMOX_CA_FILE")?;
    if let Some(node) = &flags.node {
        anyhow::ensure!(client.node_names().await?.contains(node), "--node: there is no node {node}");
    }
    let mut listed = client.guests().await.context("Listing guests")?;
    listed.retain(|row| flags.node.as_ref().is_none_or(|node| *node == row.at.node));
    listed.sort_by_key(|row| row.at.vmid);

    // Nothing is printed until all is read, so that a failure cannot leave half a list in a pipe.
    let mut yaml = String::new();
    let mut names = BTreeSet::new();
    for at in listed.into_iter().map(|row| row.at) {
        let context = format!("Reading {at} on node {}; --node leaves other nodes out", at.node);
        let guest = client.guest(at).await.context(context)?;
        match manifest(&guest, flags.connection.as_deref(), &mut names) {
            Ok(manifest) => yaml += &format!("---\n{}", serde_saphyr::to_string(&manifest)?),
            Err(why) => eprintln!("Skipping {}: {why}", guest.at),
        }
    }
    Ok(std::io::stdout().write_all(yaml.as_bytes())?)
}

/// `names` holds the object names that are taken. Proxmox does not keep its own unique.
fn manifest(
    guest: &Guest,
    connection: Option<&str>,
    names: &mut BTreeSet<String>,
) -> Result<Value, &'static str> {
    let Guest { at, config, power } = guest;
    let mut problems = Problems::default();
    let name = problems.dns_name("", guest.name().unwrap_or_default());
    if guest.is_template() {
        return Err("it is a template");
    }
    if owner_of(guest).is_some() {
        return Err("it already bears an object's mark; apply that object's manifest, and run `reconnect`");
    }
    problems.or(()).map_err(|_| "it has no name that is a valid host name")?;
    let mut object_name = name.to_lowercase();
    while !names.insert(object_name.clone()) {
        object_name = format!("{object_name}-{}", at.vmid);
    }

    let mut template = json!({"memory": config.number("memory").unwrap_or(512)});
    let kind = if at.kind == GuestKind::Container { "Container" } else { "VirtualMachine" };
    for (field, option) in [("cores", "cores"), ("socket", "sockets")] {
        if let Some(count) = config.number(option) {
            template[field] = count.into();
        }
    }
    let mut spec = json!({
        "name": name,
        "nodeName": at.node,
        "vmid": at.vmid,
        "deletionProtection": true,
        "enableAutoStart": power.is_running(),
        "rebootPolicy": "Manual",
        "template": template,
    });
    if let Some(connection) = connection {
        spec["connectionRef"] = json!({"name": connection});
    }
    let annotations = json!({ADOPT: at.vmid.to_string(), ADOPT_AS_IS: "true"});
    let metadata = json!({"name": object_name, "annotations": annotations});
    Ok(
        json!({"apiVersion": "proxmox.alperen.cloud/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec}),
    )
}
