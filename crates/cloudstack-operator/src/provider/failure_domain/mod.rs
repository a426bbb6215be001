//! Reconciles a CloudStackFailureDomain: finds its zone and network, and drains it when it is removed.

mod drain;
mod network;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Readiness, Reconciler, async_trait};

use self::network::Choice;
pub use self::network::object_name;
use super::context::{self, Gate, Provider};
use crate::api::{
    CloudStackAffinityGroup, CloudStackFailureDomain, CloudStackIsolatedNetwork, CloudStackMachine,
};
use crate::capi::{self, CLUSTER_LABEL, Cluster};
use crate::cloudstack::Reference;

type DomainPass = Pass<CloudStackFailureDomain>;

pub fn controller(provider: Arc<Provider>) -> Controller {
    context::controller(Domains(provider))
        .finalizer("cloudstackfailuredomain.infrastructure.cluster.x-k8s.io")
}

struct Domains(Arc<Provider>);

#[async_trait]
impl Reconciler for Domains {
    type Object = CloudStackFailureDomain;

    async fn reconcile(&self, pass: &mut DomainPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        pass.add_finalizer().await?;
        self.resolve(pass, &cluster).await.or_else(context::explain)
    }

    async fn cleanup(&self, pass: &mut DomainPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        let name = pass.object().spec.name.clone();
        let infrastructure = cluster.cloudstack_cluster(pass).await?;
        let infrastructure = infrastructure.filter(|it| it.metadata.deletion_timestamp.is_none());
        if infrastructure.as_ref().is_some_and(|it| it.listed(&name).is_some()) {
            return Ok(context::still_needed(pass.object()));
        }

        let mut machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        let is_busy = machines.iter().any(|machine| machine.metadata.deletion_timestamp.is_some());
        machines.retain(|machine| machine.spec.failure_domain_name == name);
        match machines.iter().min_by_key(|machine| machine.name_any()) {
            None => delete_children(pass, &cluster).await,
            // Only leaving the list of a cluster that goes on asks for machines to be replaced.
            Some(next) if infrastructure.is_some() && !cluster.is_being_deleted && !is_busy => {
                drain(pass, &cluster, next).await
            }
            Some(_) => Ok(Outcome::waiting(
                "WaitingForMachines",
                format!("{} machines are still in it", machines.len()),
            )),
        }
    }

    /// The garbage collector would delete its children next, and their clean-up would destroy the network.
    async fn abandon(&self, pass: &mut DomainPass) -> Result<Outcome> {
        let cluster = capi::cluster_name(pass.object()).unwrap_or_default();
        // Their CRDs may be gone too, and they with them.
        for network in
            pass.list::<CloudStackIsolatedNetwork>(CLUSTER_LABEL, &cluster).await.or_else(none_if_unserved)?
        {
            pass.remove_owner(&network).await?;
        }
        for group in
            pass.list::<CloudStackAffinityGroup>(CLUSTER_LABEL, &cluster).await.or_else(none_if_unserved)?
        {
            pass.remove_owner(&group).await?;
        }
        Ok(Outcome::ready("Abandoned", "What was made in CloudStack stays"))
    }

    fn wants_finalizer(&self, _: &CloudStackFailureDomain) -> bool {
        false
    }
}

impl Domains {
    async fn resolve(&self, pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        let client = self.0.access.connect(pass, &spec).await?;
        let zone = client.zone(Reference::id_or_name(&spec.zone.id, &spec.zone.name, "zone")).await?;
        let wanted = Reference::id_or_name(&spec.zone.network.id, &spec.zone.network.name, "zone.network");
        let found = client.network(wanted, &zone.id).await?;
        if found.is_none() && (!wanted.id.is_empty() || spec.zone.network.kind.eq_ignore_ascii_case("shared"))
        {
            bail!(wanted.missing("network"));
        }

        let resolved = &mut pass.object_mut().spec.zone;
        resolved.id = zone.id;
        resolved.name = zone.name;
        if let Some(found) = found {
            resolved.network.id = found.named.id;
            resolved.network.kind = found.kind;
            resolved.network.routing_mode = found.ip4routing;
            if resolved.network.name.is_empty() {
                resolved.network.name = found.named.name;
            }
        }
        let network = resolved.network.clone();
        let is_isolated = network.id.is_empty() || network.kind == "Isolated";
        let outcome = match is_isolated {
            true => isolated_network(pass, cluster).await?,
            false => Outcome::ready("Resolved", format!("Machines use the network {}", network.name)),
        };
        if outcome.is_ready() {
            pass.object_mut().status.get_or_insert_default().ready = true;
        }
        Ok(outcome)
    }
}

