//! Removes a machine's VM: from the load balancer and from CKS first, so that no request is sent to a VM that is gone.

use anyhow::Result;
use reconcile_core::{Outcome, Pass};

use super::plan::{self, Found};
use super::{deploy, observe};
use crate::api::CloudStackMachine;
use crate::capi::Cluster;
use crate::cks;
use crate::provider::context::{self, Provider};
use crate::provider::operations::{Jobs, State};

pub async fn run(
    pass: &mut Pass<CloudStackMachine>,
    provider: &Provider,
    cluster: &Cluster,
) -> Result<Outcome> {
    let object = pass.object().clone();
    provider.inventory.forget(&object.spec.instance_id);
    // This needs no credentials, so a machine whose credentials never worked can go.
    if object.spec.instance_id.is_empty() && !State::of(&object).claims.has(deploy::CLAIM) {
        return Ok(Outcome::ready("Deleted", "No VM was deployed"));
    }
    let domain = context::failure_domain(pass, cluster, &object.spec.failure_domain_name).await?;
    let tenant = provider.access.connect(pass, &domain).await?;
    // The Secret's own user may be allowed to expunge where the tenant is not.
    let mut jobs = Jobs(provider.access.connect_directly(pass, &domain).await?);
    if let Some(outcome) = jobs.await_earlier(pass).await? {
        return Ok(outcome);
    }
    let vm = match observe::find_vm(&tenant, &object, &domain).await? {
        Found::Own(vm) => vm,
        Found::Stranger(vm) => {
            return Ok(Outcome::ready(
                "Deleted",
                format!("The VM {} is not this machine's, and stays", vm.id),
            ));
        }
        Found::Nothing => return Ok(Outcome::ready("Deleted", "The VM is gone")),
    };

    if object.is_control_plane() && !vm.is_destroyed() {
        let (rule_ids, joined) = observe::balancer_rules(pass, &tenant, cluster, &domain, &vm).await?;
        if let Some(action) = plan::balancing(&vm.id, &rule_ids, &joined, true) {
            return Ok(jobs.take(pass, &action).await?.outcome);
        }
    }
    // A destroyed VM no longer shows in the entry, so trouble with CKS need not keep it running.
    if let Err(error) = cks::machine::leave(pass, &provider.access, cluster).await {
        pass.warn("CleanupSkipped", format!("The VM could not leave the cluster's entry in CKS: {error:#}"));
    }
    let volumes = tenant.volumes_of(&vm.id).await?;
    match plan::destruction(&object, &vm, &volumes, jobs.0.may_expunge().await?) {
        Some(action) => {
            pass.confirm().await?;
            Ok(jobs.take(pass, &action).await?.outcome)
        }
        None => Ok(Outcome::ready("Deleted", "The VM is destroyed, and CloudStack will expunge it")),
    }
}
