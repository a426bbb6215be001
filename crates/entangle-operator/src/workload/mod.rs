//! What a tunnel's Deployment, a VPN's DaemonSet and a sidecar have in common.

pub mod env;
pub mod pod;
pub mod secret;

use k8s_openapi::api::core::v1::Pod;
use reconcile_core::{Outcome, pod_trouble};

use crate::api::PodSettings;

/// The checks that both kinds share, after `own` ones, as one `InvalidSpec` that names every problem.
///
/// Older CRDs admit anything, so this repeats what ours refuse.
pub fn validate(
    name: &str,
    secret: &str,
    pod: Option<&PodSettings>,
    own: &[(bool, &str)],
) -> Result<(), Outcome> {
    let shared = [
        (secret.is_empty(), "spec.secretRef is missing; name the Secret that holds the network token"),
        (name.len() > 63, "metadata.name labels the pod, so it must have at most 63 characters"),
    ];
    let broken = own.iter().chain(&shared).filter(|(broken, _)| *broken);
    let of_pod = pod.into_iter().flat_map(pod::problems).map(|problem| format!("spec.pod.{problem}"));
    Outcome::check_spec(broken.map(|(_, problem)| problem.to_string()).chain(of_pod))
}

/// Says what holds the pods up, or else `otherwise`.
pub fn waiting_for(pods: &[Pod], otherwise: String) -> Outcome {
    let trouble = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).find_map(pod_trouble);
    Outcome::waiting("WaitingForPods", trouble.unwrap_or(otherwise))
}
