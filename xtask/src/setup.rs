//! What several commands prepare.

use std::{ffi::OsString, path::PathBuf};

use anyhow::{Result, ensure};
use harness::{Node, Program};

#[derive(clap::Args)]
pub struct ClusterChoice {
    /// Use this cluster, such as one made by kind, instead of starting one. CRDs are installed into it.
    #[arg(long, value_name = "FILE", env = harness::env::KUBECONFIG, value_parser = existing_file)]
    pub kubeconfig: Option<PathBuf>,
}

/// Announces the next thing to be done.
pub fn step(text: &str) {
    println!("==> {text}");
}

/// Ends the process with another program's help, or its complaint about `args`, so that neither waits for a build.
pub fn check_args<Args: clap::Parser>(args: &[OsString]) {
    Args::parse_from([&[OsString::from("xtask")], args].concat());
}

/// Installs the programs of a cluster that has no node.
pub async fn install_control_plane() -> Result<()> {
    step("Finding or installing the cluster's programs");
    install(&Program::CONTROL_PLANE).await
}

/// Installs the programs of a cluster, and says why it will have no node if that is so.
pub async fn install_cluster() -> Result<Option<String>> {
    install_control_plane().await?;
    let obstacle = Node::obstacle().await;
    match &obstacle {
        Some(obstacle) => println!("No pod can run here: {obstacle}"),
        None => install(&Program::NODE).await?,
    }
    Ok(obstacle)
}

async fn install(programs: &[Program]) -> Result<()> {
    for program in programs {
        program.path().await?;
    }
    Ok(())
}

/// The path is made absolute because tests and operators run in other folders.
fn existing_file(text: &str) -> Result<PathBuf> {
    let path = std::path::absolute(text)?;
    ensure!(path.is_file(), "there is no such file");
    Ok(path)
}
