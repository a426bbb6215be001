//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use tokio::net::TcpListener;

use super::flags::Flags;
use crate::controller::Running;
use crate::webhook::server::Webhooks;
use crate::{Gauges, metrics};

type Controllers = Arc<[Running]>;

pub(super) async fn start(
    flags: &Flags,
    controllers: &[Running],
    webhooks: Option<Arc<Webhooks>>,
) -> Result<()> {
    let controllers = Controllers::from(controllers);
    let metrics = Router::new().route("/metrics", get(scrape)).with_state(controllers.clone());
    let probes = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness));
    serve("--metrics-bind-address", &flags.metrics_bind_address, metrics).await?;
    serve(
        "--health-probe-bind-address",
        &flags.health_probe_bind_address,
        probes.with_state((controllers, webhooks)),
    )
    .await
}

async fn serve(flag: &str, address: &str, routes: Router) -> Result<()> {
    if matches!(address, "0" | "") {
        return Ok(());
    }
    let listener = bind(address).await;
    let listener = listener
        .with_context(|| format!("Cannot listen on {address:?}; set {flag} to a free host:port, or 0"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}

/// As in Go, `:8080` means every address of both families, or of IPv4 where there is no IPv6.
pub(crate) async fn bind(address: &str) -> std::io::Result<TcpListener> {
    match address.strip_prefix(':') {
        Some(port) => match TcpListener::bind(format!("[::]:{port}")).await {
            Err(_) => TcpListener::bind(format!("0.0.0.0:{port}")).await,
            bound => bound,
        },
        None => TcpListener::bind(address).await,
    }
}

async fn readiness(
    State((controllers, webhooks)): State<(Controllers, Option<Arc<Webhooks>>)>,
) -> (StatusCode, String) {
    if webhooks.is_some_and(|webhooks| !webhooks.has_certificate()) {
        return (StatusCode::SERVICE_UNAVAILABLE, "no webhook certificate yet".to_owned());
    }
    match controllers.iter().filter_map(Running::awaited_kind).collect::<Vec<_>>().join(", ") {
        awaited if awaited.is_empty() => (StatusCode::OK, "ok".to_owned()),
        awaited => (StatusCode::SERVICE_UNAVAILABLE, format!("not yet listed: {awaited}")),
    }
}

async fn scrape(State(controllers): State<Controllers>) -> Response {
    let mut gauges = Gauges::default();
    controllers.iter().for_each(|controller| controller.measure(&mut gauges));
    match metrics::render() {
        Ok(text) => {
            ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text + &gauges.render()).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}
