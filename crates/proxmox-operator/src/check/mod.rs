//! `proxmox-operator check`: what a login sees of a Proxmox cluster, and what it lacks.

mod privileges;

use std::fmt::Write as _;
use std::io::Write as _;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use self::privileges::Purpose;
use crate::connection::from_environment;
use crate::pve::{Client, Credentials, Node};

/// Try a login, and list the privileges that it lacks, changing nothing in Proxmox
///
/// The endpoint and the credentials come from PROXMOX_ENDPOINT with PROXMOX_TOKEN_ID and PROXMOX_SECRET, or with
/// PROXMOX_USERNAME and PROXMOX_PASSWORD. PROXMOX_CA_FILE names the authority to trust.
#[derive(clap::Args)]
pub struct Check {
    /// What the login is for. Default: everything.
    #[arg(long = "for", value_name = "PURPOSES", value_delimiter = ',')]
    purposes: Vec<Purpose>,
}

pub async fn run(flags: Check) -> Result<()> {
    let access = from_environment(|variable| std::env::var(variable).ok())?;
    let client = Client::new(access).context("PROXMOX_CA_FILE")?;
    let version = client.version().await.context("Connecting")?;
    let nodes = client.nodes().await.context("Listing nodes")?;
    let permissions = client.permissions().await.context("Reading the login's privileges")?;
    let (Credentials::Password { user: login, .. } | Credentials::Token { id: login, .. }) =
        &client.access().credentials;

    let purposes = if flags.purposes.is_empty() { Purpose::value_variants() } else { &flags.purposes };
    let needs = privileges::needs(purposes, client.is_at_least(9, 0).await.context("Reading the version")?);
    let missing = privileges::missing(&needs, &permissions);

    let mut text = format!(
        "Proxmox VE {version} at {}, as {login}\n\nNodes and their storages\n",
        client.access().endpoint
    );
    for node in &nodes {
        writeln!(text, "  {} ({}){}", node.name, node.status, storages(&client, node).await)?;
    }
    if missing.is_empty() {
        text += "\nNo privilege is missing.\n";
    } else {
        text += "\nMissing privileges\n";
        missing.iter().try_for_each(|need| writeln!(text, "  {need}"))?;
        text += "\nTo grant them, run this on a node\n";
        privileges::commands(&missing, &permissions, login)
            .iter()
            .try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    std::io::stdout().write_all(text.as_bytes())?;
    ensure!(missing.is_empty(), "{} privileges are missing; --for narrows the check", missing.len());
    Ok(())
}

/// A line for each, after a line break.
async fn storages(client: &Client, node: &Node) -> String {
    if !node.is_online() {
        return String::new();
    }
    let storages = match client.storages(&node.name).await {
        Ok(storages) if storages.is_empty() => return "\n    none that this login may use".to_owned(),
        Ok(storages) => storages,
        Err(error) => return format!("\n    cannot be listed: {error}"),
    };
    let line = |name, shared, content: &str| {
        format!("\n    {name}{}: {}", if shared { " (shared)" } else { "" }, content.replace(',', ", "))
    };
    let mut lines: Vec<_> = storages.iter().map(|it| line(&it.name, it.shared, &it.content)).collect();
    lines.sort();
    lines.concat()
}
