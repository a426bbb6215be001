//! Sums up what a Swift's parts say.

use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, Readiness, ReportedStatus};

use super::parts;
use crate::api::{Swift, SwiftProxy, SwiftRing, SwiftStorage};
use crate::checks;

const STALLED: &str = "PartStalled";
/// The conditions that the Swift repeats of its ring and its storage, each with the reasons that it can have.
const REPEATED: [(&str, &[&str]); 4] = [
    ("Redundant", &["Replicated", "SingleReplica", "SingleNode", "Replicating", "DiskDown", "NotReported"]),
    ("Balanced", &["Balanced", "Rebalancing"]),
    ("NetworkPolicyEnforced", &["Enforced", "NotEnforced", "NotMeasured"]),
    ("RsyncProtected", &["LoginRequired", "NoLogin"]),
];

/// The outcome is that of the first part that is stalled, or else of the first that is not ready.
pub fn conclude(
    pass: &mut Pass<Swift>,
    cache: Outcome,
    storage: &SwiftStorage,
    ring: Option<&SwiftRing>,
    proxy: &SwiftProxy,
) -> Outcome {
    pass.set_condition("MemcachedReady", cache.is_ready(), cache.reason(), cache.to_string());
    let of_ring = ring.and_then(|ring| ring.status.clone()).unwrap_or_default();
    let of_proxy = proxy.status.clone().unwrap_or_default();
    let of_storage = storage.status.clone().unwrap_or_default();

    // No pod starts without rings, so their trouble is the cause of the others'.
    let mut outcomes =
        Vec::from_iter(ring.map(|ring| mirror(pass, "SwiftRingReady", ring, &of_ring.reported)));
    outcomes.push(mirror(pass, "SwiftStorageReady", storage, &of_storage.reported));
    outcomes.extend([cache, mirror(pass, "SwiftProxyReady", proxy, &of_proxy.reported)]);
    for (kind, reasons) in REPEATED {
        if let Some(it) = of_ring.reported.condition(kind).or(of_storage.reported.condition(kind))
            && let Some(reason) = reasons.iter().find(|reason| **reason == it.reason)
        {
            pass.set_condition(kind, it.status.to_lowercase().parse::<bool>().ok(), reason, &it.message);
        }
    }

    let all = [
        ("swiftStorage", &of_storage.reported),
        ("swiftRing", &of_ring.reported),
        ("swiftProxy", &of_proxy.reported),
    ];
    let of_parts = all.into_iter().filter_map(|(field, reported)| {
        Some(reported.condition("FieldsIgnored")?.message.replace("spec.", &format!("spec.{field}.")))
    });
    checks::report_ignored(pass, parts::ignored_fields(&pass.object().spec).into_iter().chain(of_parts));

    let status = pass.object_mut().status.get_or_insert_default();
    status.endpoints = of_proxy.endpoints;
    status.users_secret = of_proxy.users_secret;
    status.balance = of_ring.balance;
    status.next_move = of_ring.next_move;
    status.used = of_storage.used;

    let stalled = outcomes.iter().find(|outcome| outcome.reason() == STALLED);
    let worst = stalled.or(outcomes.iter().find(|outcome| !outcome.is_ready()));
    let stopped = of_storage.reported.condition("Ready").filter(|ready| ready.reason == "Stopped");
    let stopped = stopped.map(|ready| Outcome::ready("Stopped", &ready.message));
    worst.cloned().or(stopped).unwrap_or(Outcome::ready("Ready", "Setup complete"))
}

fn mirror<T: Object>(
    pass: &mut Pass<Swift>,
    kind: &'static str,
    part: &T,
    reported: &ReportedStatus,
) -> Outcome {
    let title = format!("{} {}", T::kind(&()), part.name_any());
    let readiness = reported.readiness(part.meta().generation);
    let is_known = readiness != Readiness::Unreported;
    let outcome = match readiness {
        Readiness::Unreported => {
            Outcome::waiting("WaitingForParts", format!("{title} has yet to be reconciled"))
        }
        Readiness::Ready { message } => Outcome::ready("Ready", message),
        Readiness::NotReady { reason, message, stalled } => {
            let message = format!("{title} is not ready ({reason}): {message}");
            if stalled {
                Outcome::stalled(STALLED, message)
            } else {
                Outcome::waiting("WaitingForParts", message)
            }
        }
    };
    pass.set_condition(kind, is_known.then_some(outcome.is_ready()), outcome.reason(), outcome.to_string());
    outcome
}
