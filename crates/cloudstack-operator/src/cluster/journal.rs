//! Work that CloudStack may still be doing, kept in annotations so that it outlives a pass and a crash.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use crate::api::CloudStackCluster;
use crate::cloudstack::{Client, Error, Job, REQUEST_LIFETIME};

/// When a create was about to be sent. It stays until the reply or the entry is seen.
const CREATE_SENT: &str = "cloudstack-operator/create-sent-at";
/// The job of the last create or delete, until its outcome is known.
const JOB: &str = "cloudstack-operator/job-id";

/// After this long an unanswered request has expired, or has had a minute to run.
const DOUBT: Duration = REQUEST_LIFETIME.saturating_add(Duration::from_secs(60));
pub const POLL: Duration = Duration::from_secs(2);

/// Stores the intent to create. The server allows duplicates and takes no idempotency key, so this is all
/// that stops a second create while the first is stuck in a proxy or a busy server.
pub async fn begin_create(pass: &mut Pass<CloudStackCluster>) -> Result<()> {
    pass.confirm().await?;
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    pass.object_mut().annotate(CREATE_SENT, Some(&now));
    let stored = pass.checkpoint().await;
    if stored.is_err() {
        // It may be stored all the same, and would hold up the next pass for a create that was never sent.
        end_create(pass.object_mut());
        pass.checkpoint().await?;
    }
    stored
}

pub fn end_create(object: &mut CloudStackCluster) {
    object.annotate(CREATE_SENT, None);
}

/// What to answer while a create that got no reply could still make an entry.
pub fn unanswered_create(object: &CloudStackCluster, now: SystemTime) -> Option<Outcome> {
    let until = humantime::parse_rfc3339(object.annotations().get(CREATE_SENT)?).ok()? + DOUBT;
    // A time far ahead was not written by us, and must not hold the object for ever.
    if until <= now || until > now + DOUBT * 2 {
        return None;
    }
    let message = format!(
        "A request to create the entry got no reply and could take effect until {}; to go on sooner, \
         remove the annotation {CREATE_SENT}",
        humantime::format_rfc3339_seconds(until)
    );
    Some(Outcome::waiting("CreateUnconfirmed", message).recheck_after(Duration::from_secs(15)))
}

pub fn record_job(object: &mut CloudStackCluster, id: Option<&str>) {
    object.annotate(JOB, id);
}

/// Asks once about the recorded job, and forgets it when it has ended. `None` if there is none.
pub async fn follow_job(pass: &mut Pass<CloudStackCluster>, client: &Client) -> Result<Option<Job>, Error> {
    let Some(id) = pass.object().annotations().get(JOB) else { return Ok(None) };
    let job = client.job(id).await?;
    if !matches!(job, Job::Pending) {
        record_job(pass.object_mut(), None);
    }
    Ok(Some(job))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_create_is_in_doubt_for_as_long_as_its_signature_holds() {
        let now = humantime::parse_rfc3339("2030-01-01T12:00:00Z").unwrap();
        let cases = [
            (None, false),
            (Some("2030-01-01T12:00:00Z"), true),
            (Some("2030-01-01T11:49:30Z"), true),
            (Some("2030-01-01T11:49:00Z"), false),
            (Some("2030-01-01T12:03:00Z"), true),
            (Some("9999-12-31T23:59:59Z"), false),
            (Some("yesterday"), false),
        ];
        for (sent, in_doubt) in cases {
            let mut object = CloudStackCluster::new("a", Default::default());
            object.annotate(CREATE_SENT, sent);
            assert_eq!(unanswered_create(&object, now).is_some(), in_doubt, "{sent:?}");
        }
    }
}
