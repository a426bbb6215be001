//! Removes a machine's VM: from the load balancer and from CKS first, so that no request is sent to a VM that is gone.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Outcome, Pass};

use super::ownership::{self, DISK_CLAIM, Found};
use super::{observe, placement, plan};
use crate::access::Credentials;
use crate::api::CloudStackMachine;
use crate::capi::Cluster;
use crate::cks;
use crate::cloudstack::compute::{self, Volume};
use crate::cloudstack::{Client, Error};
use crate::provider::domains;
use crate::provider::operations::{Action, Jobs, State};

/// How long a call to CKS that gets no answer is tried again.
const CKS_PATIENCE: Duration = Duration::from_secs(300);

pub async fn run(
    pass: &mut Pass<CloudStackMachine>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
) -> Result<Outcome> {
    let object = pass.object().clone();
    // This needs no credentials, so a machine whose credentials never worked can go.
    if !plan::may_have_vm(&object) {
        return Ok(Outcome::ready("Deleted", "No VM was deployed"));
    }
    let mut name = object.spec.failure_domain_name.clone();
    // One that was written with an instanceID can be deleted before it is placed.
    if name.is_empty() {
        name = placement::choose(&object, None, &cluster.require_cloudstack_cluster(pass).await?);
    }
    let domain = domains::read(pass, cluster, &name).await?.spec;
    let tenant = credentials.connect(pass, &domain).await?;
    // The Secret's own user may be allowed to expunge where the tenant is not.
    let mut jobs = Jobs::new(credentials.connect_directly(pass, &domain).await?);
    if let Some(outcome) = jobs.await_earlier(pass).await? {
        return Ok(outcome);
    }

    let mut action = None;
    let found = observe::find_vm(&tenant, &object, &domain).await?;
    if let Found::Own(vm) = &found {
        let balancing = observe::balancing(pass, &tenant, cluster, &domain, vm).await?;
        if let Some(action) = plan::balancing(&vm.id, &balancing, true) {
            return Ok(jobs.take(pass, &action).await?.outcome);
        }
        leave_cks(pass, credentials, cluster).await?;
        let volumes = tenant.volumes_of(&vm.id).await?;
        let disk = ownership::own_disk(&object, &volumes);
        if let Some(id) = disk {
            State::edit(pass.object_mut(), |state| state.claims.set(DISK_CLAIM, id))?;
        }
        action = plan::destruction(vm, disk, jobs.client.may_expunge().await?);
    }
    if action.is_none() {
        action = leftover_disk(&tenant, &object).await?;
    }

    let Some(action) = action else { return Ok(plan::destroyed(&found)) };
    pass.checkpoint().await?;
    pass.confirm().await?;
    Ok(jobs.take(pass, &action).await?.outcome)
}

/// A destroyed VM no longer shows in the entry, so lasting trouble with CKS need not keep it running.
async fn leave_cks(
    pass: &mut Pass<CloudStackMachine>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
) -> Result<()> {
    let Err(error) = cks::machine::leave(pass, credentials, cluster).await else { return Ok(()) };
    let may_pass = !error.is::<Outcome>() && !error.downcast_ref().is_some_and(Error::is_final);
    let deleted = pass.object().metadata.deletion_timestamp.as_ref();
    if may_pass && deleted.is_some_and(|deleted| Timestamp::now() < deleted.0 + CKS_PATIENCE) {
        return Err(error);
    }
    pass.warn("CleanupSkipped", format!("The VM could not leave the cluster's entry in CKS: {error:#}"));
    Ok(())
}

/// CloudStack detaches the disk first and deletes it last, so a destroy that fails in between leaves it behind.
async fn leftover_disk(client: &Client, object: &CloudStackMachine) -> Result<Option<Action>, Error> {
    let claims = State::of(object).claims;
    let Some(id) = claims.get(DISK_CLAIM) else { return Ok(None) };
    let disk = client.volume(id).await?.filter(Volume::is_detached);
    Ok(disk.map(|disk| Action::new(format!("delete the disk {}", disk.name), compute::delete_volume(id))))
}
