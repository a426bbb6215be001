//! The disks' last reports, as gauges.

use std::collections::HashMap;
use std::sync::Mutex;

use kube::ResourceExt;
use reconcile_core::Gauges;

use super::observe::Observed;
use crate::api::SwiftStorage;
use crate::reporter::Report;

/// By the SwiftStorage's UID.
#[derive(Default)]
pub struct Metrics(Mutex<HashMap<String, Vec<Sample>>>);

struct Sample {
    pod: String,
    report: Option<Report>,
}

impl Metrics {
    pub fn record(&self, object: &SwiftStorage, seen: &Observed) {
        let running = seen.instances.iter().filter(|it| !seen.shape.is_stopped && !it.is_retired());
        let samples = running.map(|it| Sample { pod: seen.pod_name(it), report: it.report.clone().ok() });
        if let Ok(mut all) = self.0.lock() {
            all.insert(object.uid().unwrap_or_default(), samples.collect());
        }
    }

    pub fn forget(&self, object: &SwiftStorage) {
        if let Ok(mut all) = self.0.lock() {
            all.remove(&object.uid().unwrap_or_default());
        }
    }

    pub fn add_to(&self, gauges: &mut Gauges, objects: impl Iterator<Item = SwiftStorage>) {
        let Ok(all) = self.0.lock() else { return };
        for object in objects {
            let namespace = object.namespace().unwrap_or_default();
            for sample in all.get(&object.uid().unwrap_or_default()).into_iter().flatten() {
                // Prometheus gives the labels `namespace` and `pod` to the operator's own pod.
                let labels = [("store_namespace", namespace.as_str()), ("disk", sample.pod.as_str())];
                add_disk(
                    &mut |name, help, value| gauges.add(name, help, &labels, value),
                    sample.report.as_ref(),
                );
            }
        }
    }
}

fn add_disk(add: &mut dyn FnMut(&str, &str, f64), report: Option<&Report>) {
    add("swift_disk_reporting", "Whether the disk's pod is ready and reports.", report.is_some().into());
    let Some(report) = report else { return };
    add("swift_disk_size_bytes", "Size of the disk's filesystem.", report.size() as f64);
    add("swift_disk_used_bytes", "Used part of the disk's filesystem.", report.used as f64);
    add("swift_disk_writable", "Whether Swift can write to the disk.", report.unwritable().is_none().into());
    add(
        "swift_disk_quarantined",
        "Damaged objects and databases that were set aside.",
        report.quarantined as f64,
    );
    add(
        "swift_disk_pending_updates",
        "Changes that listings have yet to get.",
        report.pending_updates as f64,
    );
    if let Some(pass) = report.clean_pass {
        let help = "Time since the replicators last began passes in which nothing failed.";
        add("swift_disk_replication_lag_seconds", help, pass.age as f64);
    }
}
