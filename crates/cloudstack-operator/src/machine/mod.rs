//! Reconciles a CloudStackMachine: its VM is a member of its cluster's entry for as long as it lives.

mod membership;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::membership::Membership;
use crate::access::Access;
use crate::api::CloudStackMachine;
use crate::cloudstack::{Client, Entry, is_uuid};
use crate::cluster::EntryName;
use crate::{capi, outcomes};

pub fn controller(access: Arc<Access>) -> Controller {
    // Each pass reads an entry with all its VMs, so machines resync less often than clusters.
    Controller::new(Machines { access })
        .finalizer("cksMachine.infrastructure.cluster.x-k8s.io")
        .without_conditions()
        .resync_every(Duration::from_secs(300))
}

struct Machines {
    access: Arc<Access>,
}

#[async_trait]
impl Reconciler for Machines {
    type Object = CloudStackMachine;

    async fn reconcile(&self, pass: &mut Pass<CloudStackMachine>) -> Result<Outcome> {
        self.join(pass).await.or_else(outcomes::explain)
    }

    async fn cleanup(&self, pass: &mut Pass<CloudStackMachine>) -> Result<Outcome> {
        let answer = self.leave(pass).await;
        outcomes::conclude_cleanup(pass, answer)
    }

    /// A machine that cannot be a member is never held up.
    fn wants_finalizer(&self, _: &CloudStackMachine) -> bool {
        false
    }
}

impl Machines {
    async fn join(&self, pass: &mut Pass<CloudStackMachine>) -> Result<Outcome> {
        let cluster = capi::unpaused_cluster(pass).await?;
        let Some(infrastructure) = cluster.cloudstack_cluster(pass).await? else {
            let message = format!("The CloudStackCluster of Cluster {} does not exist", cluster.name);
            return Ok(Outcome::waiting("WaitingForCluster", message));
        };
        if !infrastructure.spec.sync_with_acs || infrastructure.metadata.deletion_timestamp.is_some() {
            return Ok(Outcome::ignored());
        }
        let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
        let wanted = Membership::validate(pass.object(), &infrastructure, &domains)?;

        let client = self.access.connect(pass, wanted.domain).await?;
        let name = EntryName::new(&cluster.name, &infrastructure);
        let Some(entry) = client.entry(wanted.entry_id).await?.filter(|entry| name.claims(&entry.name))
        else {
            return Ok(wanted.why_unseen(&domains));
        };
        pass.add_finalizer().await?;
        if !entry.has_member(&wanted.vm_id) {
            add(pass, &client, &entry, &wanted.vm_id).await?;
        }
        Ok(Outcome::ready("Synced", format!("VM {} is a member of entry {}", wanted.vm_id, entry.id)))
    }

    async fn leave(&self, pass: &mut Pass<CloudStackMachine>) -> Result<Outcome> {
        let done = Outcome::ready("Deleted", "The VM is no member of the cluster's entry");
        let cluster = capi::unpaused_cluster(pass).await?;
        let (vm_id, domain_name) =
            (pass.object().spec.instance_id.clone(), pass.object().spec.failure_domain_name.clone());
        // A CloudStackCluster goes only after its entry, which takes the memberships with it.
        let Some(infrastructure) = cluster.cloudstack_cluster(pass).await? else { return Ok(done) };
        let Some(entry_id) = infrastructure.entry_id().filter(|_| is_uuid(&vm_id)) else { return Ok(done) };

        let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
        let Some(domain) = membership::domain_named(&domains, &domain_name).or(domains.first()) else {
            let message = "Clean-up needs credentials; restore spec.failureDomains of the CloudStackCluster";
            return Ok(Outcome::stalled("FailureDomainNotFound", message));
        };
        let client = self.access.connect(pass, &domain.spec).await?;
        let name = EntryName::new(&cluster.name, &infrastructure);
        if let Some(entry) = client.entry(entry_id).await?
            && name.claims(&entry.name)
            && entry.has_member(&vm_id)
        {
            let effect = async { Ok(client.remove_member(&entry, &vm_id).await?) };
            pass.act(format!("remove VM {vm_id} from entry {entry_id}"), effect).await?;
        }
        Ok(done)
    }
}

async fn add(pass: &mut Pass<CloudStackMachine>, client: &Client, entry: &Entry, vm_id: &str) -> Result<()> {
    let control_plane = pass.object().is_control_plane();
    let effect = async {
        if control_plane {
            Ok(client.add_control_node(entry, vm_id).await?)
        } else {
            Ok(client.add_worker(entry, vm_id).await?)
        }
    };
    pass.act(format!("add VM {vm_id} to entry {}", entry.id), effect).await?;
    pass.event("MemberAdded", format!("Added VM {vm_id} to entry {}", entry.id));
    Ok(())
}
