//! The API client: every request gets a deadline, a span and a count, and a deposed leader cannot write.

use std::path::Path;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::BoxFuture;
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Bytes;
use kube::Config;
use kube::client::{Body, ClientBuilder};
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio::time::timeout;
use tower::{BoxError, Service};
use tracing::Instrument;

use super::freshness::Freshness;
use super::server::ApiServer;
use crate::metrics::METRICS;
use crate::{backpressure, fence, spans};

pub(crate) async fn configure(kubeconfig: Option<&Path>, user_agent: &str) -> Result<Config> {
    let mut config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).context("--kubeconfig")?;
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await
                .context("--kubeconfig")?
        }
        None => Config::infer().await.context("No cluster to talk to; run in a pod or pass --kubeconfig")?,
    };
    // kube would repeat a POST that may have been applied. A pass looks before it tries again.
    config.default_retry = false;
    config.headers.push((http::header::USER_AGENT, user_agent.try_into()?));
    Ok(config)
}

/// The connection for passes.
pub(crate) fn for_work(config: Config, manager: &'static str) -> Result<ApiServer> {
    connect(config, manager, Duration::from_secs(30), fence::check)
}

/// A connection for the Lease or the webhooks, which standbys need too. It has sockets of its own, so that a burst of
/// work cannot delay it.
pub(crate) fn unfenced(config: Config, manager: &'static str, deadline: Duration) -> Result<ApiServer> {
    connect(config, manager, deadline, || Ok(()))
}

fn connect(
    config: Config,
    manager: &'static str,
    deadline: Duration,
    may_write: fn() -> Result<()>,
) -> Result<ApiServer> {
    let host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
    let freshness = Arc::<Freshness>::default();
    let rules = Arc::new(Rules { host, deadline, may_write, freshness: freshness.clone() });
    let layer = tower::layer::layer_fn(|inner| Observed { inner, rules: rules.clone() });
    let client = ClientBuilder::try_from(config)?.with_layer(&layer).build();
    Ok(ApiServer { client, manager, freshness })
}

struct Observed<S> {
    inner: S,
    rules: Arc<Rules>,
}

struct Rules {
    host: String,
    deadline: Duration,
    may_write: fn() -> Result<()>,
    freshness: Arc<Freshness>,
}

/// A watch's body as it arrives, or any other whole.
type Reply<B> = Response<Either<B, Full<Bytes>>>;

impl<S, B> Service<Request<Body>> for Observed<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError>,
    S::Future: Send + 'static,
    B: hyper::body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Response = Reply<B>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let method = request.method().clone();
        let uri = request.uri().clone();
        let rules = self.rules.clone();
        // Nothing is sent until this future is polled.
        let response = self.inner.call(request);
        Box::pin(async move {
            if method != Method::GET {
                (rules.may_write)()?;
            }
            let span = spans::call_span("kubernetes", format_args!("{method} {}", uri.path()));
            let exchange = timeout(rules.deadline, receive(&method, &uri, response, &rules.freshness));
            let overdue = |_| Err(format!("the API server did not answer in {:?}", rules.deadline).into());
            let result = exchange.instrument(span.clone()).await.unwrap_or_else(overdue);
            let status = result.as_ref().ok().map(Response::status);
            spans::record_status(&span, status);
            let code = status.as_ref().map_or("<error>", StatusCode::as_str);
            METRICS.api_requests.with_label_values(&[code, method.as_str(), &rules.host]).inc();
            result
        })
    }
}

/// Reads the body too, so that the deadline covers it. A reply that stops half-way would hold its pass for ever.
async fn receive<B: hyper::body::Body<Data = Bytes, Error = BoxError>>(
    method: &Method,
    uri: &Uri,
    response: impl Future<Output = Result<Response<B>, BoxError>>,
    freshness: &Freshness,
) -> Result<Reply<B>, BoxError> {
    let write = (method != Method::GET).then(|| freshness.begin_write(uri.path()));
    let (head, body) = response.await?.into_parts();
    if head.status == StatusCode::TOO_MANY_REQUESTS {
        backpressure::request_wait(
            backpressure::retry_after(&head.headers).unwrap_or(Duration::from_secs(1)),
        );
    }
    if uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true")) {
        return Ok(Response::from_parts(head, Either::Left(body)));
    }
    let body = body.collect().await?.to_bytes();
    match write {
        Some(write) if head.status.is_client_error() => write.refused(),
        // The reply to a deletion does not hold the version that the deletion made.
        Some(write) if head.status.is_success() && method != Method::DELETE => write.stored(&body),
        _ => {}
    }
    Ok(Response::from_parts(head, Either::Right(Full::new(body))))
}
