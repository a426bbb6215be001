//! Keeps a takeover from starting what the Go operator had left undone.
//!
//! We can do things that it could not, such as read a source without an architecture. An object that has been idle
//! for such a reason would wake at the takeover, and the chain ends in an upgrade. So each kind starts out held if we
//! have never reconciled it, and is released as soon as it turns out to be new, or to have nothing left undone.

use std::fmt::Display;

use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, ReportedStatus};

const RESUME: &str = "kubernetesupgraded.dimitrikoshkin.com/resume";

/// The runtime reports these without calling the reconciler.
const UNSEEN: [&str; 2] = ["Disabled", "UnknownMode"];

/// Whether a pass begins held. `stored` is `status.heldSinceTakeover`, which every pass sets.
pub fn is_held<K: Object>(pass: &Pass<K>, stored: Option<bool>, reported: &ReportedStatus) -> bool {
    let was_never_reconciled = reported.condition("Ready").is_none_or(|it| UNSEEN.contains(&&*it.reason));
    let is_held = stored.unwrap_or(was_never_reconciled && pass.existed_at_start());
    let is_resumed = pass.object().annotations().get(RESUME).is_some_and(|value| value == "true");
    is_held && !is_resumed
}

/// `action` completes "would ...".
pub fn held<K: Object>(object: &K, action: impl Display) -> Outcome {
    let message = format!(
        "This would {action}, which kubernetes-upgrader had left undone, and a takeover starts nothing. To go on: \
         kubectl annotate -n {} {}.{} {} --overwrite {RESUME}=true",
        object.namespace().unwrap_or_default(),
        K::plural(&()),
        K::group(&()),
        object.name_any(),
    );
    Outcome::stalled("HeldSinceTakeover", message)
}
