//! `cargo xtask demo`

mod board;
mod examples;
mod scenes;
mod stage;
mod state;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use harness::Program;

use self::{board::Board, scenes::Scene, stage::Stage};
use crate::{
    operators::Selection,
    setup::{ClusterChoice, step},
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(600);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const THINGS_TO_TRY: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    cluster: ClusterChoice,
    /// Exit as soon as each operator has shown its result.
    #[arg(long)]
    once: bool,
}

struct Demo {
    stage: Stage,
    board: Board,
    scenes: Vec<(&'static str, Box<dyn Scene>)>,
}

pub async fn run(args: Args) -> Result<()> {
    let mut names = args.selection.names();
    names.sort_by_key(|name| scenes::ORDER.iter().position(|it| it == name));
    // During the start, Ctrl-C simply ends this process and the harness ends the rest.
    let stage = Stage::start(&names, args.cluster.kubeconfig.as_deref()).await?;
    let mut demo = Demo { board: Board::new(stage.ns.clone()), stage, scenes: Vec::new() };
    let result = tokio::select! {
        result = demo.play(&names, args.once) => result,
        _ = tokio::signal::ctrl_c() => if args.once { Err(anyhow!("interrupted")) } else { Ok(()) },
    };
    if !demo.stage.is_named {
        return result;
    }
    step("Removing the examples");
    let removal = tokio::select! {
        removal = demo.board.remove() => removal,
        _ = tokio::signal::ctrl_c() => Err(anyhow!("interrupted")),
    };
    result.and(removal.with_context(|| format!("namespace {} is left behind", demo.stage.ns.name())))
}

impl Demo {
    async fn play(&mut self, names: &[&'static str], once: bool) -> Result<()> {
        for name in names {
            step(&format!("Starting {name}"));
            self.scenes.push((name, scenes::start(name, &mut self.stage).await?));
        }
        step("Applying the examples");
        for (_, scene) in &self.scenes {
            scene.apply(&self.stage, &mut self.board).await?;
        }
        self.settle().await?;
        self.print_results().await?;
        if once {
            println!("\nWithout --once, the demo keeps running and suggests things to try.");
            return Ok(());
        }
        self.print_directions().await?;
        loop {
            self.refresh().await?;
        }
    }

    async fn settle(&mut self) -> Result<()> {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        while !self.board.unsettled().is_empty() {
            let unsettled = self.board.unsettled().join(", ");
            ensure!(Instant::now() < deadline, "these did not settle in {SETTLE_TIMEOUT:?}: {unsettled}");
            self.refresh().await?;
        }
        step(if self.board.is_ready() { "Every object is Ready" } else { "All that needs no pod is done" });
        self.board.print();
        Ok(())
    }

    async fn refresh(&mut self) -> Result<()> {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        self.stage.ensure_alive()?;
        self.board.refresh().await
    }

    async fn print_results(&self) -> Result<()> {
        step("Results");
        for (name, scene) in &self.scenes {
            println!("{name}");
            for line in scene.result(&self.stage).await.with_context(|| format!("{name} has no result"))? {
                println!("  {line}");
            }
        }
        Ok(())
    }

    async fn print_directions(&self) -> Result<()> {
        let kubectl = Program::KUBECTL.path().await?;
        let programs = kubectl.parent().context("kubectl is in no folder")?;
        println!("\nThe operators' logs:");
        self.stage.logs().iter().for_each(|log| println!("  {log}"));

        step("Three things to try");
        println!("In another terminal, first run:");
        println!("  export KUBECONFIG='{}'", self.stage.ns.cluster().kubeconfig().display());
        println!("  export PATH=\"$PATH:{}\"", programs.display());
        let lists: Vec<_> = self.scenes.iter().map(|(_, it)| it.suggestions(&self.stage)).collect();
        // Each operator gets one turn before any gets a second.
        let in_turn = (0..THINGS_TO_TRY).flat_map(|turn| lists.iter().filter_map(move |list| list.get(turn)));
        for (number, suggestion) in (1..=THINGS_TO_TRY).zip(in_turn) {
            println!("\n{number}. {}", suggestion.text);
            suggestion.commands.iter().for_each(|command| println!("     {command}"));
        }
        println!("\nChanges of status are shown below. Ctrl-C stops everything.");
        Ok(())
    }
}
