//! What to say about a build that is not over.

use std::time::Duration;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::ResourceExt;
use reconcile_core::{Outcome, pod_trouble};

use super::job::DISRUPTED;

pub const STUCK: &str = "BuildStuck";
pub const REFUSED: &str = "PodRefused";
const STARTING: &str = "WaitingForPods";
/// Events wake nothing, so they are read again this often while a pod is awaited.
const EVENT_POLL: Duration = Duration::from_secs(10);

pub fn starting(job: &Job) -> Outcome {
    Outcome::waiting(STARTING, format!("Waiting for the pod of Job {} to start", job.name_any()))
        .recheck_after(EVENT_POLL)
}

pub fn deleted(job: &Job) -> Outcome {
    Outcome::waiting("ChildTerminating", format!("Waiting for the old Job {} to go away", job.name_any()))
}

/// `message`, and what ended the latest pod.
pub fn with_trouble(message: String, pods: &[Pod]) -> String {
    let trouble = newest(pods.iter()).and_then(eviction).or_else(|| latest(pods).and_then(pod_trouble));
    match trouble {
        Some(trouble) => format!("{message}. {trouble}"),
        None => message,
    }
}

/// Why the newest pod that was evicted was.
pub fn interruption(pods: &[Pod]) -> Option<String> {
    newest(pods.iter().filter(|pod| eviction(pod).is_some())).and_then(eviction)
}

/// Whether the pod's containers may still be running.
pub fn is_live(pod: &Pod) -> bool {
    !matches!(phase(pod), "Succeeded" | "Failed")
}

/// A field selector for the events that may explain a wait. A refused pod and a volume that cannot be mounted
/// show in no status.
pub fn events_to_read(job: &Job, pods: &[Pod]) -> Option<String> {
    let (uid, reason) = match latest(pods).map(|pod| (pod, phase(pod))) {
        None | Some((_, "Failed")) => (job.uid()?, "FailedCreate"),
        Some((pod, "Pending")) if pod_trouble(pod).is_none() => (pod.uid()?, "FailedMount"),
        Some(_) => return None,
    };
    Some(format!("involvedObject.uid={uid},reason={reason}"))
}

/// `events` are those that [`events_to_read`] selects. `interruption` is why an earlier pod was evicted.
pub fn unfinished(job: &Job, pods: &[Pod], events: &[Event], interruption: Option<&str>) -> Outcome {
    let name = job.name_any();
    if let Some(cause) = pods.iter().filter(|pod| is_live(pod)).find_map(eviction) {
        return Outcome::waiting(
            "BuildInterrupted",
            format!("{cause}. Job {name} goes on once that pod has ended"),
        );
    }
    let pod = latest(pods);
    let complaint = complaint(events, pod);
    let stuck = |trouble| {
        Outcome::waiting(STUCK, format!("{trouble}. Correct that or spec.jobTemplate, or delete Job {name}"))
    };
    let earlier = interruption.map(|cause| format!(". {cause}")).unwrap_or_default();
    let starting =
        || Outcome::waiting(STARTING, format!("{}{earlier}", starting(job))).recheck_after(EVENT_POLL);
    let has_active_pod = job.status.as_ref().is_some_and(|status| status.active > Some(0));
    match (pod.map(|pod| (pod, phase(pod))), complaint) {
        (None | Some((_, "Failed")), Some(refusal)) if !has_active_pod => {
            Outcome::stalled(REFUSED, format!("The pod of Job {name} cannot be created: {refusal}"))
                .recheck_after(EVENT_POLL * 6)
        }
        (None, _) => starting(),
        (Some((_, "Failed")), _) => {
            let message = with_trouble(format!("An attempt of Job {name} failed"), pods);
            Outcome::waiting("Building", message).recheck_after(EVENT_POLL)
        }
        (Some((pod, "Pending")), complaint) => {
            let unmounted = complaint.map(|text| format!("Pod {} cannot start: {text}", pod.name_any()));
            let trouble = pod_trouble(pod).or(unmounted);
            trouble.map_or_else(starting, |trouble| stuck(trouble).recheck_after(EVENT_POLL * 6))
        }
        (Some((pod, _)), _) => match pod_trouble(pod).filter(|_| !is_ending(pod)) {
            Some(trouble) => stuck(trouble),
            None => Outcome::waiting("Building", format!("Job {name} is building the image{earlier}")),
        },
    }
}

