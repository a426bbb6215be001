//! Looks for a machine's VM, and at its place in the load balancer.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::Pass;

use super::inventory::Inventory;
use super::ownership::{self, Found};
use super::status;
use crate::api::{
    CloudStackCluster, CloudStackFailureDomain, CloudStackIsolatedNetwork, CloudStackMachine,
    FailureDomainSpec,
};
use crate::capi::{CLUSTER_LABEL, Cluster, Machine};
use crate::cloudstack::compute::Vm;
use crate::cloudstack::{Client, Error};

/// The objects that a live machine refers to.
pub struct Related<'a> {
    pub cluster: &'a Cluster,
    pub machine: Machine,
    pub infrastructure: CloudStackCluster,
    pub domain: CloudStackFailureDomain,
}

pub struct Observed {
    pub found: Found,
    pub balancing: Balancing,
}

/// Load balancer rules, by ID.
#[derive(Default)]
pub struct Balancing {
    /// The cluster's rules that can reach the VM.
    pub rules: Vec<String>,
    /// All rules that lead to it.
    pub joined: Vec<String>,
}

pub async fn look(
    pass: &mut Pass<CloudStackMachine>,
    client: &Arc<Client>,
    inventory: &Inventory,
    related: &Related<'_>,
) -> Result<Observed> {
    let object = pass.object();
    let id = &object.spec.instance_id;
    let found = match status::was_provisioned(object) && !id.is_empty() {
        true => ownership::identify_by_id(object, inventory.vm(client, id).await?),
        false => find_vm(client, object, &related.domain.spec).await?,
    };
    let balancing = match &found {
        Found::Own(vm) if vm.is_running() => {
            balancing(pass, client, related.cluster, &related.domain.spec, vm).await?
        }
        _ => Balancing::default(),
    };
    Ok(Observed { found, balancing })
}

/// Asks CloudStack itself. The recorded ID may be that of an earlier deploy, which failed and left nothing.
pub async fn find_vm(
    client: &Client,
    object: &CloudStackMachine,
    domain: &FailureDomainSpec,
) -> Result<Found, Error> {
    if !object.spec.instance_id.is_empty() {
        let found = ownership::identify_by_id(object, client.vm(&object.spec.instance_id).await?);
        if found != Found::Nothing {
            return Ok(found);
        }
    }
    Ok(ownership::identify_by_name(object, client.vms_named(&object.name_any(), &domain.zone.id).await?))
}

pub async fn balancing(
    pass: &mut Pass<CloudStackMachine>,
    client: &Client,
    cluster: &Cluster,
    domain: &FailureDomainSpec,
    vm: &Vm,
) -> Result<Balancing> {
    if !pass.object().is_control_plane() || vm.is_destroyed() {
        return Ok(Balancing::default());
    }
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let own = networks
        .iter()
        .filter(|it| it.spec.failure_domain_name == domain.name || it.spec.id == domain.zone.network.id);
    let rules: Vec<_> = own.flat_map(CloudStackIsolatedNetwork::rule_ids).cloned().collect();
    let joined = if rules.is_empty() { Vec::new() } else { client.balancer_rules_to(&vm.id).await? };
    Ok(Balancing { rules, joined })
}
