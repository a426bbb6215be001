//! `cargo xtask bench`

use std::{ffi::OsString, process::Command};

use anyhow::{Result, ensure};
use harness::env;

use crate::{
    image, operators,
    setup::{check_args, step},
};

const BENCHMARK: &str = "operator-bench";

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Args {
    /// Passed on to the benchmark, which `--help` describes.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    bench_args: Vec<OsString>,
}

pub fn run(args: Args) -> Result<()> {
    check_args::<operator_bench::Args>(&args.bench_args);
    let has_operators = std::env::var_os(env::BIN_DIR).is_some_and(|dir| !dir.is_empty());
    let needed: Vec<_> = operators::ALL.into_iter().filter(|_| !has_operators).collect();
    let dir = image::dist_build(&needed, BENCHMARK)?;
    let mut benchmark = Command::new(dir.join(BENCHMARK));
    if !has_operators {
        benchmark.env(env::BIN_DIR, dir);
    }
    step("Measuring");
    ensure!(benchmark.args(args.bench_args).status()?.success(), "the benchmark failed");
    Ok(())
}
