//! Chooses a VMID. Proxmox reserves none, and hands the same one to all who ask.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::pve::{Client, Listed, Vmid};

/// A VM's clone takes its VMID only once its task has begun.
const RESERVED_FOR: Duration = Duration::from_secs(30);
/// How many ids may turn out to belong to guests that the login cannot see, as one that is limited to a pool cannot.
const MOST_PROBES: usize = 1000;

/// The VMIDs that this process has asked for or keeps free, each with the UID of its object.
pub type Reservations = HashMap<Vmid, (String, Instant)>;

pub fn reserve(reservations: &mut Reservations, vmid: Vmid, uid: &str) {
    reservations.insert(vmid, (uid.to_owned(), Instant::now()));
}

/// The VMIDs that are listed, or reserved for another object than `uid`.
pub fn taken(reservations: &mut Reservations, listed: &[Listed], uid: &str) -> BTreeSet<Vmid> {
    let mut taken: BTreeSet<_> = listed.iter().map(|row| row.at.vmid).collect();
    reservations.retain(|vmid, (holder, since)| {
        holder != uid && !taken.contains(vmid) && since.elapsed() < RESERVED_FOR
    });
    taken.extend(reservations.keys());
    taken
}

/// A free VMID in `range`, or anywhere. The `recorded` one is used again while it is free: if an earlier request is
/// still on its way, only one of the two can then succeed.
pub async fn choose(
    client: &Client,
    range: Option<&RangeInclusive<Vmid>>,
    recorded: Option<Vmid>,
    taken: &BTreeSet<Vmid>,
) -> Result<Option<Vmid>> {
    let recorded = recorded.filter(|vmid| range.is_none_or(|range| range.contains(vmid)));
    let range = match range {
        Some(range) => range.clone(),
        None => client.next_vmid().await.context("Choosing a VMID")?..=999_999_999,
    };
    let untaken = recorded.into_iter().chain(range).filter(|vmid| !taken.contains(vmid));
    for vmid in untaken.take(MOST_PROBES) {
        if client.is_vmid_free(vmid).await.context("Checking the VMID")? {
            return Ok(Some(vmid));
        }
    }
    Ok(None)
}
