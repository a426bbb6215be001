//! Carries out a plan for a cluster's entries.

use std::sync::Arc;

use anyhow::{Context, Result};
use reconcile_core::operation::{Followed, Step};
use reconcile_core::{Outcome, Pass};

use super::journal::Jobs;
use super::plan::Action;
use super::search::Found;
use crate::api::CloudStackCluster;
use crate::cloudstack::{Client, NewEntry};

/// Returns the outcome if the action goes on after this pass. `home` is the client that creates entries.
pub async fn take(
    pass: &mut Pass<CloudStackCluster>,
    action: &Action,
    home: &Arc<Client>,
    found: &[Found],
) -> Result<Option<Outcome>> {
    match action {
        // Even status is left alone by a dry run here, since CAPC would act on it.
        Action::Adopt(id) => {
            if pass.approve_one(action) {
                pass.object_mut().record_entry(Some(id));
                pass.event("EntryAdopted", format!("Adopted entry {id}"));
            }
            Ok(None)
        }
        Action::Create(entry) => create(pass, action, home, entry).await,
        Action::Delete(id) => {
            let found =
                found.iter().find(|found| found.entry.id == *id).context("The entry was not observed")?;
            delete(pass, found).await.map(Some)
        }
    }
}

async fn create(
    pass: &mut Pass<CloudStackCluster>,
    action: &Action,
    client: &Arc<Client>,
    entry: &NewEntry,
) -> Result<Option<Outcome>> {
    let mut jobs = Jobs::creating(client.clone());
    if let Followed::Running(outcome) | Followed::Failed(outcome) = pass.follow(&mut jobs).await? {
        return Ok(Some(outcome));
    }
    let expiry = client.early_expiry().await?;
    let mut entry_id = None;
    let call = async {
        let accepted = client.create_entry(entry, expiry).await?;
        entry_id = Some(accepted.entry_id);
        Ok(Some(accepted.job_id))
    };
    let started = pass.start(&mut jobs, Step::once(action.to_string(), expiry), call).await?;
    if let Some(id) = entry_id {
        pass.object_mut().record_entry(Some(&id));
    }
    Ok(started.outcome())
}

/// Starts or follows the deletion. It never answers "done": only a later search that finds nothing proves that.
pub async fn delete(pass: &mut Pass<CloudStackCluster>, Found { entry, client }: &Found) -> Result<Outcome> {
    let mut jobs = Jobs::deleting(client.clone(), &entry.id);
    let deleting = jobs.form.underway.clone().outcome();
    pass.confirm_start(&mut jobs)?;
    match pass.follow(&mut jobs).await? {
        Followed::Running(outcome) | Followed::Failed(outcome) => return Ok(outcome),
        // The entry was listed before the job was asked about, so it may be gone by now.
        Followed::Succeeded(_) => return Ok(deleting),
        Followed::Idle => {}
    }
    let step = Step::repeatable(Action::Delete(entry.id.clone()).to_string());
    let started = pass.start(&mut jobs, step, async { Ok(Some(client.delete_entry(entry).await?)) }).await?;
    Ok(started.outcome().unwrap_or(deleting))
}

/// Follows the job that created an entry which is listed already. Returns the outcome while it runs.
pub async fn finish_creating(pass: &mut Pass<CloudStackCluster>, kept: &Found) -> Result<Option<Outcome>> {
    let mut jobs = Jobs::creating(kept.client.clone());
    pass.confirm_start(&mut jobs)?;
    match pass.follow(&mut jobs).await? {
        Followed::Running(outcome) => return Ok(Some(outcome)),
        Followed::Failed(failure) => {
            pass.warn("JobFailed", format!("Entry {} exists and is kept, but {failure}", kept.entry.id));
        }
        Followed::Idle | Followed::Succeeded(_) => {}
    }
    pass.settle(&mut jobs)?;
    Ok(None)
}
