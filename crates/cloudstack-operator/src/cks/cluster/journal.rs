//! The jobs that create and delete an entry, kept in annotations so that they outlive a pass and a crash.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::async_trait;
use reconcile_core::operation::{Backend, Journal, Progress, Underway};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::CloudStackCluster;
use crate::cloudstack::{Client, Error, Job, REQUEST_LIFETIME};

/// When the last create expires, by the server's clock. It stays until the reply or the entry is seen.
const CREATE_EXPIRY: &str = "cloudstack-operator/create-expires-at";
/// The job of the last create or delete, until its outcome is known.
const JOB: &str = "cloudstack-operator/job-id";
const FAILURE: &str = "cloudstack-operator/failure";
const REPEATS: &str = "cloudstack-operator/repeats";

/// The jobs of one client. The server allows duplicates and takes no idempotency key, so a second create must wait for as
/// long as the first could still arrive.
pub struct Jobs {
    pub client: Arc<Client>,
    /// What to report while a job runs.
    pub underway: Underway,
}

impl Jobs {
    pub fn creating(client: Arc<Client>) -> Self {
        let message = "Creating the cluster's entry".to_owned();
        Self { client, underway: Underway { reason: "Creating", message, since: None } }
    }

    pub fn deleting(client: Arc<Client>, entry_id: &str) -> Self {
        let message = format!("Deleting entry {entry_id}; its VMs are left alone");
        Self { client, underway: Underway { reason: "Deleting", message, since: None } }
    }
}

#[async_trait]
impl Backend<CloudStackCluster> for Jobs {
    type Handle = String;

    const FAILED: &'static str = "JobFailed";

    fn load(&self, object: &CloudStackCluster) -> Journal<String> {
        Journal {
            unanswered: unanswered_create(object, SystemTime::now()),
            running: object.annotations().get(JOB).cloned(),
            failure: from_annotation(object, FAILURE),
            repeats: from_annotation(object, REPEATS),
        }
    }

    fn store(&mut self, object: &mut CloudStackCluster, journal: Journal<String>) -> Result<()> {
        store(object, journal)
    }

    async fn progress(&self, job_id: &String) -> Result<Progress> {
        Ok(match self.client.job(job_id).await? {
            Job::Pending => Progress::Running,
            Job::Succeeded => Progress::Succeeded,
            Job::Failed(error) => Progress::Failed(error.to_string()),
            Job::Unknown => Progress::Unknown,
        })
    }

    fn describe(&self, _job_id: &String) -> Underway {
        self.underway.clone()
    }

    fn is_unanswered(&self, error: &anyhow::Error) -> bool {
        !error.downcast_ref().is_none_or(Error::is_final)
    }

    async fn has_passed(&self, time: SystemTime) -> Result<bool> {
        Ok(self.client.has_passed(time).await?)
    }
}

/// The expiry of a create that got no reply.
pub fn unanswered_create(object: &CloudStackCluster, now: SystemTime) -> Option<SystemTime> {
    let expiry = humantime::parse_rfc3339(object.annotations().get(CREATE_EXPIRY)?).ok()?;
    // Neither an edited time nor a server whose clock is far behind may hold the object for ever.
    (now - REQUEST_LIFETIME..now + REQUEST_LIFETIME * 2).contains(&expiry).then_some(expiry)
}

pub fn store(object: &mut CloudStackCluster, journal: Journal<String>) -> Result<()> {
    let expiry = journal.unanswered.map(|expiry| humantime::format_rfc3339_seconds(expiry).to_string());
    object.annotate(CREATE_EXPIRY, expiry.as_deref());
    object.annotate(JOB, journal.running.as_deref());
    object.annotate(FAILURE, to_json(journal.failure)?.as_deref());
    object.annotate(REPEATS, to_json(journal.repeats)?.as_deref());
    Ok(())
}

fn from_annotation<T: DeserializeOwned>(object: &CloudStackCluster, name: &str) -> Option<T> {
    serde_json::from_str(object.annotations().get(name)?).ok()
}

fn to_json(value: Option<impl Serialize>) -> serde_json::Result<Option<String>> {
    value.as_ref().map(serde_json::to_string).transpose()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plausible_expiry_holds_a_cluster_up() {
        let now = humantime::parse_rfc3339("2030-01-01T12:00:00Z").unwrap();
        let cases = [
            (None, false),
            (Some("2030-01-01T12:00:10Z"), true),
            (Some("2030-01-01T11:51:00Z"), true),
            (Some("2030-01-01T11:49:00Z"), false),
            (Some("2030-01-01T12:10:00Z"), true),
            (Some("9999-12-31T23:59:59Z"), false),
            (Some("yesterday"), false),
        ];
        for (expiry, in_doubt) in cases {
            let mut object = CloudStackCluster::new("a", Default::default());
            object.annotate(CREATE_EXPIRY, expiry);
            assert_eq!(unanswered_create(&object, now).is_some(), in_doubt, "{expiry:?}");
        }
    }
}
