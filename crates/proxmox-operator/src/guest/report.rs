//! A guest as status shows it.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Outcome, Pass};

use super::identity::{Identity, Proof, RECONNECTABLE};
use super::object::GuestObject;
use super::observation::{Existing, Observed};
use super::plan::Plan;
use super::wanted::Wanted;
use crate::api::GuestStatus;
use crate::connection::Session;
use crate::pve::{self, Client, Guest, GuestKind, Vmid};
use crate::task::Record;

const UPTIME_REFRESH_SECONDS: i64 = 600;
const UNKNOWN: &str = "nil";
/// For this long after a start, a guest without an address is probably still asking for one.
const BOOT_SECONDS: u64 = 300;
/// The poll notices nearly every change sooner.
const SHORTEST_RESYNC: Duration = Duration::from_secs(20 * 60);
const LONGEST_RESYNC: Duration = Duration::from_secs(80 * 60);
/// If a pass over all of a connection's guests takes more calls than this, their resyncs grow in proportion.
const CALLS_PER_ROUND: f64 = 350.0;
pub const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Puts what was seen and planned into status, and gives a ready `outcome` the time of the next pass.
pub async fn report<K: GuestObject>(
    pass: &mut Pass<K>,
    session: &Session,
    wanted: &Wanted,
    observed: &Observed,
    plan: &Plan,
    outcome: Result<Outcome>,
) -> Result<Outcome> {
    plan.notes.iter().for_each(|note| pass.note(note));
    let existing = match observed {
        Observed::Existing(existing) => existing,
        Observed::Busy(_) => return outcome,
        Observed::Missing(_) => return forget_state(pass, outcome),
        Observed::Conflict(conflict) => {
            if let Some(message) = &conflict.reconnectable {
                pass.set_condition(RECONNECTABLE, true, "EarlierObject", message);
            }
            return forget_state(pass, outcome);
        }
    };
    let guest = &existing.guest;
    let resync = resync_of(guest.at.vmid, session.watched_guests() * calls_per_pass(wanted));
    if !K::IS_TEMPLATE {
        plan.siblings.iter().for_each(|vmid| session.subscribe(pass, *vmid));
        let mut power = guest.power.clone();
        power.status = guest.power.state().to_owned();
        session.watch(pass, &guest.at, &power, resync);
    }
    let has_address = show_guest(pass, &session.client, existing).await;
    show_conditions(pass, plan);
    let pause = match guest.power.uptime {
        Some(uptime @ ..BOOT_SECONDS) if can_be_asked(guest) && !has_address => {
            Duration::from_secs(1 + uptime / 2)
        }
        // The poll cannot see every reboot, nor that someone has removed an obstacle.
        _ if plan.reboot_pending.is_some() || Record::of(pass.object()).upgrade.is_some() => {
            Duration::from_secs(300)
        }
        _ => resync,
    };
    let pause = plan.recheck.map_or(pause, |recheck| recheck.min(pause));
    outcome.map(|outcome| if outcome.is_ready() { outcome.recheck_after(pause) } else { outcome })
}

/// Reports a guest that cannot be read. One on a node that is off stays watched, to be followed when HA moves it.
pub async fn unreadable<K: GuestObject>(
    pass: &mut Pass<K>,
    session: &Session,
    identity: &Identity,
    error: anyhow::Error,
) -> Result<Outcome> {
    if !K::IS_TEMPLATE && error.downcast_ref().is_some_and(pve::Error::is_node_down) {
        let listed = session.client.guests().await.unwrap_or_default();
        if let Some(row) = listed.iter().find(|row| Some(row.at.vmid) == identity.vmid()) {
            session.watch(pass, &row.at, &row.power, Duration::ZERO);
        }
    }
    Err(error)
}

fn show_conditions<K: GuestObject>(pass: &mut Pass<K>, plan: &Plan) {
    if let Some((reason, message)) = &plan.reboot_pending {
        pass.set_condition("RebootPending", true, reason, message);
    }
    let Some((reason, _)) = plan.differences.first() else {
        return pass.set_condition("SpecHonoured", true, "Honoured", "Every field of the spec is acted on");
    };
    let message = plan.differences.iter().map(|(_, message)| message.as_str()).collect::<Vec<_>>().join(". ");
    pass.set_condition("SpecHonoured", false, reason, &message);
    pass.warn(reason, message);
}

