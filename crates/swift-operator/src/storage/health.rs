//! What the disks' reports and the operator's own measurements say of the pods.

use reconcile_core::Outcome;

use super::observe::Observed;
use super::peers;
use super::validate::{REPLACE_PODS, Storage};
use crate::reporter::Report;

pub struct Finding {
    /// `None` if it cannot be told.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

pub fn unwritable(seen: &Observed) -> Option<Outcome> {
    let used = seen.instances.iter().filter(|instance| !instance.is_retired());
    let troubles: Vec<_> =
        used.filter_map(|it| Some((seen.pod_name(it), it.report.as_ref().ok()?.unwritable()?))).collect();
    let (pod, why) = troubles.first()?;
    let message = format!(
        "{} of {} disks cannot be written to. For pod {pod} the cause is: {why}; enlarge, repair or replace the disk",
        troubles.len(),
        seen.instances.len()
    );
    Some(Outcome::stalled("DiskUnwritable", message))
}

/// A connection that fails proves something only where one to the reporter works.
pub fn network_policy(storage: &Storage, seen: &Observed) -> Finding {
    let policy = storage.policy_name();
    if let Some(open) = seen.instances.iter().find(|instance| instance.is_open) {
        let message = format!(
            "The operator can connect to port 6200 of pod {}, which NetworkPolicy {policy} does not allow. Whoever else \
             can is able to read and delete any object; use a network plugin that enforces NetworkPolicy",
            seen.pod_name(open)
        );
        return Finding { holds: Some(false), reason: "NotEnforced", message };
    }
    if reports(seen).next().is_none() {
        let message = "No pod's reporter answers, so a connection that fails would prove nothing".to_owned();
        return Finding { holds: None, reason: "NotMeasured", message };
    }
    let message =
        format!("The operator reaches the pods only on the port that NetworkPolicy {policy} allows it");
    Finding { holds: Some(true), reason: "Enforced", message }
}

pub fn rsync(seen: &Observed) -> Finding {
    if peers::all_log_in(seen) {
        let message =
            "rsync needs a login, except from the addresses of the rings' disks outside the cluster";
        return Finding { holds: Some(true), reason: "LoginRequired", message: message.to_owned() };
    }
    let message = if seen.is_inherited() {
        format!(
            "The Go operator's pods serve rsync without a login; to replace them one by one, annotate the SwiftStorage \
             with {REPLACE_PODS}=true"
        )
    } else {
        "Some pods serve rsync without a login until they have been replaced".to_owned()
    };
    Finding { holds: Some(false), reason: "NoLogin", message }
}

/// The size of the disks that report, in whole gibibytes.
pub fn capacity(seen: &Observed) -> Option<String> {
    reports(seen).map(Report::size).reduce(u64::saturating_add).map(|bytes| format!("{}Gi", bytes >> 30))
}

/// Of the fullest disk, and in whole percent, so that status seldom changes.
pub fn used(seen: &Observed) -> Option<String> {
    let shares = reports(seen).map(|report| report.used as f64 / report.size().max(1) as f64);
    shares.reduce(f64::max).map(|share| format!("{:.0}%", share * 100.0))
}

fn reports(seen: &Observed) -> impl Iterator<Item = &Report> {
    seen.instances.iter().filter_map(|instance| instance.report.as_ref().ok())
}
