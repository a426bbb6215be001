//! Looks for a machine's VM, and at its place in the load balancer.

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::Pass;

use super::plan::{self, Found};
use crate::api::{CloudStackIsolatedNetwork, CloudStackMachine, FailureDomainSpec};
use crate::capi::{CLUSTER_LABEL, Cluster};
use crate::cloudstack::compute::Vm;
use crate::cloudstack::{Client, Error};

/// Asks CloudStack itself. The recorded ID may be that of an earlier deploy, which failed and left nothing.
pub async fn find_vm(
    client: &Client,
    object: &CloudStackMachine,
    domain: &FailureDomainSpec,
) -> Result<Found, Error> {
    if !object.spec.instance_id.is_empty() {
        let found = plan::identify_by_id(object, client.vm(&object.spec.instance_id).await?);
        if found != Found::Nothing {
            return Ok(found);
        }
    }
    Ok(plan::identify_by_name(object, client.vms_named(&object.name_any(), &domain.zone.id).await?))
}

/// The IDs of the cluster's load balancer rules that can reach the VM, and of all rules that lead to it.
pub async fn balancer_rules(
    pass: &mut Pass<CloudStackMachine>,
    client: &Client,
    cluster: &Cluster,
    domain: &FailureDomainSpec,
    vm: &Vm,
) -> Result<(Vec<String>, Vec<String>)> {
    let networks: Vec<CloudStackIsolatedNetwork> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    let own = networks
        .iter()
        .filter(|it| it.spec.failure_domain_name == domain.name || it.spec.id == domain.zone.network.id);
    let rule_ids: Vec<_> = own.flat_map(CloudStackIsolatedNetwork::rule_ids).cloned().collect();
    let joined = if rule_ids.is_empty() { Vec::new() } else { client.balancer_rules_to(&vm.id).await? };
    Ok((rule_ids, joined))
}
