//! Reads from a Cluster's status whether it runs what its topology says.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::DynamicObject;
use serde_json::Value;

use super::cluster_api::{self, Conditions};
use super::variables::items;
use crate::patch::FIELD_MANAGER;

/// `TopologyReconciled` turns true as soon as a new image has been handed on, and `RollingOut` a moment later.
const TIME_TO_START: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub struct Rollout {
    /// Why the machines are not yet as the topology says.
    pub unfinished: Option<String>,
    /// Why the Cluster is in no state to be upgraded.
    pub unavailable: Option<String>,
    pub outdated_machines: i64,
    /// Whether the control plane has a machine that is not ready, and none that is up to date.
    pub may_be_blocked: bool,
}

impl Rollout {
    pub fn of(cluster: &DynamicObject, now: Timestamp) -> Self {
        let status = cluster_api::status(cluster);
        let conditions = Conditions::of(cluster);
        let outdated =
            |group: &Value| Some(group["replicas"].as_i64()? - group["upToDateReplicas"].as_i64()?);
        let availability = if conditions.find("Available").is_some() { "Available" } else { "Ready" };
        Self {
            unfinished: unfinished(cluster, status, conditions, now),
            unavailable: conditions
                .unless(availability, "True")
                .or(conditions.unless("ControlPlaneMachinesReady", "True")),
            outdated_machines: [&status["controlPlane"], &status["workers"]]
                .into_iter()
                .filter_map(outdated)
                .sum(),
            may_be_blocked: status["controlPlane"]["upToDateReplicas"] == 0
                && !conditions.has("ControlPlaneMachinesReady", "True"),
        }
    }
}

fn unfinished(
    cluster: &DynamicObject,
    status: &Value,
    conditions: Conditions<'_>,
    now: Timestamp,
) -> Option<String> {
    let spec = &cluster.data["spec"];
    if conditions.is_empty() {
        // A restore drops status. A Cluster without a control plane has no machine to wait for.
        return spec["controlPlaneRef"]
            .is_object()
            .then(|| "Cluster API has not reported on it yet".to_owned());
    }
    let by_topology =
        conditions.find("TopologyReconciled").map_or(&Value::Null, |it| &it["observedGeneration"]);
    let mut observed =
        [&cluster.data["status"]["observedGeneration"], by_topology].into_iter().filter_map(Value::as_i64);
    if observed.any(|seen| Some(seen) < cluster.metadata.generation) {
        return Some("Cluster API has not seen its latest edit yet".to_owned());
    }

    let mut running = items(&status["controlPlane"]["versions"]).chain(items(&status["workers"]["versions"]));
    let other =
        running.find(|it| it["version"] != spec["topology"]["version"]).and_then(|it| it["version"].as_str());
    conditions
        .unless("TopologyReconciled", "True")
        .or_else(|| conditions.unless("RollingOut", "False"))
        .or_else(|| conditions.unless("ControlPlaneMachinesUpToDate", "True"))
        .or_else(|| conditions.unless("WorkerMachinesUpToDate", "True"))
        .or_else(|| other.map(|version| format!("Some machines run {version}")))
        .or_else(|| {
            is_about_to_start(cluster, conditions, now).then(|| "It has only just been changed".to_owned())
        })
}

/// Whether our last write is recent, and no condition has answered it.
fn is_about_to_start(cluster: &DynamicObject, conditions: Conditions<'_>, now: Timestamp) -> bool {
    let entries = cluster.metadata.managed_fields.iter().flatten();
    let ours = entries.filter(|it| {
        it.manager.as_deref() == Some(FIELD_MANAGER) && it.operation.as_deref() == Some("Update")
    });
    let Some(written) = ours.filter_map(|entry| Some(entry.time.as_ref()?.0)).max() else { return false };
    let changed = |kind| conditions.find(kind)?["lastTransitionTime"].as_str()?.parse::<Timestamp>().ok();
    let last_change = changed("RollingOut").max(changed("TopologyReconciled"));
    // Times are in seconds, and a change that waited for a rollout is written in the second in which that ended.
    last_change.is_some_and(|time| time <= written) && now.duration_since(written) < TIME_TO_START
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn rollout(status: Value, written: &str) -> Rollout {
        let entry = json!({"manager": FIELD_MANAGER, "operation": "Update", "time": format!("2026-01-01T{written}Z")});
        let spec = json!({"controlPlaneRef": {}, "topology": {"version": "v1.34.3"}});
        let cluster =
            json!({"metadata": {"generation": 2, "managedFields": [entry]}, "spec": spec, "status": status});
        Rollout::of(&from_value(cluster).unwrap(), "2026-01-01T12:00:00Z".parse().unwrap())
    }

    fn says(kind: &str, status: &str) -> Value {
        json!({"conditions": [{"type": kind, "status": status, "message": "a\n  * b", "lastTransitionTime": "2026-01-01T11:00:00Z"}]})
    }

    #[test]
    fn every_sign_of_a_rollout_counts() {
        let mut old_machines = says("Available", "True");
        old_machines["workers"] = json!({"versions": [{"version": "v1.33.5"}, {"version": "v1.34.3"}]});
        let mut unseen = says("TopologyReconciled", "True");
        unseen["conditions"][0]["observedGeneration"] = json!(1);
        let mut just_over = says("RollingOut", "False");
        just_over["conditions"][0]["lastTransitionTime"] = json!("2026-01-01T11:59:50Z");
        for (status, written, expected) in [
            (just_over.clone(), "11:59:40", None),
            (just_over, "11:59:50", Some("It has only just been changed")),
            (says("RollingOut", "False"), "10:00:00", None),
            (says("RollingOut", "False"), "11:59:00", None),
            (says("RollingOut", "False"), "11:59:50", Some("It has only just been changed")),
            (says("RollingOut", "True"), "10:00:00", Some("RollingOut is True: a * b")),
            (json!({"v1beta2": says("RollingOut", "True")}), "10:00:00", Some("RollingOut is True")),
            (says("TopologyReconciled", "False"), "10:00:00", Some("TopologyReconciled is False")),
            (says("WorkerMachinesUpToDate", "False"), "10:00:00", Some("WorkerMachinesUpToDate")),
            (old_machines, "10:00:00", Some("Some machines run v1.33.5")),
            (unseen, "10:00:00", Some("Cluster API has not seen")),
            (Value::Null, "10:00:00", Some("Cluster API has not reported")),
        ] {
            let found = rollout(status.clone(), written).unfinished;
            assert_eq!(found.is_some(), expected.is_some(), "{status}: {found:?}");
            assert!(found.unwrap_or_default().starts_with(expected.unwrap_or_default()), "{status}");
        }
    }

    #[test]
    fn availability_is_read_in_either_api_version() {
        for (kind, status, is_available) in [
            ("Available", "True", true),
            ("Available", "Unknown", false),
            ("Ready", "False", false),
            ("ControlPlaneMachinesReady", "False", false),
            ("WorkerMachinesReady", "False", true),
        ] {
            assert_eq!(rollout(says(kind, status), "10:00:00").unavailable.is_none(), is_available, "{kind}");
        }
    }
}