/// The newest event's text, unless it is from before the pod.
fn complaint<'a>(events: &'a [Event], pod: Option<&Pod>) -> Option<&'a str> {
    let since = pod.and_then(Pod::creation_timestamp);
    let recent = events.iter().filter(|event| event.last_timestamp >= since);
    let text = recent.max_by_key(|event| &event.last_timestamp)?.message.as_deref()?;
    // A refusal begins with a pod name that is new on each try, and status must not change with it.
    let cause = ["is forbidden: ", "is invalid: "].iter().find_map(|lead| text.split_once(lead));
    Some(cause.map_or(text, |(_, cause)| cause))
}

/// A pod keeps the phase `Running` for a moment after its containers have ended.
fn is_ending(pod: &Pod) -> bool {
    let mut containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.all(|container| container.state.as_ref().is_some_and(|state| state.terminated.is_some()))
}

/// An evicted pod's containers only show that they were killed.
fn eviction(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let cause = match conditions.find(|condition| condition.type_ == DISRUPTED && condition.status == "True")
    {
        Some(disruption) => disruption.message.as_ref().or(disruption.reason.as_ref()),
        None if status.reason.as_deref() == Some("Evicted") => status.message.as_ref(),
        None => return None,
    };
    let cause = cause.map_or("no reason given", |cause| cause.trim().trim_end_matches('.'));
    Some(format!("Pod {} was evicted: {cause}", pod.name_any()))
}

fn latest(pods: &[Pod]) -> Option<&Pod> {
    newest(pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()))
}

fn newest<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<&'a Pod> {
    pods.max_by_key(|pod| (pod.creation_timestamp(), pod.name_any()))
}

fn phase(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or("Pending")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(phase: &str, states: &[&Value]) -> Option<Pod> {
        let containers = states.iter().map(|state| json!({"name": "c", "image": "i", "state": state}));
        let metadata = json!({"name": "p", "creationTimestamp": "2026-01-02T00:00:00Z"});
        let status = json!({"phase": phase, "containerStatuses": Vec::from_iter(containers)});
        Some(from_value(json!({"metadata": metadata, "status": status})).unwrap())
    }

    fn evicted(pod: Option<Pod>) -> Option<Pod> {
        let mut pod = json!(pod);
        pod["status"]["conditions"] = json!([{"type": DISRUPTED, "status": "True", "message": "a drain."}]);
        from_value(pod).unwrap()
    }

    fn event(day: u8, message: &str) -> Option<Event> {
        let time = format!("2026-01-0{day}T00:00:00Z");
        Some(from_value(json!({"lastTimestamp": time, "message": message})).unwrap())
    }

    #[test]
    fn each_wait_is_explained() {
        let (running, dead) = (json!({"running": {}}), json!({"terminated": {"exitCode": 2}}));
        let no_image = json!({"waiting": {"reason": "ImagePullBackOff"}});
        let quota = "Error creating: pods \"j-x7k2p\" is forbidden: exceeded quota";
        for (pod, event, reason, part) in [
            (None, None, "WaitingForPods", "to start"),
            (None, event(1, quota), "PodRefused", "created: exceeded quota"),
            (pod("Pending", &[]), None, "WaitingForPods", "to start"),
            (pod("Pending", &[&no_image]), None, STUCK, "cannot pull the image i"),
            (pod("Pending", &[]), event(3, "no such secret"), STUCK, "p cannot start: no such secret"),
            (pod("Running", &[&running]), None, "Building", "is building"),
            (pod("Running", &[&dead, &running]), None, STUCK, "exited with code 2"),
            (pod("Running", &[&dead]), None, "Building", "is building"),
            (pod("Failed", &[&dead]), event(1, quota), "Building", "exited with code 2"),
            (pod("Failed", &[&dead]), event(3, quota), "PodRefused", "exceeded quota"),
            (evicted(pod("Running", &[&running])), None, "BuildInterrupted", "p was evicted: a drain. Job"),
            (evicted(pod("Failed", &[&dead])), None, "Building", "p was evicted: a drain"),
        ] {
            let outcome = unfinished(&Job::default(), pod.as_slice(), event.as_slice(), None);
            assert_eq!(outcome.reason(), reason, "{outcome}");
            assert!(outcome.to_string().contains(part), "{outcome}");
        }
    }
}
