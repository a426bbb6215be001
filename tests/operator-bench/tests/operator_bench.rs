//! The benchmark itself, at a size that proves nothing about speed.

use std::process::Command;

use anyhow::Result;

fn bench(args: &[&str]) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_operator-bench"));
    harness::run(command.args(["--objects=3", "--rounds=1", "--rest=2s"]).args(args))
}

/// The cells of one row, over all tables.
fn row(report: &str, title: &str) -> Vec<String> {
    let rows = report.lines().filter_map(|line| line.strip_prefix(&format!("| {title} |")));
    rows.flat_map(|cells| cells.split_terminator('|')).map(|cell| cell.trim().to_owned()).collect()
}

#[test]
fn each_operator_converges_and_then_writes_nothing() -> Result<()> {
    let report = bench(&[])?;
    let writes = row(&report, "Writes to converge");
    assert!(writes.iter().all(|it| it.parse::<u32>().is_ok_and(|count| count >= 3)), "{report}");
    assert_eq!(row(&report, "Writes at rest"), ["0"; 5], "{report}");
    assert_eq!(row(&report, "Writes after a restart"), ["0"; 5], "{report}");
    Ok(())
}

#[test]
fn the_providers_machines_converge_and_a_stopped_vm_is_noticed() -> Result<()> {
    let report = bench(&["cloudstack-provider", "--arg=--poll-period=1s"])?;
    let figure = |title| row(&report, title)[0].parse::<f64>();
    assert!(figure("Writes to converge")? >= 3.0, "{report}");
    assert!(figure("CloudStack calls a minute at rest").is_ok(), "{report}");
    assert!(figure("Time to notice a stopped VM, s").is_ok(), "{report}");
    Ok(())
}

#[test]
fn edits_are_timed() -> Result<()> {
    let report = bench(&["entangle", "--edits=2"])?;
    let slow_edit = row(&report, "From an edit to its child at the 99th percentile, ms");
    assert!(slow_edit[0].parse::<f64>()? > 0.0, "{report}");
    assert_eq!(row(&report, "Writes after a restart"), ["0"], "{report}");
    Ok(())
}

#[test]
fn a_peer_has_no_network_and_fails_if_it_does_nothing() {
    if harness::run(Command::new("unshare").args(["--net", "--map-root-user", "ip", "link"])).is_err() {
        return harness::skip("a_peer_has_no_network", "this machine allows no network namespace");
    }
    let peer = "/bin/sh -c 'echo net: $(readlink /proc/self/ns/net); exec sleep 100'";
    let error = format!("{:#}", bench(&["entangle", "--patience=3s", "--peer", peer]).unwrap_err());
    let (_, output) = error.split_once("stopped at 0 of 3 objects").expect(&error);
    let ours = std::fs::read_link("/proc/self/ns/net").unwrap();
    assert!(output.contains("net: net:[") && !output.contains(&*ours.to_string_lossy()), "{error}");
}
