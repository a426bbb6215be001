//! Finds out whether CAPC is running. Two providers would each deploy a VM for every machine.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use reconcile_core::list_paged;

pub const LEASE: &str = "capc-leader-election-controller";
/// How long an answer is used. CAPC takes longer from its election to its first write.
const REMEMBERED_FOR: Duration = Duration::from_secs(1);
/// Allows for clocks that differ, and for requests that CAPC had under way.
const MARGIN_SECONDS: i64 = 15;

#[derive(Default)]
pub struct Capc(Mutex<Option<(Instant, Option<String>)>>);

impl Capc {
    /// The namespace in which CAPC holds its Lease.
    pub async fn running_in(&self, client: Client) -> Result<Option<String>> {
        let remembered = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some((_, answer)) = remembered.filter(|(asked, _)| asked.elapsed() < REMEMBERED_FOR) {
            return Ok(answer);
        }
        let by_name = ListParams::default().fields(&format!("metadata.name={LEASE}"));
        let leases =
            list_paged(&Api::<Lease>::all(client), by_name).await.context("Looking for CAPC's Lease")?;
        let answer = leases.iter().find(|lease| is_held(lease, Timestamp::now())).and_then(Lease::namespace);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((Instant::now(), answer.clone()));
        Ok(answer)
    }
}

fn is_held(lease: &Lease, now: Timestamp) -> bool {
    let Some(spec) = &lease.spec else { return false };
    let has_holder = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let lifetime = i64::from(spec.lease_duration_seconds.unwrap_or_default()) + MARGIN_SECONDS;
    has_holder
        && spec.renew_time.as_ref().is_some_and(|renewed| now.as_second() - renewed.0.as_second() < lifetime)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_lease_is_held_until_it_is_released_or_long_unrenewed() {
        let now = "2030-01-01T12:00:00Z".parse().unwrap();
        for (holder, renewed, held) in
            [("capc", "11:59:40", true), ("capc", "11:59:30", false), ("", "12:00:00", false)]
        {
            let renewed = format!("2030-01-01T{renewed}.000000Z");
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": renewed});
            assert_eq!(is_held(&from_value(json!({"spec": spec})).unwrap(), now), held, "{spec}");
        }
    }
}
