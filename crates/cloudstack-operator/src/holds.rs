//! Keeps the credentials that a cluster's clean-up needs from being deleted before it is done.
//!
//! Deleting a namespace or pruning a folder deletes the Secret along with the cluster. So each Secret of the cluster's
//! own namespace gets a finalizer, and the cluster lists those Secrets in an annotation.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Pass, digest};
use serde_json::json;

use crate::api::{CloudStackCluster, FailureDomainSpec};
use crate::capi::Cluster;

/// The names of the Secrets that may bear this cluster's finalizer.
const HELD: &str = "cloudstack-operator/held-secrets";
/// The cluster's UID, once its clean-up is done. Without its Secrets, a later pass could not find that out again.
const CLEANED_UP: &str = "cloudstack-operator/cleaned-up";
/// How long a deleted Secret is held for a cluster that is not being deleted. Someone is then replacing or revoking it.
const GRACE: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq)]
enum Decision {
    Hold,
    /// Hold for this much longer.
    HoldFor(Duration),
    Release,
}

pub fn has_any(object: &CloudStackCluster) -> bool {
    !recorded(object).is_empty()
}

pub fn is_cleaned_up(object: &CloudStackCluster) -> bool {
    object.annotations().get(CLEANED_UP) == object.metadata.uid.as_ref()
}

/// Holds the Secrets that the cluster names, and releases those that it no longer does. Returns when to look again.
pub async fn keep(pass: &mut Pass<CloudStackCluster>, cluster: &Cluster) -> Result<Option<Duration>> {
    let listed = secrets_of(pass.object(), &pass.object().spec.failure_domains);
    // A failure domain that has left the list needs its credentials until it is drained.
    let domains: Vec<_> =
        cluster.failure_domains(pass, &[]).await?.into_iter().map(|domain| domain.spec).collect();
    let needed: BTreeSet<_> = listed.union(&secrets_of(pass.object(), &domains)).cloned().collect();
    let all: BTreeSet<_> = needed.union(&recorded(pass.object())).cloned().collect();
    if all != recorded(pass.object()) {
        record(pass.object_mut(), &all);
        pass.checkpoint().await?;
    }
    let mut recheck = None;
    for name in &all {
        let Some(secret) = pass.get::<Secret>(name).await? else { continue };
        let deleted_for =
            secret.metadata.deletion_timestamp.as_ref().map(|time| Timestamp::now().duration_since(time.0));
        let deleted_for = deleted_for.map(|time| Duration::try_from(time).unwrap_or_default());
        match decide(needed.contains(name), deleted_for, cluster.is_being_deleted || !listed.contains(name)) {
            Decision::Hold => hold(pass, &secret).await?,
            Decision::HoldFor(time) => recheck = Some(time),
            Decision::Release => unhold(pass, &secret).await?,
        }
    }
    record(pass.object_mut(), &needed);
    Ok(recheck)
}

/// Releases every Secret. A paused cluster does so too, since `clusterctl move` then removes it without a clean-up.
pub async fn release(pass: &mut Pass<CloudStackCluster>) -> Result<()> {
    let listed = secrets_of(pass.object(), &pass.object().spec.failure_domains);
    for name in listed.union(&recorded(pass.object())) {
        if let Some(secret) = pass.get::<Secret>(name).await? {
            unhold(pass, &secret).await?;
        }
    }
    record(pass.object_mut(), &BTreeSet::new());
    Ok(())
}

pub async fn release_after_cleanup(pass: &mut Pass<CloudStackCluster>) -> Result<()> {
    let uid = pass.object().uid();
    pass.object_mut().annotate(CLEANED_UP, uid.as_deref());
    pass.checkpoint().await?;
    release(pass).await
}

fn decide(is_needed: bool, deleted_for: Option<Duration>, user_is_going: bool) -> Decision {
    match deleted_for {
        _ if !is_needed => Decision::Release,
        Some(time) if !user_is_going && time >= GRACE => Decision::Release,
        Some(time) if !user_is_going => Decision::HoldFor(GRACE - time),
        _ => Decision::Hold,
    }
}

async fn hold(pass: &mut Pass<CloudStackCluster>, secret: &Secret) -> Result<()> {
    let finalizer = finalizer(pass.object());
    // The server takes no new finalizer for an object that is being deleted.
    if secret.finalizers().contains(&finalizer) || secret.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let finalizers = [secret.finalizers(), &[finalizer]].concat();
    set_finalizers(pass, secret, format!("hold Secret {}", secret.name_any()), finalizers).await
}

async fn unhold(pass: &mut Pass<CloudStackCluster>, secret: &Secret) -> Result<()> {
    let finalizer = finalizer(pass.object());
    if !secret.finalizers().contains(&finalizer) {
        return Ok(());
    }
    let others = secret.finalizers().iter().filter(|other| **other != finalizer).cloned().collect();
    set_finalizers(pass, secret, format!("release Secret {}", secret.name_any()), others).await
}

async fn set_finalizers(
    pass: &mut Pass<CloudStackCluster>,
    secret: &Secret,
    action: String,
    finalizers: Vec<String>,
) -> Result<()> {
    let patch = json!({"metadata": {"resourceVersion": secret.resource_version(), "finalizers": finalizers}});
    pass.amend(secret, action, patch).await.map(drop)
}

/// It is made from the cluster's name, since a move or a restore changes the UID.
fn finalizer(object: &CloudStackCluster) -> String {
    let cluster: String = digest(object.name_any()).chars().take(16).collect();
    format!("cloudstack-operator/held-for-{cluster}")
}

fn secrets_of(object: &CloudStackCluster, domains: &[FailureDomainSpec]) -> BTreeSet<String> {
    let own = object.namespace().unwrap_or_default();
    let references = domains.iter().map(|domain| &domain.acs_endpoint);
    let at_home = references.filter(|secret| secret.namespace.is_empty() || secret.namespace == own);
    at_home.map(|secret| secret.name.clone()).filter(|name| !name.is_empty() && !name.contains(',')).collect()
}

fn recorded(object: &CloudStackCluster) -> BTreeSet<String> {
    object.annotations().get(HELD).into_iter().flat_map(|names| names.split(',')).map(str::to_owned).collect()
}

fn record(object: &mut CloudStackCluster, names: &BTreeSet<String>) {
    let list = names.iter().map(String::as_str).collect::<Vec<_>>().join(",");
    object.annotate(HELD, Some(list.as_str()).filter(|list| !list.is_empty()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deleted_secret_is_held_for_long_only_if_the_cluster_goes_too() {
        let seconds = |count| Some(Duration::from_secs(count));
        for (is_needed, deleted_for, user_is_going, expected) in [
            (true, None, false, Decision::Hold),
            (false, None, false, Decision::Release),
            (true, seconds(10), false, Decision::HoldFor(Duration::from_secs(20))),
            (true, seconds(30), false, Decision::Release),
            (true, seconds(3600), true, Decision::Hold),
        ] {
            assert_eq!(decide(is_needed, deleted_for, user_is_going), expected, "{deleted_for:?}");
        }
    }
}
