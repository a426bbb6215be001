//! Decides which failure domain a machine is in.

use kube::ResourceExt;
use reconcile_core::digest;
use serde_json::Value;

use crate::api::{CloudStackCluster, CloudStackMachine};
use crate::capi::{self, Machine};

/// Its own choice, its Machine's, or one of the cluster's that its name picks.
pub fn choose(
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

/// Whether deleting the Machine would bring another that is not in this failure domain.
pub fn would_differ(machine: &Machine, owner: Option<&Value>, cluster: &Value, domain: &str) -> bool {
    machine.failure_domain() == Some(domain)
        && !machine.is_being_deleted()
        && !capi::offers_domain(cluster, domain)
        && owner.is_some_and(|owner| !capi::insists_on_domain(owner, domain))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_machine_is_replaced_only_if_the_next_one_would_go_elsewhere() {
        let free = json!({"spec": {"replicas": 1}});
        let insistent = json!({"spec": {"template": {"spec": {"failureDomain": "old"}}}});
        for (machines_choice, owner, offered, expected) in [
            ("old", Some(&free), "new", true),
            ("old", Some(&free), "old", false),
            ("old", Some(&insistent), "new", false),
            ("old", None, "new", false),
            ("", Some(&free), "new", false),
        ] {
            let machine =
                from_value(json!({"metadata": {}, "spec": {"failureDomain": machines_choice}})).unwrap();
            let cluster = json!({"status": {"failureDomains": [{"name": offered}]}});
            assert_eq!(would_differ(&machine, owner, &cluster, "old"), expected, "{owner:?} {offered}");
        }
    }
}
