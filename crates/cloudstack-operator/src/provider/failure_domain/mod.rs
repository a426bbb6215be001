//! Reconciles a CloudStackFailureDomain: finds its zone and network, and drains it when it is removed.

mod cleanup;
mod drain;
mod network;
mod placement;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, NotInstalled, Outcome, Pass, Readiness, async_trait};

use self::cleanup::Next;
use self::network::Choice;
pub use self::network::object_name;
use super::capc::Capc;
use super::domains;
use super::driver::{self, Driver};
use crate::access::Access;
use crate::api::{
    CloudStackAffinityGroup, CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork,
    CloudStackMachine, FailureDomainSpec,
};
use crate::capi::{self, CLUSTER_LABEL, Cluster};

type DomainPass = Pass<CloudStackFailureDomain>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>) -> Controller {
    driver::controller(capc, Domains { access })
        .finalizer("cloudstackfailuredomain.infrastructure.cluster.x-k8s.io")
        .wake_on("CloudStackCluster", &["/spec/failureDomains"])
        .wake_on("CloudStackFailureDomain", &["/spec"])
}

struct Domains {
    access: Arc<Access>,
}

#[async_trait]
impl Driver for Domains {
    type Object = CloudStackFailureDomain;

    async fn reconcile(&self, pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
        pass.add_finalizer().await?;
        let spec = pass.object().spec.clone();
        let client = self.access.credentials().connect(pass, &spec).await?;
        let found = placement::look(&client, &spec.zone).await?;
        let is_isolated = found.is_isolated();
        found.record_in(&mut pass.object_mut().spec.zone);
        let outcome = match is_isolated {
            true => isolated_network(pass, cluster).await?,
            false => resolved(&pass.object().spec),
        };
        if outcome.is_ready() {
            pass.object_mut().status.get_or_insert_default().ready = true;
        }
        Ok(outcome)
    }

    async fn cleanup(&self, pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
        let observed = cleanup::Observed {
            infrastructure: cluster.cloudstack_cluster(pass).await?.filter(|it| !capi::is_deleting(it)),
            cluster_is_being_deleted: cluster.is_being_deleted,
            is_namespace_deleted: domains::is_namespace_deleted(pass).await?,
            machines: pass.list(CLUSTER_LABEL, &cluster.name).await?,
        };
        match cleanup::next(pass.object(), &observed, Timestamp::now()) {
            Next::Report(outcome) => Ok(outcome),
            Next::Drain(machine, infrastructure) => drain(pass, cluster, infrastructure, machine).await,
            Next::DeleteChildren => delete_children(pass, cluster).await,
        }
    }

    /// The garbage collector would delete its children next, and their clean-up would destroy the network.
    async fn abandon(&self, pass: &mut DomainPass) -> Result<Outcome> {
        let cluster = capi::cluster_name(pass.object()).unwrap_or_default();
        // Their CRDs may be gone too, and they with them.
        let networks = pass.list::<CloudStackIsolatedNetwork>(CLUSTER_LABEL, &cluster).await;
        for network in networks.or_else(none_if_not_installed)? {
            pass.remove_owner(&network).await?;
        }
        let groups = pass.list::<CloudStackAffinityGroup>(CLUSTER_LABEL, &cluster).await;
        for group in groups.or_else(none_if_not_installed)? {
            pass.remove_owner(&group).await?;
        }
        Ok(Outcome::ready("Abandoned", "What was made in CloudStack stays"))
    }
}

fn resolved(spec: &FailureDomainSpec) -> Outcome {
    Outcome::ready("Resolved", format!("Machines use the network {}", spec.zone.network.name))
}

async fn isolated_network(pass: &mut DomainPass, cluster: &Cluster) -> Result<Outcome> {
    let spec = pass.object().spec.clone();
    let existing: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    if let Some(own) = existing.iter().find(|network| pass.controls(*network) && !capi::is_deleting(*network))
    {
        return Ok(outcome_with(&spec, own));
    }
    let infrastructure = cluster.require_cloudstack_cluster(pass).await?;
    let domains = cluster.failure_domains(pass, &[]).await?;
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
    Ok(outcome_with(&spec, &network))
}

fn outcome_with(spec: &FailureDomainSpec, network: &CloudStackIsolatedNetwork) -> Outcome {
    let title = format!("CloudStackIsolatedNetwork {}", network.name_any());
    match network.status.as_ref().map(|status| status.reported.readiness(network.metadata.generation)) {
        Some(Readiness::Ready { .. }) if !spec.zone.network.id.is_empty() => resolved(spec),
        Some(Readiness::NotReady { message, stalled: true, .. }) => {
            Outcome::stalled("NetworkStalled", format!("{title}: {message}"))
        }
        // Repeating each step would cost two more writes of status and a pass over the cluster.
        Some(Readiness::NotReady { reason, .. }) if reason == "Working" => {
            Outcome::waiting("WaitingForNetwork", format!("{title} is being set up"))
        }
        Some(Readiness::NotReady { message, .. }) => {
            Outcome::waiting("WaitingForNetwork", format!("{title}: {message}"))
        }
        _ => Outcome::waiting("WaitingForNetwork", format!("{title} is not ready"))
            .recheck_after(Duration::from_secs(5)),
    }
}

async fn drain(
    pass: &mut DomainPass,
    cluster: &Cluster,
    infrastructure: &CloudStackCluster,
    next: &CloudStackMachine,
) -> Result<Outcome> {
    let name = next.name_any();
    // Changes of the Cluster's status wake nothing here.
    let waiting = |message| Outcome::waiting("Draining", message).recheck_after(Duration::from_secs(5));
    let Some(machine) = capi::machine_of(pass, next).await? else {
        return Ok(waiting(format!("CloudStackMachine {name} has no Machine; delete it yourself")));
    };
    if !machine.is_being_deleted() {
        let owner = machine.controller(pass).await?;
        let networks = pass.list(CLUSTER_LABEL, &cluster.name).await?;
        let domains = cluster.failure_domains(pass, &[]).await?;
        let spec = &pass.object().spec;
        let situation = drain::Situation {
            strands_endpoint: drain::strands_endpoint(
                &spec.zone.network.id,
                infrastructure,
                &domains,
                &networks,
            ),
            domain: &spec.name,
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

fn none_if_not_installed<T>(error: anyhow::Error) -> Result<Vec<T>> {
    if error.is::<NotInstalled>() { Ok(Vec::new()) } else { Err(error) }
}
