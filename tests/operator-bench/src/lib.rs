//! Measures an operator's memory, processor time and writes, beside another program's.
//!
//! `docs/benchmark.md` has the method.

mod audit;
mod edits;
mod machines;
mod replay;
mod report;
mod run;
mod seal;
mod workload;

use std::{path::PathBuf, time::Duration};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::report::Column;
use crate::run::{Contender, Run};
use crate::workload::Subject;

/// Measures an operator's memory, processor time and writes, beside another program's.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
pub struct Args {
    /// Default: all in turn, but for cloudstack-provider, whose figures at rest take minutes.
    operator: Option<Subject>,
    /// How many objects to converge; `200,2000` compares two counts. Default: 2000, but 500 for
    /// cloudstack-provider and 200 for proxmox and swift.
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    objects: Vec<u16>,
    /// A shell command that runs another operator of the same kinds. It gets `KUBECONFIG`, and no network.
    #[arg(long, value_name = "COMMAND", requires = "operator")]
    peer: Option<String>,
    /// A folder of CRDs that the peer's runs get in place of ours.
    #[arg(long, value_name = "DIR", requires = "peer")]
    peer_crds: Option<PathBuf>,
    /// Our operator's `--concurrency`; `8,1` compares two. Default: its own.
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: Vec<u16>,
    /// A further argument for our operator, as in `--arg=--poll-period=10s`.
    #[arg(long = "arg", value_name = "ARGUMENT", requires = "operator")]
    operator_args: Vec<String>,
    /// Adds this many each of Secrets, ConfigMaps and Pods that no object refers to.
    #[arg(long, value_name = "N", default_value_t = 0)]
    unrelated: usize,
    /// Times this many edits of Entanglements at rest, in our first round.
    #[arg(long, value_name = "N", default_value_t = 0)]
    edits: usize,
    /// Runs of each program.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long the first round counts writes and calls at rest, and again after a restart.
    #[arg(long, default_value = "20s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    rest: Duration,
    /// How long a program may go without converging one more object, or without noticing a stopped VM.
    #[arg(long, default_value = "90s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    patience: Duration,
}

/// Measures each operator that the arguments name, and prints its table.
pub async fn measure_all(args: Args) -> Result<()> {
    ensure!(args.edits == 0 || args.operator == Some(Subject::Entangle), "--edits is for entangle alone");
    if args.peer.is_some() {
        seal::enter().await?;
    }
    let is_chosen = |subject: &&Subject| match args.operator {
        Some(named) => named == **subject,
        None => **subject != Subject::CloudstackProvider,
    };
    for &subject in Subject::value_variants().iter().filter(is_chosen) {
        let columns = measure(subject, &args).await?;
        println!("\n{}", report::table(subject.title(), &columns));
    }
    Ok(())
}

/// Programs take turns, so that a slow minute of the machine does not fall on one of them alone.
async fn measure(subject: Subject, args: &Args) -> Result<Vec<Column>> {
    let counts = if args.objects.is_empty() { vec![subject.default_count()] } else { args.objects.clone() };
    let mut contenders: Vec<_> = args.concurrency.iter().map(|it| Contender::Ours(Some(*it))).collect();
    if contenders.is_empty() {
        contenders.push(Contender::Ours(None));
    }
    contenders
        .extend(args.peer.as_deref().map(|command| Contender::Peer(command, args.peer_crds.as_deref())));
    let pairs: Vec<_> =
        counts.iter().flat_map(|count| contenders.iter().map(move |it| (*count, it))).collect();

    let mut columns: Vec<_> = pairs.iter().map(|(count, it)| Column::new(format!("{it}, {count}"))).collect();
    for round in 1..=args.rounds {
        for (&(count, contender), column) in pairs.iter().zip(&mut columns) {
            eprintln!("{}: {}, round {round} of {}", subject.title(), column.title, args.rounds);
            let run = Run {
                subject,
                contender,
                args: &args.operator_args,
                count: count.into(),
                unrelated: args.unrelated,
                edits: args.edits,
                rest: (round == 1).then_some(args.rest),
                patience: args.patience,
            };
            let sample = run.measure().await?;
            eprintln!("  {sample}");
            column.samples.push(sample);
        }
    }
    Ok(columns)
}
