//! Watching and disturbing an operator's process.

use std::{
    path::Path,
    process::{Command, ExitStatus},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;

use super::{Operator, Origin, Usage, identity::Identity, metrics, usage};
use crate::{
    audit::{self, Write},
    cluster::Cluster,
    namespace::Namespace,
    port::Port,
    sandbox::{Process, lock, log_tail, read_log},
    wait::{Patience, TIMEOUT},
};

/// An operator's process. It is killed when dropped, so bind it to a name: `let _operator = …`.
#[must_use = "the operator is killed when this is dropped"]
pub struct RunningOperator {
    process: Process,
    command: Command,
    identity: Identity,
    metrics_port: Port,
    probe_port: Port,
    http: reqwest::Client,
    cluster: Cluster,
}

impl RunningOperator {
    pub(super) async fn spawn(operator: Operator, binary: &Path, namespace: &Namespace) -> Result<Self> {
        let cluster = namespace.cluster().clone();
        let identity = Identity::create(&operator, namespace).await?;
        let (metrics_port, probe_port) = (Port::reserve()?, Port::reserve()?);
        let mut defaults = vec![
            ("--kubeconfig", identity.kubeconfig.display().to_string()),
            ("--metrics-bind-address", format!("127.0.0.1:{}", metrics_port.number)),
            ("--health-probe-bind-address", format!("127.0.0.1:{}", probe_port.number)),
            ("--log-format", "json".to_owned()),
        ];
        if !operator.all_namespaces {
            defaults.push(("--namespace", namespace.name().to_owned()));
        }
        let mut command = cluster.sandbox().command(binary);
        if operator.origin == Origin::Peer {
            defaults.clear();
            command.env("KUBECONFIG", &identity.kubeconfig);
        }
        command.args(operator.args_with(&defaults)).envs(operator.env);

        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        // The operator closes an idle connection, which fails a request that is just being sent on it.
        let http = http.pool_max_idle_per_host(0).timeout(Duration::from_secs(20)).build()?;
        let process = cluster.sandbox().spawn(&identity.account, &mut command)?;
        lock(&namespace.logs).push(process.log.clone());
        Ok(Self { process, command, identity, metrics_port, probe_port, http, cluster })
    }

    /// Everything that it has printed, across restarts.
    pub fn logs(&self) -> String {
        read_log(&self.process.log)
    }

    /// The file that holds [`logs`](Self::logs).
    pub fn log_file(&self) -> &Path {
        &self.process.log
    }

    /// Its write requests to the API server across restarts, oldest first. Events and Leases are included.
    pub fn writes(&self) -> Result<Vec<Write>> {
        let log = self.cluster.audit_log().context("a named cluster has no audit log to list writes from")?;
        audit::writes(&log, &self.identity.user)
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        self.process.ensure_alive()?;
        Ok(self.fetch(&self.metrics_port, "/metrics").await?.error_for_status()?.text().await?)
    }

    /// The sum of a metric's samples that carry all of `labels`, or `None` if there is no such sample.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<Option<f64>> {
        Ok(metrics::sum(&self.metrics().await?, name, labels))
    }

    /// The HTTP status of a probe, such as `/healthz`.
    pub async fn probe(&self, path: &str) -> Result<u16> {
        Ok(self.fetch(&self.probe_port, path).await?.status().as_u16())
    }

    /// Waits until `/readyz` succeeds.
    pub async fn wait_ready(&self) -> Result<()> {
        let mut patience = Patience::new(TIMEOUT);
        while !matches!(self.probe("/readyz").await, Ok(200)) {
            self.process.ensure_alive()?;
            ensure!(patience.pause().await, self.timed_out("/readyz"));
        }
        Ok(())
    }

    /// How many passes a controller has finished. A controller is named after its kind, in lower case.
    pub async fn passes(&self, controller: &str) -> Result<u64> {
        let total = self.metric("controller_runtime_reconcile_total", &[("controller", controller)]).await?;
        Ok(total.unwrap_or_default() as u64)
    }

    /// Waits until a controller has finished `count` more passes. Pair it with `--resync-period=1s`.
    pub async fn wait_passes(&self, controller: &str, count: u64) -> Result<()> {
        let goal = self.passes(controller).await? + count;
        let mut patience = Patience::new(TIMEOUT);
        while self.passes(controller).await? < goal {
            ensure!(patience.pause().await, self.timed_out(&format!("{count} passes of {controller}")));
        }
        Ok(())
    }

    /// Proves that a controller is at rest: after two passes to settle, three more write nothing but Leases.
    ///
    /// Passes are counted over all objects, so this suits one object and `--resync-period=1s`.
    pub async fn wait_at_rest(&self, controller: &str) -> Result<()> {
        self.wait_passes(controller, 2).await?;
        let before = self.writes()?.len();
        self.wait_passes(controller, 3).await?;
        let writes = self.writes()?.split_off(before);
        let writes: Vec<_> =
            writes.iter().filter(|it| it.resource != "leases").map(Write::to_string).collect();
        ensure!(writes.is_empty(), "{controller} still writes: {}", writes.join(", "));
        Ok(())
    }

    /// The id of its process.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// What its process has used so far. Only Linux keeps these figures.
    pub fn usage(&self) -> Result<Usage> {
        usage::of(self.pid())
    }

    /// The peak of [`Self::usage`] in whole mebibytes, for a test that also runs where there is none.
    pub fn peak_mebibytes(&self) -> Option<usize> {
        self.usage().ok().map(|used| used.peak_mib as usize)
    }

    /// Whether the process has not ended.
    pub fn is_alive(&self) -> bool {
        self.process.exit_status().is_none()
    }

    /// Fails, with the end of its log, if the process has ended.
    pub fn ensure_alive(&self) -> Result<()> {
        self.process.ensure_alive()
    }

    /// Sends a signal, such as `SIGSTOP` to freeze it.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.process.signal(signal)
    }

    /// Ends it with SIGKILL, and returns once it is gone.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM)?;
        self.wait_exit().await
    }

    /// Waits for it to end.
    pub async fn wait_exit(&self) -> Result<ExitStatus> {
        let mut patience = Patience::new(TIMEOUT);
        loop {
            if let Some(status) = self.process.exit_status() {
                return Ok(status);
            }
            ensure!(patience.pause().await, self.timed_out("the operator to end"));
        }
    }

    /// Kills it if it lives, starts it again with the same arguments and identity, and waits until it is ready.
    pub async fn restart(&mut self) -> Result<()> {
        self.respawn()?;
        self.wait_ready().await
    }

    /// Like [`restart`](Self::restart) without the wait.
    pub fn respawn(&mut self) -> Result<()> {
        self.kill();
        self.process = self.cluster.sandbox().spawn(&self.identity.account, &mut self.command)?;
        Ok(())
    }

    async fn fetch(&self, port: &Port, path: &str) -> Result<reqwest::Response> {
        Ok(self.http.get(format!("http://127.0.0.1:{}{path}", port.number)).send().await?)
    }

    fn timed_out(&self, awaited: &str) -> anyhow::Error {
        anyhow!("timed out waiting for {awaited}\n{}", log_tail(&self.process.log))
    }
}
