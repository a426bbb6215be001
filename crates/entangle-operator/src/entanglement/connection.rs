//! The condition `Connected`, from the status of the observer's pod.

use std::time::Duration;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use reconcile_core::{Outcome, pod_refusal, pod_trouble};

use super::observer::{self, Check};
use super::tunnel::Tunnel;
use crate::workload::finding::Finding;

/// How long a new observer may look before a failed check counts.
const SEARCH_TIME: SignedDuration = SignedDuration::from_secs(60);
const SEARCH_RECHECK: Duration = Duration::from_secs(15);

const SEARCHING: &str = "Searching";
const NO_PUBLISHER: &str = "NoPublisher";
const PUBLISHER_NOT_FOUND: &str = "PublisherNotFound";
const NAME_NOT_HELD: &str = "NameNotHeld";

/// What became of the observer in this pass.
pub enum ObserverState {
    /// The tunnel has no running pod, so there is nothing to observe.
    NotNeeded,
    /// The tunnel's pod started during this pass, so the next one makes the observer.
    Due,
    SwitchedOff,
    /// Its Deployment could not be written, for this cause.
    Refused(String),
    Applied(Box<Deployment>),
}

/// `pods` are the observer's. They are needed only while its Deployment is not available.
pub fn judge(tunnel: &Tunnel, observer: &ObserverState, pods: &[Pod], now: Timestamp) -> Finding {
    let unavailable =
        |cause: &str| Finding::new(None, "ObserverUnavailable", format!("No observer runs: {cause}"));
    let searching = Finding::new(None, SEARCHING, "The observer is looking for the other end");
    let deployment = match observer {
        ObserverState::NotNeeded => return Finding::new(false, "NotRunning", "edgevpn is not running"),
        ObserverState::Due => return searching,
        ObserverState::SwitchedOff => {
            return Finding::new(
                None,
                "NoObserver",
                "Set spec.observer to true to learn whether the other end is there",
            );
        }
        ObserverState::Refused(cause) => return unavailable(cause),
        ObserverState::Applied(deployment) => deployment,
    };
    if let Some(cause) = pod_refusal(deployment) {
        return unavailable(cause);
    }
    if is_available(deployment) {
        return connected(tunnel);
    }
    let pod = pods.iter().find(|pod| is_current(deployment) && is_active(pod));
    if let Some(trouble) = pod.and_then(pod_trouble) {
        return unavailable(&trouble);
    }
    let containers =
        pod.and_then(|pod| pod.status.as_ref()?.container_statuses.as_deref()).unwrap_or_default();
    let of = |check: Check| containers.iter().find(|container| container.name == check.name());
    let started = of(Check::Network).and_then(|it| it.state.as_ref()?.running.as_ref()?.started_at.as_ref());
    let has_searched = started.is_some_and(|started| now.duration_since(started.0) >= SEARCH_TIME);
    match Check::all_of(tunnel).into_iter().find(|check| !of(*check).is_some_and(|it| it.ready)) {
        None => connected(tunnel),
        Some(failed) if has_searched => disconnected(tunnel, failed),
        Some(_) => searching,
    }
}

/// The outcome of a tunnel that runs and has no other fault. An observer that sees nothing may itself be cut off,
/// and a publisher works without consumers, so neither lowers `Ready`.
pub fn outcome(connected: &Finding) -> Outcome {
    let running = Outcome::ready("PodRunning", format!("edgevpn is running. {}", connected.message));
    match connected.reason {
        NO_PUBLISHER | PUBLISHER_NOT_FOUND | NAME_NOT_HELD => {
            Outcome::waiting(connected.reason, &connected.message)
        }
        SEARCHING => running.recheck_after(SEARCH_RECHECK),
        _ => running,
    }
}

/// Whether every check of the present observer passes.
pub fn is_available(deployment: &Deployment) -> bool {
    is_current(deployment)
        && deployment.status.as_ref().is_some_and(|status| status.available_replicas == Some(1))
}

