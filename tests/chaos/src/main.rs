//! The fault sweep, run as `cargo xtask chaos`. docs/guarantees.md says what it proves and how to add a kind.

mod backends;
mod lifecycle;
mod plan;
mod report;
mod rings;
mod scenario;
mod scenarios;
mod stage;
mod state;
mod tap;
mod trials;
mod world;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chaos::Args;
use clap::Parser;
use futures::{StreamExt, stream};

use self::plan::Run;
use self::report::Report;
use self::scenario::Scenario;
use self::stage::Stages;
use self::trials::{Trial, in_world};
use self::world::World;

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    match sweep(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn sweep(args: Args) -> Result<()> {
    let started = Instant::now();
    let processors = std::thread::available_parallelism().map_or(1, NonZero::get);
    let jobs = args.jobs.map_or((16 * processors).min(64), NonZero::get);
    let scenarios = plan::choose_scenarios(scenarios::all(), &args.names)?;
    let staged = stage(scenarios, Duration::from_secs(args.patience)).await?;
    let report = Report::default();

    let recorded = stream::iter(staged).map(|(stages, it)| record(stages, it, &args, &report)).buffered(jobs);
    let mut runs = recorded.concat().await;
    if !runs.is_empty() {
        plan::choose_runs(&mut runs, &args.names)?;
    }
    if args.sample {
        plan::sample(&mut runs, args.seed);
    }
    if args.list {
        runs.iter().for_each(|run| println!("{}", run.name()));
    } else {
        println!("Making {} runs, {jobs} at once, with the seed {}", runs.len(), args.seed);
        // Mixing the kinds mixes those that wait with those that compute.
        fastrand::Rng::with_seed(args.seed).shuffle(&mut runs);
        // Faults at events teach the least, so a sweep that is cut short does without them.
        runs.sort_by_key(|run| run.name().contains("/event-"));
        let (slow, quick): (Vec<_>, Vec<_>) = runs.iter().partition(|run| run.trial.is_slow());
        let make = |runs: Vec<_>| {
            stream::iter(runs).for_each_concurrent(jobs, async |run: &Run| {
                report.add(run.scenario.name, &run.name(), &run.make().await);
            })
        };
        let is_whole = tokio::select! {
            _ = futures::future::join(make(slow), make(quick)) => true,
            _ = tokio::signal::ctrl_c() => false,
        };
        println!("\n{report}\nThat took {} s.", started.elapsed().as_secs());
        ensure!(is_whole, "the sweep was interrupted");
    }
    ensure!(report.is_success(), "the sweep failed");
    Ok(())
}

/// Starts the clusters, and pairs each scenario with its own.
async fn stage(scenarios: Vec<Scenario>, patience: Duration) -> Result<Vec<(Rc<Stages>, Scenario)>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for scenario in scenarios {
        groups.entry(scenario.chart_value).or_default().push(scenario);
    }
    let start = async |group: Vec<Scenario>| {
        let stages = Rc::new(Stages::start(&group, patience).await?);
        anyhow::Ok(group.into_iter().map(move |scenario| (stages.clone(), scenario)))
    };
    Ok(futures::future::try_join_all(groups.into_values().map(start)).await?.into_iter().flatten().collect())
}

/// Makes the clean run, and returns the runs that follow from it.
async fn record(stages: Rc<Stages>, scenario: Scenario, args: &Args, report: &Report) -> Vec<Run> {
    let scenario = Rc::new(scenario);
    match in_world(&stages.shared, &scenario, |it| it, World::record).await.map(Rc::new) {
        Ok(clean) => {
            let run = |trial| Run {
                stages: stages.clone(),
                scenario: scenario.clone(),
                clean: clean.clone(),
                trial,
            };
            let seed = plan::named_seed(&args.names).unwrap_or(args.seed);
            Trial::all(&scenario, &clean, seed).into_iter().map(run).collect()
        }
        Err(error) => {
            report.add(scenario.name, &format!("{}/clean", scenario.name), &Err(error));
            Vec::new()
        }
    }
}
