//! Writes the claims and the children.

use anyhow::{Context, Result};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Service};
use kube::ResourceExt;
use reconcile_core::{Object, Pass};
use serde_json::json;

use super::claims::{Edit, HASH_VALUES, IGNORED_REQUEST};
use super::inherited::{self, RESTORE_SCRIPT, TAKEN_OVER_WITH};
use super::observe::{OWNER, Observed, Scripts};
use super::plan::Plan;
use super::refusal::REJOIN;
use super::rollout::Rollout;
use super::validate::Storage;
use super::{children, devices};
use crate::api::SwiftStorage;
use crate::pod;

pub struct Prepared {
    pub service: Service,
    /// Why the server would not expand a claim.
    pub unexpanded: Option<String>,
    /// The device list has a fixed name, which another SwiftStorage of the Go operator's may have taken.
    pub listed: Result<ConfigMap>,
}

/// Writes all that the pods depend on.
pub async fn prepare(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    plan: &Plan<'_>,
) -> Result<Prepared> {
    if plan.pods < seen.workload.as_ref().and_then(pod_count).unwrap_or_default() {
        // A count that has been raised again meanwhile must not cost a pod.
        pass.confirm().await?;
    }
    let mut unexpanded = None;
    for (instance, edit) in &plan.claim_edits {
        if let Some(claim) = &instance.claim {
            unexpanded = unexpanded.or(edit_claim(pass, claim, edit).await?);
        }
    }
    let claims = plan.instances.iter().map(|instance| instance.claim.as_ref());
    let listed = match pass.apply(devices::list(&seen.shape, claims)).await {
        // A second newcomer stops here, but pods that exist are still looked after.
        Err(error) if seen.workload.is_none() => return Err(error),
        listed => listed,
    };
    let service = pass.apply(children::service(&seen.shape, plan.keeps_pods)).await?;
    pass.apply(children::network_policy(storage, seen, plan.keeps_pods)).await?;
    pass.apply(pod::disruption_budget(&storage.name, &seen.shape.selector)).await?;
    if plan.keeps_pods {
        mark_inherited(pass, storage, seen).await?;
    } else {
        pass.apply(plan.peers.config_map(seen)).await?;
    }
    if let (Scripts::Found(scripts), Some(script)) = (&seen.scripts, inherited::mended_script(seen)) {
        let action =
            format!("replace the failing script {RESTORE_SCRIPT} in ConfigMap {}", scripts.name_any());
        pass.amend(&**scripts, action, json!({"data": {RESTORE_SCRIPT: script}})).await?;
    }
    Ok(Prepared { service, unexpanded, listed })
}

/// Returns the StatefulSet as it is afterwards.
pub async fn roll_out(
    pass: &mut Pass<SwiftStorage>,
    seen: &Observed,
    plan: &Plan<'_>,
    rollout: &Rollout,
) -> Result<StatefulSet> {
    if let Some(children) = &rollout.children {
        pass.apply(children.config.clone()).await?;
        return pass.apply(children.workload.clone()).await;
    }
    // An apply would replace the template too.
    let live = seen.workload.as_ref().context("There is no StatefulSet to keep")?;
    if pod_count(live) == Some(plan.pods) {
        return Ok(live.clone());
    }
    let action = format!("scale StatefulSet {} to {}", seen.shape.name, plan.pods);
    pass.amend(live, action, json!({"spec": {"replicas": plan.pods}})).await
}

/// Returns the server's refusal to expand the claim.
async fn edit_claim(
    pass: &mut Pass<SwiftStorage>,
    claim: &PersistentVolumeClaim,
    edit: &Edit,
) -> Result<Option<String>> {
    let name = claim.name_any();
    let annotate = |key: &str, value: Option<&String>| json!({"metadata": {"annotations": {key: value}}});
    let (action, patch) = match edit {
        Edit::NoteHashValues(digest) => {
            (format!("note a digest of the hash values on claim {name}"), annotate(HASH_VALUES, Some(digest)))
        }
        Edit::NoteIgnoredRequest(size) => (
            format!("note on claim {name} that it is not to grow to {size}"),
            annotate(IGNORED_REQUEST, Some(size)),
        ),
        Edit::EndRejoin => (format!("remove {REJOIN} from claim {name}"), annotate(REJOIN, None)),
        Edit::Expand(size) => (
            format!("expand claim {name} to {size}"),
            json!({"spec": {"resources": {"requests": {"storage": size}}}}),
        ),
    };
    let Err(error) = pass.amend(claim, action, patch).await else { return Ok(None) };
    match (edit, error.downcast_ref()) {
        (Edit::Expand(_), Some(kube::Error::Api(status))) if [403, 422].contains(&status.code) => {
            Ok(Some(format!(
                "spec.storageRequest cannot be applied ({}); set allowVolumeExpansion on the StorageClass, or set the size \
             back",
                status.message
            )))
        }
        _ => Err(error),
    }
}

/// Records the takeover on the two children that are left as the Go operator made them.
async fn mark_inherited(pass: &mut Pass<SwiftStorage>, storage: &Storage, seen: &Observed) -> Result<()> {
    let (Some(workload), Some(config)) = (&seen.workload, &seen.config) else { return Ok(()) };
    if inherited::is_first_sight(seen) {
        let action = format!("mark StatefulSet {} as taken over, without a restart", storage.name);
        let mark =
            json!({"metadata": {"annotations": {TAKEN_OVER_WITH: inherited::fingerprint(storage, seen)}}});
        pass.amend(workload, action, mark).await?;
    }
    sign(pass, workload).await?;
    if pass.reclaim(config).await? {
        sign(pass, config).await?;
    }
    Ok(())
}

async fn sign<T: Object + Clone>(pass: &mut Pass<SwiftStorage>, child: &T) -> Result<()> {
    if !child.annotations().contains_key(OWNER) {
        let action = format!("note its owner on {} {}", T::kind(&()), child.name_any());
        let owner = format!("SwiftStorage/{}", pass.object().name_any());
        pass.amend(child, action, json!({"metadata": {"annotations": {OWNER: owner}}})).await?;
    }
    Ok(())
}

fn pod_count(workload: &StatefulSet) -> Option<i32> {
    workload.spec.as_ref()?.replicas
}
