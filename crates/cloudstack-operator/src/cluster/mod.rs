//! Reconciles a CloudStackCluster: look for its entry, then keep it, create it or delete it.

mod entry;
mod journal;
mod name;
mod search;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

pub use self::name::EntryName;
use self::search::Search;
use crate::access::Access;
use crate::api::CloudStackCluster;
use crate::{capi, outcomes};

pub fn controller(access: Arc<Access>) -> Controller {
    Controller::new(Clusters { access })
        .finalizer("ckscluster.infrastructure.cluster.x-k8s.io")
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
        if !pass.object().spec.sync_with_acs {
            return Ok(Outcome::ignored());
        }
        self.sync(pass).await.or_else(outcomes::explain)
    }

    async fn cleanup(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        let answer = self.unsync(pass).await;
        outcomes::conclude_cleanup(pass, answer)
    }

    /// A cluster that can have no entry is never held up.
    fn wants_finalizer(&self, _: &CloudStackCluster) -> bool {
        false
    }
}

impl Clusters {
    async fn sync(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        let cluster = capi::unpaused_cluster(pass).await?;
        let unanswered = journal::unanswered_create(pass.object(), SystemTime::now());
        if pass.object().entry_id().is_some() || unanswered.is_some() {
            // A stale write by CAPC can drop it, and it must come back even while CloudStack is down.
            pass.add_finalizer().await?;
        }
        let listed = pass.object().spec.failure_domains.clone();
        let domains = cluster.failure_domains(pass, &listed).await?;
        let name = EntryName::new(&cluster.name, pass.object());
        let desired = name::desired_entry(&name, pass.object(), &domains)?;

        let found = Search { access: &self.access, name: &name, domains: &domains }.run(pass).await?;
        pass.add_finalizer().await?;
        if let [kept, duplicates @ ..] = &found[..] {
            return entry::keep(pass, kept, duplicates).await;
        }
        let client = self.access.connect(pass, &domains[0].spec).await?;
        entry::create(pass, &client, &desired).await
    }

    async fn unsync(&self, pass: &mut Pass<CloudStackCluster>) -> Result<Outcome> {
        let cluster = capi::unpaused_cluster(pass).await?;
        let listed = pass.object().spec.failure_domains.clone();
        let domains = cluster.failure_domains(pass, &listed).await?;
        // Looking as the wrong account would find nothing, and prove nothing.
        let hides_identity =
            |path: &String| path.starts_with("spec.failureDomains") && !path.contains(".zone");
        if domains.is_empty() || pass.unreadable_fields().iter().any(hides_identity) {
            let message = "Clean-up needs the credentials that spec.failureDomains names; restore it";
            return Ok(Outcome::stalled("InvalidSpec", message));
        }

        let name = EntryName::new(&cluster.name, pass.object());
        let found = Search { access: &self.access, name: &name, domains: &domains }.run(pass).await?;
        if let Some(first) = found.first() {
            return entry::delete(pass, first).await;
        }
        Ok(entry::forget(pass))
    }
}
