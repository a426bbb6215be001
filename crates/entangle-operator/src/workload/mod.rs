//! What a tunnel's Deployment, a VPN's DaemonSet and a sidecar have in common.

pub mod baseline;
pub mod env;
pub mod finding;
pub mod pod;
pub mod restricted;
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
    own: impl IntoIterator<Item = String>,
) -> Result<(), Outcome> {
    let shared = broken([
        (secret.is_empty(), "spec.secretRef is missing; name the Secret that holds the network token"),
        (name.len() > 63, "metadata.name labels the pod, so it must have at most 63 characters"),
    ]);
    let of_pod = pod.into_iter().flat_map(pod::problems).map(|problem| format!("spec.pod.{problem}"));
    Outcome::check_spec(own.into_iter().chain(shared).chain(of_pod))
}

/// The sentences of the rules that are broken. A rule is whether it is broken, and its sentence.
pub fn broken<const N: usize>(rules: [(bool, &'static str); N]) -> impl Iterator<Item = String> {
    rules.into_iter().filter(|(is_broken, _)| *is_broken).map(|(_, sentence)| sentence.to_owned())
}

/// Says what holds the pods up, or else `otherwise`.
pub fn waiting_for(pods: &[Pod], otherwise: String) -> Outcome {
    let trouble = pods.iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()).find_map(pod_trouble);
    Outcome::waiting("WaitingForPods", trouble.unwrap_or(otherwise))
}
