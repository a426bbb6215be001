//! The part of the sweep that runs with every test.

use std::process::Command;

#[test]
fn a_seeded_sample_of_the_sweep_passes() -> anyhow::Result<()> {
    // Debug builds are slow, and some runs measure how soon the operator answers.
    let status = Command::new(env!("CARGO_BIN_EXE_chaos")).args(["--sample", "--jobs=12"]).status()?;
    assert!(status.success(), "repeat a failed run with `cargo xtask chaos NAME`");
    Ok(())
}
