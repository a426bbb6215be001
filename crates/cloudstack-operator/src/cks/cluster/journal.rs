//! The jobs that create and delete an entry, kept in annotations so that they outlive a pass and a crash.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::operation::{Journal, Underway};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::CloudStackCluster;
use crate::cloudstack::Client;
use crate::jobs::{self, StoredForm};

/// When the last create expires, by the server's clock. It stays until the reply or the entry is seen.
const CREATE_EXPIRY: &str = "cloudstack-operator/create-expires-at";
/// The job of the last create or delete, until its outcome is known.
const JOB: &str = "cloudstack-operator/job-id";
const FAILURE: &str = "cloudstack-operator/failure";
const REPEATS: &str = "cloudstack-operator/repeats";

pub type Jobs = jobs::Jobs<Annotations>;

/// An annotation for each part of the journal.
pub struct Annotations {
    /// What to report while a job runs.
    pub underway: Underway,
}

impl Jobs {
    pub fn creating(client: Arc<Client>) -> Self {
        Self::reporting(client, "Creating", "Creating the cluster's entry".to_owned())
    }

    pub fn deleting(client: Arc<Client>, entry_id: &str) -> Self {
        Self::reporting(client, "Deleting", format!("Deleting entry {entry_id}; its VMs are left alone"))
    }

    fn reporting(client: Arc<Client>, reason: &'static str, message: String) -> Self {
        Self { client, form: Annotations { underway: Underway { reason, message, since: None } } }
    }
}

impl StoredForm<CloudStackCluster> for Annotations {
    type Job = String;

    fn load(&self, object: &CloudStackCluster) -> Journal<String> {
        Journal {
            unanswered: create_expiry(object),
            running: object.annotations().get(JOB).cloned(),
            failure: from_annotation(object, FAILURE),
            repeats: from_annotation(object, REPEATS),
        }
    }

    fn store(&self, object: &mut CloudStackCluster, journal: Journal<String>) -> Result<()> {
        store(object, journal)
    }

    fn describe(&self, _job_id: &String) -> Underway {
        self.underway.clone()
    }
}

/// The expiry of a create that got no reply, however long ago.
pub fn create_expiry(object: &CloudStackCluster) -> Option<SystemTime> {
    humantime::parse_rfc3339(object.annotations().get(CREATE_EXPIRY)?).ok()
}

/// The same, if it is worth waiting for.
pub fn unanswered_create(object: &CloudStackCluster, now: SystemTime) -> Option<SystemTime> {
    create_expiry(object).filter(|expiry| jobs::is_plausible(*expiry, now))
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
