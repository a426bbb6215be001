//! Decides what to do about a machine's VM.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use reconcile_core::Outcome;

use super::observe::{Balancing, Observed};
use super::ownership::{Found, VM_CLAIM};
use super::status;
use crate::api::{CloudStackCluster, CloudStackMachine};
use crate::capi::Machine;
use crate::cloudstack::compute::{self, Vm};
use crate::cloudstack::network::rules;
use crate::provider::operations::{Action, State};

/// How long a VM that failed to start is shown before its Machine is replaced.
const SHOWN_FOR: Duration = Duration::from_secs(30);
/// A new VM is `Stopped` until its job begins. One that stays so for this long is not about to start.
const LONGEST_QUEUED: Duration = Duration::from_secs(300);

pub enum Next<'a> {
    Report(Outcome),
    Deploy,
    Take(Action),
    /// Delete the Machine, and report this.
    Replace(Outcome),
    /// The VM runs, and nothing is left to do.
    Settle(&'a Vm),
}

pub fn may_have_vm(object: &CloudStackMachine) -> bool {
    !object.spec.instance_id.is_empty() || State::of(object).claims.has(VM_CLAIM)
}

/// Why a machine that has no VM need not ask CloudStack anything yet.
pub fn too_early(machine: &Machine, infrastructure: &CloudStackCluster) -> Option<Outcome> {
    if !infrastructure.is_ready() {
        return Some(Outcome::waiting("WaitingForInfrastructure", "The CloudStackCluster is not ready"));
    }
    machine.bootstrap_secret().is_none().then(no_bootstrap_data)
}

pub fn no_bootstrap_data() -> Outcome {
    Outcome::waiting("WaitingForBootstrapData", "The Machine has no bootstrap data yet")
}

/// `object` has the VM's state on record.
pub fn next<'a>(
    object: &CloudStackMachine,
    machine: &Machine,
    observed: &'a Observed,
    now: Timestamp,
) -> Next<'a> {
    match &observed.found {
        Found::Stranger(vm) => Next::Report(stranger(object, vm)),
        Found::Nothing if status::was_provisioned(object) => Next::Report(lost(&object.spec.instance_id)),
        Found::Nothing if machine.is_being_deleted() => {
            Next::Report(Outcome::waiting("Deleting", "The Machine is being deleted"))
        }
        Found::Nothing => Next::Deploy,
        Found::Own(vm) if !vm.is_running() => not_running(object, machine, vm, now),
        Found::Own(vm) => balancing(&vm.id, &observed.balancing, machine.is_being_deleted())
            .map_or(Next::Settle(vm), Next::Take),
    }
}

fn stranger(object: &CloudStackMachine, vm: &Vm) -> Outcome {
    let message = match object.spec.instance_id.as_str() {
        "" => format!(
            "The VM {} has this machine's name and was not made for it; delete the Machine to get another name, or set \
             spec.instanceID to that ID to adopt the VM",
            vm.id
        ),
        id => format!(
            "spec.instanceID names the VM {id}, which is not this machine's; delete the Machine, and the VM stays"
        ),
    };
    Outcome::stalled("VMConflict", message).recheck_after(Duration::from_secs(60))
}

fn lost(id: &str) -> Outcome {
    Outcome::stalled(
        "VMNotFound",
        format!("The VM {id} is gone; delete the Machine, so that another is made"),
    )
}

/// A VM that never started is replaced along with its Machine. One that has run is for a MachineHealthCheck to judge.
fn not_running<'a>(object: &CloudStackMachine, machine: &Machine, vm: &Vm, now: Timestamp) -> Next<'a> {
    let Vm { id, state, .. } = vm;
    let status = object.status.as_ref();
    // CAPC sets the provider ID before the VM runs.
    let has_run = machine.has_node()
        || status.is_some_and(|status| status.ready)
        || (!object.spec.provider_id.is_empty() && vm.owner().is_some());
    let since = status.and_then(|status| status.instance_state_last_updated.as_ref());
    let has_lasted = |time: Duration| since.is_some_and(|since| since.0 + time <= now);
    let failure = State::of(object).failure.map(|failure| failure.message);

    if !has_run && (state == "Error" || (state == "Stopped" && failure.is_some())) {
        let cause = failure.as_deref().unwrap_or("CloudStack gave no reason");
        let failed = Outcome::stalled("VMFailed", format!("The VM {id} did not start. {cause}"))
            .recheck_after(SHOWN_FOR);
        let can_be_replaced = machine.controller_reference().is_some() && !machine.is_being_deleted();
        return if can_be_replaced && has_lasted(SHOWN_FOR) {
            Next::Replace(failed)
        } else {
            Next::Report(failed)
        };
    }
    let is_starting = state == "Starting" || (state == "Stopped" && !has_lasted(LONGEST_QUEUED));
    Next::Report(if !has_run && is_starting {
        Outcome::waiting("Starting", format!("The VM {id} is {state}")).recheck_after(Duration::from_secs(3))
    } else {
        let message =
            format!("The VM {id} is {state}; start it, or delete the Machine so that another is made");
        Outcome::stalled("VMNotRunning", message)
    })
}

