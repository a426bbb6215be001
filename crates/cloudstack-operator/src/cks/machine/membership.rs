//! Which VM belongs in which entry, and who can put it there.

use std::fmt;

use reconcile_core::Outcome;

use crate::api::{CloudStackCluster, CloudStackMachine, FailureDomainSpec};
use crate::capi::FailureDomain;
use crate::cloudstack::{Entry, is_uuid};

#[derive(Debug)]
pub struct Membership<'a> {
    pub vm_id: String,
    pub entry_id: &'a str,
    /// The machine's own, since only its identity is sure to reach the VM.
    pub domain: &'a FailureDomainSpec,
}

impl<'a> Membership<'a> {
    pub fn validate(
        machine: &CloudStackMachine,
        cluster: &'a CloudStackCluster,
        domains: &'a [FailureDomain],
    ) -> Result<Self, Outcome> {
        let vm_id = machine.spec.instance_id.clone();
        let domain_name = &machine.spec.failure_domain_name;
        let Some(entry_id) = cluster.entry_id() else {
            return Err(Outcome::waiting("WaitingForEntry", "The cluster has no entry in CKS yet"));
        };
        if vm_id.is_empty() || domain_name.is_empty() {
            let message = "CAPC has not set both spec.instanceID and spec.failureDomainName";
            return Err(Outcome::waiting("WaitingForVM", message));
        }
        if !is_uuid(&vm_id) {
            return Err(Outcome::stalled("InvalidSpec", "spec.instanceID must be the UUID of one VM"));
        }
        let Some(domain) = domain_named(domains, domain_name) else {
            let message =
                format!("The cluster has no failure domain {domain_name:?}; correct spec.failureDomainName");
            return Err(Outcome::stalled("FailureDomainNotFound", message));
        };
        Ok(Self { vm_id, entry_id, domain: &domain.spec })
    }

    /// What it means that the machine's identity does not see the entry.
    pub fn why_unseen(&self, domains: &[FailureDomain]) -> Outcome {
        let id = self.entry_id;
        let name = &self.domain.name;
        if domains.iter().all(|domain| domain.spec.shares_identity_with(self.domain)) {
            return Outcome::waiting(
                "WaitingForEntry",
                format!("Entry {id} is gone; the cluster will get another"),
            );
        }
        let message = format!(
            "Failure domain {name} does not see entry {id}; a VM can join only if its failure domain has the \
             entry's endpoint and tenant"
        );
        Outcome::stalled("EntryOutOfReach", message)
    }
}

/// A change to an entry's members.
#[derive(Debug)]
pub struct Change {
    pub verb: Verb,
    pub vm_id: String,
    entry_id: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    AddControlNode,
    AddWorker,
    Remove,
}

impl Change {
    pub fn to_join(machine: &CloudStackMachine, entry: &Entry) -> Option<Self> {
        let verb = if machine.is_control_plane() { Verb::AddControlNode } else { Verb::AddWorker };
        Some(Self::new(verb, machine, entry)).filter(|change| !entry.has_member(&change.vm_id))
    }

    pub fn to_leave(machine: &CloudStackMachine, entry: &Entry) -> Option<Self> {
        Some(Self::new(Verb::Remove, machine, entry)).filter(|change| entry.has_member(&change.vm_id))
    }

    fn new(verb: Verb, machine: &CloudStackMachine, entry: &Entry) -> Self {
        Self { verb, vm_id: machine.spec.instance_id.clone(), entry_id: entry.id.clone() }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vm_id, entry_id, .. } = self;
        match self.verb {
            Verb::AddControlNode | Verb::AddWorker => write!(f, "add VM {vm_id} to entry {entry_id}"),
            Verb::Remove => write!(f, "remove VM {vm_id} from entry {entry_id}"),
        }
    }
}

pub fn domain_named<'a>(domains: &'a [FailureDomain], name: &str) -> Option<&'a FailureDomain> {
    domains.iter().find(|domain| domain.spec.name == name)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_difference_is_changed() {
        let entry =
            from_value(json!({"id": "e", "name": "n", "virtualmachines": [{"id": "member"}]})).unwrap();
        for (vm, labels, to_join, to_leave) in [
            ("MEMBER", json!({}), None, Some(Verb::Remove)),
            ("other", json!({}), Some(Verb::AddWorker), None),
            ("other", json!({"cluster.x-k8s.io/control-plane": ""}), Some(Verb::AddControlNode), None),
        ] {
            let machine =
                from_value(json!({"metadata": {"labels": labels}, "spec": {"instanceID": vm}})).unwrap();
            assert_eq!(Change::to_join(&machine, &entry).map(|change| change.verb), to_join);
            assert_eq!(Change::to_leave(&machine, &entry).map(|change| change.verb), to_leave);
        }
    }

    #[test]
    fn a_machine_joins_only_when_everything_is_known() {
        let vm = "00000000-0000-4000-8000-000000000101";
        let domains = [FailureDomain { spec: from_value(json!({"name": "fd"})).unwrap(), ready: true }];
        let cases = [
            ("entry", vm, "fd", None),
            ("", vm, "fd", Some("WaitingForEntry")),
            ("entry", "", "fd", Some("WaitingForVM")),
            ("entry", vm, "", Some("WaitingForVM")),
            ("entry", &format!("{vm},{vm}"), "fd", Some("InvalidSpec")),
            ("entry", vm, "other", Some("FailureDomainNotFound")),
        ];
        for (entry, vm, domain, expected) in cases {
            let cluster = json!({"metadata": {}, "spec": {}, "status": {"cloudStackClusterId": entry}});
            let machine = json!({"metadata": {}, "spec": {"instanceID": vm, "failureDomainName": domain}});
            let (cluster, machine) = (from_value(cluster).unwrap(), from_value(machine).unwrap());
            let refusal = Membership::validate(&machine, &cluster, &domains).err();
            assert_eq!(refusal.map(|outcome| outcome.reason()), expected);
        }
    }
}
