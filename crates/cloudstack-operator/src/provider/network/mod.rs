//! Reconciles a CloudStackIsolatedNetwork: the network, its VPC, its rules and the endpoint's address.

mod cleanup;
mod handover;
mod observed;
mod ownership;
mod setup;
mod status;
mod teardown;
#[cfg(test)]
mod tests;
mod wanted;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, async_trait};

use self::observed::{Observed, address_key};
use self::setup::Setup;
use self::teardown::{Next, Teardown};
use self::wanted::Wanted;
use super::capc::Capc;
use super::claims::Claims;
use super::domains;
use super::driver::{self, Driver};
use super::operations::{Jobs, State};
use crate::access::Access;
use crate::api::{CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork, CloudStackMachine};
use crate::capi::{self, CLUSTER_LABEL, Cluster};

type NetworkPass = Pass<CloudStackIsolatedNetwork>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>) -> Controller {
    driver::controller(capc, Networks { access })
        .finalizer("cloudstackisolatednetwork.infrastructure.cluster.x-k8s.io")
        .wake_on("CloudStackCluster", &["/spec"])
        .wake_on("CloudStackFailureDomain", &["/spec"])
        .wake_on("CloudStackIsolatedNetwork", &["/spec"])
}

struct Networks {
    access: Arc<Access>,
}

#[async_trait]
impl Driver for Networks {
    type Object = CloudStackIsolatedNetwork;

    async fn reconcile(&self, pass: &mut NetworkPass, cluster: &Cluster) -> Result<Outcome> {
        pass.add_finalizer().await?;
        let infrastructure = cluster.require_cloudstack_cluster(pass).await?;
        handover::collect(pass, &infrastructure).await?;
        let (mut jobs, mut wanted) = self.connect(pass, cluster, Some(&infrastructure)).await?;
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
        let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        let Some(serves_endpoint) =
            wanted::serves_endpoint(&wanted.spec.failure_domain_name, &domains, &networks)
        else {
            let message = "An earlier failure domain has yet to find its network";
            return Ok(Outcome::waiting("WaitingForFailureDomain", message));
        };
        super::cluster::validate(&infrastructure.spec)?;
        if serves_endpoint && wanted::has_wrong_address(pass.object(), &infrastructure)? {
            return give_up_address(pass, &mut jobs, &wanted).await;
        }
        wanted.add_endpoint(&infrastructure, serves_endpoint, &networks);
        set_up(pass, &mut jobs, cluster, &wanted).await
    }

    async fn cleanup(&self, pass: &mut NetworkPass, cluster: &Cluster) -> Result<Outcome> {
        let infrastructure = cluster.cloudstack_cluster(pass).await?;
        if let Some(outcome) = keep_for_users(pass, cluster, infrastructure.as_ref()).await? {
            return Ok(outcome);
        }
        if let Some(infrastructure) = &infrastructure {
            handover::collect(pass, infrastructure).await?;
        }
        if pass.object().spec.id.is_empty() && State::of(pass.object()).claims.is_empty() {
            return Ok(Outcome::ready("Deleted", "Nothing was made"));
        }
        let (mut jobs, wanted) = self.connect(pass, cluster, infrastructure.as_ref()).await?;
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let done = Outcome::ready("Deleted", "What was made for the network is removed");
        Ok(tear_down(pass, &mut jobs, &wanted, |teardown| teardown.next()).await?.unwrap_or(done))
    }
}

impl Networks {
    async fn connect(
        &self,
        pass: &mut NetworkPass,
        cluster: &Cluster,
        infrastructure: Option<&CloudStackCluster>,
    ) -> Result<(Jobs, Wanted)> {
        let name = pass.object().spec.failure_domain_name.clone();
        let domain = domains::read(pass, cluster, &name).await?.spec;
        let client = self.access.credentials().connect(pass, &domain).await?;
        let zone_id = domains::zone_id(&client, &domain).await?;
        let uid = infrastructure.and_then(ResourceExt::uid).unwrap_or_default();
        let cluster_tag =
            State::of(pass.object()).cluster_tag.unwrap_or(format!("{}{uid}", ownership::CLUSTER_TAG_PREFIX));
        State::edit(pass.object_mut(), |state| state.cluster_tag = Some(cluster_tag.clone()))?;
        Ok((Jobs::new(client), Wanted::new(pass.object(), &cluster.name, zone_id, cluster_tag)))
    }
}

