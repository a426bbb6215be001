//! What is done about a cluster's entry, once it is known whether there is one.

use anyhow::Result;
use reconcile_core::{Outcome, Pass};

use super::journal::{self, POLL};
use super::search::Found;
use crate::api::CloudStackCluster;
use crate::cloudstack::{Client, Error, Job, NewEntry};

pub async fn keep(
    pass: &mut Pass<CloudStackCluster>,
    found: &Found,
    duplicates: &[Found],
) -> Result<Outcome> {
    let id = &found.entry.id;
    let in_use: Vec<_> =
        duplicates.iter().filter(|other| !other.entry.is_empty()).map(|other| &*other.entry.id).collect();
    if !in_use.is_empty() {
        let message = format!(
            "Keeping entry {id}; its namesakes {} have members, so they stay until the cluster is deleted",
            in_use.join(", ")
        );
        pass.warn("DuplicateEntries", message);
    }
    // Even status is left alone by a dry run here, since CAPC would act on it.
    if !pass.object().has_recorded(id)
        && pass.act(format!("adopt entry {id}"), async { Ok(()) }).await?.is_some()
    {
        pass.object_mut().record_entry(Some(id));
        pass.event("EntryAdopted", format!("Adopted entry {id}"));
    }
    // Its name holds this object's UID, so it comes from a create that was repeated.
    if let Some(spare) = duplicates.iter().find(|other| other.entry.is_empty()) {
        return delete(pass, spare).await;
    }
    journal::end_create(pass.object_mut());
    match journal::follow_job(pass, &found.client).await? {
        Some(Job::Pending) => return Ok(creating(id)),
        Some(Job::Failed(error)) => {
            pass.warn("JobFailed", format!("Entry {id} exists and is kept, but {error}"))
        }
        _ => {}
    }
    Ok(Outcome::ready("Synced", format!("The cluster is listed in CKS as {id}")))
}

pub async fn create(pass: &mut Pass<CloudStackCluster>, client: &Client, new: &NewEntry) -> Result<Outcome> {
    if let Some(id) = pass.object().entry_id() {
        pass.warn(
            "EntryMissing",
            format!("Entry {id} is gone or is not this cluster's, so a new one is needed"),
        );
    }
    let expiry = client.early_expiry().await?;
    journal::begin_create(pass, expiry).await?;
    let effect = async { Ok(client.create_entry(new, expiry).await?) };
    let accepted = match pass.act(format!("create the entry {:?}", new.name), effect).await {
        Ok(Some(accepted)) => accepted,
        Ok(None) => return Ok(Outcome::waiting("Creating", "The cluster has no entry")),
        Err(error) => {
            if error.downcast_ref().is_none_or(Error::is_final) {
                journal::end_create(pass.object_mut());
            }
            return Err(error);
        }
    };
    let object = pass.object_mut();
    journal::end_create(object);
    journal::record_job(object, Some(&accepted.job_id));
    object.record_entry(Some(&accepted.entry_id));
    Ok(creating(&accepted.entry_id))
}

/// Starts or follows the deletion. It never answers "done": only a later search that finds nothing proves
/// that.
pub async fn delete(pass: &mut Pass<CloudStackCluster>, Found { entry, client }: &Found) -> Result<Outcome> {
    journal::end_create(pass.object_mut());
    match journal::follow_job(pass, client).await? {
        Some(Job::Failed(error)) => {
            return Ok(Outcome::stalled(
                "JobFailed",
                format!("Entry {} is not deleted yet: {error}", entry.id),
            ));
        }
        Some(Job::Pending | Job::Succeeded) if !pass.is_dry_run() => {}
        _ => {
            let effect = async { Ok(client.delete_entry(entry).await?) };
            let job = pass.act(format!("delete entry {}", entry.id), effect).await?;
            journal::record_job(pass.object_mut(), job.as_deref());
        }
    }
    Ok(Outcome::waiting("Deleting", format!("Deleting entry {}; its VMs are left alone", entry.id))
        .recheck_after(POLL))
}

pub fn forget(pass: &mut Pass<CloudStackCluster>) -> Outcome {
    if !pass.is_dry_run() {
        let object = pass.object_mut();
        journal::end_create(object);
        journal::record_job(object, None);
        object.record_entry(None);
    }
    Outcome::ready("Deleted", "CKS has no entry for this cluster")
}

fn creating(id: &str) -> Outcome {
    Outcome::waiting("Creating", format!("Creating entry {id}")).recheck_after(POLL)
}
