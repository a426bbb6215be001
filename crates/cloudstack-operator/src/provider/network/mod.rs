//! Reconciles a CloudStackIsolatedNetwork: the network, its VPC, its rules and the endpoint's address.

mod handover;
mod observed;
mod ownership;
mod setup;
mod teardown;
#[cfg(test)]
mod tests;
mod wanted;

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::observed::Observed;
use self::setup::Setup;
use self::teardown::{Next, Teardown};
use self::wanted::Wanted;
use super::claims::Claims;
use super::context::{self, Gate, Provider};
use super::operations::{Jobs, State};
use crate::api::{CloudStackCluster, CloudStackIsolatedNetwork, CloudStackMachine, Endpoint};
use crate::capi::{CLUSTER_LABEL, Cluster};
use crate::cloudstack::Reference;

type NetworkPass = Pass<CloudStackIsolatedNetwork>;

pub fn controller(provider: Arc<Provider>) -> Controller {
    context::controller(Networks(provider))
        .finalizer("cloudstackisolatednetwork.infrastructure.cluster.x-k8s.io")
        .wake_on("CloudStackCluster", &["/spec", "/metadata/deletionTimestamp"])
        .wake_on("CloudStackFailureDomain", &["/spec"])
}

struct Networks(Arc<Provider>);

#[async_trait]
impl Reconciler for Networks {
    type Object = CloudStackIsolatedNetwork;

    async fn reconcile(&self, pass: &mut NetworkPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        pass.add_finalizer().await?;
        self.set_up(pass, &cluster).await.or_else(context::explain)
    }

    async fn cleanup(&self, pass: &mut NetworkPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        let infrastructure = cluster.cloudstack_cluster(pass).await?;
        if let Some(outcome) = keep_for_users(pass, &cluster, infrastructure.as_ref()).await? {
            return Ok(outcome);
        }
        if pass.object().spec.id.is_empty() && State::of(pass.object()).claims.is_empty() {
            return Ok(Outcome::ready("Deleted", "Nothing was made"));
        }
        self.tear_down(pass, &cluster, infrastructure.as_ref()).await.or_else(context::explain)
    }

    fn wants_finalizer(&self, _: &CloudStackIsolatedNetwork) -> bool {
        false
    }
}

impl Networks {
    async fn set_up(&self, pass: &mut NetworkPass, cluster: &Cluster) -> Result<Outcome> {
        let infrastructure = context::cloudstack_cluster(pass, cluster).await?;
        handover::collect(pass, &infrastructure).await?;
        let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
        let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        let name = pass.object().spec.failure_domain_name.clone();
        let Some(serves_endpoint) = wanted::serves_endpoint(&name, &infrastructure, &domains, &networks)
        else {
            return Ok(Outcome::waiting(
                "WaitingForFailureDomain",
                "An earlier failure domain has yet to find its network",
            ));
        };
        let (mut jobs, mut wanted) = self.connect(pass, cluster, Some(&infrastructure)).await?;
        if serves_endpoint {
            super::cluster::validate(&infrastructure.spec)?;
            wanted.serve_endpoint(&infrastructure);
        }
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let (observed, claims) = observe(pass, &jobs, &wanted).await?;
        let supplies = observed.supplies(&jobs.0, &wanted).await?;

        let setup = Setup { wanted: &wanted, observed: &observed, supplies: &supplies, claims: &claims };
        record_ids(pass.object_mut(), &wanted, &observed);
        if let Some(action) = setup.next()? {
            return Ok(jobs.take(pass, &action).await?.outcome);
        }

        pass.settle(&mut jobs)?;
        let status = pass.object_mut().status.get_or_insert_default();
        status.ready = true;
        status.firewall_rules_opened = true;
        Ok(setup
            .loophole()
            .unwrap_or_else(|| Outcome::ready("Provisioned", "The network and its rules are set up")))
    }

    async fn tear_down(
        &self,
        pass: &mut NetworkPass,
        cluster: &Cluster,
        infrastructure: Option<&CloudStackCluster>,
    ) -> Result<Outcome> {
        let (mut jobs, wanted) = self.connect(pass, cluster, infrastructure).await?;
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let (observed, claims) = observe(pass, &jobs, &wanted).await?;
        let dependents = observed.dependents(&jobs.0).await?;

        match (Teardown { wanted: &wanted, observed: &observed, dependents: &dependents, claims: &claims })
            .next()
        {
            Next::Take(action) => {
                pass.checkpoint().await?;
                Ok(jobs.take(pass, &action).await?.outcome)
            }
            Next::Done(kept) => {
                if !kept.is_empty() {
                    pass.warn("LeftInPlace", format!("Some things stay in CloudStack: {}", kept.join("; ")));
                }
                Ok(Outcome::ready("Deleted", "What was made for the network is removed"))
            }
        }
    }

