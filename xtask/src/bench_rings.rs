//! `cargo xtask bench-rings`

use std::{path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use harness::workspace;

use crate::{image, setup::step};

const SWIFT: &str = "swift==2.35.1";

#[derive(clap::Args)]
pub struct Args {
    /// Chooses the weights and zones of the clusters that are compared.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub fn run(args: Args) -> Result<()> {
    step("Finding or installing Swift");
    let python = match std::env::var_os("TEST_PYTHON").filter(|path| !path.is_empty()) {
        Some(python) => python.into(),
        None => install_python().context("Swift needs python3 with its venv module")?,
    };
    step("Comparing the ring builders");
    let mut cargo = workspace::cargo();
    // Naming the package keeps the other crates' dependencies out of this optimised build.
    cargo.args(["run", "--profile", image::PROFILE, "--package", "ring-bench", "--"]);
    cargo.arg(python).arg(args.seed.to_string());
    ensure!(cargo.status().context("cannot run cargo")?.success(), "the benchmark failed");
    Ok(())
}

fn install_python() -> Result<PathBuf> {
    // An environment stops working when the Python that made it is replaced.
    let version = harness::run(Command::new("python3").arg("--version"))?;
    let name = format!("{}-{}", version.trim().replace(' ', "-"), SWIFT.replace("==", "-"));
    let dir = harness::cached(&name.to_lowercase(), |dir| {
        harness::run(Command::new("python3").args(["-m", "venv"]).arg(dir))?;
        harness::run(Command::new(dir.join("bin/python")).args(["-m", "pip", "install", SWIFT])).map(drop)
    })?;
    Ok(dir.join("bin/python"))
}
