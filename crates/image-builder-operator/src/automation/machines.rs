//! What a Cluster's Machines tell about a rollout that does not move.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;

use super::cluster_api::Conditions;

pub const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Cluster API deletes a Machine that has this annotation before any other, once it has to delete one.
pub const DELETE_FIRST: &str = "cluster.x-k8s.io/delete-machine";
const CONTROL_PLANE_LABEL: &str = "cluster.x-k8s.io/control-plane";

/// Whether the Machine was made for `version`, and its image may be why it is not ready.
///
/// One that is being drained is not ready either, and no other image would end that wait.
pub fn has_not_come_up(machine: &DynamicObject, version: &str) -> bool {
    machine.data["spec"]["version"] == version
        && machine.metadata.deletion_timestamp.is_none()
        && !Conditions::of(machine).has("Ready", "True")
}

/// The control-plane Machine that never came up, is outdated by now, and has yet to be marked with [`DELETE_FIRST`].
///
/// KubeadmControlPlane makes room by deleting its oldest outdated Machine, and first waits for all others to be
/// healthy. So a newer one without a working Node holds the rollout up for good, whatever image comes next.
pub fn blocking<'a>(
    machines: &'a [DynamicObject],
    version: &str,
    created_by: Timestamp,
) -> Option<&'a DynamicObject> {
    let control_plane = machines.iter().filter(|machine| machine.labels().contains_key(CONTROL_PLANE_LABEL));
    let control_plane = Vec::from_iter(control_plane);
    let newest = *control_plane.iter().max_by_key(|machine| machine.creation_timestamp())?;
    let is_blocking = control_plane.len() > 1
        && has_not_come_up(newest, version)
        && Conditions::of(newest).has("UpToDate", "False")
        && newest.creation_timestamp().is_some_and(|created| created.0 <= created_by)
        && !newest.annotations().contains_key(DELETE_FIRST);
    is_blocking.then_some(newest)
}

#[cfg(test)]
pub(super) mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// An outdated control-plane Machine of v1.33.5 that was created at this hour, with fields at pointers replaced.
    pub fn machine(hour: u8, ready: &str, edits: &[(&str, Value)]) -> Value {
        let metadata = json!({
            "name": format!("at-{hour}"),
            "creationTimestamp": format!("2026-01-01T{hour:02}:00:00Z"),
            "deletionTimestamp": null,
            "labels": {CONTROL_PLANE_LABEL: ""},
            "annotations": {},
        });
        let conditions = json!([{"type": "UpToDate", "status": "False"}, {"type": "Ready", "status": ready}]);
        let mut machine = json!({"metadata": metadata, "spec": {"version": "v1.33.5"}, "status": {"conditions": conditions}});
        for (pointer, value) in edits {
            *machine.pointer_mut(pointer).unwrap() = value.clone();
        }
        machine
    }

    #[test]
    fn only_the_newest_of_the_control_plane_can_block_and_only_once_it_is_outdated() {
        let old = machine(1, "True", &[]);
        let dead = |pointer, value| machine(9, "Unknown", &[(pointer, value)]);
        let in_v1beta1 = json!({"conditions": [], "v1beta2": machine(9, "False", &[])["status"]});
        for (machines, expected) in [
            (json!([machine(9, "Unknown", &[]), old]), Some("at-9")),
            (json!([old, dead("/status", in_v1beta1)]), Some("at-9")),
            (json!([machine(1, "False", &[]), machine(9, "False", &[])]), Some("at-9")),
            (json!([machine(1, "False", &[]), machine(9, "True", &[])]), None),
            (json!([machine(9, "Unknown", &[])]), None),
            (json!([old, machine(11, "Unknown", &[])]), None),
            (json!([old, dead("/status/conditions/0/status", json!("True"))]), None),
            (json!([old, dead("/spec/version", json!("v1.33.4"))]), None),
            (json!([old, dead("/metadata/labels", json!({}))]), None),
            (json!([old, dead("/metadata/annotations", json!({DELETE_FIRST: ""}))]), None),
            (json!([old, dead("/metadata/deletionTimestamp", json!("2026-01-01T09:30:00Z"))]), None),
        ] {
            let parsed: Vec<DynamicObject> = from_value(machines.clone()).unwrap();
            let found = blocking(&parsed, "v1.33.5", "2026-01-01T10:00:00Z".parse().unwrap());
            assert_eq!(found.map(ResourceExt::name_any).as_deref(), expected, "{machines}");
        }
    }
}
