//! Reconciles a CloudStackAffinityGroup.

use std::sync::Arc;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use super::claims::Claims;
use super::context::{self, Gate, Provider};
use super::operations::{Action, Jobs, State};
use crate::api::{AffinityGroupSpec, CloudStackAffinityGroup, CloudStackMachine};
use crate::capi::{CLUSTER_LABEL, Cluster};
use crate::cloudstack::Reference;
use crate::cloudstack::compute::{self, AffinityGroup};

type GroupPass = Pass<CloudStackAffinityGroup>;

const CLAIM: &str = "group";

pub fn controller(provider: Arc<Provider>) -> Controller {
    context::controller(Groups(provider))
        .finalizer("affinitygroup.infrastructure.cluster.x-k8s.io")
        .wake_on("CloudStackFailureDomain", &["/spec"])
}

struct Groups(Arc<Provider>);

#[async_trait]
impl Reconciler for Groups {
    type Object = CloudStackAffinityGroup;

    async fn reconcile(&self, pass: &mut GroupPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        pass.add_finalizer().await?;
        // The garbage collector drops the reference to a MachineSet that is gone, but the failure domain's remains.
        let is_unowned =
            matches!(pass.object().owner_references(), [only] if only.kind == "CloudStackFailureDomain");
        if is_unowned && users(pass, &cluster).await? == 0 {
            let object = pass.object().clone();
            pass.delete(&object).await?;
            return Ok(Outcome::waiting("Deleting", "No machine can use the group any more"));
        }
        self.create(pass, &cluster).await.or_else(context::explain)
    }

    async fn cleanup(&self, pass: &mut GroupPass) -> Result<Outcome> {
        let cluster = match self.0.gate(pass).await? {
            Gate::Open(cluster) => cluster,
            Gate::Paused(outcome) | Gate::CapcRunning(outcome) => return Ok(outcome),
        };
        if pass.object().spec.id.is_empty() && State::of(pass.object()).claims.is_empty() {
            return Ok(Outcome::ready("Deleted", "Nothing was made"));
        }
        if users(pass, &cluster).await? == 0 {
            return self.delete(pass, &cluster).await.or_else(context::explain);
        }
        let infrastructure = cluster.cloudstack_cluster(pass).await?;
        if cluster.is_being_deleted
            || infrastructure.is_none_or(|it| it.metadata.deletion_timestamp.is_some())
        {
            return Ok(Outcome::waiting(
                "WaitingForMachines",
                "The cluster's machines are still in the group",
            ));
        }
        Ok(context::still_needed(pass.object()))
    }

    fn wants_finalizer(&self, _: &CloudStackAffinityGroup) -> bool {
        false
    }
}

impl Groups {
    async fn create(&self, pass: &mut GroupPass, cluster: &Cluster) -> Result<Outcome> {
        let mut jobs = self.connect(pass, cluster).await?;
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let spec = pass.object().spec.clone();
        let Some(group) = observe(pass, &jobs).await? else {
            let change = compute::create_affinity_group(&spec.name, &spec.kind);
            let action =
                Action::new(format!("create the affinity group {}", spec.name), change).claiming(CLAIM);
            return Ok(jobs.take(pass, &action).await?.outcome);
        };
        pass.settle(&mut jobs)?;
        pass.object_mut().spec.id = group.named.id;
        pass.object_mut().status.get_or_insert_default().ready = true;
        Ok(Outcome::ready("Provisioned", "The affinity group exists"))
    }

    async fn delete(&self, pass: &mut GroupPass, cluster: &Cluster) -> Result<Outcome> {
        let mut jobs = self.connect(pass, cluster).await?;
        if let Some(outcome) = jobs.await_earlier(pass).await? {
            return Ok(outcome);
        }
        let group = observe(pass, &jobs).await?;
        match group.and_then(|group| removal(&pass.object().spec, &group, &State::of(pass.object()).claims)) {
            Some(action) => Ok(jobs.take(pass, &action).await?.outcome),
            None => Ok(Outcome::ready("Deleted", "No group of the provider's is left")),
        }
    }

    async fn connect(&self, pass: &mut GroupPass, cluster: &Cluster) -> Result<Jobs> {
        let name = pass.object().spec.failure_domain_name.clone();
        let domain = context::failure_domain(pass, cluster, &name).await?;
        self.0.access.connect(pass, &domain).await.map(Jobs)
    }
}

/// A name is unique within an account, and outlasts a group that is deleted by hand.
async fn observe(pass: &mut GroupPass, jobs: &Jobs) -> Result<Option<AffinityGroup>> {
    let spec = &pass.object().spec;
    let id = if spec.name.is_empty() { spec.id.as_str() } else { "" };
    let group = jobs.0.affinity_group(Reference { id, name: &spec.name, field: "spec" }).await?;
    let existing: Vec<_> = group.iter().map(|group| (CLAIM.to_owned(), group.named.id.as_str())).collect();
    State::edit(pass.object_mut(), |state| state.claims.update(&existing))?;
    Ok(group)
}

async fn users(pass: &mut GroupPass, cluster: &Cluster) -> Result<usize> {
    let name = pass.object().name_any();
    let machines: Vec<CloudStackMachine> = pass.list(CLUSTER_LABEL, &cluster.name).await?;
    Ok(machines.iter().filter(|machine| machine.affinity_group() == Some(&name)).count())
}

/// A group that CAPC made is known by its name, which holds the Cluster's UID.
fn removal(spec: &AffinityGroupSpec, group: &AffinityGroup, claims: &Claims) -> Option<Action> {
    let has_generated_name = ["-ProAffinity-", "-AntiAffinity-"].iter().any(|part| spec.name.contains(part));
    let is_own = claims.owns(&group.named.id) || (has_generated_name && spec.id == group.named.id);
    let change = compute::delete_affinity_group(&group.named.id);
    is_own.then(|| Action::new(format!("delete the affinity group {}", spec.name), change))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_group_that_a_provider_made_is_deleted() {
        let group = from_value(json!({"id": "1"})).unwrap();
        for (name, id, claimed, deleted) in [
            ("databases", "1", "", false),
            ("databases", "1", "1", true),
            ("c-uid-AntiAffinity-KubeadmControlPlane-a", "1", "", true),
            ("c-uid-AntiAffinity-KubeadmControlPlane-a", "2", "", false),
        ] {
            let mut claims = Claims::default();
            claims.set(CLAIM, claimed);
            let spec = from_value(json!({"name": name, "id": id})).unwrap();
            assert_eq!(removal(&spec, &group, &claims).is_some(), deleted, "{name} {id}");
        }
    }
}
