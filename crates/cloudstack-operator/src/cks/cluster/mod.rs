//! Keeps a CloudStackCluster's entry: look for it, then keep it, create it or delete it.

mod act;
mod journal;
mod name;
mod plan;
mod search;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use reconcile_core::operation::Journal;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

pub use self::name::EntryName;
use self::search::{Search, Searched};
use crate::access::{Access, Credentials};
use crate::api::CloudStackCluster;
use crate::capi::{Cluster, FailureDomain};
use crate::{capi, holds, outcomes};

pub const FINALIZER: &str = "ckscluster.infrastructure.cluster.x-k8s.io";

pub fn controller(access: Arc<Access>) -> Controller {
    Controller::new(Clusters { access })
        .finalizer(FINALIZER)
        .without_conditions()
        .resync_every(Duration::from_secs(60))
}

struct Clusters {
    access: Arc<Access>,
}

#[async_trait]
impl Reconciler for Clusters {
    type Object = CloudStackCluster;

    async fn reconcile(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        let wants_entry = pass.object().spec.sync_with_acs;
        if !wants_entry && !holds::has_any(pass.object()) {
            return Ok(Outcome::ignored());
        }
        let cluster = capi::cluster_of(pass).await?;
        if let Some(paused) = cluster.paused.clone() {
            holds::release(pass).await?;
            return Ok(paused);
        }
        let listed = pass.object().spec.failure_domains.clone();
        let domains = cluster.failure_domains(pass, &listed).await?;
        let credentials = &mut self.access.credentials();
        let outcome = match wants_entry {
            true => sync(pass, credentials, &cluster, &domains).await.or_else(outcomes::explain),
            false => Ok(Outcome::ignored()),
        };
        if pass.object().has_finalizer(FINALIZER) || pass.object().entry_id().is_some() {
            let recheck = holds::keep(pass, credentials, &cluster, &domains).await?;
            return Ok(recheck.into_iter().fold(outcome?, Outcome::recheck_after));
        }
        outcome
    }

    async fn cleanup(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        if !holds::is_cleaned_up(pass.object()) {
            let cluster = capi::cluster_of(pass).await?;
            if let Some(paused) = cluster.paused {
                return Ok(paused);
            }
            let listed = pass.object().spec.failure_domains.clone();
            let domains = cluster.failure_domains(pass, &listed).await?;
            let answer = unsync(pass, &mut self.access.credentials(), &cluster, &domains).await;
            let outcome = outcomes::conclude_cleanup(pass, answer)?;
            if !outcome.is_ready() {
                return Ok(outcome);
            }
        }
        holds::release_after_cleanup(pass).await?;
        Ok(Outcome::ready("Deleted", "Nothing is left to do in CKS for this cluster"))
    }

    async fn abandon(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        holds::release(pass).await?;
        Ok(Outcome::ready("Abandoned", "The cluster's entry stays in CKS"))
    }

    /// A cluster that can have no entry is never held up.
    fn wants_finalizer(&self, _: &CloudStackCluster) -> bool {
        false
    }
}

/// Whether an entry was ever asked for. The intent is stored before each create.
pub fn may_have_entry(object: &CloudStackCluster) -> bool {
    let is_in_doubt = journal::create_expiry(object).is_some();
    is_in_doubt || object.entry_id().is_some() || object.has_finalizer(FINALIZER)
}

pub async fn sync(
    pass: &mut Pass<CloudStackCluster>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
    domains: &[FailureDomain],
) -> Result<Outcome> {
    let unanswered = journal::unanswered_create(pass.object(), SystemTime::now());
    if pass.object().entry_id().is_some() || unanswered.is_some() {
        // A stale write by CAPC can drop it, and it must come back even while CloudStack is down.
        pass.add_finalizer().await?;
    }
    let name = EntryName::new(&cluster.name, pass.object());
    let desired = name::desired_entry(&name, pass.object(), domains)?;
    let (found, home) = match (Search { name: &name, domains }).run(pass, credentials).await? {
        Searched::InDoubt(waiting) => return Ok(waiting),
        Searched::Found(found) if found.is_empty() => {
            (found, credentials.connect_to_cks(pass, &domains[0].spec).await?)
        }
        Searched::Found(found) => {
            let client = found[0].client.clone();
            (found, client)
        }
    };

    let entries: Vec<_> = found.iter().map(|found| &found.entry).collect();
    let plan = plan::sync(pass.object(), desired, &entries);

    pass.add_finalizer().await?;
    if let Some((reason, message)) = plan.warning {
        pass.warn(reason, message);
    }
    for action in &plan.actions {
        if let Some(underway) = act::take(pass, action, &home, &found).await? {
            return Ok(underway);
        }
    }

    let Some(kept) = found.first() else {
        return Ok(Outcome::waiting("Creating", "The cluster has no entry"));
    };
    let synced = Outcome::ready("Synced", format!("The cluster is listed in CKS as {}", kept.entry.id));
    Ok(act::finish_creating(pass, kept).await?.unwrap_or(synced))
}

pub async fn unsync(
    pass: &mut Pass<CloudStackCluster>,
    credentials: &mut Credentials<'_>,
    cluster: &Cluster,
    domains: &[FailureDomain],
) -> Result<Outcome> {
    // Looking as the wrong account would find nothing, and prove nothing.
    let hides_identity = |path: &String| path.starts_with("spec.failureDomains") && !path.contains(".zone");
    if domains.is_empty() || pass.unreadable_fields().iter().any(hides_identity) {
        let message = "Clean-up needs the credentials that spec.failureDomains names; restore it";
        return Ok(Outcome::stalled("InvalidSpec", message));
    }

    let name = EntryName::new(&cluster.name, pass.object());
    let found = match (Search { name: &name, domains }).run(pass, credentials).await? {
        Searched::InDoubt(waiting) => return Ok(waiting),
        Searched::Found(found) => found,
    };
    if let Some(first) = found.first() {
        return act::delete(pass, first).await;
    }
    // The status is CAPC's, so a dry run leaves it alone.
    if pass.object().entry_id().is_some() && pass.approve_one("forget the entry's ID") {
        pass.object_mut().record_entry(None);
    }
    journal::store(pass.object_mut(), Journal::default())?;
    Ok(Outcome::ready("Deleted", "CKS has no entry for this cluster"))
}
