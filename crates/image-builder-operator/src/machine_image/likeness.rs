//! Tells by what it runs whether a Job or a pod is a build of ours. Its labels, annotations and owner can be forged.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use serde_json::{Map, Value, json};

use super::job;

/// Fields that the API server fills in or respells, and that do not choose what a pod runs or reads.
const DEFAULTED: [&str; 20] = [
    "apiVersion",
    "defaultMode",
    "divisor",
    "dnsPolicy",
    "expirationSeconds",
    "failureThreshold",
    "imagePullPolicy",
    "periodSeconds",
    "protocol",
    "pullPolicy",
    "resources",
    "schedulerName",
    "scheme",
    "serviceAccount",
    "sizeLimit",
    "successThreshold",
    "terminationGracePeriodSeconds",
    "terminationMessagePolicy",
    "timeoutSeconds",
    "volumeMode",
];
const DEFAULT_MESSAGE_PATH: &str = "/dev/termination-log";

/// Whether `live` runs the very pod of `desired`, once.
pub fn is_same_build(live: &Job, desired: &Job) -> bool {
    let (Some(live), Some(desired)) = (&live.spec, &desired.spec) else { return false };
    runs_one_pod(live) && essence_of_pod(live) == essence_of_pod(desired)
}

/// Whether the pod runs the Job's containers. Admission may have added containers and variables, and may have pointed
/// an image at a mirror or pinned its digest.
pub fn runs_job(pod: &Pod, job: &Job) -> bool {
    let (Some(pod), Some(template)) = (&pod.spec, job::pod_spec(job)) else { return false };
    containers(template).all(|wanted| containers(pod).any(|found| runs_container(found, wanted)))
}

fn runs_one_pod(job: &JobSpec) -> bool {
    job.completions.unwrap_or(1) == 1
        && job.parallelism.unwrap_or(1) == 1
        && job.manual_selector != Some(true)
}

fn essence_of_pod(job: &JobSpec) -> Option<Value> {
    let annotations = job.template.metadata.as_ref().map(|metadata| &metadata.annotations);
    let mut pod = job.template.spec.clone()?;
    pod.service_account_name = pod.service_account_name.or(pod.service_account.take());
    essence(json!({"annotations": annotations, "spec": pod}))
}

/// The value without defaults and empty parts, or `None` if nothing is left.
fn essence(value: Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let kept: Map<_, _> = fields.into_iter().filter_map(essence_of_field).collect();
            (!kept.is_empty()).then_some(kept.into())
        }
        Value::Array(items) if items.is_empty() => None,
        Value::Array(items) => {
            Some(items.into_iter().map(|item| essence(item).unwrap_or_default()).collect())
        }
        Value::Null | Value::Bool(false) => None,
        Value::String(text) if text.is_empty() || text == DEFAULT_MESSAGE_PATH => None,
        other => Some(other),
    }
}

fn essence_of_field((name, value): (String, Value)) -> Option<(String, Value)> {
    let value = match value {
        _ if DEFAULTED.contains(&name.as_str()) => return None,
        // The Go operator's webhook repeats a variable, and the last one wins.
        Value::Array(variables) if name == "env" => {
            variables.into_iter().map(|variable| (variable["name"].to_string(), variable)).collect()
        }
        other => other,
    };
    Some((name, essence(value)?))
}

fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.init_containers.iter().flatten().chain(&pod.containers)
}

fn runs_container(found: &Container, wanted: &Container) -> bool {
    let has_variables =
        wanted.env.iter().flatten().all(|variable| found.env.iter().flatten().any(|it| it == variable));
    found.name == wanted.name
        && image_name(found) == image_name(wanted)
        && found.command == wanted.command
        && found.args == wanted.args
        && has_variables
}

/// The last part of the image's path, without tag or digest.
fn image_name(container: &Container) -> Option<&str> {
    container.image.as_deref()?.rsplit('/').next()?.split([':', '@']).next()
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    /// A Job with the field at a dotted path of its spec, or of its only container, set.
    fn job(path: &str, value: Value) -> Job {
        let container =
            json!({"name": "b", "image": "busybox:1", "args": ["a"], "env": [{"name": "V", "value": "1"}]});
        let mut spec = json!({"template": {"spec": {"containers": [container]}}});
        let (root, path) = match path.strip_prefix("container.") {
            Some(path) => (&mut spec["template"]["spec"]["containers"][0], path),
            None => (&mut spec, path),
        };
        *path.split('.').fold(root, |parent, field| &mut parent[field]) = value;
        from_value(json!({"spec": spec})).unwrap()
    }

    #[test]
    fn defaults_do_not_matter_and_all_that_runs_does() {
        let variable = |name, value| json!({"name": name, "value": value});
        let desired = job("backoffLimit", json!(0));
        for (path, value, same_build, runs) in [
            ("completions", json!(1), true, true),
            ("container.imagePullPolicy", json!("IfNotPresent"), true, true),
            ("container.terminationMessagePath", json!("/dev/termination-log"), true, true),
            ("container.env", json!([variable("V", "1"), variable("V", "1")]), true, true),
            ("template.spec.securityContext", json!({}), true, true),
            ("completions", json!(0), false, true),
            ("manualSelector", json!(true), false, true),
            ("template.metadata.annotations", json!({"inject": "a"}), false, true),
            ("template.spec.initContainers", json!([{"name": "i"}]), false, true),
            ("container.terminationMessagePath", json!("/etc/hostname"), false, true),
            ("container.env", json!([variable("V", "1"), variable("W", "2")]), false, true),
            ("container.image", json!("mirror.test:5000/library/busybox@sha256:0f"), false, true),
            ("container.image", json!("other:1"), false, false),
            ("container.command", json!(["echo"]), false, false),
            ("container.args", json!(["a", ""]), false, false),
            ("container.env", json!([variable("V", "2")]), false, false),
        ] {
            let live = job(path, value.clone());
            assert_eq!(is_same_build(&live, &desired), same_build, "{path} {value}");
            let pod = Pod { spec: job::pod_spec(&live).cloned(), ..Pod::default() };
            assert_eq!(runs_job(&pod, &desired), runs, "{path} {value}");
        }
    }
}
