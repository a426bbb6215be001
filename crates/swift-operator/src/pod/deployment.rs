//! Whether a Deployment has done its work.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass, pod_refusal, pod_trouble};

/// `None` once all pods are new and ready. `label` finds them, so that the first one in trouble can be named.
pub async fn awaited<K: Object>(
    pass: &mut Pass<K>,
    workload: &Deployment,
    (label, value): (&'static str, &str),
) -> Result<Option<Outcome>> {
    if is_rolled_out(workload) {
        return Ok(None);
    }
    if let Some(cause) = pod_refusal(workload) {
        let message = format!("A pod of Deployment {} cannot be created: {cause}", workload.name_any());
        return Ok(Some(Outcome::stalled("PodRefused", message)));
    }
    let wanted = wanted(workload);
    let ready = workload.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default();
    let progress = if ready < wanted {
        format!("{ready} of {wanted} pods are ready")
    } else {
        "pods are being replaced".into()
    };
    let mut message = format!("Waiting for Deployment {}: {progress}", workload.name_any());
    let pods = pass.list::<Pod>(label, value).await?;
    if let Some(trouble) =
        pods.iter().filter(|it| it.metadata.deletion_timestamp.is_none()).find_map(pod_trouble)
    {
        message = format!("{message}. {trouble}");
    }
    Ok(Some(Outcome::waiting("WaitingForPods", message)))
}

pub fn is_rolled_out(workload: &Deployment) -> bool {
    let status = workload.status.clone().unwrap_or_default();
    let counts = [status.ready_replicas, status.updated_replicas, status.replicas];
    status.observed_generation == workload.metadata.generation
        && counts.map(Option::unwrap_or_default) == [wanted(workload); 3]
}

fn wanted(workload: &Deployment) -> i32 {
    workload.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or_default()
}
