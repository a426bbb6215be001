//! Reconciles a CloudStackCluster: an object for each failure domain, the endpoint, and the entry in CKS.

mod plan;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

pub use self::validate::{parse_cidr, validate};
use super::context::{self, Gate, Provider};
use crate::api::{CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork, CloudStackMachine};
use crate::capi::{self, CLUSTER_LABEL, Cluster};
use crate::{cks, holds, outcomes};

const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
const CKS_SYNCED: &str = "CKSSynced";

pub fn controller(provider: Arc<Provider>) -> Controller {
    context::controller(Clusters(provider))
        .finalizer("cloudstackcluster.infrastructure.cluster.x-k8s.io")
        .former_finalizer(cks::cluster::FINALIZER)
        .transient_conditions(&[CKS_SYNCED])
}

struct Clusters(Arc<Provider>);

#[async_trait]
impl Reconciler for Clusters {
    type Object = CloudStackCluster;

    async fn reconcile(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        if pass.object().annotations().contains_key(MANAGED_BY) {
            if holds::has_any(pass.object()) {
                holds::release(pass).await?;
            }
            return Ok(Outcome::ignored());
        }
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) => return holds::release(pass).await.map(|()| outcome),
            Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        pass.add_finalizer().await?;
        let hold_ends = holds::keep(pass, &cluster).await?;
        if let Err(invalid) = validate(&pass.object().spec) {
            return Ok(hold_ends.into_iter().fold(invalid, Outcome::recheck_after));
        }
        let outcome = provision(pass, &cluster).await?;
        let sync_is_due = self.sync_cks(pass, &cluster).await?;
        Ok(hold_ends.into_iter().chain(sync_is_due).min().into_iter().fold(outcome, Outcome::recheck_after))
    }

    async fn cleanup(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        let is_managed_elsewhere = pass.object().annotations().contains_key(MANAGED_BY);
        if is_managed_elsewhere {
            // Left to the garbage collector, they would take the networks along.
            let cluster = capi::cluster_name(pass.object()).unwrap_or_default();
            for domain in pass.list::<CloudStackFailureDomain>(CLUSTER_LABEL, &cluster).await? {
                pass.remove_owner(&domain).await?;
            }
            return self.abandon(pass).await;
        }
        if !holds::is_cleaned_up(pass.object()) {
            let cluster = match self.0.gate(pass).await? {
                Gate::Open(cluster) => cluster,
                Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
            };
            if let Some(waiting) = delete_failure_domains(pass, &cluster).await? {
                return Ok(waiting);
            }
            if cks::cluster::may_have_entry(pass.object()) {
                let answer = cks::cluster::unsync(pass, &self.0.access, &cluster).await;
                let outcome = outcomes::conclude_cleanup(pass, answer)?;
                if !outcome.is_ready() {
                    return Ok(outcome);
                }
            }
        }
        holds::release_after_cleanup(pass).await?;
        Ok(Outcome::ready("Deleted", "All that was made for the cluster is gone"))
    }

    async fn abandon(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        holds::release(pass).await?;
        Ok(Outcome::ready("Abandoned", "What was made in CloudStack stays"))
    }

    fn wants_finalizer(&self, _: &CloudStackCluster) -> bool {
        false
    }
}

impl Clusters {
    /// The entry is only a record, so its troubles have a condition of their own. Returns when to look at it again.
    async fn sync_cks(
        &self,
        pass: &mut Pass<CloudStackCluster>,
        cluster: &Cluster,
    ) -> Result<Option<Duration>> {
        if !pass.object().spec.sync_with_acs || !pass.object().is_ready() {
            return Ok(None);
        }
        let (outcome, seconds) = match cks::cluster::sync(pass, &self.0.access, cluster).await {
            Ok(outcome) if outcome.is_ready() => (outcome, 60),
            Ok(outcome) => (outcome, 2),
            Err(error) => (error.downcast::<Outcome>().or_else(outcomes::explain)?, 30),
        };
        pass.set_condition(CKS_SYNCED, outcome.is_ready(), outcome.reason(), outcome.to_string());
        Ok(Some(Duration::from_secs(seconds)))
    }
}

async fn provision(pass: &mut Pass<CloudStackCluster>, cluster: &Cluster) -> Result<Outcome> {
    let domains: Vec<CloudStackFailureDomain> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;

    let plan = plan::failure_domains(pass.object(), &cluster.name, &domains);
    let endpoint = plan::endpoint(pass.object(), &networks);
    let listed = plan::status_domains(pass.object(), &cluster.name, &domains, &networks, cluster.contract);
    let obstacle = plan::obstacle(pass.object(), &domains, &endpoint);

    // Cluster API must stop choosing a failure domain before it is drained.
    pass.object_mut().status.get_or_insert_default().failure_domains = listed;
    for name in &plan.delete {
        pass.prune::<CloudStackFailureDomain>(name).await?;
    }
    for child in plan.create {
        pass.create(child).await?;
    }
    pass.object_mut().spec.control_plane_endpoint = endpoint;

    if let Some(obstacle) = obstacle {
        return Ok(obstacle);
    }
    if !pass.object().has_been_reported_ready() && pass.approve_one("report the cluster as provisioned") {
        let status = pass.object_mut().status.get_or_insert_default();
        status.ready = true;
        status.initialization.provisioned = true;
    }
    Ok(Outcome::ready("Provisioned", "The cluster's zones, networks and endpoint are set up"))
}

/// Returns the outcome while any is left.
async fn delete_failure_domains(
    pass: &mut Pass<CloudStackCluster>,
    cluster: &Cluster,
) -> Result<Option<Outcome>> {
    // With `--cascade=orphan` they stay, although the garbage collector has yet to detach them.
    if pass.object().has_finalizer("orphan") {
        return Ok(None);
    }
    let mut domains: Vec<CloudStackFailureDomain> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    if !domains.is_empty() && !domains.iter().any(|domain| pass.controls(domain)) {
        return Ok(None);
    }
    domains.retain(|domain| pass.controls(domain));

    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    if !machines.is_empty() {
        let message = format!(
            "{} machines still use the cluster's networks, which stay until Cluster {} is deleted",
            machines.len(),
            cluster.name
        );
        return Ok(Some(Outcome::waiting("WaitingForMachines", message)));
    }
    let Some(first) = domains.first() else { return Ok(None) };
    for domain in &domains {
        pass.prune::<CloudStackFailureDomain>(&domain.name_any()).await?;
    }
    let message = format!(
        "Waiting for failure domain {} to be deleted; CloudStackFailureDomain {} says more",
        first.spec.name,
        first.name_any()
    );
    Ok(Some(Outcome::waiting("Deleting", message)))
}