/// Whether the one pod is made from the present template, and so asks about the present names and token.
fn is_current(deployment: &Deployment) -> bool {
    deployment.status.as_ref().is_some_and(|status| {
        status.observed_generation == deployment.metadata.generation
            && [status.replicas, status.updated_replicas] == [Some(1); 2]
    })
}

/// An evicted pod stays beside its successor.
pub fn is_active(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Failed" | "Succeeded"))
}

fn connected(tunnel: &Tunnel) -> Finding {
    let names = tunnel.port_names();
    if tunnel.publishes() {
        Finding::new(true, "ConsumerFound", format!("The peer network lists {names}, and has a consumer"))
    } else {
        Finding::new(true, "PublisherFound", format!("A running peer publishes {names}"))
    }
}

fn disconnected(tunnel: &Tunnel, failed: Check) -> Finding {
    let Tunnel { secret, .. } = tunnel;
    let names = tunnel.port_names();
    let same_token =
        format!("has the token of Secret {secret} and the same version of edgevpn, and can be discovered");
    let (reason, message) = match failed {
        Check::Network => (
            "NoPeers",
            format!(
                "The observer finds no peer, not even this tunnel. Check that the other end {same_token}, and that \
                 no NetworkPolicy cuts off the pod of Deployment {}",
                observer::name(tunnel)
            ),
        ),
        Check::AnyPublisher => (
            NO_PUBLISHER,
            format!(
                "No running peer of this network publishes anything. Check that the publisher runs, {same_token}"
            ),
        ),
        Check::Publisher if tunnel.publishes() => (
            NAME_NOT_HELD,
            format!(
                "The peer network does not list this publisher for {names}. Remove the other publisher of that \
                 name, or wait up to eight minutes for an earlier one to expire"
            ),
        ),
        Check::Publisher => (
            PUBLISHER_NOT_FOUND,
            format!(
                "This network has publishers, but no running one for {names}. Check that it runs, and has the same \
                 serviceUUID and token"
            ),
        ),
        Check::Consumer => (
            "NoConsumer",
            format!("The peer network lists {names}, but has no consumer. Check that one runs, {same_token}"),
        ),
    };
    Finding::new(false, reason, message)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::tunnel::tests::entanglement;
    use super::*;

    #[test]
    fn the_first_failed_check_is_the_reason_once_the_observer_has_had_time() {
        let consumer = json!({"inbound": true, "serviceSpec": {"ports": [{"port": 5432}]}});
        let publisher = json!({});
        let started: Timestamp = "2026-01-01T00:00:00Z".parse().unwrap();
        for (fields, passed, age, updated, reason, is_ready) in [
            (&consumer, [true, true, true], 5, 1, "PublisherFound", true),
            (&consumer, [true, true, true], 99, 0, "Searching", true),
            (&consumer, [true, false, false], 5, 1, "Searching", true),
            (&consumer, [false, false, false], 99, 1, "NoPeers", true),
            (&consumer, [true, false, false], 99, 1, "NoPublisher", false),
            (&consumer, [true, true, false], 99, 1, "PublisherNotFound", false),
            (&publisher, [true, true, true], 99, 1, "ConsumerFound", true),
            (&publisher, [true, false, true], 99, 1, "NameNotHeld", false),
            (&publisher, [true, true, false], 99, 1, "NoConsumer", true),
        ] {
            let tunnel = Tunnel::validate(&entanglement("a", fields.clone())).unwrap();
            let container = |(check, ready): (Check, bool)| json!({"name": check.name(), "ready": ready, "state": {"running": {"startedAt": started.to_string()}}});
            let containers: Vec<_> = Check::all_of(&tunnel).into_iter().zip(passed).map(container).collect();
            let pod =
                from_value(json!({"metadata": {}, "status": {"containerStatuses": containers}})).unwrap();
            let deployment = json!({"metadata": {}, "status": {"replicas": 1, "updatedReplicas": updated}});
            let observer = ObserverState::Applied(from_value(deployment).unwrap());
            let connected = judge(&tunnel, &observer, &[pod], started + SignedDuration::from_secs(age));
            assert_eq!(connected.reason, reason);
            assert_eq!(outcome(&connected).is_ready(), is_ready, "{reason}");
        }
    }
}