async fn set_up(
    pass: &mut NetworkPass,
    jobs: &mut Jobs,
    cluster: &Cluster,
    wanted: &Wanted,
) -> Result<Outcome> {
    if let Some(waiting) = await_address(pass, jobs).await? {
        return Ok(waiting);
    }
    let (observed, claims) = observe(pass, jobs, wanted).await?;
    let supplies = observed.supplies(&jobs.client, wanted).await?;
    if wanted.is_restricted() && observed.lacks_source_nat() {
        // The first VM brings the address that has to be allowed. This list makes the network wake for it.
        let domain = CloudStackFailureDomain::name_for(&wanted.spec.failure_domain_name, &cluster.name);
        pass.list::<CloudStackMachine>(domains::LABEL, &domain).await?;
    }

    let setup = Setup { wanted, observed: &observed, supplies: &supplies, claims: &claims };
    if may_replace_rules(pass).await? {
        status::record_rules(pass.object_mut(), wanted, &observed);
    }
    status::record(pass.object_mut(), wanted, &observed);
    if let Some(action) = setup.next()? {
        return Ok(jobs.take(pass, &action).await?.outcome);
    }

    pass.settle(jobs)?;
    status::record_provisioned(pass.object_mut());
    Ok(setup
        .loophole()
        .unwrap_or_else(|| Outcome::ready("Provisioned", "The network and its rules are set up")))
}

/// CAPC's status is the only proof that it made its rule. That must stay until the claim to the rule is stored.
async fn may_replace_rules(pass: &mut NetworkPass) -> Result<bool> {
    let Some(rule) = status::capcs_rule(pass.object()) else { return Ok(true) };
    if !pass.approve_one(format!("take over load balancer rule {rule}")) {
        return Ok(false);
    }
    pass.checkpoint().await?;
    Ok(true)
}

/// For an endpoint that was corrected after its first address had been taken.
async fn give_up_address(pass: &mut NetworkPass, jobs: &mut Jobs, wanted: &Wanted) -> Result<Outcome> {
    if let Some(underway) = tear_down(pass, jobs, wanted, |teardown| teardown.next_for_address()).await? {
        return Ok(underway);
    }
    pass.object_mut().spec.control_plane_endpoint = Default::default();
    State::edit(pass.object_mut(), |state| state.claims.remove(&address_key(&wanted.address)))?;
    Ok(Outcome::waiting("Working", "Moving the endpoint to its new address").recheck_after(Duration::ZERO))
}

/// Takes the next step of a plan. Returns the outcome, unless none was left.
async fn tear_down(
    pass: &mut NetworkPass,
    jobs: &mut Jobs,
    wanted: &Wanted,
    plan: fn(&Teardown<'_>) -> Next,
) -> Result<Option<Outcome>> {
    if let Some(waiting) = await_address(pass, jobs).await? {
        return Ok(Some(waiting));
    }
    let (observed, claims) = observe(pass, jobs, wanted).await?;
    let dependents = observed.dependents(&jobs.client).await?;

    match plan(&Teardown { wanted, observed: &observed, dependents: &dependents, claims: &claims }) {
        Next::Take(action) => {
            pass.checkpoint().await?;
            Ok(Some(jobs.take(pass, &action).await?.outcome))
        }
        Next::Done(kept) => {
            if !kept.is_empty() {
                pass.warn("LeftInPlace", format!("Some things stay in CloudStack: {}", kept.join("; ")));
            }
            Ok(None)
        }
    }
}

/// A request that got no reply may have begun a job, and its address shows on the network only when that ends.
async fn await_address(pass: &mut NetworkPass, jobs: &Jobs) -> Result<Option<Outcome>> {
    let claims = State::of(pass.object()).claims;
    let Some(address) = claims.unanswered().find_map(observed::address_in) else { return Ok(None) };
    let waiting =
        Outcome::waiting("Working", format!("Waiting for CloudStack to take the address {address}"));
    Ok(jobs.client.is_allocating(address).await?.then(|| waiting.recheck_after(Duration::from_secs(3))))
}

/// Looks, and brings the claims up to date with what it saw.
async fn observe(pass: &mut NetworkPass, jobs: &Jobs, wanted: &Wanted) -> Result<(Observed, Claims)> {
    let mut claims = State::of(pass.object()).claims;
    let observed = Observed::look(&jobs.client, wanted, &claims).await?;
    claims.update(&observed.keys());
    ownership::claim_tagged_address(&observed, &mut claims);
    if let Some(rule) = status::capcs_rule(pass.object()) {
        ownership::inherit_rule(rule, &observed, &mut claims);
    }
    State::edit(pass.object_mut(), |state| state.claims = claims.clone())?;
    Ok((observed, claims))
}

/// The end of a clean-up that must not go on, because the cluster or its machines still need the network.
async fn keep_for_users(
    pass: &mut NetworkPass,
    cluster: &Cluster,
    infrastructure: Option<&CloudStackCluster>,
) -> Result<Option<Outcome>> {
    let spec = pass.object().spec.clone();
    let objects: Vec<CloudStackFailureDomain> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let live = infrastructure.filter(|it| !capi::is_deleting(*it));
    if let Some(live) = live.filter(|live| cleanup::is_listed(&spec, live, &objects)) {
        let is_namespace_deleted = domains::is_namespace_deleted(pass).await?;
        let outcome = domains::still_listed(pass.object(), is_namespace_deleted, Timestamp::now());
        if outcome.is_ready() {
            handover::leave(pass, live).await?;
        }
        return Ok(Some(outcome));
    }
    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let waiting = Outcome::waiting("WaitingForMachines", "The cluster's machines still use the network");
    Ok(cleanup::has_machines(&spec, &objects, &machines).then_some(waiting))
}
