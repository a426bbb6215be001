//! Finds a cluster's entries.
//!
//! An entry is created through the first failure domain. But that list can be reordered, and CAPC uses
//! whichever it sees first, so an entry is absent only when no failure domain can see it.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use reconcile_core::{Outcome, Pass};

use super::journal::{self, Jobs};
use super::name::EntryName;
use crate::access::Credentials;
use crate::api::CloudStackCluster;
use crate::capi::FailureDomain;
use crate::cloudstack::{Client, Entry};
use crate::outcomes::is_cks_unavailable;

/// An entry, and a client that can see it.
pub struct Found {
    pub entry: Entry,
    pub client: Arc<Client>,
}

pub enum Searched {
    /// The recorded entry, and then the others that have the cluster's name, oldest first. If there is none, no create
    /// is on its way either.
    Found(Vec<Found>),
    /// There is none, but a create that got no reply may still make one.
    InDoubt(Outcome),
}

pub struct Search<'a> {
    pub name: &'a EntryName,
    pub domains: &'a [FailureDomain],
}

impl Search<'_> {
    pub async fn run(
        &self,
        pass: &mut Pass<CloudStackCluster>,
        credentials: &mut Credentials<'_>,
    ) -> Result<Searched> {
        let found = self.look(pass, credentials).await?;
        let is_in_doubt =
            found.is_empty() && journal::unanswered_create(pass.object(), SystemTime::now()).is_some();
        let Some(home) = self.domains.first().filter(|_| is_in_doubt) else {
            return Ok(Searched::Found(found));
        };
        let mut jobs = Jobs::creating(credentials.connect_to_cks(pass, &home.spec).await?);
        if let Some(waiting) = pass.await_unanswered(&mut jobs).await? {
            return Ok(Searched::InDoubt(waiting));
        }
        // Only a look that begins after the expiry proves anything.
        self.look(pass, credentials).await.map(Searched::Found)
    }

    async fn look(
        &self,
        pass: &mut Pass<CloudStackCluster>,
        credentials: &mut Credentials<'_>,
    ) -> Result<Vec<Found>> {
        let recorded = pass.object().entry_id().unwrap_or_default().to_owned();
        let mut clients = Vec::new();
        let mut first_is_off = None;
        for (index, domain) in self.distinct_domains().enumerate() {
            let client = match credentials.connect_to_cks(pass, &domain.spec).await {
                // A cloud without CKS must not hide the entry that another one has.
                Err(error) if is_cks_unavailable(&error) => {
                    first_is_off = first_is_off.or((index == 0).then_some(error));
                    continue;
                }
                client => client?,
            };
            if let Some(entry) = client.entry(&recorded).await?.filter(|entry| self.name.claims(&entry.name))
            {
                let mut found = self.by_name(std::slice::from_ref(&client)).await?;
                found.retain(|other| other.entry.id != entry.id);
                found.insert(0, Found { entry, client });
                return Ok(found);
            }
            clients.push(client);
        }
        let found = self.by_name(&clients).await?;
        first_is_off.filter(|_| found.is_empty()).map_or(Ok(found), Err)
    }

    async fn by_name(&self, clients: &[Arc<Client>]) -> Result<Vec<Found>> {
        let Some(name) = self.name.full() else { return Ok(Vec::new()) };
        let mut found = Vec::<Found>::new();
        for client in clients {
            for entry in client.entries_named(&name).await? {
                if found.iter().all(|other| other.entry.id != entry.id) {
                    found.push(Found { entry, client: client.clone() });
                }
            }
        }
        found.sort_by(|a, b| a.entry.created.cmp(&b.entry.created));
        Ok(found)
    }

    fn distinct_domains(&self) -> std::vec::IntoIter<&FailureDomain> {
        let mut distinct = Vec::<&FailureDomain>::new();
        for domain in self.domains {
            if !distinct.iter().any(|earlier| earlier.spec.shares_identity_with(&domain.spec)) {
                distinct.push(domain);
            }
        }
        distinct.into_iter()
    }
}
