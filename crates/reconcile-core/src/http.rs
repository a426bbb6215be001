//! HTTP calls to an outside system, each with a deadline, a size limit, a span and metrics.
//!
//! A server that stops answering holds up only the passes that need it. After a second or so they no longer occupy a
//! worker, and further passes are put off with their status unchanged. After ten seconds further calls fail at once.
//! One call in three seconds is still sent, and any reply ends all this.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Method, Request, RequestBuilder, Response, StatusCode, Url};
use tokio::time::sleep;
use tracing::Instrument;

use crate::backpressure::silence::{Admission, Responsiveness};
use crate::metrics::METRICS;
use crate::outcome::{describe, shorten};
use crate::{backpressure, fence, spans};

const DEADLINE: Duration = Duration::from_secs(30);
const REPLY_LIMIT_MIB: usize = 16;
const NOT_ANSWERING: &str = "earlier calls have timed out or are still unanswered, so this one was not sent";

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
pub struct Download {
    response: Response,
    server: Arc<Responsiveness>,
}

/// No whole reply came. The request may have taken effect all the same.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
pub struct NoReply {
    cause: String,
    progress: Progress,
}

/// How far a call got.
#[derive(Debug, PartialEq)]
enum Progress {
    Unsent,
    TimedOut,
    Broken,
}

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

    /// Does ahead of time what [`send`](Self::send) does first: it turns the call down if the server is not answering.
    ///
    /// A client that makes its calls queue behind a lock of its own calls this before it queues.
    ///
    /// # Errors
    ///
    /// The server is not answering.
    pub async fn admit(&self, url: &Url) -> Result<(), NoReply> {
        admit(url).await?;
        backpressure::note_admission();
        Ok(())
    }

    /// Sends a request. `operation` labels it in metrics and traces, so it must hold no name or id.
    ///
    /// # Errors
    ///
    /// The server cannot be reached, is not answering, takes over 30 s, or sends over 16 MiB; or this process no
    /// longer leads. The text holds neither the URL nor the request.
    pub async fn send(&self, operation: &str, request: RequestBuilder) -> Result<Reply, NoReply> {
        let exchange = async {
            let (request, server) = self.prepare(request).await?;
            await_reply(&server, receive(&self.inner, request)).await
        };
        self.observe(operation, exchange, |reply| reply.status).await
    }

    /// Like [`send`](Self::send), but returns before the body, whose size the caller must limit. The deadline
    /// covers the body too; [`RequestBuilder::timeout`] changes it.
    pub async fn download(&self, operation: &str, request: RequestBuilder) -> Result<Download, NoReply> {
        let exchange = async {
            let (request, server) = self.prepare(request).await?;
            let response = await_reply(&server, begin(&self.inner, request)).await?;
            Ok(Download { response, server })
        };
        self.observe(operation, exchange, Download::status).await
    }

    async fn prepare(&self, request: RequestBuilder) -> Result<(Request, Arc<Responsiveness>), NoReply> {
        let request = request.build().map_err(NoReply::from_error)?;
        let server = admit(request.url()).await?;
        fence::check().map_err(NoReply::unsent)?;
        Ok((request, server))
    }

    async fn observe<T>(
        &self,
        operation: &str,
        exchange: impl Future<Output = Result<T, NoReply>>,
        status_of: fn(&T) -> StatusCode,
    ) -> Result<T, NoReply> {
        let started = Instant::now();
        let span = spans::call_span(self.backend, operation);
        let reply = exchange.instrument(span.clone()).await;
        let status = reply.as_ref().ok().map(status_of);
        spans::record_status(&span, status);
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
        self.response.status()
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    /// The next piece of the body, or `None` at its end.
    pub async fn chunk(&mut self) -> Result<Option<Vec<u8>>, NoReply> {
        let chunk = async { self.response.chunk().await.map_err(NoReply::from_error) };
        Ok(await_reply(&self.server, chunk).await?.map(Vec::from))
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Download").field("status", &self.status()).finish_non_exhaustive()
    }
}

impl NoReply {
    /// Whether the request may have reached the server. If not, it has certainly had no effect.
    pub fn was_sent(&self) -> bool {
        self.progress != Progress::Unsent
    }

    fn unsent(cause: impl ToString) -> Self {
        Self { cause: cause.to_string(), progress: Progress::Unsent }
    }

    fn from_error(error: reqwest::Error) -> Self {
        let progress = if error.is_timeout() { Progress::TimedOut } else { Progress::Broken };
        Self { cause: describe(&error.without_url().into()), progress }
    }
}

async fn admit(url: &Url) -> Result<Arc<Responsiveness>, NoReply> {
    let server = Responsiveness::of(url.origin().ascii_serialization());
    if backpressure::turn_to(&server) {
        return Ok(server);
    }
    loop {
        match server.admit(Instant::now()) {
            Admission::Send => return Ok(server),
            Admission::AwaitTrial => sleep(Duration::from_millis(50)).await,
            Admission::Postpone => {
                backpressure::request_wait(Duration::from_secs(1));
                return Err(NoReply::unsent(NOT_ANSWERING));
            }
            Admission::Refuse => return Err(NoReply::unsent(NOT_ANSWERING)),
        }
    }
}

/// A refused or broken connection counts as an answer, since it holds up nothing.
async fn await_reply<T>(
    server: &Responsiveness,
    reply: impl Future<Output = Result<T, NoReply>>,
) -> Result<T, NoReply> {
    let call = server.begin_call(Instant::now());
    let reply = reply.await;
    if !reply.as_ref().is_err_and(|error| error.progress == Progress::TimedOut) {
        call.answered(Instant::now());
    }
    reply
}

async fn begin(client: &reqwest::Client, request: Request) -> Result<Response, NoReply> {
    let response = client.execute(request).await.map_err(NoReply::from_error)?;
    if response.status() == StatusCode::TOO_MANY_REQUESTS
        && let Some(wait) = backpressure::retry_after(response.headers())
    {
        backpressure::request_wait(wait);
    }
    Ok(response)
}

async fn receive(client: &reqwest::Client, request: Request) -> Result<Reply, NoReply> {
    let mut response = begin(client, request).await?;
    let reason = response.extensions().get::<hyper::ext::ReasonPhrase>();
    let reason = reason.map(|phrase| String::from_utf8_lossy(phrase.as_bytes()).into_owned());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(NoReply::from_error)? {
        if body.len() + chunk.len() > REPLY_LIMIT_MIB << 20 {
            let cause = format!("the reply is larger than {REPLY_LIMIT_MIB} MiB");
            return Err(NoReply { cause, progress: Progress::Broken });
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status(), reason, body })
}
