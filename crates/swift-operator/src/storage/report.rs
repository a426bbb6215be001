//! What a pass says about a SwiftStorage.

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::Pod;
use reconcile_core::{Outcome, Pass, pod_trouble};

use super::observe::Observed;
use super::shape::Shape;
use super::validate::Storage;
use super::{config, template};
use crate::api::SwiftStorage;
use crate::checks;

/// Sets the conditions that stand beside the outcome, since several of them can be news at once.
pub fn remarks(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    unexpanded: Option<String>,
) {
    match missing_inputs(seen) {
        Some(missing) => pass.set_condition("InputReady", false, missing.reason(), missing.to_string()),
        None => pass.set_condition("InputReady", true, "Ready", "The rings and the hash values exist"),
    }
    if seen.needs.cache.is_absent {
        let message = format!(
            "No Memcached or Service is named {}, so the expirer and the sharder run without a cache; create one \
             or correct spec.memcachedInstance",
            storage.spec.memcached_instance
        );
        pass.set_condition("MemcachedReady", false, "MemcachedNotFound", message);
    }
    checks::report_ignored(pass, unexpanded.into_iter().chain(ignored_fields(storage, &seen.shape)));
}

pub async fn outcome(
    pass: &mut Pass<SwiftStorage>,
    seen: &Observed,
    workload: &StatefulSet,
) -> Result<Outcome> {
    let (name, held) = (&seen.shape.name, seen.shape.replicas);
    if let Some(missing) = missing_inputs(seen) {
        return Ok(missing);
    }
    if is_rolled_out(workload, held) {
        return Ok(Outcome::ready("Ready", "Setup complete"));
    }
    let ready = ready_pods(workload);
    let progress = if ready < held {
        format!("{ready} of {held} pods are ready")
    } else {
        "pods are being replaced".to_owned()
    };
    let mut message = format!("Waiting for StatefulSet {name}: {progress}");
    for ordinal in 0..held {
        let trouble = match pass.get::<Pod>(&seen.shape.pod_name(ordinal)).await? {
            Some(pod) if template::lacks_xattrs(&pod) => {
                let message = format!(
                    "The volume of claim {} cannot keep extended attributes, in which Swift stores metadata; use a \
                     StorageClass that gives XFS or ext4",
                    seen.shape.claim_name(ordinal)
                );
                return Ok(Outcome::stalled("NoExtendedAttributes", message));
            }
            Some(pod) => pod_trouble(&pod).filter(|_| pod.metadata.deletion_timestamp.is_none()),
            None => Some(format!(
                "Pod {name}-{ordinal} does not exist; if that lasts, see the StatefulSet's events"
            )),
        };
        if let Some(trouble) = trouble {
            message = format!("{message}. {trouble}");
            break;
        }
    }
    Ok(Outcome::waiting("WaitingForPods", message))
}

pub fn count_pods(pass: &mut Pass<SwiftStorage>, workload: Option<&StatefulSet>) {
    pass.object_mut().status.get_or_insert_default().ready_count = Some(workload.map_or(0, ready_pods));
}

pub fn ready_pods(workload: &StatefulSet) -> i32 {
    workload.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default()
}

fn is_rolled_out(workload: &StatefulSet, replicas: i32) -> bool {
    workload.status.as_ref().is_some_and(|status| {
        status.observed_generation == workload.metadata.generation
            && [status.ready_replicas, status.updated_replicas].map(Option::unwrap_or_default)
                == [replicas; 2]
    })
}

fn missing_inputs(seen: &Observed) -> Option<Outcome> {
    let messages: Vec<_> = seen.needs.missing().map(Outcome::to_string).collect();
    Some(Outcome::waiting(seen.needs.missing().next()?.reason(), messages.join(". ")))
}

fn ignored_fields(storage: &Storage, shape: &Shape) -> Vec<String> {
    let (spec, claim) = (&storage.spec, shape.claim_spec());
    let mut ignored = Vec::new();
    let class = claim.and_then(|claim| claim.storage_class_name.as_deref()).unwrap_or_default();
    if class != spec.storage_class {
        ignored.push(format!("spec.storageClass cannot change; set it back to {class:?}"));
    }
    ignored.extend(checks::unknown_files(&spec.default_config_overwrite, config::is_file));
    ignored.extend(storage.placement().ignored());
    ignored
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_ready_pods_of_the_present_template_count() {
        for (observed, ready, updated, expected) in
            [(2, 3, 3, true), (1, 3, 3, false), (2, 2, 3, false), (2, 3, 2, false)]
        {
            let status =
                json!({"observedGeneration": observed, "readyReplicas": ready, "updatedReplicas": updated});
            let workload = from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap();
            assert_eq!(is_rolled_out(&workload, 3), expected, "{status}");
        }
    }
}
