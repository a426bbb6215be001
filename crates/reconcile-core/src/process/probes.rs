//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::{Response, StatusCode};
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::flags::Flags;
use crate::controller::Running;
use crate::gauges::Gauges;
use crate::listener::{self, plain_reply, reply};
use crate::webhook::server::Webhooks;
use crate::{lock, metrics};

/// For each of the two ports.
const MOST_CONNECTIONS: usize = 32;
const IDLE: Duration = Duration::from_secs(10);
/// A pass that never yields cannot be cut short, so the process has to be restarted.
const LONGEST_STANDSTILL: Duration = Duration::from_secs(150);

pub(super) struct Probes {
    controllers: Vec<Running>,
    webhooks: Option<Arc<Webhooks>>,
    /// The runtime of the passes, and when it last showed that it runs.
    work: Handle,
    heartbeat: Mutex<Instant>,
}

#[derive(Clone, Copy)]
enum Port {
    Metrics,
    Health,
}

impl Probes {
    /// Serves both ports on the current runtime.
    pub fn start(
        flags: &Flags,
        controllers: Vec<Running>,
        webhooks: Option<Arc<Webhooks>>,
        work: Handle,
    ) -> Result<()> {
        let probes = Arc::new(Self { controllers, webhooks, work, heartbeat: Mutex::new(Instant::now()) });
        probes.work.spawn(probes.clone().beat());
        probes.clone().serve(Port::Metrics, "--metrics-bind-address", &flags.metrics_bind_address)?;
        probes.serve(Port::Health, "--health-probe-bind-address", &flags.health_probe_bind_address)
    }

    async fn beat(self: Arc<Self>) {
        loop {
            *lock(&self.heartbeat) = Instant::now();
            sleep(Duration::from_secs(10)).await;
        }
    }

    fn serve(self: Arc<Self>, port: Port, flag: &str, address: &str) -> Result<()> {
        if matches!(address, "0" | "") {
            return Ok(());
        }
        let listener = listener::bind(address)
            .with_context(|| format!("Cannot listen on {address:?}; set {flag} to a free host:port, or 0"))?;
        tokio::spawn(listener::accept(listener, MOST_CONNECTIONS, move |stream, activity| {
            let probes = self.clone();
            listener::serve_http(stream, activity, IDLE, move |request| {
                probes.clone().respond(port, request.uri().path().to_owned())
            })
        }));
        Ok(())
    }

    async fn respond(self: Arc<Self>, port: Port, path: String) -> Response<String> {
        match (port, path.as_str()) {
            (Port::Health, "/healthz") => self.liveness(),
            (Port::Health, "/readyz") => self.readiness(),
            (Port::Metrics, "/metrics") => match self.scrape().await {
                Ok(text) => reply(StatusCode::OK, prometheus::TEXT_FORMAT, text),
                Err(error) => plain_reply(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            },
            _ => plain_reply(StatusCode::NOT_FOUND, "not found"),
        }
    }

    fn liveness(&self) -> Response<String> {
        if lock(&self.heartbeat).elapsed() > LONGEST_STANDSTILL {
            return plain_reply(StatusCode::SERVICE_UNAVAILABLE, "a pass is holding up all others");
        }
        plain_reply(StatusCode::OK, "ok")
    }

    fn readiness(&self) -> Response<String> {
        let mut problems: BTreeSet<_> = self.controllers.iter().flat_map(Running::problems).collect();
        if self.webhooks.as_ref().is_some_and(|webhooks| !webhooks.has_certificate()) {
            problems.insert("no webhook certificate yet".to_owned());
        }
        if problems.is_empty() {
            return plain_reply(StatusCode::OK, "ok");
        }
        plain_reply(StatusCode::SERVICE_UNAVAILABLE, Vec::from_iter(problems).join("; "))
    }

    /// It may decode every cached object, so it runs beside the passes and not beside the Lease.
    async fn scrape(self: Arc<Self>) -> Result<String> {
        let work = self.work.clone();
        let render = async move {
            let mut gauges = Gauges::default();
            self.controllers.iter().for_each(|controller| controller.measure(&mut gauges));
            anyhow::Ok(metrics::render()? + &gauges.render()?)
        };
        work.spawn(render).await?
    }
}
