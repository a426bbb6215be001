//! Runs the simulator on its own.

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use cloudstack_sim::{Options, Plugin, Simulator, seed};

/// Simulates a CloudStack management server, in memory, and prints each request.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// The address to serve on; port 0 picks a free one
    #[arg(long, default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Serve HTTPS with a self-signed certificate
    #[arg(long)]
    tls: bool,
    /// Write that certificate to this file, as PEM
    #[arg(long, value_name = "FILE", requires = "tls")]
    write_certificate: Option<PathBuf>,
    /// The state of the Kubernetes Service plugin
    #[arg(long, value_enum, default_value = "on")]
    plugin: PluginArg,
    /// The version to behave as [default: 4.22.1.0]
    #[arg(long, value_name = "VERSION")]
    cloudstack_version: Option<String>,
    /// The default and largest size of a page [default: 500]
    #[arg(long, value_name = "ROWS")]
    max_page_size: Option<usize>,
    /// How long each async job takes
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    job_duration: Duration,
}

#[derive(Clone, Copy, ValueEnum)]
enum PluginArg {
    On,
    SwitchedOff,
    OffSinceStart,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let listener = TcpListener::bind(args.listen)
        .with_context(|| format!("cannot listen on {}; choose another address with --listen", args.listen))?;
    let cloud =
        Simulator::start_with(Options { listener: Some(listener), tls: args.tls, print_requests: true })?;
    configure(&cloud, &args)?;

    println!("api-url:    {}", cloud.url());
    println!("api-key:    {}", seed::API_KEY);
    println!("secret-key: {}", seed::SECRET_KEY);
    println!("zone:       {} ({})", seed::ZONE_ID, seed::ZONE_NAME);
    println!("network:    {} ({})", seed::NETWORK_ID, seed::NETWORK_NAME);
    for vm in cloud.vms() {
        println!("vm:         {} ({})", vm.id, vm.name);
    }
    // Nothing needs saving, so any signal may end the process.
    loop {
        std::thread::park();
    }
}

fn configure(cloud: &Simulator, args: &Args) -> Result<()> {
    cloud.set_job_duration(args.job_duration);
    cloud.set_plugin(match args.plugin {
        PluginArg::On => Plugin::On,
        PluginArg::SwitchedOff => Plugin::SwitchedOff,
        PluginArg::OffSinceStart => Plugin::OffSinceStart,
    });
    if let Some(version) = &args.cloudstack_version {
        cloud.set_version(version);
    }
    if let Some(size) = args.max_page_size {
        cloud.set_max_page_size(size);
    }
    if let Some((path, pem)) = args.write_certificate.as_ref().zip(cloud.certificate_pem()) {
        std::fs::write(path, pem).with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
