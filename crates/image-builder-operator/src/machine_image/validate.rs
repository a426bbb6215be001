//! Checks of the spec. Older CRDs admit anything, so these repeat what ours refuses.

use reconcile_core::Outcome;

use crate::api::MachineImageSpec;
use crate::{debian, version};

const BAD_VERSION: &str = "spec.version must be a full version, such as v1.34.3";

/// All that an image with an id needs.
pub fn version(spec: &MachineImageSpec) -> Result<(), Outcome> {
    check(&[(version::parse(&spec.version).is_none(), BAD_VERSION)])
}

/// What a new build needs. The API server checks the rest of the pod when it gets the Job.
pub fn build(spec: &MachineImageSpec) -> Result<(), Outcome> {
    let template = &spec.job_template;
    let pod = &template.spec;
    let packaged = version::parse(&debian::kubernetes_version(&spec.package_version));
    check(&[
        (version::parse(&spec.version).is_none(), BAD_VERSION),
        (
            packaged.is_some() && packaged != version::parse(&spec.version),
            "spec.packageVersion is a package of another version than spec.version; correct or remove it",
        ),
        (pod.containers.is_empty(), "spec.jobTemplate.spec.containers is empty; add the one that builds"),
        (
            !matches!(pod.restart_policy.as_deref(), None | Some("" | "Never" | "OnFailure")),
            "spec.jobTemplate.spec.restartPolicy must be Never or OnFailure",
        ),
        (
            template.active_deadline_seconds.is_some_and(|seconds| seconds < 1),
            "spec.jobTemplate.activeDeadlineSeconds must be at least 1",
        ),
        (
            template.backoff_limit.is_some_and(|retries| retries < 0),
            "spec.jobTemplate.backoffLimit must be at least 0",
        ),
    ])
}

fn check(rules: &[(bool, &str)]) -> Result<(), Outcome> {
    Outcome::check_spec(rules.iter().filter(|(broken, _)| *broken).map(|(_, problem)| *problem))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_package_of_another_version_is_not_built() {
        for (version, package, fits) in [
            ("v1.34.3", "", true),
            ("1.34.3", "1:1.34.3-1.1", true),
            ("v1.35.0-rc.1", "1.35.0~rc.1-1.1", true),
            ("v1.35.0", "1.35.0~rc.1-1.1", false),
            ("v1.35.0", "1.34.3-1.1", false),
        ] {
            let job = json!({"spec": {"containers": [{"name": "build"}]}});
            let spec = json!({"version": version, "packageVersion": package, "jobTemplate": job});
            assert_eq!(build(&serde_json::from_value(spec).unwrap()).is_ok(), fits, "{version} {package}");
        }
    }

    #[test]
    fn every_problem_is_named_at_once() {
        let pod = json!({"restartPolicy": "Always"});
        let spec = json!({"jobTemplate": {"spec": pod, "activeDeadlineSeconds": 0, "backoffLimit": -1}});
        let message = build(&serde_json::from_value(spec).unwrap()).unwrap_err().to_string();
        for field in ["version", "containers", "restartPolicy", "activeDeadlineSeconds", "backoffLimit"] {
            assert!(message.contains(field), "{message}");
        }
    }
}
