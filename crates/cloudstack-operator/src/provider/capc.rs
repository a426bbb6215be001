//! Finds out whether CAPC is running. Two providers would each deploy a VM for every machine.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use reconcile_core::list_paged;

use crate::recent::Recent;

pub const LEASE: &str = "capc-leader-election-controller";
/// How long an answer is used. CAPC takes longer from its election to its first write.
const REMEMBERED_FOR: Duration = Duration::from_secs(1);
/// Allows for clocks that differ, and for requests that CAPC had under way.
const MARGIN_SECONDS: i64 = 15;

pub struct Capc(Recent<Option<String>>);

impl Capc {
    pub fn new() -> Self {
        Self(Recent::new(REMEMBERED_FOR))
    }

    /// The namespace in which CAPC holds its Lease.
    pub async fn running_in(&self, client: Client) -> Result<Option<String>> {
        self.0.get_or_fetch(LEASE, find_holder(client)).await
    }
}

async fn find_holder(client: Client) -> Result<Option<String>> {
    let by_name = ListParams::default().fields(&format!("metadata.name={LEASE}"));
    let leases = list_paged(&Api::<Lease>::all(client), by_name).await.context("Looking for CAPC's Lease")?;
    Ok(leases.iter().find(|lease| is_held(lease, Timestamp::now())).and_then(Lease::namespace))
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
