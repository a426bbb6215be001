//! What the provider's kinds need to know about their failure domain.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use reconcile_core::{Object, Outcome, Pass, digest};
use serde_json::json;

use crate::api::{CloudStackCluster, CloudStackFailureDomain, FailureDomainSpec};
use crate::capi::{self, CLUSTER_LABEL, Cluster};
use crate::cloudstack::{Client, Error, Reference};

/// On a machine, the name of its failure domain's object.
pub const LABEL: &str = "cloudstackfailuredomain.infrastructure.cluster.x-k8s.io/name";
/// A digest of the list item that the object was made from. Its own spec gains IDs, so it cannot be compared.
const SOURCE: &str = "cloudstack-operator/made-from";
const DELETION_GRACE: Duration = Duration::from_secs(10);

/// The object for an item of a cluster's list.
pub fn desired(listed: &FailureDomainSpec, cluster: &str) -> CloudStackFailureDomain {
    let name = CloudStackFailureDomain::name_for(&listed.name, cluster);
    let mut object = CloudStackFailureDomain::new(&name, listed.clone());
    object.labels_mut().insert(CLUSTER_LABEL.to_owned(), cluster.to_owned());
    object.annotations_mut().insert(SOURCE.to_owned(), source(listed));
    object
}

/// Whether the cluster lists it. One that never worked starts afresh when its mistake is corrected.
pub fn is_wanted(object: &CloudStackFailureDomain, cluster: &CloudStackCluster) -> bool {
    let made_from = object.annotations().get(SOURCE);
    let is_unchanged = |listed| made_from.is_none_or(|made_from| *made_from == source(listed));
    cluster.listed(&object.spec.name).is_some_and(|listed| object.is_ready() || is_unchanged(listed))
}

/// A failure domain's object. Where there is none, the cluster's list gives one that has no UID.
pub async fn read<K: Object>(
    pass: &mut Pass<K>,
    cluster: &Cluster,
    name: &str,
) -> Result<CloudStackFailureDomain> {
    if let Some(object) = pass.get(&CloudStackFailureDomain::name_for(name, &cluster.name)).await? {
        return Ok(object);
    }
    let infrastructure = cluster.cloudstack_cluster(pass).await?;
    let Some(listed) = infrastructure.as_ref().and_then(|it| it.listed(name)) else { bail!(not_found(name)) };
    Ok(desired(listed, &cluster.name))
}

/// The reference that gives an object the cluster's mode, unless the failure domain has no object that stays.
pub fn as_controller(domain: &CloudStackFailureDomain) -> Option<OwnerReference> {
    let owner = domain.owner_ref(&()).filter(|_| !capi::is_deleting(domain))?;
    Some(OwnerReference { controller: Some(true), ..owner })
}

pub async fn zone_id(client: &Client, domain: &FailureDomainSpec) -> Result<String, Error> {
    match domain.zone.id.as_str() {
        "" => Ok(client.zone(Reference::by_name(&domain.zone.name, "zone")).await?.id),
        id => Ok(id.to_owned()),
    }
}

pub fn not_found(name: &str) -> Outcome {
    let message =
        format!("The CloudStackCluster has no failure domain {name:?}; add it to spec.failureDomains");
    Outcome::stalled("FailureDomainNotFound", message)
}

pub fn not_ready(name: &str) -> Outcome {
    Outcome::waiting("WaitingForFailureDomain", format!("Failure domain {name} is not ready"))
}

pub async fn is_namespace_deleted<K: Object>(pass: &mut Pass<K>) -> Result<bool> {
    let name = pass.object().namespace().unwrap_or_default();
    let namespace = Api::<Namespace>::all(pass.client()).get_metadata(&name).await;
    Ok(capi::is_deleting(&namespace.context("Reading the namespace")?))
}

/// The end of a clean-up that destroys nothing, since the cluster still lists what the object stands for.
///
/// A prune may reach the cluster a moment later, and its clean-up needs the object. The deletion of a namespace may take
/// any time to reach it, and nothing can be made again meanwhile.
pub fn still_listed(object: &impl ResourceExt, is_namespace_deleted: bool, now: Timestamp) -> Outcome {
    if is_namespace_deleted {
        let message = "The namespace is being deleted, and that has yet to reach the CloudStackCluster";
        return Outcome::waiting("WaitingForCluster", message);
    }
    let deleted = object.meta().deletion_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let message = "The cluster still needs what this object stands for, and makes it again";
    if deleted + DELETION_GRACE < now {
        Outcome::ready("StillListed", message)
    } else {
        Outcome::waiting("StillListed", message).recheck_after(Duration::from_secs(3))
    }
}

fn source(listed: &FailureDomainSpec) -> String {
    digest(json!(listed).to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn an_object_that_is_still_listed_waits_a_moment_for_its_clusters_deletion() {
        let object = json!({"metadata": {"deletionTimestamp": "2030-01-01T12:00:00Z"}, "spec": {}});
        let object: CloudStackFailureDomain = from_value(object).unwrap();
        for (now, goes) in [("2030-01-01T12:00:09Z", false), ("2030-01-01T12:00:11Z", true)] {
            assert_eq!(still_listed(&object, false, now.parse().unwrap()).is_ready(), goes, "{now}");
            assert!(!still_listed(&object, true, now.parse().unwrap()).is_ready(), "{now}");
        }
    }
}
