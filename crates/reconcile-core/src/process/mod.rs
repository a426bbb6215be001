//! The process around the controllers: command line, probes, leadership and shutdown.

mod flags;
mod leader;
mod probes;
mod subcommand;
mod telemetry;

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use tokio::runtime::Handle;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use self::flags::{Extras, Flags, Invocation};
use self::leader::Election;
use self::probes::Probes;
use self::subcommand::Subcommand;
use crate::controller::{self, Controller, Running};
use crate::kubernetes::client;
use crate::outcome::describe;
use crate::webhook::Webhook;
use crate::webhook::server::{Routes, Webhooks};

/// How long passes under way may take after SIGTERM. A pod gets 30 s by default.
const DRAIN: Duration = Duration::from_secs(20);
/// How long webhooks are served after SIGTERM, since a Service takes a moment to drop a pod.
const LINGER: Duration = Duration::from_secs(5);

type MakeWebhook<S> = Box<dyn FnOnce(&S) -> Box<dyn Webhook>>;

/// An operator's `main`. `S` holds the flags that it has beside the common ones.
#[must_use]
pub struct Operator<S> {
    name: &'static str,
    version: &'static str,
    lease: &'static str,
    crds: fn(&S) -> Result<Vec<CustomResourceDefinition>>,
    commands: Vec<Subcommand>,
    webhooks: Vec<(&'static str, MakeWebhook<S>)>,
}

impl<S: clap::Args> Operator<S> {
    /// `name` is the binary's and its crate's. It is also the field manager, so it must never change.
    pub fn new(name: &'static str, version: &'static str) -> Self {
        Self {
            name,
            version,
            lease: name,
            crds: |_| Ok(Vec::new()),
            commands: Vec::new(),
            webhooks: Vec::new(),
        }
    }

    /// The Lease for `--leader-elect`, if it is not named after the operator. Sharing the name with the program
    /// that is being replaced keeps the two from running together.
    pub fn lease(self, lease: &'static str) -> Self {
        Self { lease, ..self }
    }

    /// What the `crds` command prints. A flag of `S` can follow that command if it is marked `global`.
    pub fn crds(self, crds: fn(&S) -> Result<Vec<CustomResourceDefinition>>) -> Self {
        Self { crds, ..self }
    }

    /// Adds a command whose flags are `A` and whose help is `A`'s doc comment. It gets an async runtime, and no
    /// cluster, logging or probes. Its error is printed, and ends the process with code 1.
    pub fn command<A: clap::Args>(
        mut self,
        name: &'static str,
        run: impl AsyncFnOnce(A) -> Result<()> + 'static,
    ) -> Self {
        self.commands.push(Subcommand::new(name, run));
        self
    }

    /// Adds a [webhook](crate::webhook) at `path`, and with it the `--webhook-*` flags.
    pub fn webhook<W: Webhook>(mut self, path: &'static str, make: impl FnOnce(&S) -> W + 'static) -> Self {
        self.webhooks.push((path, Box::new(|settings| Box::new(make(settings)))));
        self
    }

