//! The part of the sweep that runs with every test.

use std::process::Command;

#[test]
fn a_seeded_sample_of_the_sweep_passes() -> anyhow::Result<()> {
    let status = Command::new(env!("CARGO_BIN_EXE_chaos")).arg("--sample").status()?;
    assert!(status.success(), "repeat a failed run with `cargo xtask chaos NAME`");
    Ok(())
}
