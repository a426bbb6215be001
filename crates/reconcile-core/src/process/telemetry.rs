//! Sets up logs and the export of traces.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use opentelemetry::KeyValue;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::flags::{Flags, LogFormat};
use crate::spans::CALL;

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
