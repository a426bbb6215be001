//! CloudStack's asynchronous jobs, as operations that the runtime follows across passes and restarts.

use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use reconcile_core::operation::{Backend, Journal, Progress, Underway};
use reconcile_core::{Object, async_trait};

use crate::cloudstack::{Client, Error, Job, REQUEST_LIFETIME};

/// The jobs of one client. The server allows duplicates and takes no idempotency key, so a second create must wait for as
/// long as the first could still arrive.
pub struct Jobs<F> {
    pub client: Arc<Client>,
    pub form: F,
}

/// How objects of the kind `K` store their journal.
pub trait StoredForm<K>: Send + Sync {
    /// A job that is under way, which gives its ID as text.
    type Job: AsRef<str> + Clone + Send + Sync;

    fn load(&self, object: &K) -> Journal<Self::Job>;

    fn store(&self, object: &mut K, journal: Journal<Self::Job>) -> Result<()>;

    fn describe(&self, job: &Self::Job) -> Underway;

    fn describe_failure(&self, _job: &Self::Job, error: &Error) -> String {
        error.to_string()
    }
}

#[async_trait]
impl<K: Object, F: StoredForm<K>> Backend<K> for Jobs<F> {
    type Handle = F::Job;

    const FAILED: &'static str = "JobFailed";

    fn load(&self, object: &K) -> Journal<F::Job> {
        let mut journal = self.form.load(object);
        journal.unanswered = journal.unanswered.filter(|expiry| is_plausible(*expiry, SystemTime::now()));
        journal
    }

    fn store(&mut self, object: &mut K, journal: Journal<F::Job>) -> Result<()> {
        self.form.store(object, journal)
    }

    async fn progress(&self, job: &F::Job) -> Result<Progress> {
        Ok(match self.client.job(job.as_ref()).await? {
            Job::Pending => Progress::Running,
            Job::Succeeded => Progress::Succeeded,
            Job::Failed(error) => Progress::Failed(self.form.describe_failure(job, &error)),
            Job::Unknown => Progress::Unknown,
        })
    }

    fn describe(&self, job: &F::Job) -> Underway {
        self.form.describe(job)
    }

    fn is_unanswered(&self, error: &anyhow::Error) -> bool {
        !error.downcast_ref().is_none_or(Error::is_final)
    }

    async fn has_passed(&self, time: SystemTime) -> Result<bool> {
        Ok(self.client.has_passed(time).await?)
    }
}

/// Whether to wait for a request's expiry. Neither an edited time nor a server whose clock is far behind may hold an
/// object for ever.
pub fn is_plausible(expiry: SystemTime, now: SystemTime) -> bool {
    (now - REQUEST_LIFETIME..now + REQUEST_LIFETIME * 2).contains(&expiry)
}