/// Says whether the guest's address is known.
async fn show_guest<K: GuestObject>(pass: &mut Pass<K>, client: &Client, existing: &Existing) -> bool {
    let guest = &existing.guest;
    let stored = pass.object_mut().status_mut();
    let known = |field: fn(&GuestStatus) -> &Option<String>| {
        let text = stored.guest.as_ref().and_then(|stored| field(stored).clone());
        text.filter(|text| !matches!(text.as_str(), "" | UNKNOWN))
    };
    let known_address = known(|it| &it.ip_address);
    let known_os = known(|it| &it.os_info);
    let address = address(client, guest, known_address.clone()).await;
    // An upgrade of the system comes with a reboot, and so with an address that is found anew.
    let may_have_changed = address.is_some() && (known_os.is_none() || address != known_address);
    let os = match guest.at.kind {
        GuestKind::Container => Some(guest.config.get("ostype").unwrap_or("LXC").to_owned()),
        GuestKind::VirtualMachine if guest.power.is_running() && !guest.has_agent() => None,
        GuestKind::VirtualMachine if may_have_changed => {
            client.operating_system(&guest.at).await.unwrap_or(known_os)
        }
        GuestKind::VirtualMachine => known_os,
    };
    let has_address = address.is_some();
    let seconds = guest.power.uptime.unwrap_or(0);
    let uptime =
        format!("{}d{}h{}m{}s", seconds / 86400, seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
    let observed = GuestStatus {
        state: Some(guest.power.state().to_owned()),
        node: Some(guest.at.node.clone()),
        uptime: Some(uptime),
        // An id in status counts as proof of ownership, so a guest that is yet to be marked gets none.
        id: Some(if existing.proof == Proof::Adopted { 0 } else { guest.at.vmid.into() }),
        ip_address: Some(address.unwrap_or_else(|| UNKNOWN.to_owned())),
        os_info: Some(os.unwrap_or_else(|| UNKNOWN.to_owned())),
    };
    let now = Timestamp::now();
    if is_due(stored.guest.as_ref(), stored.last_observed.as_deref(), &observed, now) {
        *stored.guest = Some(observed);
        *stored.last_observed = Some(format!("{now:.0}"));
    }
    has_address
}

/// Stops status from describing a guest that is not there, or is no longer ours. The id stays, as a clue.
fn forget_state<K: GuestObject>(pass: &mut Pass<K>, outcome: Result<Outcome>) -> Result<Outcome> {
    if let Some(guest) = pass.object_mut().status_mut().guest {
        guest.state = Some("unknown".to_owned());
        guest.uptime = Some("0d0h0m0s".to_owned());
        guest.ip_address = Some(UNKNOWN.to_owned());
    }
    outcome
}

/// The address is a courtesy, so a failure keeps the one that was last known.
async fn address(client: &Client, guest: &Guest, known: Option<String>) -> Option<String> {
    if !can_be_asked(guest) {
        return None;
    }
    client.address(guest).await.map_or(known, |found| found.map(|found| found.to_string()))
}

fn can_be_asked(guest: &Guest) -> bool {
    guest.power.state() == "running" && (guest.at.kind == GuestKind::Container || guest.has_agent())
}

/// At most, for a guest at rest.
fn calls_per_pass(wanted: &Wanted) -> usize {
    let for_user_data = if wanted.user_data.is_some() { 2 } else { 0 };
    let for_ha = if wanted.high_availability.is_some() { 7 } else { 0 };
    3 + for_user_data + for_ha
}

/// All guests get a pass when the operator starts. With one period for all, they would go on falling due together.
fn resync_of(vmid: Vmid, calls_per_round: usize) -> Duration {
    // Multiples of the golden ratio lie evenly between whole numbers, however many of them there are.
    let spread = (LONGEST_RESYNC - SHORTEST_RESYNC).mul_f64((f64::from(vmid) * 0.618_033_988_75).fract());
    (SHORTEST_RESYNC + spread).mul_f64((calls_per_round as f64 / CALLS_PER_ROUND).max(1.0))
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

    #[test]
    fn the_resyncs_of_500_guests_take_under_14_calls_a_minute_in_any_hour() {
        for calls_per_pass in [3, 5, 12] {
            let mut calls = [0; 7 * 24];
            for (index, vmid) in (100..600).enumerate() {
                // The runtime shortens a period by a tenth, on average. At the start only some guests are known.
                let hours = |known| {
                    resync_of(vmid, known * calls_per_pass).min(LONGEST_PAUSE).as_secs_f64() * 0.9 / 3600.0
                };
                let times = (0..).map(|round| (hours(index) + hours(500) * f64::from(round)) as usize);
                times.take_while(|hour| *hour < 7 * 24).for_each(|hour| calls[hour] += calls_per_pass);
            }
            let busiest = calls.into_iter().max().unwrap();
            assert!(busiest < 14 * 60, "{calls_per_pass}: {busiest}");
        }
    }
}
