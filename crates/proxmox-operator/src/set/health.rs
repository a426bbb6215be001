//! Judges from a member's status whether its guest is in service.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Readiness, ReportedCondition};

use crate::api::{GuestStatus, RebootPolicy, VirtualMachine};

/// Proxmox calls a VM running as soon as it has power. Without a guest agent, only time can stand for its boot.
const BOOT_SECONDS: i64 = 30;

#[derive(Debug, PartialEq)]
pub enum Health {
    Available,
    /// It is ready, and becomes available once this time has passed.
    Starting(Duration),
    /// The text completes a sentence that begins with the member's name.
    Unready(String),
}

impl Health {
    pub fn of(member: &VirtualMachine, min_ready_seconds: Option<i64>, now: Timestamp) -> Self {
        let is_deleting = member.metadata.deletion_timestamp.is_some();
        match readiness(member) {
            Readiness::NotReady { message, .. } if is_deleting => {
                return Self::Unready(format!("is being deleted: {message}"));
            }
            _ if is_deleting => return Self::Unready("is being deleted".to_owned()),
            Readiness::NotReady { reason, message, .. } => {
                return Self::Unready(format!("is {reason}: {message}"));
            }
            Readiness::Unreported => return Self::Unready("has not reported yet".to_owned()),
            Readiness::Ready { .. } => {}
        }
        let reboots_itself = member.spec.options.reboot_policy != Some(RebootPolicy::Manual);
        if let Some(pending) = pending_reboot(member).filter(|_| reboots_itself) {
            return Self::Unready(format!("has yet to reboot: {}", pending.message));
        }
        let Some(guest) = running_guest(member) else { return Self::Available };
        let has_agent = is_known(&guest.os_info);
        if has_agent && !is_known(&guest.ip_address) {
            return Self::Unready("runs, but its guest agent reports no address".to_owned());
        }
        let needed = min_ready_seconds.unwrap_or(if has_agent { 0 } else { BOOT_SECONDS });
        let since = condition(member, "Ready").and_then(|ready| ready.last_transition_time.as_ref());
        let ready_for = since.map_or(needed, |since| now.as_second() - since.0.as_second());
        match needed.saturating_sub(ready_for.max(0)) {
            left @ 1.. => Self::Starting(Duration::from_secs(left.unsigned_abs())),
            _ => Self::Available,
        }
    }
}

pub fn readiness(member: &VirtualMachine) -> Readiness {
    let status = member.status.as_ref();
    status.map(|status| status.reported.readiness(member.metadata.generation)).unwrap_or_default()
}

pub fn condition<'a>(member: &'a VirtualMachine, kind: &str) -> Option<&'a ReportedCondition> {
    member.status.as_ref()?.reported.condition(kind)
}

pub fn pending_reboot(member: &VirtualMachine) -> Option<&ReportedCondition> {
    condition(member, "RebootPending").filter(|pending| pending.is_true())
}

/// The guest, if it was running when it was last seen.
pub fn running_guest(member: &VirtualMachine) -> Option<&GuestStatus> {
    member.status.as_ref()?.status.as_ref().filter(|_| guest_state(member) == Some("running"))
}

/// Where its guest is, or is to be created.
pub fn node(member: &VirtualMachine) -> &str {
    let seen_on = member.status.as_ref().and_then(|status| status.status.as_ref()?.node.as_deref());
    seen_on.unwrap_or(&member.spec.node_name)
}

pub fn guest_state(member: &VirtualMachine) -> Option<&str> {
    member.status.as_ref()?.status.as_ref()?.state.as_deref()
}

fn is_known(field: &Option<String>) -> bool {
    field.as_deref().is_some_and(|text| !matches!(text, "" | "nil"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_member_is_back_once_its_guest_has_booted_with_the_present_spec() {
        let ready = json!({
            "type": "Ready", "status": "True", "observedGeneration": 2, "lastTransitionTime": "2030-01-01T00:00:00Z",
        });
        let pending = json!({"conditions": [ready, {"type": "RebootPending", "status": "True"}]});
        let guest = |guest: Value| json!({"status": {"status": guest}});
        let no_agent = guest(json!({"IPAddress": "nil", "OSInfo": "nil"}));
        for (patch, min_ready_seconds, expected) in [
            (json!({}), None, "Available"),
            (json!({}), Some(60), "Starting(50s)"),
            (no_agent.clone(), None, "Starting(20s)"),
            (no_agent, Some(0), "Available"),
            (guest(json!({"IPAddress": "nil"})), None, "guest agent"),
            (guest(json!({"IPAddress": "nil", "state": "stopped"})), Some(60), "Available"),
            (json!({"metadata": {"generation": 3}}), None, "has not reported"),
            (json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}), None, "being deleted"),
            (json!({"status": pending}), None, "yet to reboot"),
            (json!({"status": pending, "spec": {"rebootPolicy": "Manual"}}), None, "Available"),
        ] {
            let running = json!({"state": "running", "IPAddress": "192.0.2.7", "OSInfo": "Debian"});
            let status = json!({"status": running, "conditions": [ready]});
            let mut member = json!({"metadata": {"generation": 2}, "spec": {}, "status": status});
            json_patch::merge(&mut member, &patch);
            let now = "2030-01-01T00:00:10Z".parse().unwrap();
            let health = Health::of(&serde_json::from_value(member).unwrap(), min_ready_seconds, now);
            assert!(format!("{health:?}").contains(expected), "{patch}: {health:?}");
        }
    }
}
