//! Decides whether a VM or a disk is a machine's own.

use kube::ResourceExt;

use crate::api::CloudStackMachine;
use crate::cloudstack::compute::{Vm, Volume};

/// Claimed before a deploy is sent, until the VM's ID is on record.
pub const VM_CLAIM: &str = "vm";
/// Claimed before a destroy is sent, which detaches the disk.
pub const DISK_CLAIM: &str = "disk";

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

/// The ID of the data disk that came with the VM.
pub fn own_disk<'a>(object: &CloudStackMachine, volumes: &'a [Volume]) -> Option<&'a str> {
    if object.spec.disk_offering.offering.is_empty() {
        return None;
    }
    // The disks that a deploy makes are called ROOT-n and DATA-n. Any other was attached later, perhaps by a CSI driver.
    let mut roots = volumes.iter().filter(|volume| volume.kind == "ROOT");
    let name = format!("DATA-{}", roots.find_map(|root| root.name.strip_prefix("ROOT-"))?);
    volumes
        .iter()
        .find(|volume| volume.kind == "DATADISK" && volume.name == name)
        .map(|disk| disk.id.as_str())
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
            assert_eq!(own_disk(&machine(spec), &volumes[..count]), expected);
        }
    }
}
