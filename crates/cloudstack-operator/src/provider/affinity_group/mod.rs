//! Reconciles a CloudStackAffinityGroup.

mod plan;

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, async_trait};

use self::plan::{CLAIM, Removal};
use super::capc::Capc;
use super::domains;
use super::driver::{self, Driver};
use super::operations::{Jobs, State};
use crate::access::Access;
use crate::api::{CloudStackAffinityGroup, CloudStackMachine};
use crate::capi::{CLUSTER_LABEL, Cluster};
use crate::cloudstack::compute::AffinityGroup;
use crate::cloudstack::{Client, Reference};

type GroupPass = Pass<CloudStackAffinityGroup>;

pub fn controller(capc: &Arc<Capc>, access: Arc<Access>) -> Controller {
    driver::controller(capc, Groups { access })
        .finalizer("affinitygroup.infrastructure.cluster.x-k8s.io")
        .wake_on("CloudStackFailureDomain", &["/spec"])
}

struct Groups {
    access: Arc<Access>,
}

#[async_trait]
impl Driver for Groups {
    type Object = CloudStackAffinityGroup;

    async fn reconcile(&self, pass: &mut GroupPass, cluster: &Cluster) -> Result<Outcome> {
        pass.add_finalizer().await?;
        let spec = pass.object().spec.clone();
        let domain = domains::read(pass, cluster, &spec.failure_domain_name).await?;
        let mut jobs = Jobs::new(self.access.credentials().connect(pass, &domain.spec).await?);
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let group = observe(pass, &jobs.client).await?;

        // The VMs are asked about first: a restore brings this object back before its machines.
        if plan::has_lost_its_users(pass.object(), &domain)
            && !has_vms(&jobs.client, group.as_ref()).await?
            && count_machines(pass, cluster).await? == 0
        {
            let object = pass.object().clone();
            pass.delete(&object).await?;
            return Ok(Outcome::waiting("Deleting", "No machine can use the group any more"));
        }
        if let Some(owner) = plan::missing_owner(pass.object(), &domain) {
            pass.object_mut().owner_references_mut().insert(0, owner);
        }
        let Some(group) = group else { return Ok(jobs.take(pass, &plan::creation(&spec)).await?.outcome) };

        pass.settle(&mut jobs)?;
        pass.object_mut().spec.id = group.named.id;
        pass.object_mut().status.get_or_insert_default().ready = true;
        Ok(Outcome::ready("Provisioned", "The affinity group exists"))
    }

    async fn cleanup(&self, pass: &mut GroupPass, cluster: &Cluster) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        if spec.id.is_empty() && State::of(pass.object()).claims.is_empty() {
            return Ok(Outcome::ready("Deleted", "Nothing was made"));
        }
        let domain = domains::read(pass, cluster, &spec.failure_domain_name).await?;
        let mut jobs = Jobs::new(self.access.credentials().connect(pass, &domain.spec).await?);
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let machines = count_machines(pass, cluster).await?;
        let group = observe(pass, &jobs.client).await?;
        let has_vms = has_vms(&jobs.client, group.as_ref()).await?;

        match plan::removal(pass.object(), group.as_ref(), machines, has_vms) {
            Removal::Take(action) => Ok(jobs.take(pass, &action).await?.outcome),
            Removal::Report(outcome) => Ok(outcome),
            Removal::Leave(message) => {
                pass.warn("LeftInPlace", &message);
                Ok(Outcome::ready("Deleted", message))
            }
        }
    }
}

/// A name is unique within an account, and outlasts a group that is deleted by hand.
async fn observe(pass: &mut GroupPass, client: &Client) -> Result<Option<AffinityGroup>> {
    let spec = &pass.object().spec;
    let id = if spec.name.is_empty() { spec.id.as_str() } else { "" };
    let group = client.affinity_group(Reference { id, name: &spec.name, field: "spec" }).await?;
    let existing: Vec<_> = group.iter().map(|group| (CLAIM.to_owned(), group.named.id.as_str())).collect();
    State::edit(pass.object_mut(), |state| state.claims.update(&existing))?;
    Ok(group)
}

/// A destroyed VM stays a member until it is expunged, and does not count.
async fn has_vms(client: &Client, group: Option<&AffinityGroup>) -> Result<bool> {
    let Some(group) = group else { return Ok(false) };
    for id in &group.members {
        if client.vm(id).await?.is_some_and(|vm| !vm.is_destroyed()) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn count_machines(pass: &mut GroupPass, cluster: &Cluster) -> Result<usize> {
    let name = pass.object().name_any();
    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    Ok(machines.iter().filter(|machine| machine.affinity_group() == Some(&name)).count())
}
