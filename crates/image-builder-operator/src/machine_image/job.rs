//! The Job of a build: how it is made and read.

use k8s_openapi::api::batch::v1::{
    Job, JobSpec, PodFailurePolicy, PodFailurePolicyOnPodConditionsPattern, PodFailurePolicyRule,
};
use k8s_openapi::api::core::v1::{EnvVar, PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::rebuild;
use crate::api::{MachineImage, MachineImageSpec};
use crate::names;

pub const LABEL: &str = "kubernetesupgraded.dimitrikoshkin.com/machine-image-name";
pub const ID_ANNOTATION: &str = "kubernetesupgraded.dimitrikoshkin.com/image-id";
/// Holds the Job's UID. Its name would also match the pods of a deleted predecessor.
pub const POD_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// The condition of a pod that is being evicted or preempted, or has lost its node.
pub const DISRUPTED: &str = "DisruptionTarget";
pub const VERSION_VARIABLE: &str = "KUBERNETES_VERSION";
const PACKAGE_VARIABLE: &str = "KUBERNETES_PACKAGE_VERSION";

#[derive(Debug, PartialEq)]
pub enum State {
    Unfinished,
    Complete,
    Failed(String),
}

/// The name of the Job that follows the one with the UID `predecessor`. It is the same on every pass, so that a lost
/// reply cannot start a second build.
pub fn name(image: &MachineImage, predecessor: &str) -> String {
    names::of_job(&image.name_any(), &(image.uid().unwrap_or_default() + predecessor))
}

/// The value of [`LABEL`].
pub fn label(image: &MachineImage) -> String {
    names::label_value(&image.name_any())
}

pub fn desired(image: &MachineImage, name: &str) -> Job {
    let template = &image.spec.job_template;
    let pod_metadata = template.metadata.clone().map(|metadata| ObjectMeta {
        labels: Some(metadata.labels),
        annotations: Some(metadata.annotations),
        ..Default::default()
    });
    let pod = pod(&image.spec);
    let request = rebuild::latest_request(image);
    Job {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            labels: Some([(LABEL.to_owned(), label(image))].into()),
            annotations: request.map(|request| [(rebuild::SERVED.to_owned(), request.clone())].into()),
            ..Default::default()
        },
        spec: Some(JobSpec {
            active_deadline_seconds: template.active_deadline_seconds,
            backoff_limit: template.backoff_limit,
            // By default a pod is replaced as soon as it is told to stop, and two builds would run at once.
            pod_replacement_policy: Some("Failed".to_owned()),
            // Kubernetes admits such a policy only for pods that are never restarted.
            pod_failure_policy: (pod.restart_policy.as_deref() == Some("Never")).then(ignore_disruptions),
            template: PodTemplateSpec { metadata: pod_metadata, spec: Some(pod) },
            ..Default::default()
        }),
        status: None,
    }
}

fn ignore_disruptions() -> PodFailurePolicy {
    let disrupted =
        PodFailurePolicyOnPodConditionsPattern { type_: DISRUPTED.to_owned(), status: "True".to_owned() };
    let rule = PodFailurePolicyRule {
        action: "Ignore".to_owned(),
        on_exit_codes: None,
        on_pod_conditions: Some(vec![disrupted]),
    };
    PodFailurePolicy { rules: vec![rule] }
}

/// Only conditions tell: the counters show a failure in the pause before a retry, and none after a deadline.
pub fn state(job: &Job) -> State {
    let holds = |kind: &str| {
        let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.find(|condition| condition.type_ == kind && condition.status == "True")
    };
    if let Some(failure) = holds("Failed") {
        State::Failed(failure.reason.clone().unwrap_or_else(|| "no reason given".to_owned()))
    } else if holds("Complete").is_some() {
        State::Complete
    } else {
        State::Unfinished
    }
}

pub fn annotated_id(job: &Job) -> Option<&str> {
    job.annotations().get(ID_ANNOTATION).map(String::as_str).filter(|id| !id.is_empty())
}

