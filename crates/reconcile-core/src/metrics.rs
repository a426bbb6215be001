//! The process's metrics. Quantities that controller-runtime has go by its names, so dashboards carry over.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, IntGaugeVec, Opts, TextEncoder};

pub(crate) static METRICS: LazyLock<Metrics> =
    LazyLock::new(|| Metrics::register().expect("metric names are valid and distinct"));

pub(crate) struct Metrics {
    pub passes: IntCounterVec,
    pub errors: IntCounterVec,
    pub stalls: IntCounterVec,
    pub panics: IntCounterVec,
    pub timeouts: IntCounterVec,
    pub pass_seconds: HistogramVec,
    pub active_workers: IntGaugeVec,
    pub max_workers: IntGaugeVec,
    pub queue_depth: IntGaugeVec,
    pub queue_adds: IntCounterVec,
    pub queue_retries: IntCounterVec,
    pub queue_seconds: HistogramVec,
    pub work_seconds: HistogramVec,
    pub unfinished_seconds: GaugeVec,
    pub longest_seconds: GaugeVec,
    pub api_requests: IntCounterVec,
    pub leading: IntGaugeVec,
    pub webhook_requests: IntCounterVec,
    pub webhook_seconds: HistogramVec,
    pub webhooks_in_flight: IntGaugeVec,
    pub objects: IntGaugeVec,
    pub backend_requests: IntCounterVec,
    pub backend_seconds: HistogramVec,
}

impl Metrics {
    #[rustfmt::skip]
    fn register() -> prometheus::Result<Self> {
        let controller = &["controller"];
        let queue = &["name", "controller"];
        Ok(Self {
            passes: counter("controller_runtime_reconcile_total", "Passes, by result.", &["controller", "result"])?,
            errors: counter("controller_runtime_reconcile_errors_total", "Passes that failed or stalled.", controller)?,
            stalls: counter("controller_runtime_terminal_reconcile_errors_total", "Passes that stalled.", controller)?,
            panics: counter("controller_runtime_reconcile_panics_total", "Passes that panicked.", controller)?,
            timeouts: counter("controller_runtime_reconcile_timeouts_total", "Passes that met their deadline.", controller)?,
            pass_seconds: histogram("controller_runtime_reconcile_time_seconds", "Length of a pass.", controller)?,
            active_workers: gauge("controller_runtime_active_workers", "Passes under way.", controller)?,
            max_workers: gauge("controller_runtime_max_concurrent_reconciles", "Most passes at once.", controller)?,
            queue_depth: gauge("workqueue_depth", "Objects that are due for a pass.", queue)?,
            queue_adds: counter("workqueue_adds_total", "Times that an object fell due.", queue)?,
            queue_retries: counter("workqueue_retries_total", "Retries scheduled after a failure.", queue)?,
            queue_seconds: histogram("workqueue_queue_duration_seconds", "Wait for a free worker.", queue)?,
            work_seconds: histogram("workqueue_work_duration_seconds", "Time that an object held a worker.", queue)?,
            unfinished_seconds: seconds("workqueue_unfinished_work_seconds", "Summed age of the passes under way.", queue)?,
            longest_seconds: seconds("workqueue_longest_running_processor_seconds", "Age of the oldest pass under way.", queue)?,
            api_requests: counter("rest_client_requests_total", "Requests to the API server.", &["code", "method", "host"])?,
            leading: gauge("leader_election_master_status", "1 while this process holds the Lease.", &["name"])?,
            webhook_requests: counter("controller_runtime_webhook_requests_total", "Admission requests, by HTTP status.", &["webhook", "code"])?,
            webhook_seconds: histogram("controller_runtime_webhook_latency_seconds", "Length of an admission request.", &["webhook"])?,
            webhooks_in_flight: gauge("controller_runtime_webhook_requests_in_flight", "Admission requests under way.", &["webhook"])?,
            objects: gauge("reconcile_core_objects", "Objects, by the outcome of their last pass.", &["kind", "ready"])?,
            backend_requests: counter("reconcile_core_backend_requests_total", "Calls to an outside system.", &["backend", "operation", "result"])?,
            backend_seconds: histogram("reconcile_core_backend_request_duration_seconds", "Length of a call to an outside system.", &["backend", "operation"])?,
        })
    }
}

/// Every metric, in Prometheus's text format.
pub(crate) fn render() -> prometheus::Result<String> {
    TextEncoder::new().encode_to_string(&prometheus::gather())
}

fn counter(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
    registered(IntCounterVec::new(Opts::new(name, help), labels)?)
}

fn gauge(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntGaugeVec> {
    registered(IntGaugeVec::new(Opts::new(name, help), labels)?)
}

fn seconds(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
    registered(GaugeVec::new(Opts::new(name, help), labels)?)
}

fn histogram(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<HistogramVec> {
    let buckets = vec![0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0];
    registered(HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), labels)?)
}

fn registered<M: Collector + Clone + 'static>(metric: M) -> prometheus::Result<M> {
    prometheus::register(Box::new(metric.clone()))?;
    Ok(metric)
}
