//! Compares our ring builder with Swift's. `cargo xtask bench-rings` runs it, with a Python that has Swift.

#[cfg(test)]
mod agreement;
mod clusters;
mod swift;

use anyhow::{Context, Result, bail, ensure};
use swift_ring::{Device, Goal, Ring};

use self::{
    clusters::{Cluster, REPLICAS},
    swift::{Figures, Swift},
};

/// How much worse than Swift's our balance and dispersion may be, in percentage points.
const MARGIN: f64 = 1.0;
const SPEEDUP: f64 = 10.0;
const TIMED_POWER: u8 = 16;
const MOST_ROUNDS: usize = 10;

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let swift = Swift::new(args.next().context("usage: ring-bench PYTHON [SEED]")?);
    let seed = args.next().map_or(Ok(1), |seed| seed.parse()).context("the seed is not a number")?;
    let clusters = clusters::all(seed);
    let mut misses = 0;

    println!("Each cell is ours / Swift's.\n");
    println!("| Devices | Zones | Power | Change | Balance, % | Dispersion, % | Moved | Rounds |");
    println!("|---|---|---|---|---|---|---|---|");
    for cluster in &clusters {
        misses += compare_placement(&swift, cluster)?;
    }
    println!("\n| Devices | Build at power {TIMED_POWER}, CPU seconds | Times faster |");
    println!("|---|---|---|");
    for cluster in clusters.iter().filter(|cluster| [3, 12, 100].contains(&cluster.devices.len())) {
        misses += compare_speed(&swift, &cluster.devices)?;
    }
    ensure!(misses == 0, "{misses} rows miss a target");
    println!("\nEvery target is met.");
    Ok(())
}

/// Prints a row for the build and for each change, and returns how many miss a target.
fn compare_placement(swift: &Swift, cluster: &Cluster) -> Result<usize> {
    let Cluster { devices, zones, power } = cluster;
    let (names, changes): (Vec<_>, Vec<_>) = cluster.changes().into_iter().unzip();
    let theirs = swift.build(*power, devices, &changes)?;
    let built = build(*power, devices)?;
    let mut rows = vec![("build", figures(&built, 0, 0), theirs.figures)];
    // Both sides start each change from the same ring, which is Swift's.
    let start = Ring::read(&theirs.ring)?.adopt(0);
    for ((name, devices), theirs) in names.into_iter().zip(&changes).zip(theirs.changes) {
        rows.push((name, settle(start.clone(), devices)?, theirs));
    }
    let mut misses = 0;
    for (name, ours, theirs) in rows {
        let met = ours.balance <= theirs.balance + MARGIN
            && ours.dispersion <= theirs.dispersion + MARGIN
            && ours.moved <= theirs.moved;
        misses += usize::from(!met);
        print!("| {} | {zones} | {power} | {name} ", devices.len());
        print!("| {:.2} / {:.2} ", ours.balance, theirs.balance);
        print!("| {:.2} / {:.2} ", ours.dispersion, theirs.dispersion);
        print!("| {} / {} | {} / {} ", ours.moved, theirs.moved, ours.rounds, theirs.rounds);
        println!("|{}", verdict(met));
    }
    Ok(misses)
}

fn compare_speed(swift: &Swift, devices: &[Device]) -> Result<usize> {
    // The kernel counts CPU time in steps that are coarse beside one build.
    const RUNS: u32 = 10;
    let theirs = swift.build(TIMED_POWER, devices, &[])?;
    let start = cpu_seconds()?;
    for _ in 0..RUNS {
        std::hint::black_box(swift_ring::build(TIMED_POWER, &goal(devices, 0))?);
    }
    let seconds = (cpu_seconds()? - start) / f64::from(RUNS);
    let speedup = theirs.seconds / seconds;
    print!("| {} | {seconds:.3} / {:.2} | {speedup:.0} ", devices.len(), theirs.seconds);
    println!("|{}", verdict(speedup >= SPEEDUP));
    Ok(usize::from(speedup < SPEEDUP))
}

fn verdict(met: bool) -> &'static str {
    if met { "" } else { " MISSED" }
}

fn goal(devices: &[Device], now: i64) -> Goal {
    Goal { devices: devices.to_vec(), replicas: REPLICAS, rest_seconds: 3600, now, may_move: true }
}

fn build(power: u8, devices: &[Device]) -> Result<Ring> {
    let goal = goal(devices, 0);
    let ring = swift_ring::build(power, &goal)?;
    swift_ring::validate(None, &ring, &goal)?;
    Ok(ring)
}

/// Rebalances until the ring is final, and lets every partition rest between rounds.
fn settle(mut ring: Ring, devices: &[Device]) -> Result<Figures> {
    let (mut moved, mut rounds) = (0, 0);
    for day in 1..=MOST_ROUNDS {
        let goal = goal(devices, day as i64 * 86_400);
        let next = swift_ring::rebalance(&ring, &goal)?;
        swift_ring::validate(Some(&ring), &next.ring, &goal)?;
        (ring, moved, rounds) = (next.ring, moved + next.moved, rounds + usize::from(next.moved > 0));
        if next.next_move.is_none() {
            return Ok(figures(&ring, moved, rounds));
        }
    }
    bail!("the ring is not final after {MOST_ROUNDS} rounds")
}

fn figures(ring: &Ring, moved: usize, rounds: usize) -> Figures {
    Figures { balance: ring.balance(), dispersion: ring.dispersion(), moved, rounds }
}

/// This process's user and system time, which Linux gives in hundredths of a second.
fn cpu_seconds() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat").context("cannot read the CPU time")?;
    let (_, fields) = stat.rsplit_once(')').context("cannot understand the CPU time")?;
    fields.split_whitespace().skip(11).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
}
