//! What Cluster API and CAPC say about an object: its Cluster, whether it is paused, and its failure domains.

mod machine;

use anyhow::{Result, bail};
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass};
use serde_json::Value;

pub use self::machine::{Machine, machine_of};
use crate::api::{CloudStackCluster, CloudStackFailureDomain, FailureDomainSpec};

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
const PAUSED: &str = "cluster.x-k8s.io/paused";
/// `clusterctl move` sets it on an original whose copy lives on in another management cluster.
const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";

/// The shape of status that the installed Cluster API reads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Contract {
    V1Beta1,
    #[default]
    V1Beta2,
}

/// The Cluster that an object belongs to.
#[derive(Default)]
pub struct Cluster {
    pub name: String,
    pub uid: String,
    pub contract: Contract,
    /// Its spec and status.
    pub content: Value,
    /// Only an object that is paused or being deleted can be without its Cluster.
    pub exists: bool,
    /// Also true of one that is gone.
    pub is_being_deleted: bool,
    /// The outcome of a pass, if the Cluster or the object is paused.
    pub paused: Option<Outcome>,
    /// The name of its CloudStackCluster, which need not be its own.
    pub infrastructure: Option<String>,
}

/// A failure domain as its own object has it, or else as the CloudStackCluster lists it.
pub struct FailureDomain {
    pub spec: FailureDomainSpec,
    pub ready: bool,
}

/// Cluster API labels most objects with their Cluster's name, but gives a template only an owner reference.
pub fn cluster_name(object: &impl ResourceExt) -> Option<String> {
    let owner =
        object.owner_references().iter().find(|owner| owner.kind == "Cluster").map(|owner| &owner.name);
    object.labels().get(CLUSTER_LABEL).filter(|name| !name.is_empty()).or(owner).cloned()
}

pub fn is_deleting(object: &impl ResourceExt) -> bool {
    object.meta().deletion_timestamp.is_some()
}

pub fn is_owner(owner: &impl ResourceExt, object: &impl ResourceExt) -> bool {
    object.owner_references().iter().any(|reference| Some(&reference.uid) == owner.meta().uid.as_ref())
}

/// Finds the object's Cluster. Fails if a live object has none yet.
pub async fn cluster_of<K: Object>(pass: &mut Pass<K>) -> Result<Cluster> {
    let paused = |cause: &str| Outcome::paused(format!("Nothing is changed or deleted while {cause}"));
    let annotation =
        [PAUSED, DELETE_FOR_MOVE].into_iter().find(|name| pass.object().annotations().contains_key(*name));
    let mut pause = annotation.map(|name| paused(&format!("this object has the annotation {name}")));
    let deleting = is_deleting(pass.object());
    let Some(name) = cluster_name(pass.object()) else {
        let unlabelled = if deleting {
            Outcome::stalled(
                "ClusterUnknown",
                format!("Clean-up needs the label {CLUSTER_LABEL}; restore it"),
            )
        } else {
            Outcome::waiting(
                "WaitingForCluster",
                format!("Cluster API has not set the label {CLUSTER_LABEL}"),
            )
        };
        bail!(pause.unwrap_or(unlabelled));
    };
    let Some(cluster) = pass.get_any_version("cluster.x-k8s.io", "Cluster", &name).await? else {
        if !deleting && pause.is_none() {
            bail!(Outcome::waiting("WaitingForCluster", format!("Cluster {name} does not exist")));
        }
        return Ok(Cluster { name, is_being_deleted: true, paused: pause, ..Cluster::default() });
    };
    let spec = &cluster.data["spec"];
    if spec["paused"] == true {
        pause = Some(paused(&format!("Cluster {name} has spec.paused")));
    }
    let is_old = cluster.types.as_ref().is_some_and(|types| types.api_version.ends_with("/v1beta1"));
    Ok(Cluster {
        name,
        uid: cluster.uid().unwrap_or_default(),
        contract: if is_old { Contract::V1Beta1 } else { Contract::V1Beta2 },
        exists: true,
        is_being_deleted: cluster.metadata.deletion_timestamp.is_some(),
        paused: pause,
        infrastructure: spec["infrastructureRef"]["name"].as_str().map(str::to_owned),
        content: cluster.data,
    })
}

impl Cluster {
    /// Its CloudStackCluster, which is found by label once the Cluster is gone.
    pub async fn cloudstack_cluster<K: Object>(
        &self,
        pass: &mut Pass<K>,
    ) -> Result<Option<CloudStackCluster>> {
        match &self.infrastructure {
            Some(name) => pass.get(name).await,
            None if self.exists => Ok(None),
            None => Ok(pass.list(CLUSTER_LABEL, &self.name).await?.into_iter().next()),
        }
    }

    /// The same, for a pass that cannot go on without it.
    pub async fn require_cloudstack_cluster<K: Object>(
        &self,
        pass: &mut Pass<K>,
    ) -> Result<CloudStackCluster> {
        let Some(infrastructure) = self.cloudstack_cluster(pass).await? else {
            let message = format!("The CloudStackCluster of Cluster {} does not exist", self.name);
            bail!(Outcome::waiting("WaitingForCluster", message));
        };
        Ok(infrastructure)
    }

    /// Its failure domains in the order of `listed`, followed by those that are still being drained.
    pub async fn failure_domains<K: Object>(
        &self,
        pass: &mut Pass<K>,
        listed: &[FailureDomainSpec],
    ) -> Result<Vec<FailureDomain>> {
        Ok(merge_domains(listed, pass.list(CLUSTER_LABEL, &self.name).await?))
    }
}

/// Whether a Cluster, given as its spec and status, still lets Machines choose a failure domain.
pub fn offers_domain(cluster: &Value, domain: &str) -> bool {
    match &cluster["status"]["failureDomains"] {
        Value::Array(items) => items.iter().any(|item| item["name"] == domain),
        map => !map[domain].is_null(),
    }
}

/// Whether a MachineSet puts each new Machine in this failure domain.
pub fn insists_on_domain(owner: &Value, domain: &str) -> bool {
    owner["spec"]["template"]["spec"]["failureDomain"] == domain
}

/// CAPC deletes the objects as soon as the cluster is being deleted, so clean-up cannot rely on them.
pub fn merge_domains(
    listed: &[FailureDomainSpec],
    objects: Vec<CloudStackFailureDomain>,
) -> Vec<FailureDomain> {
    let mut domains: Vec<_> =
        listed.iter().map(|spec| FailureDomain { spec: spec.clone(), ready: false }).collect();
    for CloudStackFailureDomain { spec, status, .. } in objects {
        let stored = FailureDomain { spec, ready: status.is_some_and(|status| status.ready) };
        match domains.iter_mut().find(|domain| domain.spec.name == stored.spec.name) {
            Some(domain) => *domain = stored,
            None => domains.push(stored),
        }
    }
    domains
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_cluster_gives_the_order_and_the_objects_give_the_ids() {
        let object = |name| json!({"metadata": {}, "spec": {"name": name, "zone": {"id": "z"}}, "status": {"ready": true}});
        let listed: Vec<_> = from_value(json!([{"name": "gone"}, {"name": "b"}, {"name": "a"}])).unwrap();
        let merged = merge_domains(&listed, from_value(json!(["draining", "a", "b"].map(object))).unwrap());
        let seen: Vec<_> = merged.iter().map(|it| (&*it.spec.name, &*it.spec.zone.id, it.ready)).collect();
        assert_eq!(seen, [("gone", "", false), ("b", "z", true), ("a", "z", true), ("draining", "z", true)]);
    }
}
