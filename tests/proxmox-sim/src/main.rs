//! Runs the Proxmox VE simulator until it is interrupted, and prints the requests that it gets.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::{Parser, ValueEnum};
use proxmox_sim::{Options, PASSWORD, Simulator, StorageKind, TOKEN_ID, TOKEN_SECRET, USER, Version};

/// A stateful simulator of the Proxmox VE API.
///
/// It starts with the nodes pve1 and pve2, the storages local and local-lvm, and the template
/// container debian-template on pve1. Nothing is kept when it ends.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The address to listen on; port 0 takes a free one.
    #[arg(long, default_value = "127.0.0.1:8006")]
    listen: SocketAddr,
    /// The release to behave like.
    #[arg(long, default_value = "9.1")]
    pve_version: Version,
    /// Serve plain HTTP.
    #[arg(long)]
    no_tls: bool,
    /// Write the CA certificate to this file.
    #[arg(long, value_name = "PATH", conflicts_with = "no_tls")]
    ca_file: Option<PathBuf>,
    /// How long a task runs.
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    task_duration: Duration,
    /// How long a 401 is held back.
    #[arg(long, default_value = "3s", value_parser = humantime::parse_duration)]
    unauthorized_delay: Duration,
    /// How often /cluster/resources learns the guests' names and states.
    #[arg(long, default_value = "10s", value_parser = humantime::parse_duration)]
    statistics_interval: Duration,
    /// Add a node.
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// Add a storage of the kind directory, lvm-thin, nfs or zfs.
    #[arg(long, value_name = "NAME=KIND", value_parser = parse_storage)]
    storage: Vec<(String, StorageKind)>,
    /// Add a template container, and its node if that is new.
    #[arg(long, value_name = "NODE/NAME", value_parser = parse_template)]
    template: Vec<(String, String)>,
    /// Add a template VM, and its node if that is new.
    #[arg(long, value_name = "NODE/NAME", value_parser = parse_template)]
    vm_template: Vec<(String, String)>,
    /// Enable a further content type on a storage.
    #[arg(long, value_name = "STORAGE=TYPE", value_parser = parse_content)]
    content: Vec<(String, String)>,
    /// Put a file on a storage of a node, which is added if it is new.
    #[arg(long, value_name = "NODE/VOLID", value_parser = parse_file)]
    file: Vec<(String, String)>,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    let pve = start(&arguments)?;
    if let Some(path) = &arguments.ca_file {
        std::fs::write(path, pve.ca_pem()).with_context(|| format!("cannot write {}", path.display()))?;
    }
    println!("Listening on {}", pve.url());
    println!("Log in as {USER} with password {PASSWORD}, or with token {TOKEN_ID}={TOKEN_SECRET}");
    let mut printed = 0;
    loop {
        for request in pve.requests_since(printed) {
            println!("{request}");
            printed += 1;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn start(arguments: &Arguments) -> anyhow::Result<Simulator> {
    let listener = TcpListener::bind(arguments.listen).with_context(|| {
        format!("cannot listen on {}; choose another address with --listen", arguments.listen)
    })?;
    let options = Options {
        version: arguments.pve_version,
        tls: !arguments.no_tls,
        task_duration: arguments.task_duration,
        unauthorized_delay: arguments.unauthorized_delay,
        statistics_interval: arguments.statistics_interval,
        ..Options::default()
    };
    let pve = Simulator::start_on(listener, options)?;
    arguments.node.iter().for_each(|node| pve.add_node(node));
    arguments.storage.iter().for_each(|(storage, kind)| pve.add_storage(storage, *kind));
    for (node, name) in &arguments.template {
        pve.add_node(node);
        pve.add_template(node, name);
    }
    for (node, name) in &arguments.vm_template {
        pve.add_node(node);
        pve.add_vm_template(node, name);
    }
    let check_known = |storage: &str| {
        let mut known = arguments.storage.iter().map(|(name, _)| name.as_str()).chain(["local", "local-lvm"]);
        anyhow::ensure!(
            known.any(|name| name == storage),
            "there is no storage {storage}; add it with --storage"
        );
        Ok(())
    };
    for (storage, content) in &arguments.content {
        check_known(storage)?;
        pve.enable_content(storage, content);
    }
    for (node, volid) in &arguments.file {
        check_known(volid.split(':').next().unwrap_or_default())?;
        pve.add_node(node);
        pve.add_file(node, volid);
    }
    pve.refresh_statistics();
    Ok(pve)
}

fn parse_storage(text: &str) -> anyhow::Result<(String, StorageKind)> {
    let (name, kind) = text.split_once('=').context("write NAME=KIND, such as nvme=lvm-thin")?;
    let kind = StorageKind::from_str(kind, false)
        .map_err(|_| anyhow!("the kinds are directory, lvm-thin and nfs"))?;
    Ok((name.to_owned(), kind))
}

fn parse_template(text: &str) -> anyhow::Result<(String, String)> {
    let (node, name) = text.split_once('/').context("write NODE/NAME, such as pve2/alpine-template")?;
    Ok((node.to_owned(), name.to_owned()))
}

fn parse_content(text: &str) -> anyhow::Result<(String, String)> {
    let (storage, content) = text.split_once('=').context("write STORAGE=TYPE, such as local=import")?;
    Ok((storage.to_owned(), content.to_owned()))
}

fn parse_file(text: &str) -> anyhow::Result<(String, String)> {
    let parts = text.split_once('/').filter(|(_, volid)| volid.contains(':'));
    let (node, volid) = parts.context("write NODE/VOLID, such as pve1/local:iso/debian.iso")?;
    Ok((node.to_owned(), volid.to_owned()))
}
