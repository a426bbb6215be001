//! Swift's own Python code and ours read each other's rings, and find the same devices.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use swift_ring::{Goal, Ring};

use crate::{
    build, clusters, goal,
    swift::{Swift, describe},
};

/// Reports a skipped test as the harness does, which this crate must not depend on.
fn swift(test: &str) -> Result<Option<Swift>> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let python = variable("TEST_PYTHON");
    if python.is_none() {
        let line = format!("{test}: TEST_PYTHON names no Python that has the package swift\n");
        assert!(variable("CI").is_none_or(|ci| ci != "true"), "CI=true allows no skipped test. {line}");
        write!(std::io::stderr(), "skipped {line}")?;
        if let Some(log) = variable("HARNESS_SKIP_LOG") {
            std::fs::File::options().create(true).append(true).open(log)?.write_all(line.as_bytes())?;
        }
    }
    Ok(python.map(Swift::new))
}

fn assert_same_placement(swift: &Swift, file: &[u8], ring: &Ring) -> Result<()> {
    let theirs: Vec<Vec<Value>> = swift.call("load", &json!(file))?;
    assert_eq!(theirs.len(), 1 << ring.part_power());
    for (part, (ours, theirs)) in ring.placement().into_iter().zip(theirs).enumerate() {
        assert_eq!(ours.into_iter().map(describe).collect::<Vec<_>>(), theirs, "partition {part}");
    }
    Ok(())
}

#[test]
fn swift_loads_our_rings_and_finds_the_same_devices() -> Result<()> {
    let Some(swift) = swift("swift_loads_our_rings_and_finds_the_same_devices")? else { return Ok(()) };
    let mut devices = clusters::all(1).swap_remove(3).devices;
    devices[0].meta = "n\u{153}ud \u{1f5c4}".into();
    let built = build(8, &devices)?;
    assert_same_placement(&swift, &built.to_bytes(), &built)?;

    // This one has a gap among its devices, a history and another row.
    devices.remove(4);
    let changed = swift_ring::rebalance(&built, &Goal { replicas: 4, ..goal(&devices, 1000) })?.ring;
    assert_same_placement(&swift, &changed.to_bytes(), &changed)
}

#[test]
fn we_read_swifts_ring_and_take_it_over_without_a_move() -> Result<()> {
    let Some(swift) = swift("we_read_swifts_ring_and_take_it_over_without_a_move")? else { return Ok(()) };
    let devices = clusters::all(1).swap_remove(2).devices;
    let theirs = swift.build(8, &devices, &[])?;
    let ring = Ring::read(&theirs.ring)?;
    assert_same_placement(&swift, &theirs.ring, &ring)?;
    assert_eq!(ring.devices().cloned().collect::<Vec<_>>(), devices);
    assert!(theirs.figures.dispersion > 0.0, "these weights do not put the measure to the test");
    assert!((ring.dispersion() - theirs.figures.dispersion).abs() < 1e-9);
    assert!((ring.balance() - theirs.figures.balance).abs() < 1e-9);

    assert!(!ring.is_ours());
    let adopted = ring.adopt(0);
    let next = swift_ring::rebalance(&adopted, &goal(&devices, 86_400))?;
    assert_eq!((next.ring == adopted, next.next_move), (true, None));
    Ok(())
}
