//! Decides which snapshots to ask for, and which to let go.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::digest;

use super::observe::{GuestKey, Observed};
use super::wanted::{LABEL, Wanted};
use crate::api::{
    GuestObjectKind, VirtualMachineSnapshot, VirtualMachineSnapshotPolicy, VirtualMachineSnapshotSpec,
};
use crate::snapshot::{CREATED, REMOVED, is_expired};

pub struct Plan<'a> {
    /// The time that `create` serves.
    pub due: Option<Timestamp>,
    pub create: Vec<VirtualMachineSnapshot>,
    /// To be removed from Proxmox.
    pub expire: Vec<&'a VirtualMachineSnapshot>,
    /// Objects whose snapshot has been removed.
    pub delete: Vec<&'a VirtualMachineSnapshot>,
}

pub fn plan<'a>(policy: &VirtualMachineSnapshotPolicy, wanted: &Wanted, observed: &'a Observed) -> Plan<'a> {
    let outstanding = observed.outstanding();
    let existing: BTreeSet<_> = observed.snapshots.iter().map(ResourceExt::name_any).collect();
    // Requests that piled up would all be met at once, and push every older snapshot out.
    let idle = observed.selection.targets.iter().filter(|it| !outstanding.contains_key(&observed.key_of(it)));
    let requests = idle.filter_map(|target| {
        let mut snapshot = snapshot_of(policy, &observed.key_of(target), wanted.due?);
        snapshot.spec.connection_ref = target.connection().cloned();
        snapshot.labels_mut().insert(LABEL.to_owned(), wanted.id.clone());
        Some(snapshot)
    });
    let keep = policy.spec.keep.map(|keep| keep.max(1) as usize);
    Plan {
        due: wanted.due,
        create: requests.filter(|snapshot| !existing.contains(&snapshot.name_any())).collect(),
        expire: keep.map(|keep| surplus(&observed.snapshots, keep)).unwrap_or_default(),
        delete: observed.snapshots.iter().filter(|snapshot| snapshot.phase() == Some(REMOVED)).collect(),
    }
}

/// Both names follow from the policy, the guest and the time, so that a pass that is repeated makes nothing twice.
fn snapshot_of(
    policy: &VirtualMachineSnapshotPolicy,
    guest: &GuestKey,
    due: Timestamp,
) -> VirtualMachineSnapshot {
    let is_container = guest.kind == GuestObjectKind::Container;
    let uid = policy.uid().unwrap_or_default();
    let parts = [Some(uid.as_str()), is_container.then_some("Container"), guest.namespace, Some(guest.name)];
    let suffix = &digest(Vec::from_iter(parts.into_iter().flatten()).join("/"))[..6];
    let stem = guest.name[..guest.name.len().min(200)].trim_end_matches(['.', '-']);
    let spec = VirtualMachineSnapshotSpec {
        virtual_machine_name: (!is_container).then(|| guest.name.to_owned()),
        container_name: is_container.then(|| guest.name.to_owned()),
        guest_namespace: guest.namespace.map(str::to_owned),
        snapshot_name: Some(format!("snapshot_{}_{suffix}", due.strftime("%Y_%m_%dT%H_%M_%S"))),
        connection_ref: None,
        timestamp: None,
    };
    VirtualMachineSnapshot::new(&format!("{stem}-{}-{suffix}", due.strftime("%Y%m%d-%H%M%S")), spec)
}

/// For each guest, those that are older than its `keep` newest good ones. A run of failures thus costs no good one.
fn surplus(snapshots: &[VirtualMachineSnapshot], keep: usize) -> Vec<&VirtualMachineSnapshot> {
    let mut newest_first: Vec<_> =
        snapshots.iter().filter(|it| !is_expired(it) && it.phase() != Some(REMOVED)).collect();
    newest_first.sort_by_key(|snapshot| Reverse(&snapshot.spec.snapshot_name));
    let mut kept = BTreeMap::<GuestKey, usize>::new();
    newest_first.retain(|snapshot| {
        let kept = kept.entry(GuestKey::of(&snapshot.spec)).or_default();
        let is_surplus = *kept >= keep;
        *kept += usize::from(snapshot.phase() == Some(CREATED));
        is_surplus
    });
    newest_first
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::super::wanted::tests::policy;
    use super::*;
    use crate::target::{Selection, Target};

    #[test]
    fn only_good_snapshots_are_kept_and_a_vm_that_is_behind_gets_no_other() {
        let snapshots = [
            ("a", "1", Some(CREATED)),
            ("a", "2", None),
            ("a", "3", Some(CREATED)),
            ("a", "4", Some(CREATED)),
            ("a", "5", None),
            ("b", "1", Some(CREATED)),
            ("b", "0", Some(REMOVED)),
        ];
        let snapshots = snapshots.map(|(machine, name, phase)| {
            let metadata = json!({"name": format!("{machine}{name}")});
            let spec = json!({"virtualMachineName": machine, "snapshotName": name});
            from_value(json!({"metadata": metadata, "spec": spec, "status": {"status": phase}})).unwrap()
        });
        let machine =
            |name| Target::Machine(from_value(json!({"metadata": {"name": name}, "spec": {}})).unwrap());
        let selection = Selection { targets: ["a", "b"].map(machine).into(), refusals: Vec::new() };
        let mut observed = Observed { namespace: None, selection, snapshots: snapshots.into() };
        let (policy, wanted) = policy(json!({"spec": {"keep": 2}}));
        let wanted = wanted.unwrap();

        let first = plan(&policy, &wanted, &observed);
        let names =
            |all: &[&VirtualMachineSnapshot]| Vec::from_iter(all.iter().map(|it| it.name_any())).join(" ");
        assert_eq!([names(&first.expire), names(&first.delete)], ["a2 a1", "b0"]);
        let [mut created] = <[_; 1]>::try_from(first.create).unwrap();
        assert!(created.name_any().starts_with("b-20300101-030000-"));

        created.status = from_value(json!({"status": CREATED})).unwrap();
        observed.snapshots.push(created);
        assert!(plan(&policy, &wanted, &observed).create.is_empty());
    }
}
