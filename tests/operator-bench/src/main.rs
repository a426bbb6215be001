//! The program that `cargo xtask bench` runs.

use std::process::ExitCode;

use clap::Parser;
use operator_bench::{Args, measure_all};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match measure_all(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
