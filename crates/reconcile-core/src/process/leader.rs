//! Leader election on a Lease, compatible with client-go's.
//!
//! Every write is a compare-and-swap. A standby measures expiry from when it last saw the Lease change, so the
//! replicas' clocks need not agree.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Config};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout, timeout_at};

use super::flags::ElectionFlags;
use crate::fence;
use crate::kubernetes::client;
use crate::metrics::METRICS;
use crate::outcome::describe;

pub(super) struct Election {
    api: Api<Lease>,
    name: &'static str,
    identity: String,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    /// The record as last seen, and since when it has been so.
    observed: Option<(LeaseSpec, Instant)>,
    leading_until: Instant,
}

impl Election {
    /// `None` without `--leader-elect`.
    pub fn configure(flags: &ElectionFlags, name: &'static str, config: &Config) -> Result<Option<Self>> {
        if !flags.leader_elect {
            return Ok(None);
        }
        let lease_duration = flags.leader_elect_lease_duration;
        let renew_deadline = flags.leader_elect_renew_deadline;
        ensure!(
            flags.leader_elect_retry_period < renew_deadline && renew_deadline < lease_duration,
            "--leader-elect-retry-period must be shorter than --leader-elect-renew-deadline, and that shorter than \
             --leader-elect-lease-duration"
        );
        let namespace = flags.leader_election_namespace.as_ref().filter(|namespace| !namespace.is_empty());
        let client = client::unfenced(config.clone(), name, renew_deadline / 2)?.client;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "operator".to_owned());
        let mut election = Self {
            api: Api::namespaced(client, namespace.unwrap_or(&config.default_namespace)),
            name,
            identity: format!("{host}_{:032x}", fastrand::u128(..)),
            lease_duration,
            renew_deadline,
            retry_period: flags.leader_elect_retry_period,
            observed: None,
            leading_until: Instant::now(),
        };
        election.step_down();
        Ok(Some(election))
    }

    /// Waits for the Lease, says so, and holds it until the passes have `drained`. Fails if it is lost before.
    pub async fn run(mut self, leads: oneshot::Sender<()>, drained: oneshot::Receiver<()>) -> Result<()> {
        self.acquire().await;
        let _ = leads.send(());
        tokio::select! {
            biased;
            lost = self.hold() => return Err(lost),
            Ok(()) = drained => {}
        }
        self.release().await;
        Ok(())
    }

    /// Returns once this process leads.
    async fn acquire(&mut self) {
        tracing::info!(lease = self.name, "Waiting for the Lease");
        while timeout(self.renew_deadline, self.attempt()).await != Ok(Some(true)) {
            sleep(self.retry_period.mul_f64(1.0 + 0.2 * fastrand::f64())).await;
        }
        METRICS.leading.with_label_values(&[self.name]).set(1);
        tracing::info!(lease = self.name, identity = self.identity, "Leading");
    }

    /// Renews the Lease, and returns only when it is lost.
    async fn hold(&mut self) -> anyhow::Error {
        loop {
            let deadline = self.leading_until;
            let renewal = async {
                sleep(self.retry_period).await;
                // A process that was frozen past its deadline must not pick up where it left off.
                if Instant::now() < deadline { self.attempt().await } else { Some(false) }
            };
            if matches!(timeout_at(deadline.into(), renewal).await, Err(_) | Ok(Some(false))) {
                self.step_down();
                return anyhow!("Lost the Lease {}; stopping so that another replica can lead", self.name);
            }
        }
    }

    /// Lets a standby take over at once.
    async fn release(&mut self) {
        self.step_down();
        let release = async {
            let mut lease = self.api.get(self.name).await?;
            if let Some(spec) =
                lease.spec.as_mut().filter(|spec| spec.holder_identity.as_ref() == Some(&self.identity))
            {
                spec.holder_identity = Some(String::new());
                spec.lease_duration_seconds = Some(1);
                self.api.replace(self.name, &PostParams::default(), &lease).await?;
            }
            anyhow::Ok(())
        };
        if let Err(error) = release.await {
            tracing::warn!("Could not release the Lease, so it will expire: {}", describe(&error));
        }
    }

    fn step_down(&mut self) {
        self.leading_until = Instant::now();
        fence::allow_until(self.leading_until);
        METRICS.leading.with_label_values(&[self.name]).set(0);
    }

    /// Whether we hold the Lease now, or `None` if the server did not say.
    async fn attempt(&mut self) -> Option<bool> {
        let result = self.take_or_renew().await;
        result.inspect_err(|error| tracing::warn!("Could not update the Lease: {}", describe(error))).ok()
    }

    async fn take_or_renew(&mut self) -> Result<bool> {
        // Counted from before the request, so that it ends before any standby's wait does.
        let deadline = Instant::now() + self.renew_deadline;
        let stored = self.api.get_opt(self.name).await?;
        if let Some(record) = stored.as_ref().map(|lease| lease.spec.clone().unwrap_or_default())
            && self.observed.as_ref().is_none_or(|(seen, _)| *seen != record)
        {
            self.observed = Some((record, Instant::now()));
        }
        // A Lease that was deleted still binds until it would have expired.
        let (record, since) = self.observed.clone().unwrap_or((LeaseSpec::default(), Instant::now()));
        let Some(spec) = claim(record, since.elapsed(), &self.identity, self.lease_duration) else {
            return Ok(false);
        };
        let params = PostParams::default();
        let spec = Some(spec);
        match stored {
            Some(lease) => self.api.replace(self.name, &params, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(self.name.to_owned()), ..Default::default() };
                self.api.create(&params, &Lease { metadata, spec }).await?
            }
        };
        self.leading_until = deadline;
        fence::allow_until(deadline);
        Ok(true)
    }
}

/// The record with us as its holder, or `None` while someone else holds it.
fn claim(
    mut record: LeaseSpec,
    unchanged_for: Duration,
    identity: &str,
    duration: Duration,
) -> Option<LeaseSpec> {
    let now = Some(MicroTime(Timestamp::now()));
    let holder = record.holder_identity.as_deref().unwrap_or_default();
    if holder != identity {
        let term =
            Duration::from_secs(record.lease_duration_seconds.unwrap_or(0).max(0).unsigned_abs().into());
        if !holder.is_empty() && unchanged_for < term {
            return None;
        }
        record.holder_identity = Some(identity.to_owned());
        record.acquire_time = now.clone();
        record.lease_transitions = Some(record.lease_transitions.map_or(0, |count| count.saturating_add(1)));
    }
    record.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
    record.renew_time = now;
    Some(record)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_is_taken_only_when_free_or_unchanged_for_its_whole_term() {
        for (holder, unchanged_for, transitions) in
            [("them", 29, None), ("them", 30, Some(4)), ("", 0, Some(4)), ("us", 0, Some(3))]
        {
            let record = LeaseSpec {
                holder_identity: Some(holder.into()),
                lease_duration_seconds: Some(30),
                lease_transitions: Some(3),
                // The holder's clock says that it expired long ago, which counts for nothing.
                renew_time: Some(MicroTime(Timestamp::UNIX_EPOCH)),
                ..Default::default()
            };
            let claimed = claim(record, Duration::from_secs(unchanged_for), "us", Duration::from_secs(15));
            assert_eq!(claimed.as_ref().and_then(|spec| spec.lease_transitions), transitions, "{holder}");
            assert!(claimed.is_none_or(|spec| spec.holder_identity.unwrap() == "us"));
        }
    }
}
