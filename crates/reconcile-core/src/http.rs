//! HTTP calls to an outside system, each with a deadline, a size limit, a span and metrics.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method, RequestBuilder, Response, StatusCode, Url};
use tracing::Instrument;

use crate::metrics::METRICS;
use crate::outcome::{describe, shorten};
use crate::process::{fence, telemetry};

const DEADLINE: Duration = Duration::from_secs(30);
const REPLY_LIMIT_MIB: usize = 16;

/// Which server certificates a [`Client`] accepts.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Trust {
    /// Those signed by the system's authorities.
    System,
    /// Those signed by the authorities in this PEM text, and no others.
    Bundle(String),
    /// Any, unchecked.
    Anything,
}

/// A client for one outside system. It follows no redirect and repeats no request.
#[derive(Clone, Debug)]
pub struct Client {
    backend: &'static str,
    inner: reqwest::Client,
}

/// A whole reply, of any status.
#[derive(Debug)]
#[non_exhaustive]
pub struct Reply {
    /// The status code.
    pub status: StatusCode,
    /// The reason phrase, if it is not the status code's usual one.
    pub reason: Option<String>,
    /// The body.
    pub body: Vec<u8>,
}

/// A reply, of any status, whose body is still arriving.
#[derive(Debug)]
pub struct Download(Response);

/// No whole reply came. The request may have taken effect all the same.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoReply(String);

impl Client {
    /// A client whose calls are labelled `backend` in metrics and traces.
    ///
    /// # Errors
    ///
    /// The bundle holds no valid certificate, or the system has no authorities.
    pub fn new(backend: &'static str, trust: &Trust) -> anyhow::Result<Self> {
        let builder = reqwest::Client::builder()
            .http1_only()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(DEADLINE)
            // Servers close idle connections after as little as 5 s, which could lose a write in flight.
            .pool_idle_timeout(Duration::from_secs(2));
        let builder = match trust {
            Trust::System => builder,
            Trust::Anything => builder.tls_danger_accept_invalid_certs(true),
            Trust::Bundle(pem) => {
                let authorities = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
                ensure!(!authorities.is_empty(), "it holds no PEM certificate");
                builder.tls_certs_only(authorities)
            }
        };
        Ok(Self { backend, inner: builder.build().context("setting up TLS")? })
    }

    /// Starts a request, to be finished by [`send`](Self::send).
    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        self.inner.request(method, url)
    }

    /// Sends a request. `operation` labels it in metrics and traces, so it must hold no name or id.
    ///
    /// # Errors
    ///
    /// The server cannot be reached, takes over 30 s, or sends over 16 MiB; or this process no longer leads.
    /// The text holds neither the URL nor the request.
    pub async fn send(&self, operation: &str, request: RequestBuilder) -> Result<Reply, NoReply> {
        self.call(operation, receive(request), |reply| reply.status).await
    }

    /// Like [`send`](Self::send), but returns before the body, whose size the caller must limit. The deadline
    /// covers the body too; [`RequestBuilder::timeout`] changes it.
    pub async fn download(&self, operation: &str, request: RequestBuilder) -> Result<Download, NoReply> {
        let start = async { request.send().await.map(Download).map_err(no_reply) };
        self.call(operation, start, Download::status).await
    }

    async fn call<T>(
        &self,
        operation: &str,
        exchange: impl Future<Output = Result<T, NoReply>>,
        status_of: fn(&T) -> StatusCode,
    ) -> Result<T, NoReply> {
        fence::check().map_err(|error| NoReply(error.to_string()))?;
        let started = Instant::now();
        let span = telemetry::call_span(self.backend, operation);
        let reply = exchange.instrument(span.clone()).await;
        let status = reply.as_ref().ok().map(status_of);
        telemetry::record_status(&span, status);
        let result =
            status.map_or("no_reply", |status| if status.is_success() { "success" } else { "error" });
        METRICS.backend_requests.with_label_values(&[self.backend, operation, result]).inc();
        METRICS
            .backend_seconds
            .with_label_values(&[self.backend, operation])
            .observe(started.elapsed().as_secs_f64());
        tracing::debug!(
            backend = self.backend,
            operation,
            status = status.map(|status| status.as_u16()),
            "Called"
        );
        reply
    }
}

impl Reply {
    /// The start of the body on one line, for an error about a reply that is not what was expected.
    pub fn excerpt(&self) -> String {
        let start = String::from_utf8_lossy(&self.body[..self.body.len().min(1024)]);
        shorten(&start.split_whitespace().collect::<Vec<_>>().join(" "), 160)
    }
}

impl Download {
    /// The status code.
    pub fn status(&self) -> StatusCode {
        self.0.status()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.0.headers()
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>, NoReply> {
        Ok(self.0.chunk().await.map_err(no_reply)?.map(Vec::from))
    }
}

async fn receive(request: RequestBuilder) -> Result<Reply, NoReply> {
    let mut response = request.send().await.map_err(no_reply)?;
    let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
    let reason = reason.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(no_reply)? {
        if body.len() + chunk.len() > REPLY_LIMIT_MIB << 20 {
            return Err(NoReply(format!("the reply is larger than {REPLY_LIMIT_MIB} MiB")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), reason, body })
}

fn no_reply(error: reqwest::Error) -> NoReply {
    NoReply(describe(&error.without_url().into()))
}
