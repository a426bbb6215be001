//! What the suites share with each other and with the demo. The suites are in `tests/`, and the programs that they run
//! in `examples/`.

pub mod chart;
pub mod provider;
pub mod repository;
pub mod s3;
pub mod tunnels;

use std::process::Command;

use anyhow::Result;

/// Runs a command to its end while the test's other tasks go on, and returns what it printed. It must succeed.
pub async fn finish(mut command: Command) -> Result<String> {
    tokio::task::spawn_blocking(move || harness::run(&mut command)).await?
}

/// Whether the tests of cost are to run at their full size, which takes minutes.
pub fn is_full_scale() -> bool {
    std::env::var("FULL_SCALE").is_ok_and(|value| value == "true")
}
