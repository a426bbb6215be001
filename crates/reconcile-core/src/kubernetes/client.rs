//! The API client: every request gets a deadline, a span and a count, and a deposed leader cannot write.

use std::path::Path;
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Context as _, Result};
use futures::future::BoxFuture;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, Collected, Either};
use hyper::body::Bytes;
use kube::client::{Body, ClientBuilder};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tower::{BoxError, Service};
use tracing::Instrument;

use crate::metrics::METRICS;
use crate::process::{fence, telemetry};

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

/// The client for passes.
pub(crate) fn for_work(config: Config) -> Result<Client> {
    build(config, Duration::from_secs(30), fence::check)
}

/// A client for the Lease or the webhooks, which standbys need too. It has connections of its own, so that a
/// burst of work cannot delay it.
pub(crate) fn unfenced(config: Config, deadline: Duration) -> Result<Client> {
    build(config, deadline, || Ok(()))
}

fn build(config: Config, deadline: Duration, may_write: fn() -> Result<()>) -> Result<Client> {
    let host = config.cluster_url.authority().map(ToString::to_string).unwrap_or_default();
    let layer = tower::layer::layer_fn(|inner| Observed { inner, host: host.clone(), deadline, may_write });
    Ok(ClientBuilder::try_from(config)?.with_layer(&layer).build())
}

struct Observed<S> {
    inner: S,
    host: String,
    deadline: Duration,
    may_write: fn() -> Result<()>,
}

impl<S, B> Service<Request<Body>> for Observed<S>
where
    S: Service<Request<Body>, Response = Response<B>, Error = BoxError>,
    S::Future: Send + 'static,
    B: hyper::body::Body<Data = Bytes, Error = BoxError> + Send + 'static,
{
    type Response = Response<Either<B, Collected<Bytes>>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (method, uri) = (request.method().clone(), request.uri().clone());
        let (host, deadline, may_write) = (self.host.clone(), self.deadline, self.may_write);
        // Nothing is sent until this future is polled.
        let response = self.inner.call(request);
        let is_watch = uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        // The deadline covers the body too, or a reply that stops half-way would hold its pass for ever.
        let response = async move {
            let (head, body) = response.await?.into_parts();
            let body = if is_watch { Either::Left(body) } else { Either::Right(body.collect().await?) };
            Ok::<_, BoxError>(Response::from_parts(head, body))
        };
        Box::pin(async move {
            if method != Method::GET {
                may_write()?;
            }
            let span = telemetry::call_span("kubernetes", format_args!("{method} {}", uri.path()));
            let result = tokio::time::timeout(deadline, response).instrument(span.clone()).await;
            let result = result
                .unwrap_or_else(|_| Err(format!("the API server did not answer in {deadline:?}").into()));
            let status = result.as_ref().ok().map(Response::status);
            telemetry::record_status(&span, status);
            let code = status.as_ref().map_or("<error>", http::StatusCode::as_str);
            METRICS.api_requests.with_label_values(&[code, method.as_str(), &host]).inc();
            result
        })
    }
}
