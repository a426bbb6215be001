//! Decides whether a guest is started, stopped or rebooted.

use super::action::Change;
use super::binding::POWER;
use super::changes::Remark;
use crate::api::{PowerState, RebootPolicy};
use crate::guest::observation::Existing;
use crate::guest::wanted::Wanted;
use crate::pve::{Guest, GuestKind, Shutdown};
use crate::task::{Record, RollbackState};

/// Proxmox's own default.
const USUAL_TIMEOUT_SECONDS: u64 = 60;

/// What is left to do once the guest is configured.
pub fn change(wanted: &Wanted, seen: &Existing, record: &Record) -> Option<Change> {
    let guest = &seen.guest;
    if wanted.is_template {
        return (record.new && !guest.is_template()).then_some(Change::ConvertToTemplate);
    }
    if !guest.power.is_running() {
        return should_run(wanted, record).then_some(Change::Start);
    }
    if wanted.power == Some(PowerState::Stopped) {
        return Some(Change::Stop(forced(wanted.shutdown_timeout, guest)));
    }
    let waiting = waiting(seen, record);
    reboot(wanted, guest, record, &waiting).ok().filter(|_| !waiting.is_empty())
}

/// A rollback to a snapshot with memory starts the VM, while HA still has the request to keep it stopped.
pub fn is_about_to_be_stopped_by_ha(wanted: &Wanted, guest: &Guest, record: &Record) -> bool {
    let was_rolled_back = record.rollback.as_ref().is_some_and(|last| last.state == RollbackState::Done);
    was_rolled_back
        && guest.at.kind == GuestKind::VirtualMachine
        && guest.power.is_running()
        && guest.power.ha_state() == Some("stopped")
        && should_run(wanted, record)
}

pub fn should_run(wanted: &Wanted, record: &Record) -> bool {
    match wanted.power {
        Some(state) => state == PowerState::Running,
        None => {
            (wanted.auto_start && !record.tolerated.contains_key(POWER)) || record.new || record.rebooting
        }
    }
}

/// Asks the guest to shut down, and cuts its power when its time is up.
pub fn forced(timeout_of_spec: Option<u64>, guest: &Guest) -> Shutdown {
    let own = guest.config.properties("startup").and_then(|startup| startup.get("down")?.parse().ok());
    let timeout_seconds =
        timeout_of_spec.or(own.filter(|seconds| *seconds > 0)).unwrap_or(USUAL_TIMEOUT_SECONDS);
    Shutdown { timeout_seconds, force: true }
}

/// The options of ours that wait for a reboot. Changes that others left pending are none of our business.
fn waiting<'a>(seen: &Existing, record: &'a Record) -> Vec<&'a str> {
    record.written.iter().filter(|option| seen.pending.contains(option)).map(String::as_str).collect()
}

/// The condition RebootPending.
pub fn reboot_pending(wanted: &Wanted, seen: &Existing, record: &Record) -> Option<Remark> {
    let waiting = waiting(seen, record);
    let message = format!("These take effect at the next start: {}", waiting.join(", "));
    match reboot(wanted, &seen.guest, record, &waiting) {
        _ if waiting.is_empty() => None,
        Err(Some((reason, why))) => Some((reason, format!("{message}. {why}"))),
        Ok(_) | Err(None) => Some(("ChangesPending", message)),
    }
}

/// The way to reboot the guest, or else the reason against it that the user does not know already.
fn reboot(
    wanted: &Wanted,
    guest: &Guest,
    record: &Record,
    waiting: &[&str],
) -> Result<Change, Option<Remark>> {
    let shutdown = forced(wanted.shutdown_timeout, guest);
    let refuse = |reason, why: String| Err(Some((reason, why)));
    // A network device that could be plugged in is pending only if that failed, and then a start would fail too.
    let plugs_in_nics = guest.config.get("hotplug").is_none_or(|it| it == "1" || it.contains("network"));
    if plugs_in_nics && waiting.iter().any(|option| option.starts_with("net")) {
        return refuse(
            "ChangesPending",
            "Proxmox could not plug in the network device; correct it".to_owned(),
        );
    }
    match wanted.reboot {
        RebootPolicy::Manual => return Err(None),
        RebootPolicy::Force => return Ok(Change::Reboot(shutdown)),
        RebootPolicy::Automatic => {}
    }
    let cure = "reboot it by hand, or set spec.rebootPolicy to Force";
    if record.shutdown_timed_out == Some(wanted.generation) {
        let why = format!(
            "The guest did not shut down in {} s, and its power is not cut; raise spec.shutdownTimeoutSeconds, {cure}",
            shutdown.timeout_seconds
        );
        return refuse("ShutdownTimedOut", why);
    }
    if let Some(state) = guest.power.halted() {
        return refuse("ChangesPending", format!("The guest cannot shut down in the state {state}"));
    }
    match (guest.power.is_ha_managed(), guest.at.kind) {
        (false, _) => Ok(Change::Reboot(Shutdown { force: false, ..shutdown })),
        (true, GuestKind::VirtualMachine) => Ok(Change::RebootOutsideHa(shutdown.timeout_seconds)),
        (true, GuestKind::Container) => refuse(
            "ChangesPending",
            format!("Proxmox cannot reboot an HA container without a forced stop; {cure}"),
        ),
    }
}
