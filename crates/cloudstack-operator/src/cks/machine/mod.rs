//! Keeps a CloudStackMachine's VM a member of its cluster's entry for as long as it lives.

mod membership;
mod recent;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::membership::{Change, Membership};
pub use self::recent::RecentMembers;
use super::cluster::EntryName;
use crate::access::{Access, Credentials};
use crate::api::{CloudStackCluster, CloudStackMachine};
use crate::capi::Cluster;
use crate::cloudstack::{Client, Entry, is_uuid};
use crate::{capi, outcomes};

pub const FINALIZER: &str = "cksMachine.infrastructure.cluster.x-k8s.io";

pub fn controller(access: Arc<Access>) -> Controller {
    // Each pass reads an entry with all its VMs, so machines resync less often than clusters.
    Controller::new(Machines { access })
        .finalizer(FINALIZER)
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
        let cluster = capi::cluster_of(pass).await?;
        if let Some(paused) = cluster.paused {
            return Ok(paused);
        }
        let infrastructure = cluster.require_cloudstack_cluster(pass).await?;
        let recent = RecentMembers::new(Duration::ZERO);
        let joined = join(pass, &mut self.access.credentials(), &recent, &cluster, &infrastructure).await;
        joined.or_else(outcomes::explain)
    }

    async fn cleanup(&self, pass: &mut Pass<CloudStackMachine>) -> Result<Outcome> {
        let cluster = capi::cluster_of(pass).await?;
        if let Some(paused) = cluster.paused {
            return Ok(paused);
        }
        let answer = leave(pass, &mut self.access.credentials(), &cluster).await;
        outcomes::conclude_cleanup(pass, answer)
    }

    /// A machine that cannot be a member is never held up.
    fn wants_finalizer(&self, _: &CloudStackMachine) -> bool {
        false
    }
}

pub async fn join(
    pass: &mut Pass<CloudStackMachine>,
    credentials: &mut Credentials<'_>,
    recent: &RecentMembers,
    cluster: &Cluster,
    infrastructure: &CloudStackCluster,
) -> Result<Outcome> {
    if !infrastructure.spec.sync_with_acs || infrastructure.metadata.deletion_timestamp.is_some() {
        return Ok(Outcome::ignored());
    }
    let vm_id = pass.object().spec.instance_id.clone();
    let synced =
        |entry_id: &str| Outcome::ready("Synced", format!("VM {vm_id} is a member of entry {entry_id}"));
    if let Some(entry_id) = infrastructure.entry_id().filter(|entry_id| recent.has(entry_id, &vm_id)) {
        return Ok(synced(entry_id));
    }
    let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
    let wanted = Membership::validate(pass.object(), infrastructure, &domains)?;
    let client = credentials.connect(pass, wanted.domain).await?;
    let name = EntryName::new(&cluster.name, infrastructure);
    let entry = find_entry(&client, recent, &wanted).await?;
    let Some(entry) = entry.filter(|entry| name.claims(&entry.name)) else {
        return Ok(wanted.why_unseen(&domains));
    };

    let change = Change::to_join(pass.object(), &entry);

    pass.add_finalizer().await?;
    for change in pass.approve(change) {
        apply(&client, &entry, &change).await?;
        recent.note_member(&entry.id, &vm_id);
        pass.event("MemberAdded", format!("Added VM {} to entry {}", wanted.vm_id, entry.id));
    }
    Ok(synced(&entry.id))
}

pub async fn leave(
    pass: &mut Pass<CloudStackMachine>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
) -> Result<Outcome> {
    let done = Outcome::ready("Deleted", "The VM is no member of the cluster's entry");
    let spec = pass.object().spec.clone();
    // A CloudStackCluster goes only after its entry, which takes the memberships with it.
    let Some(infrastructure) = cluster.cloudstack_cluster(pass).await? else { return Ok(done) };
    let Some(entry_id) = infrastructure.entry_id().filter(|_| is_uuid(&spec.instance_id)) else {
        return Ok(done);
    };
    let domains = cluster.failure_domains(pass, &infrastructure.spec.failure_domains).await?;
    let Some(domain) = membership::domain_named(&domains, &spec.failure_domain_name).or(domains.first())
    else {
        let message = "Clean-up needs credentials; restore spec.failureDomains of the CloudStackCluster";
        return Ok(Outcome::stalled("FailureDomainNotFound", message));
    };
    let client = credentials.connect_to_cks(pass, &domain.spec).await?;
    let name = EntryName::new(&cluster.name, &infrastructure);
    let Some(entry) = client.entry(entry_id).await?.filter(|entry| name.claims(&entry.name)) else {
        return Ok(done);
    };

    let change = Change::to_leave(pass.object(), &entry);

    for change in pass.approve(change) {
        apply(&client, &entry, &change).await?;
    }
    Ok(done)
}

/// An entry comes with all its VMs, so reading it for each new machine would take quadratic time.
async fn find_entry(
    client: &Client,
    recent: &RecentMembers,
    wanted: &Membership<'_>,
) -> Result<Option<Arc<Entry>>> {
    if let Some(entry) = recent.entry(client, wanted.entry_id) {
        return Ok(Some(entry));
    }
    client.require_cks().await.with_context(|| format!("Failure domain {}", wanted.domain.name))?;
    let entry = client.entry(wanted.entry_id).await?.map(Arc::new);
    Ok(entry.inspect(|entry| recent.note_entry(client, entry)))
}

async fn apply(client: &Client, entry: &Entry, change: &Change) -> Result<()> {
    use membership::Verb::{AddControlNode, AddWorker, Remove};
    match change.verb {
        AddControlNode => client.add_control_node(entry, &change.vm_id).await?,
        AddWorker => client.add_worker(entry, &change.vm_id).await?,
        Remove => client.remove_member(entry, &change.vm_id).await?,
    }
    Ok(())
}
