//! The Job of a build: how it is made, found and read.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{EnvVar, PodSpec, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;

use super::rebuild::{ROUND, round};
use crate::api::{MachineImage, MachineImageSpec};
use crate::{names, reference};

pub const LABEL: &str = "kubernetesupgraded.dimitrikoshkin.com/machine-image-name";
pub const ID_ANNOTATION: &str = "kubernetesupgraded.dimitrikoshkin.com/image-id";
/// Holds the Job's UID. Its name would also match the pods of a deleted predecessor.
pub const POD_LABEL: &str = "batch.kubernetes.io/controller-uid";
const VERSION_VARIABLE: &str = "KUBERNETES_VERSION";
const PACKAGE_VARIABLE: &str = "KUBERNETES_PACKAGE_VERSION";

#[derive(Debug, PartialEq)]
pub enum State {
    Unfinished,
    Complete,
    Failed(String),
    Deleted,
}

/// The same on every pass, so that a lost reply cannot start a second build. A rebuild or a namesake gets another.
pub fn name(image: &MachineImage) -> String {
    let build = image.uid().unwrap_or_default() + round(image).map_or("", String::as_str);
    names::with_hash(&image.name_any(), &build)
}

/// The value of [`LABEL`].
pub fn label(image: &MachineImage) -> String {
    names::label_value(&image.name_any())
}

/// It has no time to live: a deleted Job is built again, so a failing build would never end.
pub fn desired(image: &MachineImage) -> Job {
    let template = &image.spec.job_template;
    let pod_metadata = template.metadata.clone().map(|metadata| ObjectMeta {
        labels: Some(metadata.labels),
        annotations: Some(metadata.annotations),
        ..Default::default()
    });
    Job {
        metadata: ObjectMeta {
            name: Some(name(image)),
            labels: Some([(LABEL.to_owned(), label(image))].into()),
            annotations: round(image).map(|round| [(ROUND.to_owned(), round.clone())].into()),
            ..Default::default()
        },
        spec: Some(JobSpec {
            active_deadline_seconds: template.active_deadline_seconds,
            backoff_limit: template.backoff_limit,
            template: PodTemplateSpec { metadata: pod_metadata, spec: Some(pod(&image.spec)) },
            ..Default::default()
        }),
        status: None,
    }
}

/// The newest Job of the present round that nothing else controls.
pub fn latest(image: &MachineImage, mut jobs: Vec<Job>) -> Option<Job> {
    jobs.retain(|job| round(job) == round(image) && !reference::belongs_to_another(job, image));
    jobs.into_iter().max_by_key(|job| (job.creation_timestamp(), job.name_any()))
}

/// Only conditions tell: the counters show a failure in the pause before a retry, and none after a deadline.
pub fn state(job: &Job) -> State {
    let holds = |kind: &str| {
        let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.find(|condition| condition.type_ == kind && condition.status == "True")
    };
    if job.metadata.deletion_timestamp.is_some() {
        State::Deleted
    } else if let Some(failure) = holds("Failed") {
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
    let container = job.spec.as_ref()?.template.spec.as_ref()?.containers.first()?;
    container.env.iter().flatten().rfind(|variable| variable.name == VERSION_VARIABLE)?.value.as_deref()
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
        let job =
            desired(&image("a", "1", json!({"initContainers": [{"name": "i"}], "containers": [builder]})));
        let expected = json!({
            "restartPolicy": "Never",
            "initContainers": [{"name": "i", "env": [set("v1.34.3")]}],
            "containers": [{"name": "b", "env": [set("v1.34.3"), own]}],
        });
        assert_eq!(json!(job)["spec"], json!({"template": {"spec": expected}}));
        assert_eq!(version(&job), Some("v1.34.3"));
    }

    #[test]
    fn names_are_stable_distinct_and_fit_a_label() {
        let named = |text: &str, uid| image(text, uid, json!({}));
        assert_eq!(name(&named("a", "abc")), "a-ba7816bf");
        assert_ne!(name(&named("a", "1")), name(&named("a", "2")));
        assert_eq!(label(&named(&"a".repeat(63), "1")), "a".repeat(63));
        let long = |end| named(&format!("{}.{}{end}", "a".repeat(53), "b".repeat(100)), "1");
        assert_ne!(label(&long("x")), label(&long("y")));
        for text in [label(&long("x")), name(&long("x"))] {
            assert!(text.len() <= 63 && !text.contains(".-"), "{text}");
        }
    }

    #[test]
    fn the_newest_job_that_nothing_else_controls_is_chosen() {
        let job = |day: u8, owner: Option<&str>| -> Job {
            let owners = Vec::from_iter(owner.map(|uid| json!({"uid": uid, "controller": true})));
            let created = format!("2026-01-0{day}T00:00:00Z");
            let metadata =
                json!({"name": day.to_string(), "creationTimestamp": created, "ownerReferences": owners});
            from_value(json!({"metadata": metadata})).unwrap()
        };
        for (jobs, expected) in [
            (vec![job(2, Some("me")), job(1, Some("me")), job(3, Some("namesake"))], Some("2")),
            (vec![job(1, None)], Some("1")),
            (vec![job(1, Some("namesake"))], None),
        ] {
            let found = latest(&image("a", "me", json!({})), jobs);
            assert_eq!(found.map(|job| job.name_any()).as_deref(), expected);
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
