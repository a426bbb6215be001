//! Decides whether to take a snapshot or to remove it.

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{GuestObjectKind, VirtualMachineSnapshot};
use crate::problems::{Problems, given, is_made_of};
use crate::pve::{Location, Snapshot};

/// Asks for the snapshot to be removed from Proxmox. It works only on one that this object took.
pub const EXPIRED: &str = "proxmox.alperen.cloud/expired";
/// Holds `<object's name>/<snapshot's name>` once it is taken. A restored object has no status, and would otherwise
/// take today's disks for the old snapshot.
const TAKEN: &str = "proxmox.alperen.cloud/taken";
pub const CREATED: &str = "Created";
pub const REMOVED: &str = "Removed";

pub struct Wanted {
    /// In Proxmox. It is the same on every attempt, so that a retry finds the snapshot instead of taking another.
    pub name: String,
    uid: String,
    /// `<namespace>/<name>`
    object: String,
    was_taken: bool,
    is_expired: bool,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Take,
    Remove,
    /// Store this phase.
    Finish(&'static str),
}

impl Wanted {
    /// The snapshot's description, which is the proof that this object took it.
    pub fn description(&self) -> String {
        format!("proxmox-operator: snapshot={} object={}", self.uid, self.object)
    }

    fn took(&self, snapshot: &Snapshot) -> bool {
        snapshot.description.as_deref().unwrap_or_default().split_whitespace().any(|word| {
            word.strip_prefix("snapshot=") == Some(&self.uid)
                || (self.was_taken && word.strip_prefix("object=") == Some(&self.object))
        })
    }
}

pub fn is_expired(snapshot: &VirtualMachineSnapshot) -> bool {
    snapshot.annotations().get(EXPIRED).is_some_and(|value| value == "true")
}

pub fn is_finished(snapshot: &VirtualMachineSnapshot) -> bool {
    snapshot.phase() == Some(REMOVED) || (snapshot.phase() == Some(CREATED) && !is_expired(snapshot))
}

pub fn record_name(snapshot: &mut VirtualMachineSnapshot, name: &str) {
    let value = format!("{}/{name}", snapshot.name_any());
    snapshot.annotations_mut().insert(TAKEN.to_owned(), value);
}

pub fn validate(snapshot: &VirtualMachineSnapshot) -> Result<Wanted, Outcome> {
    let spec = &snapshot.spec;
    // A copy under another name has the annotation too, and wants a snapshot of its own.
    let recorded = snapshot.annotations().get(TAKEN).and_then(|value| value.split_once('/'));
    let recorded = recorded.filter(|(object, _)| *object == snapshot.name_any()).map(|(_, name)| name);
    let taken_as = snapshot.status.as_ref().and_then(|status| given(&status.snapshot_name)).or(recorded);
    let created = snapshot.creation_timestamp().map(|time| time.0).unwrap_or_default();
    let name = match taken_as.or(given(&spec.snapshot_name)) {
        Some(name) => name.to_owned(),
        None => created.strftime("snapshot_%Y_%m_%dT%H_%M_%S").to_string(),
    };

    let mut problems = Problems::default();
    problems.require(
        given(&spec.virtual_machine_name).is_some() != given(&spec.container_name).is_some(),
        "Set exactly one of spec.virtualMachineName and spec.containerName",
    );
    let well_formed = (2..=40).contains(&name.len())
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && is_made_of(&name, "_-");
    let reserved = if spec.guest_kind() == GuestObjectKind::Container { "vzdump" } else { "pending" };
    problems.require(
        well_formed && !["current", reserved].contains(&name.to_lowercase().as_str()),
        format!(
            "spec.snapshotName must be 2 to 40 letters, digits, '_' and '-', start with a letter, and not be current \
             or {reserved}"
        ),
    );
    problems.or(Wanted {
        name,
        uid: snapshot.uid().unwrap_or_default(),
        object: format!("{}/{}", snapshot.namespace().unwrap_or_default(), snapshot.name_any()),
        was_taken: taken_as.is_some(),
        is_expired: is_expired(snapshot),
    })
}

pub fn plan(wanted: &Wanted, at: &Location, existing: Option<&Snapshot>) -> Result<Step, Outcome> {
    Ok(match existing {
        Some(snapshot) if wanted.is_expired && wanted.took(snapshot) => Step::Remove,
        _ if wanted.is_expired => Step::Finish(REMOVED),
        Some(snapshot) if snapshot.snapstate.is_some() => {
            let message = format!("Snapshot {} of {at} was cut short; remove it in Proxmox", wanted.name);
            return Err(Outcome::stalled("SnapshotIncomplete", message));
        }
        Some(_) => Step::Finish(CREATED),
        None if wanted.was_taken => Step::Finish(REMOVED),
        None => Step::Take,
    })
}

pub fn not_found(kind: GuestObjectKind, name: &str) -> Outcome {
    let (reason, field) = match kind {
        GuestObjectKind::VirtualMachine => ("VirtualMachineNotFound", "spec.virtualMachineName"),
        GuestObjectKind::Container => ("ContainerNotFound", "spec.containerName"),
    };
    Outcome::waiting(reason, format!("{kind:?} {name} does not exist; create it or correct {field}"))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_snapshot_is_taken_once_and_removed_only_by_the_object_that_took_it() {
        let described = |text: &str| json!({"name": "old", "description": text});
        let ours = described("proxmox-operator: snapshot=1\n");
        let restored = described("proxmox-operator: snapshot=0 object=team/a");
        let expired = json!({EXPIRED: "true"});
        for (annotations, existing, expected) in [
            (json!({}), json!(null), Ok(Step::Take)),
            (json!({}), described("by hand"), Ok(Step::Finish(CREATED))),
            (json!({}), json!({"name": "old", "snapstate": "prepare"}), Err("SnapshotIncomplete")),
            (expired.clone(), ours, Ok(Step::Remove)),
            (expired.clone(), described("proxmox-operator: snapshot=12"), Ok(Step::Finish(REMOVED))),
            (expired.clone(), restored.clone(), Ok(Step::Finish(REMOVED))),
            (expired, json!(null), Ok(Step::Finish(REMOVED))),
            (json!({TAKEN: "a/old"}), restored.clone(), Ok(Step::Finish(CREATED))),
            (json!({TAKEN: "a/old"}), json!(null), Ok(Step::Finish(REMOVED))),
            (json!({TAKEN: "a/old", EXPIRED: "true"}), restored, Ok(Step::Remove)),
            (json!({TAKEN: "original/old"}), json!(null), Ok(Step::Take)),
        ] {
            let metadata = json!({"namespace": "team", "name": "a", "uid": "1", "annotations": annotations});
            let object =
                from_value(json!({"metadata": metadata, "spec": {"virtualMachineName": "web"}})).unwrap();
            let at = from_value(json!({"type": "qemu", "node": "n", "vmid": 100})).unwrap();
            let snapshot: Option<Snapshot> = from_value(existing.clone()).unwrap();
            let step = plan(&validate(&object).unwrap(), &at, snapshot.as_ref());
            assert_eq!(step.map_err(|outcome| outcome.reason()), expected, "{annotations} {existing}");
        }
    }
}
