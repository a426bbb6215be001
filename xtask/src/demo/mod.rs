//! `cargo xtask demo`

mod board;
mod examples;
mod state;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use harness::{Cluster, Namespace, Operator, Program, RunningOperator};

use self::{board::Board, examples::Simulators, state::Progress};
use crate::{
    operators::{self, Selection},
    setup::{ClusterChoice, install_cluster, step},
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(180);
const REFRESH_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    cluster: ClusterChoice,
    /// Exit as soon as the examples have settled.
    #[arg(long)]
    once: bool,
}

struct Demo {
    args: Args,
    simulators: Simulators,
    operators: Vec<(&'static str, RunningOperator)>,
    board: Board,
    /// Why there is no node.
    obstacle: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    // During the start, Ctrl-C simply ends this process and the harness ends the rest.
    let mut demo = Demo::start(args).await?;
    let once = demo.args.once;
    let result = tokio::select! {
        result = demo.play() => result,
        _ = tokio::signal::ctrl_c() => if once { Err(anyhow::anyhow!("interrupted")) } else { Ok(()) },
    };
    if demo.args.cluster.kubeconfig.is_none() {
        return result;
    }
    step("Removing the examples");
    let removal = tokio::select! {
        removal = demo.board.remove() => removal,
        _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted")),
    };
    result.and(removal.with_context(|| format!("namespace {} is left behind", demo.board.namespace.name())))
}

impl Demo {
    async fn start(args: Args) -> Result<Self> {
        let names = args.selection.names();
        step("Building the operators");
        operators::build(&names)?;
        let (namespace, obstacle) = match &args.cluster.kubeconfig {
            Some(kubeconfig) => {
                step("Connecting to the cluster");
                let name = format!("demo-{:04x}", fastrand::u16(..));
                (Cluster::named(kubeconfig).await?.namespace_named(&name).await?, None)
            }
            None => start_cluster().await?,
        };
        let has_node = !namespace.list("Node", "").await?.is_empty();
        let obstacle = (!has_node).then(|| obstacle.unwrap_or_else(|| "the cluster has none".to_owned()));
        let simulators = Simulators::start(&names)?;
        Ok(Self { args, simulators, operators: Vec::new(), board: Board::new(namespace, has_node), obstacle })
    }

    async fn play(&mut self) -> Result<()> {
        let (names, namespace) = (self.args.selection.names(), self.board.namespace.clone());
        for name in &names {
            step(&format!("Starting {name}"));
            self.operators.push((name, start_operator(name, &namespace).await?));
        }
        step("Applying deploy/examples");
        for name in names {
            for object in examples::load(name, &self.simulators, namespace.name())? {
                self.board.apply(object).await?;
            }
        }

        let deadline = Instant::now() + SETTLE_TIMEOUT;
        while !self.unsettled().is_empty() && Instant::now() < deadline {
            self.refresh().await?;
        }
        self.report();
        if self.args.once {
            let unsettled = self.unsettled().join(", ");
            ensure!(unsettled.is_empty(), "these did not settle in {SETTLE_TIMEOUT:?}: {unsettled}");
            return Ok(());
        }
        self.print_directions().await?;
        loop {
            self.refresh().await?;
        }
    }

    async fn refresh(&mut self) -> Result<()> {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        if let Some((name, operator)) = self.operators.iter().find(|(_, operator)| !operator.is_alive()) {
            bail!("{name} has ended. Its log:\n{}", operator.logs());
        }
        self.board.refresh().await
    }

    fn unsettled(&self) -> Vec<String> {
        let mut titles = self.board.titles(Progress::Working);
        // A machine shows only its finalizer, which comes before its VM is added.
        if self.simulators.cks_members() < self.board.count("CloudStackMachine") {
            titles.push("the members of the CKS entry".to_owned());
        }
        titles
    }

    fn report(&self) {
        let settled = self.unsettled().is_empty();
        step(if settled { "The examples have settled" } else { "Some examples have not settled" });
        self.board.print();
        let waiting = self.board.titles(Progress::NeedsPods).join(", ");
        if waiting.is_empty() {
            return;
        }
        println!("\nWaiting for pods: {waiting}.");
        match (&self.obstacle, self.board.namespace.cluster().node()) {
            (Some(obstacle), _) => println!("There is no node to run them: {obstacle}."),
            (None, Some(_)) => {
                println!("They cannot start, because the sealed node has no image except busybox.")
            }
            (None, None) => println!("Their status above says what they still need."),
        }
    }

    async fn print_directions(&self) -> Result<()> {
        let namespace = &self.board.namespace;
        let kubectl = Program::KUBECTL.path().await?;
        println!("\nThe operators' logs:");
        self.operators.iter().for_each(|(_, operator)| println!("  {}", operator.log_file().display()));
        println!("\nTo look around, in another terminal:");
        println!("  export KUBECONFIG={}", namespace.cluster().kubeconfig().display());
        println!("  {} --namespace {} get {}", kubectl.display(), namespace.name(), self.board.kinds());
        println!("\nChanges are shown below. Ctrl-C stops everything.");
        Ok(())
    }
}

async fn start_cluster() -> Result<(Namespace, Option<String>)> {
    let obstacle = install_cluster().await?;
    let cluster = if obstacle.is_none() {
        step("Starting a cluster with a node");
        Cluster::with_node().await?.context("the node did not start")?
    } else {
        step("Starting a cluster without a node");
        Cluster::shared().await?
    };
    Ok((cluster.namespace_named("demo").await?, obstacle))
}

async fn start_operator(name: &str, namespace: &Namespace) -> Result<RunningOperator> {
    // The cluster already has the CRDs in deploy/crds, and those of a named cluster are not ours to replace.
    let mut operator = Operator::new(name).without_crds().arg("--log-format=text");
    if name == operators::PROXMOX {
        // Its kinds have no namespace, and a named cluster may hold objects that stand for real guests.
        operator = operator.arg(format!("--watch-label-selector={}={}", examples::LABEL, namespace.name()));
    }
    operator.start(namespace).await
}
