//! One program, in a cluster of its own, from idle to converged to restarted.

use std::{
    fmt, fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use harness::{Cluster, Namespace, Operator, RunningOperator, log_tail};
use tokio::time::sleep;

use crate::audit::Audit;
use crate::edits::slow_edit_ms;
use crate::replay::replay;
use crate::report::Sample;
use crate::workload::{Subject, Workload, add_unrelated};

const IDLE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
const PROGRESS: Duration = Duration::from_secs(10);
/// A program has finished when it has written nothing for this long.
const QUIET: Duration = Duration::from_secs(3);
/// One that never stops writing is taken as finished this long after it has converged.
const LONGEST_TAIL: Duration = Duration::from_secs(30);

pub enum Contender<'a> {
    /// With its `--concurrency`.
    Ours(Option<u16>),
    /// A command, and the folder of its CRDs.
    Peer(&'a str, Option<&'a Path>),
}

impl fmt::Display for Contender<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ours(None) => write!(f, "ours"),
            Self::Ours(Some(workers)) => write!(f, "ours at concurrency {workers}"),
            Self::Peer(..) => write!(f, "peer"),
        }
    }
}

pub struct Run<'a> {
    pub subject: Subject,
    pub contender: &'a Contender<'a>,
    /// Further arguments for our operator.
    pub args: &'a [String],
    pub count: usize,
    pub unrelated: usize,
    pub edits: usize,
    /// Without it, the run ends once the program has finished.
    pub rest: Option<Duration>,
    pub patience: Duration,
}

impl Run<'_> {
    pub async fn measure(&self) -> Result<Sample> {
        let (cluster, workload) = (self.cluster().await?, Workload::start(self.subject)?);
        add_unrelated(&cluster, self.unrelated).await?;
        let temporary = tempfile::tempdir()?;
        let ns = cluster.namespace().await?;
        let mut operator = self.operator(temporary.path())?.spawn(&ns).await?;
        sleep(IDLE).await;
        operator.ensure_alive()?;
        let mut sample = Sample { idle_mib: operator.usage()?.resident_mib, ..Sample::default() };

        // With the objects there first, the speed of their creation is no part of any figure.
        operator.kill();
        workload.create(&cluster, self.count).await?;
        let audit = Audit::start(&cluster)?;
        operator.respawn()?;
        sample.seconds = self.converge(&ns, &workload, &operator).await?.as_secs_f64();
        finish(&audit).await?;
        let used = operator.usage()?;
        (sample.peak_mib, sample.cpu_seconds) = (used.peak_mib, used.cpu_seconds);
        let writes = audit.writes()?;
        sample.writes = writes.len() + workload.backend_writes();

        let Some(rest) = self.rest else { return Ok(sample) };
        let calls_before = workload.backend_calls();
        sample.writes_at_rest = Some(writes_during(&cluster, &workload, rest).await?);
        let calls = workload.backend_calls().zip(calls_before).map(|(after, before)| after - before);
        sample.calls_a_minute = calls.map(|calls| calls as f64 * 60.0 / rest.as_secs_f64());
        let is_ours = matches!(self.contender, Contender::Ours(_));
        if is_ours && self.edits > 0 {
            sample.slow_edit_ms = Some(slow_edit_ms(&cluster, self.count, self.edits, self.patience).await?);
            finish(&audit).await?;
        }
        operator.respawn()?;
        sample.writes_after_restart = Some(writes_during(&cluster, &workload, rest).await?);
        sample.seconds_to_notice = workload.seconds_to_notice(&ns, self.patience).await?;
        operator.ensure_alive()?;
        drop((operator, ns, cluster));

        if is_ours {
            let cluster = self.cluster().await?;
            workload.create(&cluster, self.count).await?;
            sample.replay_seconds = Some(replay(&cluster, &writes).await?.as_secs_f64());
        }
        Ok(sample)
    }

    async fn cluster(&self) -> Result<Cluster> {
        let peers = match self.contender {
            Contender::Peer(_, dir) => *dir,
            Contender::Ours(_) => None,
        };
        let cluster = Cluster::bare().await?;
        cluster.install_crds(&self.subject.crds(peers)?).await?;
        Ok(cluster)
    }

    fn operator(&self, temporary: &Path) -> Result<Operator> {
        let ours = self.args.iter().fold(self.subject.operator(), Operator::arg);
        Ok(match self.contender {
            Contender::Ours(None) => ours,
            Contender::Ours(Some(workers)) => ours.arg(format!("--concurrency={workers}")),
            Contender::Peer(command, _) => {
                // A controller-runtime program with webhooks ends at once unless it finds these.
                let dir = temporary.join("k8s-webhook-server/serving-certs");
                let pair = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
                fs::create_dir_all(&dir)?;
                fs::write(dir.join("tls.crt"), pair.cert.pem())?;
                fs::write(dir.join("tls.key"), pair.signing_key.serialize_pem())?;
                Operator::peer(command).env("TMPDIR", temporary.to_string_lossy())
            }
        })
    }

    async fn converge(
        &self,
        ns: &Namespace,
        workload: &Workload,
        operator: &RunningOperator,
    ) -> Result<Duration> {
        let started = Instant::now();
        let (mut most, mut advanced, mut reported) = (0, started, started);
        while most < self.count {
            sleep(POLL).await;
            operator.ensure_alive()?;
            let converged = workload.converged(ns, self.count).await?;
            if converged > most {
                (most, advanced) = (converged, Instant::now());
            }
            if reported.elapsed() > PROGRESS {
                eprintln!("  {most} of {} after {} s", self.count, started.elapsed().as_secs());
                reported = Instant::now();
            }
            ensure!(advanced.elapsed() < self.patience, stuck(most, self.count, operator));
        }
        Ok(advanced - started)
    }
}

fn stuck(converged: usize, count: usize, operator: &RunningOperator) -> String {
    let tail = log_tail(operator.log_file());
    format!("it has stopped at {converged} of {count} objects; if it is only slow, raise --patience\n{tail}")
}

/// Waits for the status and events that follow the last child.
async fn finish(audit: &Audit) -> Result<()> {
    let (started, mut size) = (Instant::now(), None);
    while size != Some(audit.size()?) && started.elapsed() < LONGEST_TAIL {
        size = Some(audit.size()?);
        sleep(QUIET).await;
    }
    Ok(())
}

async fn writes_during(cluster: &Cluster, workload: &Workload, time: Duration) -> Result<usize> {
    let (audit, before) = (Audit::start(cluster)?, workload.backend_writes());
    sleep(time).await;
    Ok(audit.writes()?.len() + workload.backend_writes() - before)
}
