//! Decides when an affinity group is made and deleted, and who owns its object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{AffinityGroupSpec, CloudStackAffinityGroup, CloudStackFailureDomain};
use crate::capi;
use crate::cloudstack::compute::{self, AffinityGroup};
use crate::provider::domains;
use crate::provider::operations::{Action, State};

pub const CLAIM: &str = "group";

pub enum Removal {
    Take(Action),
    Report(Outcome),
    /// The clean-up is over, and the group stays for this reason.
    Leave(String),
}

pub fn creation(spec: &AffinityGroupSpec) -> Action {
    let change = compute::create_affinity_group(&spec.name, &spec.kind);
    Action::new(format!("create the affinity group {}", spec.name), change).claiming(CLAIM)
}

/// The garbage collector drops the reference to a MachineSet that is gone, but the failure domain's remains.
pub fn has_lost_its_users(object: &CloudStackAffinityGroup, domain: &CloudStackFailureDomain) -> bool {
    object.owner_references().len() == 1 && capi::is_owner(domain, object) && !capi::is_deleting(domain)
}

/// A restore drops the owners, and `clusterctl move` would then leave the object behind.
pub fn missing_owner(
    object: &CloudStackAffinityGroup,
    domain: &CloudStackFailureDomain,
) -> Option<OwnerReference> {
    let has_one = object.owner_references().iter().any(|owner| owner.kind == "CloudStackFailureDomain");
    domains::as_controller(domain).filter(|_| !has_one)
}

/// Deleting a group would take its VMs out of it, so the object stays for as long as a machine is in it.
pub fn removal(
    object: &CloudStackAffinityGroup,
    group: Option<&AffinityGroup>,
    machines: usize,
    has_vms: bool,
) -> Removal {
    let name = &object.spec.name;
    let Some(group) = group.filter(|group| is_own(object, group)) else {
        return Removal::Report(Outcome::ready("Deleted", "No group of the provider's is left"));
    };
    if machines > 0 {
        let message =
            format!("{machines} machines are still in the group, which goes after the last of them");
        Removal::Report(Outcome::waiting("WaitingForMachines", message))
    } else if has_vms {
        Removal::Leave(format!("The affinity group {name} has VMs that are not this cluster's, and stays"))
    } else {
        let change = compute::delete_affinity_group(&group.named.id);
        Removal::Take(Action::new(format!("delete the affinity group {name}"), change))
    }
}

/// A group that CAPC made is known by its name, which holds the Cluster's UID.
fn is_own(object: &CloudStackAffinityGroup, group: &AffinityGroup) -> bool {
    let spec = &object.spec;
    let has_generated_name = ["-ProAffinity-", "-AntiAffinity-"].iter().any(|part| spec.name.contains(part));
    State::of(object).claims.owns(&group.named.id) || (has_generated_name && spec.id == group.named.id)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_an_unused_group_that_a_provider_made_is_deleted() {
        let group = from_value(json!({"id": "1"})).unwrap();
        let capcs = "c-uid-AntiAffinity-KubeadmControlPlane-a";
        for (name, id, claimed, machines, has_vms, expected) in [
            ("databases", "1", "", 0, false, "Deleted"),
            ("databases", "1", "1", 0, false, "delete"),
            (capcs, "1", "", 0, false, "delete"),
            (capcs, "2", "", 0, false, "Deleted"),
            (capcs, "1", "", 1, true, "WaitingForMachines"),
            (capcs, "1", "", 0, true, "leave"),
        ] {
            let mut object = from_value(json!({"metadata": {}, "spec": {"name": name, "id": id}})).unwrap();
            State::edit(&mut object, |state| state.claims.set(CLAIM, claimed)).unwrap();
            let shown = match removal(&object, Some(&group), machines, has_vms) {
                Removal::Take(_) => "delete",
                Removal::Report(outcome) => outcome.reason(),
                Removal::Leave(_) => "leave",
            };
            assert_eq!(shown, expected, "{name} {id} {machines}");
        }
    }
}
