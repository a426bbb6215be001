//! `cargo xtask chaos`

use std::{ffi::OsString, process::Command};

use anyhow::{Context, Result, ensure};
use harness::{env, workspace};

use crate::{
    operators,
    setup::{check_args, step},
    test,
};

const SWEEP: &str = "chaos";
/// The one scenario that needs a real node. It is an ignored test, and no part of the sweep.
const SWIFT_DATA: &str = "swift-data";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Use release builds, as the whole sweep always does. They take long to make, and run much faster.
    #[arg(long)]
    release: bool,
    /// Passed on to the sweep, which `--help` describes. `swift-data` instead puts a real Swift through its changes.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    sweep_args: Vec<OsString>,
}

pub async fn run(args: Args) -> Result<()> {
    if args.sweep_args == [SWIFT_DATA] {
        let only = ["--test=swift_node", "--", "--ignored", "--nocapture"];
        return test::run(test::Args::passing(&only)).await;
    }
    check_args::<chaos::Args>(&args.sweep_args);
    let has_operators = std::env::var_os(env::BIN_DIR).is_some_and(|dir| !dir.is_empty());
    let needed: Vec<_> = operators::ALL.into_iter().filter(|_| !has_operators).collect();
    let names = [&needed[..], &[SWEEP]].concat();
    step("Building");
    let mut cargo_args: Vec<_> = names.iter().flat_map(|name| ["--bin", name]).collect();
    if args.release || args.sweep_args.is_empty() {
        cargo_args.push("--release");
    }
    let built = workspace::build(&cargo_args)?;
    let dir = built.get(SWEEP).and_then(|it| it.parent()).context("cargo did not build the sweep")?;

    // A build during the sweep must not change what is being swept.
    let copies = tempfile::tempdir()?;
    for name in names {
        std::fs::copy(dir.join(name), copies.path().join(name))?;
    }
    let mut sweep = Command::new(copies.path().join(SWEEP));
    if !has_operators {
        sweep.env(env::BIN_DIR, copies.path());
    }
    step("Sweeping");
    ensure!(sweep.args(args.sweep_args).status()?.success(), "the sweep did not pass");
    Ok(())
}
