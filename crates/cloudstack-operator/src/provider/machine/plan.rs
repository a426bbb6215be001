//! Decides what a machine's VM is to it, and what to do about that.

use std::time::Duration;

use kube::ResourceExt;
use reconcile_core::{Outcome, digest};

use crate::api::{CloudStackCluster, CloudStackMachine};
use crate::cloudstack::compute::{self, Vm, Volume};
use crate::cloudstack::network::rules;
use crate::provider::operations::Action;

/// How long a VM that failed to start is shown before its Machine is replaced.
pub const SHOWN_FOR: Duration = Duration::from_secs(30);

/// What a look for the machine's VM found.
#[derive(Debug, PartialEq)]
pub enum Found {
    Own(Vm),
    /// A VM that has the machine's name or ID, and is someone else's.
    Stranger(Vm),
    Nothing,
}

/// The value of the detail that marks a VM as this object's.
pub fn mark(object: &CloudStackMachine) -> String {
    format!("{}{}", mark_stem(object), object.uid().unwrap_or_default())
}

fn mark_stem(object: &CloudStackMachine) -> String {
    format!("{}/{}/", object.namespace().unwrap_or_default(), object.name_any())
}

/// Judges the VM that `spec.instanceID` names. A move changes the UID, and CAPC's VMs bear no mark.
pub fn identify_by_id(object: &CloudStackMachine, vm: Option<Vm>) -> Found {
    let Some(vm) = vm.filter(|vm| !vm.is_expunged()) else { return Found::Nothing };
    let is_own = match vm.owner() {
        Some(owner) => owner.starts_with(&mark_stem(object)),
        None => vm.name.eq_ignore_ascii_case(&object.name_any()),
    };
    if is_own { Found::Own(vm) } else { Found::Stranger(vm) }
}

/// Judges the VMs that have the name of a machine whose ID is not on record.
pub fn identify_by_name(object: &CloudStackMachine, mut vms: Vec<Vm>) -> Found {
    vms.retain(|vm| !vm.is_expunged());
    let mark = mark(object);
    match vms.iter().position(|vm| vm.owner() == Some(&mark)) {
        Some(own) => Found::Own(vms.swap_remove(own)),
        None => vms.into_iter().find(|vm| !vm.is_destroyed()).map_or(Found::Nothing, Found::Stranger),
    }
}

/// The machine's failure domain: its own choice, its Machine's, or one of the cluster's that its name picks.
pub fn placement(
    object: &CloudStackMachine,
    machines_choice: Option<&str>,
    cluster: &CloudStackCluster,
) -> String {
    let listed = &cluster.spec.failure_domains;
    let number = digest(object.name_any()).bytes().map(usize::from).sum::<usize>();
    let spread = number.checked_rem(listed.len()).map(|index| listed[index].name.as_str());
    let choices = [Some(object.spec.failure_domain_name.as_str()), machines_choice, spread];
    choices.into_iter().flatten().find(|name| !name.is_empty()).unwrap_or_default().to_owned()
}

