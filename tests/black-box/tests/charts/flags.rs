//! The flags of all five operators, which a chart's `extraArgs` passes on unchecked.

use std::process::Command;

use anyhow::Result;
use harness::workspace;

use crate::OPERATORS;

#[test]
fn every_duration_is_refused_without_a_unit_or_in_months() -> Result<()> {
    for operator in OPERATORS {
        let binary = workspace::binary(operator)?;
        let help = String::from_utf8(Command::new(&binary).arg("--help").output()?.stdout)?;
        let flags: Vec<_> =
            help.lines().filter_map(|line| Some(line.trim().split_once(" <DURATION>")?.0)).collect();
        assert!(flags.contains(&"--resync-period"), "{operator}: {help}");
        for (flag, text) in flags.iter().flat_map(|flag| [(*flag, "60"), (*flag, "1M")]) {
            // Flags are read in their order, so `--help` ends a process that has accepted this one.
            let output = Command::new(&binary).args([flag, text, "--help"]).output()?;
            let refusal = String::from_utf8(output.stderr)?;
            assert!(refusal.contains(flag) && refusal.contains("90s"), "{operator} {flag} {text}: {refusal}");
        }
    }
    Ok(())
}
