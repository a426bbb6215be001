//! Logs, and one trace per pass.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use opentelemetry::KeyValue;
use opentelemetry::trace::{Status, TraceContextExt, TracerProvider};
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
use tracing::field::{Empty, display};
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::flags::{Flags, LogFormat};

/// The target of spans that only traces need.
const CALL: &str = "call";

/// Sends the last spans when dropped, without waiting long for a dead collector.
pub(super) struct Telemetry(Option<SdkTracerProvider>);

impl Drop for Telemetry {
    fn drop(&mut self) {
        if let Some(provider) = &self.0 {
            let _ = provider.shutdown_with_timeout(Duration::from_secs(1));
        }
    }
}

/// Must run outside the async runtime, since the exporter has a blocking client on a thread of its own.
pub(super) fn start(name: &'static str, version: &'static str, flags: &Flags) -> Result<Telemetry> {
    // Libraries log request and reply bodies, Secrets among them, so only our own crates may speak.
    let ours = |level: Level| {
        Targets::new().with_target("reconcile_core", level).with_target(name.replace('-', "_"), level)
    };
    let logs = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let logs = match flags.log_format {
        LogFormat::Text => logs.boxed(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let logs = logs.with_filter(ours(flags.log_level()));

    let provider = tracer_provider(name, version, flags)?;
    let traces = provider.as_ref().map(|provider| {
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer(name));
        layer
            .with_location(false)
            .with_threads(false)
            .with_filter(ours(Level::INFO).with_target(CALL, Level::INFO))
    });
    tracing_subscriber::registry().with(logs).with(traces).try_init()?;
    std::panic::set_hook(Box::new(|panic| tracing::error!("{panic}")));
    Ok(Telemetry(provider))
}

fn tracer_provider(
    name: &'static str,
    version: &'static str,
    flags: &Flags,
) -> Result<Option<SdkTracerProvider>> {
    let variable = |name: &str| std::env::var(format!("OTEL_{name}")).unwrap_or_default().to_lowercase();
    let in_environment = ["ENDPOINT", "TRACES_ENDPOINT"]
        .iter()
        .any(|end| !variable(&format!("EXPORTER_OTLP_{end}")).is_empty());
    let switched_off = variable("SDK_DISABLED") == "true" || variable("TRACES_EXPORTER") == "none";
    if switched_off || !(in_environment || flags.inherited.enable_tracing) {
        return Ok(None);
    }
    let mut exporter = SpanExporter::builder().with_http();
    if !in_environment {
        let endpoint = flags.inherited.otlp_endpoint.trim_end_matches('/');
        let scheme = if endpoint.contains("://") { "" } else { "http://" };
        exporter = exporter.with_endpoint(format!("{scheme}{endpoint}/v1/traces"));
    }
    let exporter =
        exporter.build().context("Setting up trace export, which needs OTLP over http/protobuf")?;
    let exporter = Reporting { exporter, failing: AtomicBool::new(false) };
    let mut resource = Resource::builder().with_attribute(KeyValue::new("service.version", version));
    if variable("SERVICE_NAME").is_empty() && !variable("RESOURCE_ATTRIBUTES").contains("service.name=") {
        resource = resource.with_service_name(name);
    }
    Ok(Some(
        SdkTracerProvider::builder().with_batch_exporter(exporter).with_resource(resource.build()).build(),
    ))
}

/// Logs the first of a run of failed exports, which the SDK would drop without a word.
#[derive(Debug)]
struct Reporting {
    exporter: SpanExporter,
    failing: AtomicBool,
}

impl opentelemetry_sdk::trace::SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let result = self.exporter.export(batch).await;
        // The error is left out, since it can quote an endpoint that holds a password.
        if !self.failing.swap(result.is_err(), Ordering::Relaxed) && result.is_err() {
            tracing::warn!(
                "Traces are being dropped; check that the collector is up and takes OTLP over http/protobuf"
            );
        }
        result
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

/// The root of a pass's trace. Its level is the highest, so that every log line names the object.
pub(crate) fn pass_span(controller: &str, object: &str) -> Span {
    let span = tracing::error_span!(parent: None, "reconcile", controller, object, trace_id = Empty);
    let trace = span.context().span().span_context().clone();
    if trace.is_valid() {
        span.record("trace_id", display(trace.trace_id()));
    }
    span
}

/// Marks the current pass as failed.
pub(crate) fn record_failure(reason: &'static str) {
    Span::current().set_status(Status::error(reason));
}

/// A span for one request. Requests outside a pass, such as watches and renewals, get none.
pub(crate) fn call_span(peer: &'static str, operation: impl Display) -> Span {
    if Span::current().is_none() {
        return Span::none();
    }
    tracing::info_span!(target: CALL, "call", otel.name = %operation, otel.kind = "client", peer.service = peer)
}

pub(crate) fn record_status(span: &Span, status: Option<StatusCode>) {
    if let Some(status) = status {
        span.set_attribute("http.response.status_code", i64::from(status.as_u16()));
    }
    if status.is_none_or(|status| status.is_server_error()) {
        span.set_status(Status::error("the call failed"));
    }
}
