//! Says why a pod is not running.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

/// What keeps a pod from running, if it is more than a matter of time: no node, no image, a missing Secret, or a
/// container that failed.
///
/// The text stays the same while the kubelet retries, so that a status that shows it stays the same too.
pub fn pod_trouble(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let name = pod.name_any();
    let mut conditions = status.conditions.iter().flatten();
    if let Some(unscheduled) = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False") {
        return Some(format!(
            "Pod {name} cannot be scheduled: {}",
            unscheduled.message.as_deref().unwrap_or("no reason given")
        ));
    }
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let trouble = containers.find_map(|container| Some((container, container_trouble(container)?)));
    match (trouble, &status.reason) {
        (Some((container, trouble)), _) => {
            Some(format!("Container {} of pod {name} {trouble}", container.name))
        }
        (None, Some(reason)) => {
            Some(format!("Pod {name} is {reason}: {}", status.message.as_deref().unwrap_or_default()))
        }
        (None, None) => None,
    }
}

/// Why the server refuses to create a Deployment's pods, such as a quota. No pod then exists to tell.
pub fn pod_refusal(deployment: &Deployment) -> Option<&str> {
    let mut conditions = deployment.status.as_ref()?.conditions.iter().flatten();
    let failure = conditions.find(|c| c.type_ == "ReplicaFailure" && c.status == "True")?;
    Some(failure.message.as_deref().unwrap_or("no reason given"))
}

fn container_trouble(container: &ContainerStatus) -> Option<String> {
    let state = container.state.as_ref()?;
    let waiting = state.waiting.as_ref().and_then(|waiting| Some((waiting.reason.as_deref()?, waiting)));
    let ended = match waiting {
        Some(("ContainerCreating" | "PodInitializing", _)) => return None,
        Some(("ErrImagePull" | "ImagePullBackOff", _)) => {
            return Some(format!("cannot pull the image {}", container.image));
        }
        Some(("CrashLoopBackOff", _)) => container.last_state.as_ref()?.terminated.as_ref()?,
        Some((reason, waiting)) => {
            return Some(format!("cannot start: {}", waiting.message.as_deref().unwrap_or(reason)));
        }
        None => state.terminated.as_ref()?,
    };
    // The termination message is left out, since it may be the end of a log.
    let reason = ended.reason.as_deref().unwrap_or("Error");
    (ended.exit_code != 0).then(|| format!("exited with code {} ({reason})", ended.exit_code))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    fn trouble(status: Value) -> Option<String> {
        super::pod_trouble(
            &serde_json::from_value(json!({"metadata": {"name": "p"}, "status": status})).unwrap(),
        )
    }

    #[test]
    fn each_container_state_is_explained() {
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "a log"}});
        for (state, expected) in [
            (json!({"running": {}}), None),
            (json!({"waiting": {"reason": "ContainerCreating"}}), None),
            (json!({"terminated": {"exitCode": 0}}), None),
            (json!({"waiting": {"reason": "ErrImagePull"}}), Some("cannot pull the image i:1")),
            (json!({"waiting": {"reason": "ImagePullBackOff"}}), Some("cannot pull the image i:1")),
            (
                json!({"waiting": {"reason": "CreateContainerConfigError", "message": "no key"}}),
                Some("cannot start: no key"),
            ),
            (json!({"waiting": {"reason": "CrashLoopBackOff"}}), Some("exited with code 137 (OOMKilled)")),
            (killed.clone(), Some("exited with code 137 (OOMKilled)")),
        ] {
            let container = json!({"name": "c", "image": "i:1", "state": state, "lastState": killed});
            let expected = expected.map(|text| format!("Container c of pod p {text}"));
            assert_eq!(trouble(json!({"containerStatuses": [container]})), expected);
            assert_eq!(trouble(json!({"initContainerStatuses": [container]})), expected);
        }
    }

    #[test]
    fn trouble_with_the_whole_pod_is_explained() {
        let unscheduled =
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "no nodes"}]});
        assert_eq!(trouble(unscheduled).unwrap(), "Pod p cannot be scheduled: no nodes");
        assert_eq!(
            trouble(json!({"reason": "Evicted", "message": "no disk"})).unwrap(),
            "Pod p is Evicted: no disk"
        );
    }
}