async fn isolated_network(pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
    let spec = pass.object().spec.clone();
    let infrastructure = context::cloudstack_cluster(pass, cluster).await?;
    let domains = cluster.failure_domains(pass, &[]).await?;
    let existing: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let same_place = domains.iter().map(|other| &other.spec);
    let same_place =
        same_place.filter(|other| other.zone.id == spec.zone.id && other.shares_identity_with(&spec));
    let same_place: Vec<_> = same_place.map(|other| other.name.as_str()).collect();

    // The network's own pass reads the zone's ID from this object.
    pass.checkpoint().await?;
    let network =
        match network::choose(&spec, &cluster.name, &infrastructure.name_any(), &existing, &same_place) {
            Choice::Own(desired) => pass.create(*desired).await?,
            Choice::Shared(network) => network.clone(),
        };

    let title = format!("CloudStackIsolatedNetwork {}", network.name_any());
    Ok(match network.status.map(|status| status.reported.readiness(network.metadata.generation)) {
        Some(Readiness::Ready { .. }) if !spec.zone.network.id.is_empty() => {
            Outcome::ready("Resolved", format!("Machines use the network {}", spec.zone.network.name))
        }
        Some(Readiness::NotReady { message, stalled: true, .. }) => {
            Outcome::stalled("NetworkStalled", format!("{title}: {message}"))
        }
        Some(Readiness::NotReady { message, .. }) => {
            Outcome::waiting("WaitingForNetwork", format!("{title}: {message}"))
        }
        _ => Outcome::waiting("WaitingForNetwork", format!("{title} is not ready"))
            .recheck_after(Duration::from_secs(5)),
    })
}

async fn drain(pass: &mut DomainPass, cluster: &Cluster, next: &CloudStackMachine) -> Result<Outcome> {
    let name = next.name_any();
    // Changes of the Cluster's status wake nothing here.
    let waiting = |message| Outcome::waiting("Draining", message).recheck_after(Duration::from_secs(5));
    let Some(machine) = capi::machine_of(pass, next).await? else {
        return Ok(waiting(format!("CloudStackMachine {name} has no Machine; delete it yourself")));
    };
    if !machine.is_being_deleted() {
        let owner = machine.controller(pass).await?;
        let strands_endpoint = strands_endpoint(pass, cluster).await?;
        let situation = drain::Situation {
            strands_endpoint,
            domain: &pass.object().spec.name,
            cluster: &cluster.content,
            owner: owner.as_ref(),
        };
        if let Some(obstacle) = drain::obstacle(&situation) {
            return Ok(waiting(format!("Machine {} stays for now: {obstacle}", machine.name())));
        }
        machine.delete(pass).await?;
    }
    Ok(waiting(format!("Machine {} is being replaced", machine.name())))
}

async fn strands_endpoint(pass: &mut DomainPass, cluster: &Cluster) -> Result<bool> {
    let network_id = pass.object().spec.zone.network.id.clone();
    let infrastructure = context::cloudstack_cluster(pass, cluster).await?;
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let domains = cluster.failure_domains(pass, &[]).await?;
    let serves_endpoint = networks.iter().any(|it| it.spec.id == network_id && !it.rule_ids().is_empty());
    let mut remaining = domains.iter().filter(|domain| infrastructure.listed(&domain.spec.name).is_some());
    Ok(serves_endpoint && remaining.all(|domain| domain.spec.zone.network.id != network_id))
}

async fn delete_children(pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
    let is_orphaning = pass.object().finalizers().iter().any(|finalizer| finalizer == "orphan");
    let mut networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    networks.retain(|network| pass.controls(network) && !is_orphaning);
    let mut groups: Vec<CloudStackAffinityGroup> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    // A restore leaves them without owners.
    groups.retain(|group| group.spec.failure_domain_name == pass.object().spec.name && !is_orphaning);

    for network in &networks {
        pass.prune::<CloudStackIsolatedNetwork>(&network.name_any()).await?;
    }
    for group in groups.iter().filter(|group| group.metadata.deletion_timestamp.is_none()) {
        pass.delete(group).await?;
    }

    let networks = networks.iter().map(|network| format!("CloudStackIsolatedNetwork {}", network.name_any()));
    let left: Vec<_> = networks
        .chain(groups.iter().map(|group| format!("CloudStackAffinityGroup {}", group.name_any())))
        .collect();
    Ok(match left.as_slice() {
        [] => Outcome::ready("Deleted", "Nothing is left in the failure domain"),
        left => Outcome::waiting("Deleting", format!("Waiting for {} to go", left.join(", "))),
    })
}

fn none_if_unserved<T>(error: anyhow::Error) -> Result<Vec<T>> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        _ => Err(error),
    }
}
