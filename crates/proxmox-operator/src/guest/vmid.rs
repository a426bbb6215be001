//! Chooses a VMID. Proxmox reserves none, and hands the same one to all who ask.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use reconcile_core::Outcome;

use super::{Steward, Wanted};
use crate::pve::Vmid;
use crate::task::{SOON, Work};

/// A VM's clone takes its VMID only once its task has begun.
const IN_FLIGHT_FOR: Duration = Duration::from_secs(30);
/// How many ids may turn out to belong to guests that the login cannot see.
const MOST_PROBES: usize = 50;

impl Steward {
    /// The recorded VMID is used again while it is free. So if an earlier request is still on its way, only one of
    /// the two can succeed.
    pub(super) async fn choose_vmid(
        &self,
        wanted: &Wanted,
        in_flight: &mut HashMap<Vmid, (String, Instant)>,
    ) -> Result<Vmid> {
        let (client, record) = (self.client(), &self.tracker.record);
        let listed = client.guests().await.context("Listing guests")?;
        let mut taken: HashSet<_> = listed.iter().map(|row| row.at.vmid).collect();
        in_flight.retain(|vmid, (uid, since)| {
            *uid != record.uid && !taken.contains(vmid) && since.elapsed() < IN_FLIGHT_FOR
        });
        taken.extend(in_flight.keys());

        // The recorded one may have been taken since this pass looked, and by our own late request.
        if let Some(recorded) = record.vmid
            && self
                .by_vmid(&listed, recorded)
                .await?
                .is_some_and(|guest| self.identity.proof(&guest).is_some())
        {
            bail!(Work::Creating.under_way(None).recheck_after(SOON));
        }
        let range = match &wanted.vmids {
            Some(range) => range.clone(),
            None => client.next_vmid().await.context("Choosing a VMID")?..=999_999_999,
        };
        let recorded =
            record.vmid.filter(|vmid| wanted.vmids.as_ref().is_none_or(|range| range.contains(vmid)));
        for vmid in
            recorded.into_iter().chain(range.clone()).filter(|vmid| !taken.contains(vmid)).take(MOST_PROBES)
        {
            if client.is_vmid_free(vmid).await.context("Checking the VMID")? {
                in_flight.insert(vmid, (record.uid.clone(), Instant::now()));
                return Ok(vmid);
            }
        }
        let message = match range.into_inner() {
            (start, end) if start == end => format!("VMID {start} is taken; change spec.vmid"),
            (start, end) => format!("No VMID from {start} to {end} is free; change spec.vmidRange"),
        };
        bail!(Outcome::stalled("VmidTaken", message).recheck_after(IN_FLIGHT_FOR))
    }
}