pub fn stranger(object: &CloudStackMachine, vm: &Vm) -> Outcome {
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

pub fn lost(id: &str) -> Outcome {
    Outcome::stalled(
        "VMNotFound",
        format!("The VM {id} is gone; delete the Machine, so that another is made"),
    )
}

/// The report on a VM that is not running. `failure` is what its last job said.
pub fn not_running(vm: &Vm, has_run: bool, failure: Option<&str>) -> Outcome {
    let Vm { id, state, .. } = vm;
    match (state.as_str(), failure) {
        ("Error", _) | ("Stopped", Some(_)) if !has_run => {
            let cause = failure.unwrap_or("CloudStack gave no reason");
            Outcome::stalled("VMFailed", format!("The VM {id} did not start. {cause}"))
                .recheck_after(SHOWN_FOR)
        }
        ("Starting" | "Stopping", _) | ("Stopped", None) if !has_run => {
            Outcome::waiting("Starting", format!("The VM {id} is {state}"))
                .recheck_after(Duration::from_secs(3))
        }
        _ => Outcome::stalled(
            "VMNotRunning",
            format!("The VM {id} is {state}; start it, or delete the Machine so that another is made"),
        ),
    }
}

/// The next change of the VM's place in the load balancer. It leaves as soon as its Machine is being deleted.
pub fn balancing(vm_id: &str, rule_ids: &[String], joined: &[String], is_leaving: bool) -> Option<Action> {
    let rule = rule_ids.iter().find(|rule| joined.contains(rule) == is_leaving)?;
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
pub fn destruction(
    object: &CloudStackMachine,
    vm: &Vm,
    volumes: &[Volume],
    may_expunge: bool,
) -> Option<Action> {
    if vm.is_destroyed() && !may_expunge {
        return None;
    }
    // The disks that a deploy makes are called ROOT-n and DATA-n. Any other was attached later, perhaps by a CSI driver.
    let number = volumes
        .iter()
        .filter(|volume| volume.kind == "ROOT")
        .find_map(|root| root.name.strip_prefix("ROOT-"));
    let is_own = |volume: &&Volume| {
        volume.kind == "DATADISK" && number.is_some() && volume.name.strip_prefix("DATA-") == number
    };
    let disk = volumes.iter().find(is_own).filter(|_| !object.spec.disk_offering.offering.is_empty());
    let change = compute::destroy(&vm.id, disk.map(|disk| disk.id.as_str()), may_expunge);
    Some(Action::new(format!("destroy VM {}", vm.id), change))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn machine(spec: Value) -> CloudStackMachine {
        from_value(json!({"metadata": {"namespace": "ns", "name": "web", "uid": "2"}, "spec": spec})).unwrap()
    }

    fn vm(name: &str, state: &str, owner: Option<&str>) -> Vm {
        from_value(json!({"id": "v", "name": name, "state": state, "details": {"capi-owner": owner}}))
            .unwrap()
    }

    fn verdict(found: Found) -> &'static str {
        match found {
            Found::Own(_) => "own",
            Found::Stranger(_) => "stranger",
            Found::Nothing => "nothing",
        }
    }

    #[test]
    fn a_name_alone_never_makes_a_vm_ours() {
        for (name, state, owner, by_id, by_name) in [
            ("web", "Running", Some("ns/web/2"), "own", "own"),
            ("web", "Running", Some("ns/web/1"), "own", "stranger"),
            ("web", "Running", None, "own", "stranger"),
            ("web", "Running", Some("other/web/2"), "stranger", "stranger"),
            ("db", "Running", None, "stranger", "stranger"),
            ("web", "Destroyed", None, "own", "nothing"),
            ("web", "Expunging", Some("ns/web/2"), "nothing", "nothing"),
        ] {
            let object = machine(json!({}));
            assert_eq!(
                verdict(identify_by_id(&object, Some(vm(name, state, owner)))),
                by_id,
                "{owner:?} {state}"
            );
            assert_eq!(
                verdict(identify_by_name(&object, vec![vm(name, state, owner)])),
                by_name,
                "{owner:?} {state}"
            );
        }
    }

    #[test]
    fn only_the_disk_that_came_with_the_vm_goes_with_it() {
        let volumes = json!([
            {"id": "root", "name": "ROOT-7", "type": "ROOT"},
            {"id": "moved", "name": "DATA-6", "type": "DATADISK"},
            {"id": "csi", "name": "pvc-1", "type": "DATADISK"},
            {"id": "own", "name": "DATA-7", "type": "DATADISK"},
        ]);
        let volumes: Vec<_> = from_value(volumes).unwrap();
        let with_disk = json!({"diskOffering": {"name": "small"}});
        for (spec, count, expected) in
            [(with_disk.clone(), 4, Some("own")), (with_disk, 3, None), (json!({}), 4, None)]
        {
            let action =
                destruction(&machine(spec), &vm("web", "Running", None), &volumes[..count], true).unwrap();
            assert_eq!(action.change.param("volumeids"), expected);
        }
        assert!(destruction(&machine(json!({})), &vm("web", "Destroyed", None), &[], false).is_none());
    }

    #[test]
    fn only_a_vm_that_never_ran_counts_as_failed() {
        for (state, has_run, failure, reason) in [
            ("Starting", false, None, "Starting"),
            ("Stopped", false, None, "Starting"),
            ("Stopped", false, Some("No capacity"), "VMFailed"),
            ("Error", false, None, "VMFailed"),
            ("Error", true, None, "VMNotRunning"),
            ("Stopped", true, None, "VMNotRunning"),
        ] {
            assert_eq!(not_running(&vm("web", state, None), has_run, failure).reason(), reason, "{state}");
        }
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
            let action = balancing("v", &ids(&["a", "b"]), &ids(joined), is_leaving);
            assert_eq!(action.map(|action| action.description).as_deref(), expected);
        }
    }
}
