//! `cargo xtask test`

use std::{
    collections::BTreeSet,
    ffi::OsString,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    num::NonZero,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use harness::{env, workspace};

use crate::{
    operators,
    setup::{ClusterChoice, install_cluster, step},
};

/// The independent clients that drive the simulators and Swift, and Swift's own code to read rings with.
const PYTHON_PACKAGES: [&str; 8] = [
    "apache-libcloud==3.9.1",
    "boto3==1.45.8",
    "cs==5.2.0",
    "keystone==30.0.0",
    "proxmoxer==2.3.0",
    "python-swiftclient==4.11.0",
    "requests==2.34.2",
    "swift==2.35.1",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    cluster: ClusterChoice,
    /// Passed on to `cargo test`: a part of a test's name, or `--test NAME` for one suite.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    cargo_args: Vec<OsString>,
}

impl Args {
    pub fn passing(cargo_args: &[&str]) -> Self {
        Self {
            cluster: ClusterChoice { kubeconfig: None },
            cargo_args: cargo_args.iter().map(Into::into).collect(),
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    install_cluster().await?;
    let skip_log = tempfile::NamedTempFile::new()?;
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]).args(&args.cargo_args);
    cargo.env(env::SKIP_LOG, skip_log.path());
    cargo.envs(args.cluster.kubeconfig.map(|kubeconfig| (env::KUBECONFIG, kubeconfig)));
    if is_unset("RUST_TEST_THREADS") {
        cargo.env("RUST_TEST_THREADS", threads().to_string());
    }
    if is_unset("TEST_PYTHON") {
        step("Finding or installing the Python clients");
        match install_python() {
            Ok(python) => _ = cargo.env("TEST_PYTHON", python),
            Err(error) => println!("They need python3 with its venv module: {error:#}"),
        }
    }
    if is_unset(env::BIN_DIR) {
        step("Building");
        cargo.env(env::BIN_DIR, build()?);
    }

    step("Testing");
    let status = cargo.status().context("cannot run cargo")?;
    let skips = std::fs::read_to_string(skip_log.path())?;
    println!("\n{}", summary(&skips));
    if is_unset(env::UPSTREAM_DATA) {
        println!("No request was checked against a backend's API schema: {} is not set.", env::UPSTREAM_DATA);
    }
    ensure!(status.success(), "some tests failed");
    println!("Every test that ran has passed.");
    Ok(())
}

fn is_unset(variable: &str) -> bool {
    std::env::var_os(variable).is_none_or(|value| value.is_empty())
}

/// Most tests wait on other processes, so more of them run at once than there are processors.
fn threads() -> usize {
    (2 * std::thread::available_parallelism().map_or(1, NonZero::get)).clamp(4, 16)
}

/// Builds everything in one go, and returns the folder of the operators' binaries.
fn build() -> Result<PathBuf> {
    let executables = workspace::build(&["--all-targets"])?;
    let dir = executables.get(operators::PROXMOX).and_then(|binary| binary.parent());
    dir.map(Path::to_owned).context("cargo built no operator")
}

fn install_python() -> Result<PathBuf> {
    // An environment stops working when the Python that made it is replaced.
    let version = harness::run(Command::new("python3").arg("--version"))?;
    // The path has to fit into the first line of each script, so the packages are not spelt out.
    let packages = BuildHasherDefault::<DefaultHasher>::new().hash_one(PYTHON_PACKAGES);
    let name = format!("{}-{packages:016x}", version.trim().replace(' ', "-"));
    let dir = harness::cached(&name.to_lowercase(), |dir| {
        harness::run(Command::new("python3").args(["-m", "venv"]).arg(dir))?;
        harness::run(
            Command::new(dir.join("bin/python")).args(["-m", "pip", "install"]).args(PYTHON_PACKAGES),
        )
        .map(drop)
    })?;
    Ok(dir.join("bin/python"))
}

fn summary(skip_log: &str) -> String {
    let skips: BTreeSet<_> = skip_log.lines().collect();
    if skips.is_empty() {
        return "No test was skipped.".to_owned();
    }
    let lines: Vec<_> = skips.into_iter().collect();
    format!("These tests did not run, in whole or in part:\n  {}", lines.join("\n  "))
}
