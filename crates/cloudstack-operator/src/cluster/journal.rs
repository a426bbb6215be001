//! Work that CloudStack may still be doing, kept in annotations so that it outlives a pass and a crash.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};

use crate::api::CloudStackCluster;
use crate::cloudstack::{Client, Error, Job, REQUEST_LIFETIME};

/// When the last create expires, by the server's clock. It stays until the reply or the entry is seen.
const CREATE_EXPIRY: &str = "cloudstack-operator/create-expires-at";
/// The job of the last create or delete, until its outcome is known.
const JOB: &str = "cloudstack-operator/job-id";

/// How long the server may take from accepting a create to listing its entry.
const GRACE: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_secs(2);

/// Stores the intent to create. The server allows duplicates and takes no idempotency key, so a second
/// create must wait for as long as the first could still arrive.
pub async fn begin_create(pass: &mut Pass<CloudStackCluster>, expiry: SystemTime) -> Result<()> {
    pass.confirm().await?;
    let expiry = humantime::format_rfc3339_seconds(expiry).to_string();
    pass.object_mut().annotate(CREATE_EXPIRY, Some(&expiry));
    let stored = pass.checkpoint().await;
    if stored.is_err() {
        // It may be stored all the same, and would hold up the next pass for a create that was never sent.
        end_create(pass.object_mut());
        pass.checkpoint().await?;
    }
    stored
}

pub fn end_create(object: &mut CloudStackCluster) {
    object.annotate(CREATE_EXPIRY, None);
}

/// The expiry of a create that got no reply.
pub fn unanswered_create(object: &CloudStackCluster, now: SystemTime) -> Option<SystemTime> {
    let expiry = humantime::parse_rfc3339(object.annotations().get(CREATE_EXPIRY)?).ok()?;
    // Neither an edited time nor a server whose clock is far behind may hold the object for ever.
    (now - REQUEST_LIFETIME..now + REQUEST_LIFETIME * 2).contains(&expiry).then_some(expiry)
}

/// Ends the pass while a create with this expiry could still make an entry.
pub async fn ensure_expired(client: &Client, expiry: SystemTime) -> Result<()> {
    if client.has_passed(expiry + GRACE).await? {
        return Ok(());
    }
    let message = format!(
        "A request to create the entry got no reply, and can take effect until {} by CloudStack's clock",
        humantime::format_rfc3339_seconds(expiry)
    );
    Err(Outcome::waiting("CreateUnconfirmed", message).recheck_after(POLL).into())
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