    /// Reads the command line and does what it says, which is normally to run `controllers` until SIGTERM.
    pub fn run(self, controllers: impl FnOnce(S) -> Result<Vec<Controller>>) -> ExitCode {
        let commands = self.commands.iter().map(|command| command.definition.clone()).collect();
        let extras = Extras { commands, webhooks: !self.webhooks.is_empty() };
        let result = match flags::parse::<S>(self.name, self.version, extras, std::env::args_os()) {
            Ok((Invocation::Own(name, matches), _)) => {
                let mut commands = self.commands.into_iter();
                let command = commands.find(|command| command.definition.get_name() == name);
                command.context("No such command").and_then(|command| (command.action)(&matches))
            }
            Ok((Invocation::PrintCrds, settings)) => {
                (self.crds)(&settings).and_then(|crds| print(self.name, &crds))
            }
            Ok((Invocation::Run(flags), settings)) => {
                let process =
                    Process { name: self.name, version: self.version, lease: self.lease, flags: *flags };
                let routes = self.webhooks.into_iter().map(|(path, make)| (path, make(&settings))).collect();
                process.run(routes, || controllers(settings))
            }
            Err(usage) => usage.exit(),
        };
        result.map_or_else(
            |error| {
                eprintln!("{}: {}", self.name, describe(&error));
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        )
    }
}

fn print(operator: &str, crds: &[CustomResourceDefinition]) -> Result<()> {
    let mut out = std::io::stdout().lock();
    if crds.is_empty() {
        writeln!(out, "# {operator} has no CRDs of its own.")?;
    }
    for crd in crds {
        write!(out, "---\n{}", serde_saphyr::to_string(crd)?)?;
    }
    Ok(())
}

struct Process {
    name: &'static str,
    version: &'static str,
    lease: &'static str,
    flags: Flags,
}

impl Process {
    fn run(self, routes: Routes, controllers: impl FnOnce() -> Result<Vec<Controller>>) -> Result<()> {
        let _telemetry = telemetry::start(self.name, self.version, &self.flags)?;
        self.flags.check()?;
        // Passes share one thread: they wait far more than they compute, and each further thread costs memory.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(async { self.serve(routes, controllers()?).await });
        runtime.shutdown_background();
        result
    }

    async fn serve(&self, routes: Routes, controllers: Vec<Controller>) -> Result<()> {
        let stop = termination()?.shared();
        let user_agent = format!("{}/{}", self.name, self.version);
        let config = client::configure(self.flags.kubeconfig.as_deref(), &user_agent).await?;
        let settings = self.flags.settings();
        let server = client::for_work(config.clone(), self.name)?;
        let running = controller::start(controllers, &server, &settings);

        let work = Handle::current();
        let control = start_control_thread()?;
        let (election, linger) = {
            let _on_that_thread = control.enter();
            let election = Election::configure(&self.flags.election, self.lease, &config)?;
            let webhooks = match &self.flags.webhooks {
                Some(flags) => Webhooks::start(flags, routes, config, self.name, settings.clone())?,
                None => None,
            };
            let linger = if webhooks.is_some() { LINGER } else { Duration::ZERO };
            Probes::start(&self.flags, running.clone(), webhooks, work)?;
            (election, linger)
        };
        tracing::info!(
            version = self.version,
            mode = ?settings.mode,
            namespace = settings.namespace,
            selector = settings.selector,
            "Started {}",
            self.name
        );

        let lingered = stop.clone().then(|()| tokio::time::sleep(linger)).map(Ok);
        tokio::try_join!(lead(election, &control, &running, stop), lingered).map(drop)
    }
}

/// The thread of the Lease, the probes and the webhooks, which a pass that computes for long must not hold up.
fn start_control_thread() -> Result<Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("control".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    Ok(handle)
}

/// Works until `stop`, while it holds the Lease if there is one.
async fn lead(
    election: Option<Election>,
    control: &Handle,
    running: &[Running],
    stop: impl Future<Output = ()> + Clone,
) -> Result<()> {
    let Some(election) = election else { return work(running, stop).await };
    let (announce_lead, leads) = oneshot::channel();
    let (announce_drain, drained) = oneshot::channel();
    let mut term = control.spawn(election.run(announce_lead, drained));
    tokio::select! {
        biased;
        leads = leads => leads.context("The election failed")?,
        () = stop.clone() => {
            term.abort();
            return Ok(());
        }
    }
    tokio::select! {
        biased;
        lost = &mut term => return lost?,
        result = work(running, stop) => result?,
    }
    let _ = announce_drain.send(());
    term.await?
}

/// Runs passes until `stop`, and waits for those under way.
async fn work(controllers: &[Running], stop: impl Future<Output = ()> + Clone) -> Result<()> {
    let overdue = stop.clone().then(|()| tokio::time::sleep(DRAIN));
    tokio::select! {
        _ = join_all(controllers.iter().map(|controller| controller.work(stop.clone()))) => Ok(()),
        // The Lease is left to expire, since an abandoned pass may still have a write in flight.
        () = overdue => anyhow::bail!("Stopped with passes still under way after {DRAIN:?}"),
    }
}

fn termination() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).context("Listening for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("Stopping");
    })
}
