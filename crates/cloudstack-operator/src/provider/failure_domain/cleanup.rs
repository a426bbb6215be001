//! Decides the next step for a CloudStackFailureDomain that is being deleted.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{CloudStackCluster, CloudStackFailureDomain, CloudStackMachine};
use crate::capi;
use crate::provider::domains;

pub enum Next<'a> {
    Report(Outcome),
    /// Have this machine replaced, if that does no harm.
    Drain(&'a CloudStackMachine, &'a CloudStackCluster),
    DeleteChildren,
}

pub struct Observed {
    /// `None` if it is gone or is being deleted.
    pub infrastructure: Option<CloudStackCluster>,
    pub cluster_is_being_deleted: bool,
    pub is_namespace_deleted: bool,
    /// All of the cluster's.
    pub machines: Vec<CloudStackMachine>,
}

pub fn next<'a>(object: &CloudStackFailureDomain, observed: &'a Observed, now: Timestamp) -> Next<'a> {
    let name = &object.spec.name;
    let own: Vec<_> = observed.machines.iter().filter(|it| it.spec.failure_domain_name == *name).collect();
    let is_needed = |infrastructure: &CloudStackCluster| {
        // A move or a restore drops the status that tells whether it has worked, but machines prove it.
        domains::is_wanted(object, infrastructure)
            || (infrastructure.listed(name).is_some() && !own.is_empty())
    };
    if observed.infrastructure.as_ref().is_some_and(is_needed) {
        return Next::Report(domains::still_listed(object, observed.is_namespace_deleted, now));
    }
    let Some(first) = own.iter().min_by_key(|machine| machine.name_any()) else {
        return Next::DeleteChildren;
    };
    let is_busy = observed.cluster_is_being_deleted || observed.machines.iter().any(capi::is_deleting);
    match &observed.infrastructure {
        // Only leaving the list of a cluster that goes on asks for machines to be replaced.
        Some(infrastructure) if !is_busy => Next::Drain(first, infrastructure),
        _ => Next::Report(Outcome::waiting(
            "WaitingForMachines",
            format!("{} machines are still in it", own.len()),
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn only_leaving_the_list_of_a_live_cluster_replaces_machines() {
        let item = |zone| json!({"name": "a", "zone": {"name": zone}});
        let object = domains::desired(&from_value(item("first")).unwrap(), "c");
        let machine =
            |name, domain| json!({"metadata": {"name": name}, "spec": {"failureDomainName": domain}});
        let mut going = machine("going", "b");
        going["metadata"]["deletionTimestamp"] = json!("2030-01-01T12:00:00Z");
        let two = json!([machine("y", "a"), machine("x", "a"), machine("w", "b")]);
        for (listed, cluster_is_being_deleted, machines, expected) in [
            (Some(json!([item("first")])), false, json!([]), "StillListed"),
            (Some(json!([item("corrected")])), false, json!([]), "delete children"),
            (Some(json!([item("corrected")])), false, two.clone(), "StillListed"),
            (Some(json!([])), false, two.clone(), "drain x"),
            (Some(json!([])), false, json!([machine("x", "a"), going]), "WaitingForMachines"),
            (Some(json!([])), true, two.clone(), "WaitingForMachines"),
            (None, false, two, "WaitingForMachines"),
            (None, false, json!([machine("w", "b")]), "delete children"),
        ] {
            let cluster = |listed: &Value| {
                from_value(json!({"metadata": {}, "spec": {"failureDomains": listed}})).unwrap()
            };
            let observed = Observed {
                infrastructure: listed.as_ref().map(cluster),
                cluster_is_being_deleted,
                is_namespace_deleted: false,
                machines: from_value(machines).unwrap(),
            };
            let shown = match next(&object, &observed, Timestamp::now()) {
                Next::Report(outcome) => outcome.reason().to_owned(),
                Next::Drain(machine, _) => format!("drain {}", machine.name_any()),
                Next::DeleteChildren => "delete children".to_owned(),
            };
            assert_eq!(shown, expected, "{listed:?}");
        }
    }
}
