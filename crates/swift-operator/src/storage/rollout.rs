//! Changes the pods without costing a quorum.
//!
//! A StatefulSet replaces its pods from the last to the first and waits for each, but it does not look at those that
//! come later in that order. So a change waits while one of those is down.

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass, digest};
use serde_json::json;

use super::observe::Observed;
use super::validate::Storage;
use super::{children, config, template};
use crate::api::SwiftStorage;
use crate::{checks, pod};

/// On the StatefulSet: a digest of the template as it was sent, before the server added its defaults.
const TEMPLATE: &str = "swift.openstack.org/template";
/// On the SwiftStorage, from a user.
const FORCE: &str = "swift.openstack.org/force-rollout";

/// Returns the StatefulSet, and why it does not have the new template.
pub async fn apply(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    service: &Service,
) -> Result<(StatefulSet, Option<Outcome>)> {
    let bind_ip = config::bind_ip(service, seen.config.as_ref());
    let files = config::files(&storage.spec.default_config_overwrite, &seen.needs.cache, bind_ip);
    let hash = config::hash(&files, &seen.needs.certificates);
    let template = template::new(storage, seen, &hash);
    let version = digest(json!(template).to_string());

    if let Some(live) =
        seen.workload.as_ref().filter(|live| live.annotations().get(TEMPLATE) != Some(&version))
        && !checks::is_set(pass.object(), FORCE)
        && let Some(down) = blocker(&readiness(pass, seen).await?)
    {
        let message = format!(
            "The pods need a restart, which waits until pod {} is ready, so that two are never down at once; if \
             the change is its cure, annotate this object with {FORCE}=true",
            seen.shape.pod_name(down)
        );
        return Ok((scale(pass, seen, live).await?, Some(Outcome::waiting("RolloutHeld", message))));
    }

    pass.apply(children::config_map(storage, seen, files)).await?;
    let mut workload = children::stateful_set(&seen.shape, template);
    workload.annotations_mut().insert(TEMPLATE.to_owned(), version);
    let workload = pass.apply(workload).await?;
    if !pass.is_dry_run() {
        pass.object_mut().status.get_or_insert_default().hash.insert("input".to_owned(), hash);
    }
    Ok((workload, None))
}

/// Follows the number of pods. An apply would replace the template too.
pub async fn scale(
    pass: &mut Pass<SwiftStorage>,
    seen: &Observed,
    live: &StatefulSet,
) -> Result<StatefulSet> {
    let replicas = seen.shape.replicas;
    if live.spec.as_ref().and_then(|spec| spec.replicas) == Some(replicas) {
        return Ok(live.clone());
    }
    let action = format!("scale StatefulSet {} to {replicas}", seen.shape.name);
    pass.amend(live, action, json!({"spec": {"replicas": replicas}})).await
}

async fn readiness(pass: &mut Pass<SwiftStorage>, seen: &Observed) -> Result<Vec<bool>> {
    let mut all = Vec::new();
    for ordinal in 0..seen.shape.replicas {
        all.push(pass.get::<Pod>(&seen.shape.pod_name(ordinal)).await?.as_ref().is_some_and(pod::is_ready));
    }
    Ok(all)
}

/// A pod that would still be down when a ready one is replaced.
fn blocker(readiness: &[bool]) -> Option<i32> {
    let last_ready = readiness.iter().rposition(|&is_ready| is_ready)?;
    (0..).zip(&readiness[..last_ready]).find_map(|(ordinal, is_ready)| (!is_ready).then_some(ordinal))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_pods_that_are_replaced_first_may_be_down() {
        for (pods, expected) in
            [("+++", None), ("+--", None), ("---", None), ("-++", Some(0)), ("+-+-", Some(1))]
        {
            let readiness: Vec<_> = pods.chars().map(|it| it == '+').collect();
            assert_eq!(super::blocker(&readiness), expected, "{pods}");
        }
    }
}
