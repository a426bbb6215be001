//! The HTTPS port of the webhooks, and where its certificate comes from.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::{Response, StatusCode};
use hyper::body::Incoming;
use kube::Config;
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::admission::Webhook;
use super::issuer::Issuer;
use super::limits::{Limits, Refusal};
use super::{certificate, review};
use crate::duration::parse_duration;
use crate::kubernetes::{ApiServer, client, is_plain, refusal_code};
use crate::listener::{self, Activity, plain_reply, reply};
use crate::lock;
use crate::metrics::METRICS;
use crate::outcome::describe;
use crate::settings::Settings;

const MOST_CONNECTIONS: usize = 256;
const HANDSHAKE_DEADLINE: Duration = Duration::from_secs(10);
/// The longest that an API server waits for a webhook.
const DEADLINE: Duration = Duration::from_secs(30);
/// Longer than an API server keeps an idle connection, so that it never sends on one that we are closing.
const IDLE: Duration = Duration::from_secs(120);
const RETRY: Duration = Duration::from_secs(1);

pub(crate) type Routes = BTreeMap<&'static str, Box<dyn Webhook>>;

#[derive(clap::Args, Debug)]
pub(crate) struct WebhookFlags {
    /// Where webhooks are served, such as :9443; 0 turns them off.
    #[arg(long, default_value = "0", value_name = "ADDRESS")]
    webhook_bind_address: String,
    /// The folder with the webhooks' tls.crt and tls.key, which may be replaced at any time.
    #[arg(long, default_value = "/tmp/k8s-webhook-server/serving-certs", value_name = "FOLDER")]
    webhook_cert_path: PathBuf,
    /// Issue certificates for this MutatingWebhookConfiguration, and keep them in a Secret of the same name.
    #[arg(long, value_name = "NAME", conflicts_with = "webhook_cert_path")]
    webhook_configuration: Option<String>,
    /// How long an issued certificate lasts. It is renewed halfway.
    #[arg(long, default_value = "365d", value_name = "DURATION", value_parser = parse_duration)]
    webhook_cert_validity: Duration,
}

pub(crate) struct Webhooks {
    routes: Routes,
    server: ApiServer,
    limits: Limits,
    settings: Settings,
    tls: Mutex<Option<Arc<ServerConfig>>>,
}

impl Webhooks {
    /// Starts serving, if the flags ask for it.
    pub fn start(
        flags: &WebhookFlags,
        routes: Routes,
        config: Config,
        manager: &'static str,
        settings: Settings,
    ) -> Result<Option<Arc<Self>>> {
        let address = &flags.webhook_bind_address;
        if matches!(address.as_str(), "0" | "") {
            ensure!(
                flags.webhook_configuration.is_none(),
                "--webhook-configuration needs --webhook-bind-address"
            );
            return Ok(None);
        }
        let namespace = config.default_namespace.clone();
        let server = client::unfenced(config, manager, Duration::from_secs(5))?;
        let source = CertificateSource::choose(flags, &server, namespace)?;
        let listener = listener::bind(address).with_context(|| {
            format!("Cannot listen on {address:?}; set --webhook-bind-address to a free host:port, or 0")
        })?;
        let webhooks =
            Arc::new(Self { routes, server, limits: Limits::new(), settings, tls: Mutex::default() });
        let period = (flags.webhook_cert_validity / 24).min(Duration::from_secs(10));
        tokio::spawn(webhooks.clone().follow(source, period));
        let shared = webhooks.clone();
        let converse = move |stream, activity| shared.clone().converse(stream, activity);
        tokio::spawn(listener::accept(listener, MOST_CONNECTIONS, converse));
        Ok(Some(webhooks))
    }

    pub fn has_certificate(&self) -> bool {
        lock(&self.tls).is_some()
    }

    /// A failure leaves the last certificate in use.
    async fn follow(self: Arc<Self>, source: CertificateSource, period: Duration) {
        let mut last_complaint = None;
        loop {
            let loaded = source.load().await.map(|tls| *lock(&self.tls) = Some(tls));
            let is_lost_race = |error: &anyhow::Error| refusal_code(error) == Some(409);
            let pause = if loaded.is_ok() { period } else { RETRY.min(period) };
            let complaint = loaded.err().filter(|error| !is_lost_race(error)).map(|error| describe(&error));
            if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!("Cannot refresh the webhook certificate: {complaint}");
            }
            last_complaint = complaint;
            sleep(pause).await;
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, activity: Activity) -> Result<()> {
        let tls = lock(&self.tls).clone().context("there is no certificate yet")?;
        stream.set_nodelay(true)?;
        let stream = timeout(HANDSHAKE_DEADLINE, TlsAcceptor::from(tls).accept(stream)).await??;
        listener::serve_http(stream, activity, IDLE, move |request| self.clone().respond(request)).await
    }

    async fn respond(self: Arc<Self>, request: http::Request<Incoming>) -> Response<String> {
        let Some((&path, webhook)) = self.routes.get_key_value(request.uri().path()) else {
            return plain_reply(StatusCode::NOT_FOUND, "no webhook has this path");
        };
        let _in_flight = InFlight::new(path);
        let _timer = METRICS.webhook_seconds.with_label_values(&[path]).start_timer();
        let answer = async {
            let received = self.limits.receive(request.into_body()).await?;
            Ok(review::answer(&**webhook, &self.server, &self.settings, &received.body).await)
        };
        let response = match timeout(DEADLINE, answer).await {
            Ok(Ok(Some(review))) => reply(StatusCode::OK, "application/json", review),
            Ok(Ok(None)) => plain_reply(StatusCode::BAD_REQUEST, "send an AdmissionReview"),
            Ok(Err(Refusal { status, message })) => plain_reply(status, message),
            Err(_) => plain_reply(StatusCode::INTERNAL_SERVER_ERROR, "timed out"),
        };
        METRICS.webhook_requests.with_label_values(&[path, response.status().as_str()]).inc();
        response
    }
}

/// Counts a request until it is answered, or dropped because its sender hung up.
struct InFlight(prometheus::IntGauge);

impl InFlight {
    fn new(path: &str) -> Self {
        let gauge = METRICS.webhooks_in_flight.with_label_values(&[path]);
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.dec();
    }
}

enum CertificateSource {
    Folder(PathBuf),
    Issuer(Issuer),
}

impl CertificateSource {
    fn choose(flags: &WebhookFlags, server: &ApiServer, namespace: String) -> Result<Self> {
        let Some(name) = flags.webhook_configuration.clone() else {
            read_folder(&flags.webhook_cert_path)
                .context("Set --webhook-cert-path or --webhook-configuration")?;
            return Ok(Self::Folder(flags.webhook_cert_path.clone()));
        };
        let validity = flags.webhook_cert_validity;
        ensure!(is_plain(&name), "--webhook-configuration must name a MutatingWebhookConfiguration");
        ensure!(validity >= Duration::from_secs(10), "--webhook-cert-validity must be at least 10s");
        Ok(Self::Issuer(Issuer { server: server.clone(), name, namespace, validity }))
    }

    async fn load(&self) -> Result<Arc<ServerConfig>> {
        match self {
            Self::Issuer(issuer) => issuer.refresh().await,
            Self::Folder(folder) => read_folder(folder),
        }
    }
}

fn read_folder(folder: &Path) -> Result<Arc<ServerConfig>> {
    let read = |name| {
        let file = folder.join(name);
        std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
    };
    certificate::tls(&read("tls.crt")?, &read("tls.key")?)
}
