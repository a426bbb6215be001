//! The HTTPS port of the webhooks, and where its certificate comes from.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::Config;
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::issuer::Issuer;
use super::{Webhook, certificate, review};
use crate::controller::Settings;
use crate::kubernetes::{Server, client, is_plain};
use crate::metrics::METRICS;
use crate::outcome::describe;
use crate::process::server::bind;
use crate::{lock, parse_duration};

/// An update brings two objects, each of up to 3 MiB.
const LARGEST_REVIEW: usize = 7 << 20;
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
    server: Server,
    settings: Settings,
    tls: Mutex<Option<Arc<ServerConfig>>>,
}

impl Webhooks {
    /// Starts serving, if the flags ask for it.
    pub async fn start(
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
        let server = Server { client: client::unfenced(config, Duration::from_secs(5))?, manager };
        let source = Source::choose(flags, &server, namespace).await?;
        let listener = bind(address).await.with_context(|| {
            format!("Cannot listen on {address:?}; set --webhook-bind-address to a free host:port, or 0")
        })?;
        let webhooks = Arc::new(Self { routes, server, settings, tls: Mutex::default() });
        let period = (flags.webhook_cert_validity / 24).min(Duration::from_secs(10));
        tokio::spawn(webhooks.clone().follow(source, period));
        tokio::spawn(webhooks.clone().accept(listener));
        Ok(Some(webhooks))
    }

    pub fn has_certificate(&self) -> bool {
        lock(&self.tls).is_some()
    }

    /// A failure leaves the last certificate in use.
    async fn follow(self: Arc<Self>, source: Source, period: Duration) {
        let mut last_complaint = None;
        loop {
            let loaded = source.load().await.map(|tls| *lock(&self.tls) = Some(tls));
            let is_lost_race = |error: &anyhow::Error| matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 409);
            let pause = if loaded.is_ok() { period } else { RETRY.min(period) };
            let complaint = loaded.err().filter(|error| !is_lost_race(error)).map(|error| describe(&error));
            if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!("Cannot refresh the webhook certificate: {complaint}");
            }
            last_complaint = complaint;
            sleep(pause).await;
        }
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                sleep(RETRY).await;
                continue;
            };
            let webhooks = self.clone();
            tokio::spawn(async move {
                if let Err(error) = webhooks.converse(stream).await {
                    tracing::debug!("A webhook connection ended: {}", describe(&error));
                }
            });
        }
    }

    async fn converse(&self, stream: TcpStream) -> Result<()> {
        let tls = lock(&self.tls).clone().context("there is no certificate yet")?;
        stream.set_nodelay(true)?;
        let stream = timeout(DEADLINE, TlsAcceptor::from(tls).accept(stream)).await??;
        let service = hyper::service::service_fn(|request| self.respond(request).map(Ok::<_, Infallible>));
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE);
        Ok(http.serve_connection(TokioIo::new(stream), service).await?)
    }

    async fn respond(&self, request: http::Request<Incoming>) -> Response<String> {
        let Some((&path, webhook)) = self.routes.get_key_value(request.uri().path()) else {
            return reply(StatusCode::NOT_FOUND, "text/plain", "no webhook has this path".into());
        };
        let _in_flight = InFlight::new(path);
        let _timer = METRICS.webhook_seconds.with_label_values(&[path]).start_timer();
        let answer = async {
            let body = Limited::new(request.into_body(), LARGEST_REVIEW).collect().await.ok()?.to_bytes();
            review::answer(&**webhook, &self.server, &self.settings, &body).await
        };
        let response = match timeout(DEADLINE, answer).await {
            Ok(Some(review)) => reply(StatusCode::OK, "application/json", review.to_string()),
            Ok(None) => reply(StatusCode::BAD_REQUEST, "text/plain", "send an AdmissionReview".into()),
            Err(_) => reply(StatusCode::INTERNAL_SERVER_ERROR, "text/plain", "timed out".into()),
        };
        METRICS.webhook_requests.with_label_values(&[path, response.status().as_str()]).inc();
        response
    }
}

fn reply(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
    response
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

enum Source {
    Folder(PathBuf),
    Issuer(Issuer),
}

impl Source {
    async fn choose(flags: &WebhookFlags, server: &Server, namespace: String) -> Result<Self> {
        let Some(name) = flags.webhook_configuration.clone() else {
            let folder = Self::Folder(flags.webhook_cert_path.clone());
            folder.load().await.context("Set --webhook-cert-path or --webhook-configuration")?;
            return Ok(folder);
        };
        let validity = flags.webhook_cert_validity;
        ensure!(is_plain(&name), "--webhook-configuration must name a MutatingWebhookConfiguration");
        ensure!(validity >= Duration::from_secs(10), "--webhook-cert-validity must be at least 10s");
        Ok(Self::Issuer(Issuer { server: server.clone(), name, namespace, validity }))
    }

    async fn load(&self) -> Result<Arc<ServerConfig>> {
        match self {
            Self::Issuer(issuer) => issuer.refresh().await,
            Self::Folder(folder) => {
                let read = |name| {
                    let file = folder.join(name);
                    std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))
                };
                certificate::tls(&read("tls.crt")?, &read("tls.key")?)
            }
        }
    }
}
