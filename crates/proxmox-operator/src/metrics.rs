//! kubemox's gauges, which describe specs. Memory is in MiB.

use kube::ResourceExt;
use reconcile_core::Gauges;

/// `kubemox_<subject>_count`.
pub fn count(gauges: &mut Gauges, subject: &str, count: usize) {
    let help = format!("Number of {} objects.", subject.replace('_', " "));
    gauges.add(&format!("kubemox_{subject}_count"), &help, &[], count as f64);
}

/// `kubemox_<subject>_<quantity>` of each object, and their count.
pub fn describe<K: ResourceExt, const N: usize>(
    gauges: &mut Gauges,
    subject: &str,
    objects: impl Iterator<Item = K>,
    mut quantities: impl FnMut(&K) -> [(&'static str, Option<i64>); N],
) {
    let mut seen = 0;
    for object in objects {
        seen += 1;
        let name = object.name_any();
        let namespace = object.namespace().unwrap_or_default();
        for (quantity, value) in quantities(&object) {
            let help = format!("The {} of a {}.", quantity.replace('_', " "), subject.replace('_', " "));
            let labels = [("name", name.as_str()), ("namespace", namespace.as_str())];
            gauges.add(&format!("kubemox_{subject}_{quantity}"), &help, &labels, value.unwrap_or(0) as f64);
        }
    }
    count(gauges, subject, seen);
}
