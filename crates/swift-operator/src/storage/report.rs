//! What a pass says about a SwiftStorage.

use k8s_openapi::api::apps::v1::StatefulSet;
use reconcile_core::{Outcome, Pass, pod_trouble};

use super::observe::{Instance, Observed, ready_pods};
use super::plan::Plan;
use super::rollout::Rollout;
use super::shape::Shape;
use super::validate::Storage;
use super::{claims, config, health, refusal};
use crate::api::SwiftStorage;
use crate::{checks, pod};

/// Sets the conditions that stand beside the outcome, since several of them can be news at once.
pub fn remarks(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    unexpanded: Option<String>,
) {
    match seen.inputs.missing() {
        Some(missing) => pass.set_condition("InputReady", false, missing.reason(), missing.to_string()),
        None => pass.set_condition("InputReady", true, "Ready", "The rings and the hash values exist"),
    }
    if seen.inputs.cache.is_absent {
        let message = format!(
            "No Memcached or Service is named {}, so the expirer and the sharder run without a cache; create one \
             or correct spec.memcachedInstance",
            storage.spec.memcached_instance
        );
        pass.set_condition("MemcachedReady", false, "MemcachedNotFound", message);
    }
    let guards = [
        ("NetworkPolicyEnforced", health::network_policy(storage, seen)),
        ("RsyncProtected", health::rsync(seen)),
    ];
    for (kind, finding) in guards {
        if finding.holds == Some(false) {
            pass.note(&finding.message);
        }
        pass.set_condition(kind, finding.holds, finding.reason, finding.message);
    }
    let size = unexpanded.or(claims::ignored_request(storage, seen));
    checks::report_ignored(pass, size.into_iter().chain(ignored_fields(storage, &seen.shape)));

    let status = pass.object_mut().status.get_or_insert_default();
    status.capacity = health::capacity(seen).unwrap_or_default();
    status.used = health::used(seen).unwrap_or_default();
}

pub fn outcome(seen: &Observed, plan: &Plan, rollout: &Rollout, workload: &StatefulSet) -> Outcome {
    let refused =
        plan.instances.iter().filter(|it| !it.is_retired()).find_map(|it| refusal::outcome(seen, it));
    let trouble = refused
        .or(rollout.held.clone())
        .or(plan.surplus.clone())
        .or(seen.inputs.missing())
        .or(health::unwritable(seen));
    match trouble {
        Some(trouble) => trouble,
        None if !is_rolled_out(workload, plan.pods) => waiting_for_pods(seen, plan, workload),
        None if plan.pods == 0 && !plan.instances.is_empty() => {
            let message =
                format!("The store is stopped; set replicas to {} to start it", plan.instances.len());
            Outcome::ready("Stopped", message)
        }
        None => Outcome::ready("Ready", "Setup complete"),
    }
}

/// Also gives the digest of their config, if that is ours.
pub fn count_pods(pass: &mut Pass<SwiftStorage>, workload: Option<&StatefulSet>) {
    let status = pass.object_mut().status.get_or_insert_default();
    status.ready_count = Some(workload.map_or(0, ready_pods));
    status.hash.extend(workload.and_then(config_hash).map(|hash| ("input".to_owned(), hash)));
}

fn config_hash(workload: &StatefulSet) -> Option<String> {
    // A StatefulSet that a dry run would create has no UID.
    workload.metadata.uid.as_ref()?;
    let template = &workload.spec.as_ref()?.template;
    template.metadata.as_ref().filter(|metadata| pod::is_own(metadata))?;
    let variables = pod::container(template.spec.as_ref()?, "object-server")?.env.as_ref()?;
    variables.iter().find(|variable| variable.name == "CONFIG_HASH")?.value.clone()
}

fn waiting_for_pods(seen: &Observed, plan: &Plan, workload: &StatefulSet) -> Outcome {
    let ready = ready_pods(workload);
    let progress = match plan.pods {
        0 => "pods are stopping".to_owned(),
        pods if ready < pods => format!("{ready} of {pods} pods are ready"),
        _ => "pods are being replaced".to_owned(),
    };
    let trouble = |instance: &Instance| match &instance.pod {
        Some(pod) => pod_trouble(pod).filter(|_| pod.metadata.deletion_timestamp.is_none()),
        None => Some(format!(
            "Pod {} does not exist; if that lasts, see the StatefulSet's events",
            seen.pod_name(instance)
        )),
    };
    let cause = plan.instances.iter().take(plan.pods as usize).find_map(trouble);
    let cause = cause.map(|cause| format!(". {cause}")).unwrap_or_default();
    Outcome::waiting(
        "WaitingForPods",
        format!("Waiting for StatefulSet {}: {progress}{cause}", seen.shape.name),
    )
}

fn is_rolled_out(workload: &StatefulSet, replicas: i32) -> bool {
    workload.status.as_ref().is_some_and(|status| {
        status.observed_generation == workload.metadata.generation
            && status.replicas <= replicas
            && [status.ready_replicas, status.updated_replicas].map(Option::unwrap_or_default)
                == [replicas; 2]
    })
}

fn ignored_fields(storage: &Storage, shape: &Shape) -> Vec<String> {
    let spec = &storage.spec;
    let mut ignored = Vec::new();
    let class = shape.claim_spec().and_then(|claim| claim.storage_class_name.as_deref()).unwrap_or_default();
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
