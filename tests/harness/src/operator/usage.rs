//! What Linux says of a process.

use std::fs;

use anyhow::{Context, Result};

/// `/proc` counts in these on every processor that we build for.
const TICKS_PER_SECOND: f64 = 100.0;

/// What a process has used so far.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    /// The memory that is resident now.
    pub resident_mib: f64,
    /// The most that has been resident.
    pub peak_mib: f64,
    /// In user and kernel mode, over all threads.
    pub cpu_seconds: f64,
}

pub(super) fn of(pid: u32) -> Result<Usage> {
    let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).context("measuring needs Linux");
    parse(&read("status")?, &read("stat")?).context("the operator has ended")
}

fn parse(status: &str, stat: &str) -> Option<Usage> {
    let mib = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name))?;
        Some(line.split_whitespace().next()?.parse::<f64>().ok()? / 1024.0)
    };
    // The name before the other fields may hold anything.
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let ticks = |index: usize| fields.get(index)?.parse::<f64>().ok();
    Some(Usage {
        resident_mib: mib("VmRSS:")?,
        peak_mib: mib("VmHWM:")?,
        cpu_seconds: (ticks(11)? + ticks(12)?) / TICKS_PER_SECOND,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_odd_name_shifts_no_field_and_a_zombie_has_no_usage() {
        let stat = "7 (a) b 1) S 1 7 7 0 -1 4194304 100 0 0 0 150 25 9 9 20 0 1";
        let status = "Name:\ta\nVmHWM:\t    3072 kB\nVmRSS:\t    1536 kB\n";
        assert_eq!(parse(status, stat), Some(Usage { resident_mib: 1.5, peak_mib: 3.0, cpu_seconds: 1.75 }));
        assert_eq!(parse("Name:\ta\nState:\tZ (zombie)\n", stat), None);
    }
}
