//! Reconciles a CloudStackCluster: an object for each failure domain, the endpoint, and the entry in CKS.

mod cleanup;
mod plan;
mod validate;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, async_trait};

pub use self::validate::{parse_cidr, validate};
use super::capc::Capc;
use super::cks_condition;
use super::driver::{self, Driver};
use crate::access::{Access, Credentials};
use crate::api::{
    CloudStackAffinityGroup, CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork,
    CloudStackMachine,
};
use crate::capi::{self, CLUSTER_LABEL, Cluster, FailureDomain};
use crate::{cks, holds, outcomes};

type ClusterPass = Pass<CloudStackCluster>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>) -> Controller {
    driver::controller(capc, Clusters { access })
        .finalizer("cloudstackcluster.infrastructure.cluster.x-k8s.io")
        .former_finalizer(cks::cluster::FINALIZER)
        .transient_conditions(&[cks_condition::NAME])
        .wake_on("CloudStackIsolatedNetwork", &["/spec", "/status/ready"])
}

struct Clusters {
    access: Arc<Access>,
}

#[async_trait]
impl Driver for Clusters {
    type Object = CloudStackCluster;

    async fn reconcile(&self, pass: &mut ClusterPass, cluster: &Cluster) -> Result<Outcome> {
        pass.add_finalizer().await?;
        let objects: Vec<CloudStackFailureDomain> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        let domains = capi::merge_domains(&pass.object().spec.failure_domains, objects.clone());
        let credentials = &mut self.access.credentials();
        let hold_ends = holds::keep(pass, credentials, cluster, &domains).await?;
        if let Err(invalid) = validate(&pass.object().spec) {
            return Ok(hold_ends.into_iter().fold(invalid, Outcome::recheck_after));
        }
        let outcome = provision(pass, cluster, &objects).await?;
        let sync_is_due = sync_cks(pass, credentials, cluster, &domains).await?;
        Ok(hold_ends.into_iter().chain(sync_is_due).min().into_iter().fold(outcome, Outcome::recheck_after))
    }

    async fn cleanup(&self, pass: &mut ClusterPass, cluster: &Cluster) -> Result<Outcome> {
        let objects: Vec<CloudStackFailureDomain> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        if let Some(waiting) = delete_failure_domains(pass, cluster, &objects).await? {
            return Ok(waiting);
        }
        if cks::cluster::may_have_entry(pass.object()) {
            let domains = capi::merge_domains(&pass.object().spec.failure_domains, objects);
            let answer = cks::cluster::unsync(pass, &mut self.access.credentials(), cluster, &domains).await;
            let outcome = outcomes::conclude_cleanup(pass, answer)?;
            if !outcome.is_ready() {
                return Ok(outcome);
            }
        }
        finish_cleanup(pass).await
    }

    async fn abandon(&self, pass: &mut ClusterPass) -> Result<Outcome> {
        holds::release(pass).await?;
        Ok(Outcome::ready("Abandoned", "What was made in CloudStack stays"))
    }

    async fn answer_early(&self, pass: &mut ClusterPass) -> Result<Option<Outcome>> {
        let object = pass.object();
        match (object.is_managed_elsewhere(), capi::is_deleting(object)) {
            (true, true) => {
                disown_failure_domains(pass).await?;
                self.abandon(pass).await.map(Some)
            }
            (true, false) if holds::has_any(object) => {
                holds::release(pass).await.map(|()| Some(Outcome::ignored()))
            }
            (true, false) => Ok(Some(Outcome::ignored())),
            (false, true) if holds::is_cleaned_up(object) => finish_cleanup(pass).await.map(Some),
            (false, _) => Ok(None),
        }
    }

    async fn pause(&self, pass: &mut ClusterPass) -> Result<()> {
        holds::release(pass).await
    }
}

async fn provision(
    pass: &mut ClusterPass,
    cluster: &Cluster,
    domains: &[CloudStackFailureDomain],
) -> Result<Outcome> {
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;

    let plan = plan::failure_domains(pass.object(), &cluster.name, domains);
    let endpoint = plan::endpoint(pass.object(), &networks);
    let offered = plan::status_domains(pass.object(), &cluster.name, domains, &networks, cluster.contract);
    let obstacle = plan::obstacle(pass.object(), domains, &endpoint);

    // Cluster API acts on this part of status, and CAPC cannot read its newer shape, so a dry run leaves it out.
    let is_offered = pass.object().status.as_ref().is_some_and(|status| status.failure_domains == offered);
    if !is_offered && pass.approve_one("report the failure domains to Cluster API") {
        pass.object_mut().status.get_or_insert_default().failure_domains = offered;
    }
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

/// Returns when to look at the entry again.
async fn sync_cks(
    pass: &mut ClusterPass,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
    domains: &[FailureDomain],
) -> Result<Option<Duration>> {
    if !pass.object().spec.sync_with_acs || !pass.object().is_ready() {
        return Ok(None);
    }
    let answer = cks::cluster::sync(pass, credentials, cluster, domains).await;
    let pause = match &answer {
        Ok(outcome) if outcome.is_ready() => cks_condition::TRUSTED_FOR,
        Ok(_) => Duration::from_secs(2),
        Err(_) => cks_condition::RETRY,
    };
    cks_condition::set(pass, answer).map(|_| Some(pause))
}

/// Returns the outcome while any is left.
async fn delete_failure_domains(
    pass: &mut ClusterPass,
    cluster: &Cluster,
    domains: &[CloudStackFailureDomain],
) -> Result<Option<Outcome>> {
    let Some(own) = cleanup::own_domains(pass.object(), domains) else { return Ok(None) };
    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    if !machines.is_empty() {
        return Ok(Some(cleanup::waiting_for_machines(machines.len(), &cluster.name)));
    }
    for domain in &own {
        pass.prune::<CloudStackFailureDomain>(&domain.name_any()).await?;
    }
    if let Some(domain) = own.first() {
        return Ok(Some(cleanup::waiting_for(domain)));
    }
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let groups: Vec<CloudStackAffinityGroup> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    Ok(cleanup::waiting_for_leftover(&networks).or_else(|| cleanup::waiting_for_leftover(&groups)))
}

/// Left to the garbage collector, they would take the networks along.
async fn disown_failure_domains(pass: &mut ClusterPass) -> Result<()> {
    let cluster = capi::cluster_name(pass.object()).unwrap_or_default();
    for domain in pass.list::<CloudStackFailureDomain>(CLUSTER_LABEL, &cluster).await? {
        pass.remove_owner(&domain).await?;
    }
    Ok(())
}

async fn finish_cleanup(pass: &mut ClusterPass) -> Result<Outcome> {
    holds::release_after_cleanup(pass).await?;
    Ok(Outcome::ready("Deleted", "All that was made for the cluster is gone"))
}
