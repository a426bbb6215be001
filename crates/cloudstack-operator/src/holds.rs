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

use crate::access::Credentials;
use crate::api::{CloudStackCluster, FailureDomainSpec};
use crate::capi::{Cluster, FailureDomain};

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
pub async fn keep(
    pass: &mut Pass<CloudStackCluster>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
    domains: &[FailureDomain],
) -> Result<Option<Duration>> {
    let listed = secrets_of(pass.object(), &pass.object().spec.failure_domains);
    let needed = needed(pass.object(), domains);
    let all: BTreeSet<_> = needed.union(&recorded(pass.object())).cloned().collect();
    if all != recorded(pass.object()) {
        record(pass.object_mut(), &all);
        pass.checkpoint().await?;
    }
    let mut recheck = None;
    for name in &all {
        let Some(secret) = credentials.metadata(pass, name).await? else { continue };
        let is_held = secret.finalizers.unwrap_or_default().contains(&finalizer(pass.object()));
        let deleted_for = secret.deletion_timestamp.map(|time| Timestamp::now().duration_since(time.0));
        let deleted_for = deleted_for.map(|time| Duration::try_from(time).unwrap_or_default());
        match decide(needed.contains(name), deleted_for, cluster.is_being_deleted || !listed.contains(name)) {
            Decision::Hold if !is_held => hold(pass, name).await?,
            Decision::Release if is_held => unhold(pass, name).await?,
            Decision::HoldFor(time) => recheck = Some(time),
            Decision::Hold | Decision::Release => {}
        }
    }
    record(pass.object_mut(), &needed);
    Ok(recheck)
}

/// Releases every Secret. A paused cluster does so too, since `clusterctl move` then removes it without a clean-up.
pub async fn release(pass: &mut Pass<CloudStackCluster>) -> Result<()> {
    let listed = secrets_of(pass.object(), &pass.object().spec.failure_domains);
    for name in listed.union(&recorded(pass.object())) {
        unhold(pass, name).await?;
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

/// A failure domain that has left the list needs its credentials until it is drained.
fn needed(object: &CloudStackCluster, domains: &[FailureDomain]) -> BTreeSet<String> {
    let stored = domains.iter().map(|domain| &domain.spec);
    secrets_of(object, object.spec.failure_domains.iter().chain(stored))
}

fn decide(is_needed: bool, deleted_for: Option<Duration>, user_is_going: bool) -> Decision {
    match deleted_for {
        _ if !is_needed => Decision::Release,
        Some(time) if !user_is_going && time >= GRACE => Decision::Release,
        Some(time) if !user_is_going => Decision::HoldFor(GRACE - time),
        _ => Decision::Hold,
    }
}

/// Other clusters hold the same Secret, so a patch rests on a read of its own, made just before.
async fn hold(pass: &mut Pass<CloudStackCluster>, name: &str) -> Result<()> {
    let Some(secret) = pass.get::<Secret>(name).await? else { return Ok(()) };
    let finalizer = finalizer(pass.object());
    // The server takes no new finalizer for an object that is being deleted.
    if secret.finalizers().contains(&finalizer) || secret.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let finalizers = [secret.finalizers(), &[finalizer]].concat();
    set_finalizers(pass, &secret, format!("hold Secret {name}"), finalizers).await
}

async fn unhold(pass: &mut Pass<CloudStackCluster>, name: &str) -> Result<()> {
    let Some(secret) = pass.get::<Secret>(name).await? else { return Ok(()) };
    let finalizer = finalizer(pass.object());
    if !secret.finalizers().contains(&finalizer) {
        return Ok(());
    }
    let others = secret.finalizers().iter().filter(|other| **other != finalizer).cloned().collect();
    set_finalizers(pass, &secret, format!("release Secret {name}"), others).await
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

fn secrets_of<'a>(
    object: &CloudStackCluster,
    domains: impl IntoIterator<Item = &'a FailureDomainSpec>,
) -> BTreeSet<String> {
    let own = object.namespace().unwrap_or_default();
    let references = domains.into_iter().map(|domain| &domain.acs_endpoint);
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
    use serde_json::from_value;

    use super::*;

    #[test]
    fn the_secret_of_a_failure_domain_that_is_being_drained_is_still_needed() {
        let domain = |name, namespace| json!({"acsEndpoint": {"name": name, "namespace": namespace}});
        let listed = [domain("listed", ""), domain("named", "ns"), domain("foreign", "other")];
        let object = json!({"metadata": {"namespace": "ns"}, "spec": {"failureDomains": listed}});
        let draining = FailureDomain { spec: from_value(domain("draining", "")).unwrap(), ready: true };
        let names = Vec::from_iter(needed(&from_value(object).unwrap(), &[draining]));
        assert_eq!(names, ["draining", "listed", "named"]);
    }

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
