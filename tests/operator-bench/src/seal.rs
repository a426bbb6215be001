//! Keeps another project's program off the network.

use std::{env, os::unix::process::CommandExt, process::Command};

use anyhow::{Context, Result};
use harness::Program;

const SEALED: &str = "OPERATOR_BENCH_SEALED";

/// Starts this program again in a network that has only loopback. It returns there.
pub async fn enter() -> Result<()> {
    if env::var_os(SEALED).is_some() {
        let mut ip = Command::new("ip");
        ip.args(["link", "set", "lo", "up"]);
        return harness::run(&mut ip).map(drop).context("--peer needs ip, from iproute2");
    }
    // Nothing can be downloaded from inside.
    for program in Program::CONTROL_PLANE.into_iter().chain([Program::HELM]) {
        program.path().await?;
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--map-root-user"]).arg(env::current_exe()?).args(env::args_os().skip(1));
    Err(unshare.env(SEALED, "1").exec()).context("--peer needs unshare, from util-linux")
}
