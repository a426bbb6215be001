//! A guest as status shows it.

use k8s_openapi::jiff::Timestamp;
use reconcile_core::Pass;

use super::{Guest, GuestObject, Proof, Steward};
use crate::api::GuestStatus;
use crate::pve::{Client, GuestKind};

const UPTIME_REFRESH_SECONDS: i64 = 600;
const UNKNOWN: &str = "nil";

/// Puts the guest into status and under the poll's watch. Says whether its address is still to come.
pub async fn report<K: GuestObject>(
    pass: &mut Pass<K>,
    steward: &Steward,
    guest: &Guest,
    proof: Proof,
) -> bool {
    watch(pass, steward, guest);
    let (stored, stored_at) = pass.object_mut().status_mut();
    let known = |field: fn(&GuestStatus) -> &Option<String>| {
        stored
            .as_ref()
            .and_then(|stored| field(stored).clone())
            .filter(|text| !matches!(text.as_str(), "" | UNKNOWN))
    };
    let (address, os) =
        look_inside(steward.client(), guest, known(|it| &it.ip_address), known(|it| &it.os_info)).await;
    let awaits_address = can_be_asked(guest) && address.is_none();
    let seconds = guest.power.uptime.unwrap_or(0);
    let observed = GuestStatus {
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
        ip_address: Some(address.unwrap_or_else(|| UNKNOWN.to_owned())),
        os_info: Some(os.unwrap_or_else(|| UNKNOWN.to_owned())),
    };
    let now = Timestamp::now();
    if is_due(stored.as_ref(), stored_at.as_deref(), &observed, now) {
        (*stored, *stored_at) = (Some(observed), Some(format!("{now:.0}")));
    }
    awaits_address
}

pub fn watch<K: GuestObject>(pass: &mut Pass<K>, steward: &Steward, guest: &Guest) {
    if !K::IS_TEMPLATE {
        steward.tracker.session.watch(pass, &guest.at, &guest.power);
    }
}

/// Stops status from describing a guest that is not there, or is no longer ours. The id stays, as a clue.
pub fn lose_sight<K: GuestObject>(pass: &mut Pass<K>) {
    if let (Some(guest), _) = pass.object_mut().status_mut() {
        let [state, uptime, ip_address] = ["unknown", "0d0h0m0s", UNKNOWN].map(|text| Some(text.to_owned()));
        *guest = GuestStatus { state, uptime, ip_address, ..guest.clone() };
    }
}

/// The address and the operating system. Both are a courtesy, so a failure keeps what was last known.
async fn look_inside(
    client: &Client,
    guest: &Guest,
    address: Option<String>,
    os: Option<String>,
) -> (Option<String>, Option<String>) {
    let found = if can_be_asked(guest) {
        client
            .address(&guest.at)
            .await
            .map_or_else(|_| address.clone(), |found| found.map(|found| found.to_string()))
    } else {
        None
    };
    let os = match guest.at.kind {
        GuestKind::Container => Some(guest.config.get("ostype").unwrap_or("LXC").to_owned()),
        // An upgrade comes with a reboot, and so with an address that is found anew.
        GuestKind::VirtualMachine if found.is_some() && (os.is_none() || found != address) => {
            client.operating_system(&guest.at).await.unwrap_or(os)
        }
        GuestKind::VirtualMachine => os,
    };
    (found, os)
}

fn can_be_asked(guest: &Guest) -> bool {
    let has_agent = guest
        .config
        .properties("agent")
        .is_some_and(|agent| agent.naming("enabled").get("enabled") == Some("1"));
    guest.power.is_running() && (guest.at.kind == GuestKind::Container || has_agent)
}

/// Whether to write `new`. Uptime alone, which always moves, is worth a write only every ten minutes.
fn is_due(stored: Option<&GuestStatus>, stored_at: Option<&str>, new: &GuestStatus, now: Timestamp) -> bool {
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