    async fn connect(
        &self,
        pass: &mut NetworkPass,
        cluster: &Cluster,
        infrastructure: Option<&CloudStackCluster>,
    ) -> Result<(Jobs, Wanted)> {
        let name = pass.object().spec.failure_domain_name.clone();
        let domain = context::failure_domain(pass, cluster, &name).await?;
        let client = self.0.access.connect(pass, &domain).await?;
        let zone_id = match domain.zone.id {
            id if id.is_empty() => client.zone(Reference::by_name(&domain.zone.name, "zone")).await?.id,
            id => id,
        };
        let uid = infrastructure.and_then(ResourceExt::uid).unwrap_or_default();
        let cluster_tag =
            State::of(pass.object()).cluster_tag.unwrap_or(format!("{}{uid}", ownership::CLUSTER_TAG_PREFIX));
        State::edit(pass.object_mut(), |state| state.cluster_tag = Some(cluster_tag.clone()))?;
        Ok((Jobs(client), Wanted::new(pass.object(), &cluster.name, zone_id, cluster_tag)))
    }
}

/// Looks, and brings the claims up to date with what it saw.
async fn observe(pass: &mut NetworkPass, jobs: &Jobs, wanted: &Wanted) -> Result<(Observed, Claims)> {
    let mut claims = State::of(pass.object()).claims;
    let observed = Observed::look(&jobs.0, wanted, &claims).await?;
    claims.update(&observed.keys());
    ownership::claim_tagged_address(&observed, &mut claims);
    if let Some(status) =
        pass.object().status.as_ref().filter(|status| status.load_balancer_rule_ids.is_empty())
    {
        ownership::inherit_rule(&status.load_balancer_rule_id, &observed, &mut claims);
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
    let live = infrastructure.filter(|it| it.metadata.deletion_timestamp.is_none());
    let domains = cluster.failure_domains(pass, live.map_or(&[], |it| &it.spec.failure_domains)).await?;
    let mut users = domains.iter().map(|domain| &domain.spec).filter(|domain| {
        let network = &domain.zone.network;
        let is_named = domain.name == spec.failure_domain_name
            && network.name.to_lowercase() == spec.name.to_lowercase();
        is_named || (!spec.id.is_empty() && network.id == spec.id)
    });
    let was_in_use = !spec.id.is_empty();
    if let Some(live) =
        live.filter(|it| was_in_use && users.clone().any(|domain| it.listed(&domain.name).is_some()))
    {
        let outcome = context::still_needed(pass.object());
        if outcome.is_ready() {
            handover::leave(pass, live).await?;
        }
        return Ok(Some(outcome));
    }
    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let is_used =
        users.any(|domain| machines.iter().any(|machine| machine.spec.failure_domain_name == domain.name));
    Ok((was_in_use && is_used)
        .then(|| Outcome::waiting("WaitingForMachines", "The cluster's machines still use the network")))
}

fn record_ids(object: &mut CloudStackIsolatedNetwork, wanted: &Wanted, observed: &Observed) {
    let Some(network) = &observed.network else { return };
    let spec = &mut object.spec;
    spec.id = network.named.id.clone();
    spec.gateway = network.gateway.clone();
    spec.netmask = network.netmask.clone();
    if let (Some(vpc), Some(found)) = (&mut spec.vpc, &observed.vpc) {
        vpc.id = found.named.id.clone();
    }
    let ports = wanted.balancer.as_ref().map_or(&[][..], |balancer| &balancer.ports);
    if let (Some(address), Some(&(port, _))) = (&observed.address, ports.first()) {
        spec.control_plane_endpoint = Endpoint { host: address.ipaddress.clone(), port };
    }

    let status = object.status.get_or_insert_default();
    let rule_on = |port: i32| observed.balancer_rules.iter().find(|rule| rule.publicport == Some(port));
    // Machines must never join the rule of another cluster.
    let rules = ports.iter().filter_map(|(port, _)| rule_on(*port));
    let rules = rules.filter(|rule| {
        rule.description == wanted.rule_mark || !rule.description.starts_with(wanted::RULE_MARK)
    });
    status.load_balancer_rule_ids = rules.map(|rule| rule.id.clone()).collect();
    status.load_balancer_rule_id = status.load_balancer_rule_ids.first().cloned().unwrap_or_default();
    status.public_ip_id = observed.address.as_ref().map(|address| address.id.clone()).unwrap_or_default();
    status.routing_mode = network.ip4routing.clone();
}
