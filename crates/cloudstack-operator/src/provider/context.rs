//! What the provider's controllers share, and how each of their passes begins and ends.

use std::time::Duration;

use anyhow::{Result, bail};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Object, Outcome, Pass, Reconciler};

use super::capc::{self, Capc};
use super::inventory::Inventory;
use crate::access::Access;
use crate::api::{CloudStackCluster, CloudStackFailureDomain, FailureDomainSpec};
use crate::capi::{self, Cluster};
use crate::cks::machine::RecentMembers;
use crate::outcomes;
use crate::settings::Settings;

/// How long something that was ready stays so while CloudStack does not answer.
const PATIENCE: Duration = Duration::from_secs(300);
/// Nothing tells of a quota that was raised or an offering that was added.
const STALL_RECHECK: Duration = Duration::from_secs(60);
const DELETION_GRACE: Duration = Duration::from_secs(10);

pub struct Provider {
    pub access: Access,
    pub inventory: Inventory,
    pub cks_members: RecentMembers,
    capc: Capc,
}

/// Whether a pass may go on.
pub enum Gate {
    Open(Cluster),
    Paused(Outcome),
    CapcRunning(Outcome),
}

impl Provider {
    pub fn new(settings: &Settings) -> Self {
        Self {
            access: Access::new(settings),
            inventory: Inventory::new(settings.poll_period),
            cks_members: RecentMembers::new(settings.poll_period * 2),
            capc: Capc::default(),
        }
    }

    pub async fn gate<K: Object>(&self, pass: &mut Pass<K>) -> Result<Gate> {
        if let Some(namespace) = self.capc.running_in(pass.client()).await? {
            let message = format!(
                "CAPC holds the Lease {namespace}/{}, so this provider changes nothing; scale CAPC down to take over",
                capc::LEASE
            );
            pass.warn("CAPCRunning", message);
            return Ok(Gate::CapcRunning(Outcome::ignored().recheck_after(Duration::from_secs(10))));
        }
        let cluster = capi::cluster_of(pass).await?;
        if let Some(paused) = cluster.paused {
            pass.set_condition("Paused", true, "Paused", paused.to_string());
            return Ok(Gate::Paused(paused));
        }
        pass.set_condition("Paused", false, "NotPaused", "");
        Ok(Gate::Open(cluster))
    }
}

/// The choices that all of the provider's kinds make alike.
pub fn controller(reconciler: impl Reconciler) -> Controller {
    Controller::new(reconciler)
        .conditions(&["Paused"])
        .wake_on("Cluster", &["/spec", "/metadata/deletionTimestamp"])
}

/// Gives a failure its reason. One that may pass leaves a running machine ready, or Cluster API would replace it.
pub fn explain(error: anyhow::Error) -> Result<Outcome> {
    let outcome = outcomes::explain(error)?;
    Ok(match outcome.reason() {
        "CloudStackUnreachable" | "CloudStackError" => outcome.keep_ready_for(PATIENCE),
        "Unauthorized" => outcome,
        _ => outcome.recheck_after(STALL_RECHECK),
    })
}

pub async fn cloudstack_cluster<K: Object>(
    pass: &mut Pass<K>,
    cluster: &Cluster,
) -> Result<CloudStackCluster> {
    let missing = || format!("The CloudStackCluster of Cluster {} does not exist", cluster.name);
    Ok(cluster
        .cloudstack_cluster(pass)
        .await?
        .ok_or_else(|| Outcome::waiting("WaitingForCluster", missing()))?)
}

/// A failure domain as its object has it. For a clean-up that outlives the object, the cluster's list will do.
pub async fn failure_domain<K: Object>(
    pass: &mut Pass<K>,
    cluster: &Cluster,
    name: &str,
) -> Result<FailureDomainSpec> {
    let object_name = CloudStackFailureDomain::name_for(name, &cluster.name);
    if let Some(object) = pass.get::<CloudStackFailureDomain>(&object_name).await? {
        return Ok(object.spec);
    }
    let infrastructure = cluster.cloudstack_cluster(pass).await?;
    match infrastructure.as_ref().and_then(|it| it.listed(name)) {
        Some(listed) => Ok(listed.clone()),
        None => {
            let message = format!(
                "The CloudStackCluster has no failure domain {name:?}; add it to spec.failureDomains"
            );
            bail!(Outcome::stalled("FailureDomainNotFound", message))
        }
    }
}

/// The end of a clean-up that destroys nothing, since the cluster still needs what the object stands for.
///
/// A namespace's deletion or a prune may reach the cluster a moment later, and its clean-up needs the object.
pub fn still_needed(object: &impl ResourceExt) -> Outcome {
    let deleted = object.meta().deletion_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
    let message = "The cluster still needs what this object stands for, and makes it again";
    if deleted + DELETION_GRACE < Timestamp::now() {
        Outcome::ready("StillListed", message)
    } else {
        Outcome::waiting("StillListed", message).recheck_after(Duration::from_secs(3))
    }
}

pub fn waiting_for_domain(name: &str) -> Outcome {
    Outcome::waiting("WaitingForFailureDomain", format!("Failure domain {name} is not ready"))
}
