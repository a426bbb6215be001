//! Automation for this workspace, run as `cargo xtask`. Each command has a module.

mod bench;
mod bench_rings;
mod chaos;
mod clusterctl;
mod demo;
mod gen_crds;
mod image;
#[cfg(test)]
mod markdown;
mod operators;
mod setup;
mod test;

use std::process::ExitCode;

use clap::Parser;

/// Automation for this workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the operators and their examples on a real cluster, until Ctrl-C.
    Demo(demo::Args),
    /// Run every test that this machine allows, and name the others.
    Test(test::Args),
    /// Repeat each kind's lifecycle under every fault.
    Chaos(chaos::Args),
    /// Write deploy/crds and the field references in docs from what the operators print.
    GenCrds(gen_crds::Args),
    /// Make the operators' container images, without a container engine.
    Image(image::Args),
    /// Write the release from which clusterctl installs cloudstack-operator.
    Clusterctl(clusterctl::Args),
    /// Measure the operators' memory, processor time and writes, beside another program's.
    Bench(bench::Args),
    /// Compare our builder of Swift rings with Swift's own.
    BenchRings(bench_rings::Args),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Demo(args) => demo::run(args).await,
        Task::Test(args) => test::run(args).await,
        Task::Chaos(args) => chaos::run(args).await,
        Task::GenCrds(args) => gen_crds::run(args),
        Task::Image(args) => image::run(args),
        Task::Clusterctl(args) => clusterctl::run(args).await,
        Task::Bench(args) => bench::run(args),
        Task::BenchRings(args) => bench_rings::run(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
