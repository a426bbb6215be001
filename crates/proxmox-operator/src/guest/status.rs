//! A guest as status shows it.

use std::net::Ipv4Addr;

use k8s_openapi::jiff::Timestamp;

use super::{Guest, Proof};
use crate::api::GuestStatus;

const UPTIME_REFRESH_SECONDS: i64 = 600;

pub fn observed(guest: &Guest, proof: Proof, address: Option<Ipv4Addr>, os: &str) -> GuestStatus {
    let seconds = guest.power.uptime.unwrap_or(0);
    GuestStatus {
        state: Some(guest.power.status.clone()),
        node: Some(guest.at.node.clone()),
        uptime: Some(format!(
            "{}d{}h{}m{}s",
            seconds / 86400,
            seconds / 3600 % 24,
            seconds / 60 % 60,
            seconds % 60
        )),
        // An id in status counts as proof of ownership, so a guest that is yet to be marked gets none.
        id: Some(if proof == Proof::Adopted { 0 } else { guest.at.vmid.into() }),
        ip_address: Some(address.map_or_else(|| "nil".to_owned(), |address| address.to_string())),
        os_info: Some(os.to_owned()),
    }
}

/// Whether to write `new`. Uptime alone, which always moves, is worth a write only every ten minutes.
pub fn is_due(
    stored: Option<&GuestStatus>,
    stored_at: Option<&str>,
    new: &GuestStatus,
    now: Timestamp,
) -> bool {
    let unchanged =
        stored.is_some_and(|stored| GuestStatus { uptime: new.uptime.clone(), ..stored.clone() } == *new);
    let age = stored_at
        .and_then(|time| time.parse::<Timestamp>().ok())
        .map(|time| now.as_second() - time.as_second());
    !unchanged || age.is_none_or(|age| age >= UPTIME_REFRESH_SECONDS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uptime_alone_is_written_every_ten_minutes() {
        let status = |state: &str, uptime: &str| GuestStatus {
            state: Some(state.into()),
            uptime: Some(uptime.into()),
            ..Default::default()
        };
        let (stored, now) = (status("running", "1"), "2030-01-01T00:10:00Z".parse().unwrap());
        assert!(!is_due(Some(&stored), Some("2030-01-01T00:00:01Z"), &status("running", "2"), now));
        assert!(is_due(Some(&stored), Some("2030-01-01T00:00:00Z"), &status("running", "2"), now));
        assert!(is_due(Some(&stored), Some("2030-01-01T00:09:59Z"), &status("stopped", "1"), now));
        assert!(is_due(None, None, &stored, now));
    }
}
