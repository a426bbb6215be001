//! What came of a build, going by its Job and pods.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::job::{self, State};
use super::{likeness, progress, termination};
use crate::names;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Unfinished,
    Built(String),
    /// The Job failed, for this cause.
    Failed(String),
    /// The Job succeeded without a usable id, for this cause.
    NoId(String),
}

pub fn of(job: &Job, pods: &[Pod]) -> Verdict {
    let name = job.name_any();
    match job::state(job) {
        State::Unfinished => Verdict::Unfinished,
        State::Failed(cause) => {
            Verdict::Failed(progress::with_trouble(format!("Job {name} failed ({cause})"), pods))
        }
        State::Complete => match reported_id(job, pods) {
            Ok(id) => Verdict::Built(id),
            Err(why) => Verdict::NoId(format!("Job {name} succeeded without an image id: {why}")),
        },
    }
}

fn reported_id(job: &Job, pods: &[Pod]) -> Result<String, String> {
    if job.status.as_ref().and_then(|status| status.succeeded).unwrap_or_default() == 0 {
        return Err("no pod of it has run".to_owned());
    }
    let succeeded = pods
        .iter()
        .filter(|pod| pod.status.as_ref().is_some_and(|it| it.phase.as_deref() == Some("Succeeded")));
    let (own, foreign): (Vec<_>, Vec<_>) = succeeded.partition(|pod| likeness::runs_job(pod, job));
    if let ([], [pod, ..]) = (&own[..], &foreign[..]) {
        return Err(format!("pod {} did not run the Job's containers", pod.name_any()));
    }
    match (termination::image_id(own), job::annotated_id(job)) {
        (message, None) => message,
        (Err(_), Some(annotated)) => Ok(annotated.to_owned()),
        (Ok(message), Some(annotated)) if message == annotated => Ok(message),
        // For Jobs from before the takeover, the annotation is the agreed way to report.
        (Ok(_), Some(annotated)) if !names::is_of_job(&job.name_any()) => Ok(annotated.to_owned()),
        (Ok(_), Some(_)) if may_annotate(job) => {
            Err("its annotation and its termination message differ".to_owned())
        }
        (Ok(message), Some(_)) => Ok(message),
    }
}

/// Whether the build has a ServiceAccount of its own, and so may have written the annotation itself.
fn may_annotate(job: &Job) -> bool {
    job::pod_spec(job).is_some_and(|pod| {
        let has_account = pod.service_account_name.as_deref().is_some_and(|name| !name.is_empty());
        has_account && pod.automount_service_account_token != Some(false)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_what_the_jobs_own_pod_can_have_reported_is_an_id() {
        let ours = "a-imagebuild-01234567";
        // The pod is given as its command and its termination message.
        for (name, account, succeeded, pod, annotation, expected) in [
            (ours, "", 1, Some(("build", "real")), "", Ok("real")),
            (ours, "", 1, Some(("build", "real")), "other", Ok("real")),
            (ours, "annotator", 1, Some(("build", "")), "real", Ok("real")),
            (ours, "annotator", 1, None, "real", Ok("real")),
            (ours, "annotator", 1, Some(("build", "real")), "real", Ok("real")),
            (ours, "annotator", 1, Some(("build", "done")), "other", Err("differ")),
            ("a-x7k2p", "annotator", 1, Some(("build", "done")), "real", Ok("real")),
            (ours, "", 0, None, "other", Err("no pod of it has run")),
            (ours, "", 1, Some(("echo", "other")), "other", Err("did not run")),
            (ours, "", 1, None, "", Err("pod is gone")),
        ] {
            let spec = |command| json!({"serviceAccountName": account, "containers": [{"name": "c", "command": [command]}]});
            let job = json!({
                "metadata": {"name": name, "annotations": {job::ID_ANNOTATION: annotation}},
                "spec": {"template": {"spec": spec("build")}},
                "status": {"succeeded": succeeded},
            });
            let pod: Option<Pod> = pod.map(|(command, message)| {
                let ended =
                    json!({"name": "c", "state": {"terminated": {"exitCode": 0, "message": message}}});
                let status = json!({"phase": "Succeeded", "containerStatuses": [ended]});
                from_value(json!({"spec": spec(command), "status": status})).unwrap()
            });
            match (reported_id(&from_value(job.clone()).unwrap(), pod.as_slice()), expected) {
                (Err(problem), Err(part)) => assert!(problem.contains(part), "{problem}"),
                (found, expected) => assert_eq!(found.ok().as_deref(), expected.ok(), "{job}"),
            }
        }
    }
}