/// The next change of the VM's place in the load balancer. It leaves as soon as its Machine is being deleted.
pub fn balancing(vm_id: &str, balancing: &Balancing, is_leaving: bool) -> Option<Action> {
    let rule = balancing.rules.iter().find(|rule| balancing.joined.contains(rule) == is_leaving)?;
    Some(match is_leaving {
        true => Action::new(
            format!("take VM {vm_id} out of load balancer rule {rule}"),
            rules::leave_balancer(rule, vm_id),
        ),
        false => Action::new(
            format!("add VM {vm_id} to load balancer rule {rule}"),
            rules::join_balancer(rule, vm_id),
        ),
    })
}

/// `None` if the VM is as far gone as this user can make it.
pub fn destruction(vm: &Vm, disk_id: Option<&str>, may_expunge: bool) -> Option<Action> {
    let action = Action::new(format!("destroy VM {}", vm.id), compute::destroy(&vm.id, disk_id, may_expunge));
    (may_expunge || !vm.is_destroyed()).then_some(action)
}

/// The end of a clean-up.
pub fn destroyed(found: &Found) -> Outcome {
    let message = match found {
        Found::Own(_) => "The VM is destroyed, and CloudStack will expunge it".to_owned(),
        Found::Stranger(vm) => format!("The VM {} is not this machine's, and stays", vm.id),
        Found::Nothing => "The VM is gone".to_owned(),
    };
    Outcome::ready("Deleted", message)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn vm(state: &str) -> Vm {
        from_value(json!({"id": "v", "state": state})).unwrap()
    }

    #[test]
    fn only_a_vm_that_never_ran_is_replaced_and_a_lost_one_is_never_deployed_again() {
        let since: Timestamp = "2030-01-01T12:00:00Z".parse().unwrap();
        let new = json!({});
        let has_run = json!({"status": {"ready": true}});
        let moved = json!({"spec": {"providerID": "cloudstack:///v"}});
        let failure = r#"{"failure":{"message":"No capacity","count":1,"retryAt":0,"generation":1}}"#;
        let failed = json!({"metadata": {"annotations": {"cloudstack-operator/state": failure}}});
        let owner =
            json!({"apiVersion": "v1", "kind": "MachineSet", "name": "a", "uid": "1", "controller": true});
        for (state, change, is_owned, seconds, expected) in [
            (None, &new, true, 0, "deploy"),
            (None, &has_run, true, 0, "VMNotFound"),
            (None, &moved, true, 0, "VMNotFound"),
            (Some("Running"), &new, true, 0, "settle"),
            (Some("Starting"), &new, true, 600, "Starting"),
            (Some("Stopped"), &new, true, 60, "Starting"),
            (Some("Stopped"), &new, true, 600, "VMNotRunning"),
            (Some("Stopped"), &failed, true, 0, "VMFailed"),
            (Some("Error"), &new, true, 0, "VMFailed"),
            (Some("Error"), &new, true, 30, "replace"),
            (Some("Error"), &new, false, 30, "VMFailed"),
            (Some("Error"), &has_run, true, 30, "VMNotRunning"),
            (Some("Stopped"), &has_run, true, 0, "VMNotRunning"),
        ] {
            let mut object = json!({"metadata": {}, "spec": {}, "status": {"instanceStateLastUpdated": since.to_string()}});
            json_patch::merge(&mut object, change);
            let owners = Vec::from_iter(is_owned.then_some(&owner));
            let machine = from_value(json!({"metadata": {"ownerReferences": owners}})).unwrap();
            let found = state.map_or(Found::Nothing, |state| Found::Own(vm(state)));
            let observed = Observed { found, balancing: Balancing::default() };
            let now = since + Duration::from_secs(seconds);
            let shown = match next(&from_value(object).unwrap(), &machine, &observed, now) {
                Next::Report(outcome) => outcome.reason(),
                Next::Deploy => "deploy",
                Next::Take(_) => "take",
                Next::Replace(_) => "replace",
                Next::Settle(_) => "settle",
            };
            assert_eq!(shown, expected, "{state:?} {change} {seconds}");
        }
    }

    #[test]
    fn a_destroy_names_only_the_machines_disk_and_is_repeated_only_to_expunge() {
        for disk in [Some("own"), None] {
            assert_eq!(destruction(&vm("Running"), disk, true).unwrap().change.param("volumeids"), disk);
        }
        assert!(destruction(&vm("Destroyed"), None, true).is_some());
        assert!(destruction(&vm("Destroyed"), None, false).is_none());
    }

    #[test]
    fn a_vm_joins_each_rule_and_leaves_only_the_clusters() {
        let ids = |list: &[&str]| list.iter().map(|&id| id.to_owned()).collect::<Vec<_>>();
        for (joined, is_leaving, expected) in [
            (&["a"][..], false, Some("add VM v to load balancer rule b")),
            (&["a", "b"], false, None),
            (&["other", "b"], true, Some("take VM v out of load balancer rule b")),
            (&["other"], true, None),
        ] {
            let action =
                balancing("v", &Balancing { rules: ids(&["a", "b"]), joined: ids(joined) }, is_leaving);
            assert_eq!(action.map(|action| action.description).as_deref(), expected);
        }
    }
}
