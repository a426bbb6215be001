//! The spans of a pass's trace.

use std::fmt::Display;

use http::StatusCode;
use opentelemetry::trace::{Status, TraceContextExt};
use tracing::Span;
use tracing::field::{Empty, display};
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The target of spans that only traces need.
pub(crate) const CALL: &str = "call";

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