/// The version that the Job builds. The Go operator's Jobs may set it several times, and the last one wins.
pub fn version(job: &Job) -> Option<&str> {
    let container = pod_spec(job)?.containers.first()?;
    container.env.iter().flatten().rfind(|variable| variable.name == VERSION_VARIABLE)?.value.as_deref()
}

pub fn pod_spec(job: &Job) -> Option<&PodSpec> {
    job.spec.as_ref()?.template.spec.as_ref()
}

fn pod(spec: &MachineImageSpec) -> PodSpec {
    let mut pod = spec.job_template.spec.clone();
    pod.restart_policy = pod.restart_policy.filter(|policy| !policy.is_empty()).or(Some("Never".to_owned()));
    let ours = [(VERSION_VARIABLE, &spec.version), (PACKAGE_VARIABLE, &spec.package_version)];
    let ours: Vec<_> = ours
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| EnvVar { name: name.to_owned(), value: Some(value.clone()), value_from: None })
        .collect();
    for container in pod.init_containers.iter_mut().flatten().chain(&mut pod.containers) {
        let env = container.env.get_or_insert_default();
        env.retain(|variable| ours.iter().all(|our| our.name != variable.name));
        // A variable can refer only to those before it.
        env.splice(..0, ours.clone());
    }
    pod
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn image(name: &str, uid: &str, pod: Value) -> MachineImage {
        let spec = json!({"version": "v1.34.3", "jobTemplate": {"spec": pod}});
        from_value(json!({"metadata": {"name": name, "uid": uid}, "spec": spec})).unwrap()
    }

    #[test]
    fn every_container_gets_the_version_once() {
        let set = |value| json!({"name": VERSION_VARIABLE, "value": value});
        let own = json!({"name": "TAG", "value": "$(KUBERNETES_VERSION)"});
        let builder = json!({"name": "b", "env": [set("v1.0.0"), own, set("v1.1.0")]});
        let job = desired(
            &image("a", "1", json!({"initContainers": [{"name": "i"}], "containers": [builder]})),
            "j",
        );
        let expected = json!({
            "restartPolicy": "Never",
            "initContainers": [{"name": "i", "env": [set("v1.34.3")]}],
            "containers": [{"name": "b", "env": [set("v1.34.3"), own]}],
        });
        assert_eq!(json!(job)["spec"]["template"], json!({"spec": expected}));
        assert_eq!(version(&job), Some("v1.34.3"));
    }

    #[test]
    fn names_are_stable_distinct_and_fit_a_label() {
        let named = |text: &str, uid| image(text, uid, json!({}));
        assert_eq!(name(&named("a", "abc"), ""), "a-imagebuild-ba7816bf");
        assert_ne!(name(&named("a", "1"), ""), name(&named("a", "2"), ""));
        assert_ne!(name(&named("a", "1"), ""), name(&named("a", "1"), "earlier"));
        assert_eq!(label(&named(&"a".repeat(63), "1")), "a".repeat(63));
        let long = |end| named(&format!("{}.{}{end}", "a".repeat(53), "b".repeat(100)), "1");
        assert_ne!(label(&long("x")), label(&long("y")));
        for text in [label(&long("x")), name(&long("x"), "") + "-x7k2p"] {
            assert!(text.len() <= 63 && !text.contains(".-"), "{text}");
        }
    }

    #[test]
    fn a_job_is_judged_by_its_conditions_alone() {
        let is = |kind, status| json!([{"type": kind, "status": status, "reason": "Why"}]);
        for (status, expected) in [
            (json!({"failed": 3}), State::Unfinished),
            (json!({"succeeded": 1, "conditions": is("SuccessCriteriaMet", "True")}), State::Unfinished),
            (json!({"conditions": is("FailureTarget", "True")}), State::Unfinished),
            (json!({"conditions": is("Failed", "False")}), State::Unfinished),
            (json!({"conditions": is("Failed", "True")}), State::Failed("Why".to_owned())),
            (json!({"failed": 2, "conditions": is("Complete", "True")}), State::Complete),
        ] {
            assert_eq!(state(&from_value(json!({"status": status})).unwrap()), expected, "{status}");
        }
    }
}
