//! The sweep's arguments, which `cargo xtask chaos` checks before it builds the sweep and the operators.

use std::num::NonZero;

use clap::Parser;

/// Repeats each kind's lifecycle under every fault, and checks that it ends as a clean run does.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
pub struct Args {
    /// A kind, a run, or the start of a run's name up to a slash. `*` stands for one part. Default: everything.
    pub names: Vec<String>,
    /// Print the names of the runs instead of making them.
    #[arg(long)]
    pub list: bool,
    /// Make only a few runs of each kind and of each fault.
    #[arg(long)]
    pub sample: bool,
    /// Chooses the sample and the random edits.
    #[arg(long, env = "CHAOS_SEED", default_value_t = 1)]
    pub seed: u64,
    /// Runs at once. Default: 16 for each processor, up to 64.
    #[arg(long)]
    pub jobs: Option<NonZero<usize>>,
    /// Seconds after which a wait fails. After an outage of a minute, the next retry may take another.
    #[arg(long, default_value_t = 300)]
    pub patience: u64,
}
