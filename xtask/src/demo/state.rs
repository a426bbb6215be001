//! How far an example has come, as its status tells.

use harness::{condition, current_condition};
use serde_json::Value;

const MACHINE_FINALIZER: &str = "cksMachine.infrastructure.cluster.x-k8s.io";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Working,
    /// The operator has done its part, and the rest needs pods that cannot run here.
    NeedsPods,
    Done,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub progress: Progress,
    pub text: String,
}

/// The state of an object that an operator reconciles. Other objects, such as Secrets, have none.
pub fn judge(object: &Value, has_node: bool) -> Option<State> {
    let (progress, text) = match object["kind"].as_str()? {
        "CloudStackCluster" => match object["status"]["cloudStackClusterId"].as_str() {
            None | Some("") => (Progress::Working, "has no entry in CKS yet".to_owned()),
            Some(id) => (Progress::Done, format!("is listed in CKS as {id}")),
        },
        "CloudStackMachine" => match object["metadata"]["finalizers"].as_array() {
            Some(all) if all.iter().any(|it| it == MACHINE_FINALIZER) => {
                (Progress::Done, "is kept in step with CKS".to_owned())
            }
            _ => (Progress::Working, "is not synced yet".to_owned()),
        },
        "MachineImage" => by_conditions(object, !has_node),
        "Entanglement" | "SwiftStorage" => by_conditions(object, true),
        "Container" | "ProxmoxConnection" => by_conditions(object, false),
        _ => return None,
    };
    Some(State { progress, text })
}

fn by_conditions(object: &Value, lacks_pods: bool) -> (Progress, String) {
    let Some(ready) = current_condition(object, "Ready") else {
        return (Progress::Working, "has no status yet".to_owned());
    };
    let [status, reason, message] =
        ["status", "reason", "message"].map(|it| ready[it].as_str().unwrap_or_default());
    let waits =
        matches!(reason, "WaitingForPods" | "WaitingForRings") && condition(object, "Stalled").is_none();
    let progress = match status {
        "True" => Progress::Done,
        _ if waits && lacks_pods => Progress::NeedsPods,
        _ => Progress::Working,
    };
    (progress, format!("Ready={status} {reason}: {message}"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{Progress::*, *};

    fn with_ready(kind: &str, status: &str, reason: &str, observed: u8) -> Value {
        let ready =
            json!({"type": "Ready", "status": status, "reason": reason, "observedGeneration": observed});
        json!({"kind": kind, "metadata": {"generation": 2}, "status": {"conditions": [ready]}})
    }

    #[test]
    fn an_example_settles_only_when_nothing_more_can_happen_here() {
        let machine =
            |finalizer| json!({"kind": "CloudStackMachine", "metadata": {"finalizers": [finalizer]}});
        let cluster = |id| json!({"kind": "CloudStackCluster", "status": {"cloudStackClusterId": id}});
        let cases = [
            (with_ready("Container", "True", "Running", 2), true, Some(Done)),
            (with_ready("Container", "True", "Running", 1), true, Some(Working)),
            (with_ready("Entanglement", "False", "WaitingForPods", 2), true, Some(NeedsPods)),
            (with_ready("Entanglement", "False", "SecretNotFound", 2), true, Some(Working)),
            (with_ready("SwiftStorage", "False", "WaitingForRings", 2), false, Some(NeedsPods)),
            (with_ready("MachineImage", "False", "WaitingForPods", 2), false, Some(NeedsPods)),
            (with_ready("MachineImage", "False", "WaitingForPods", 2), true, Some(Working)),
            (cluster("1"), false, Some(Done)),
            (cluster(""), false, Some(Working)),
            (machine(MACHINE_FINALIZER), false, Some(Done)),
            (machine("another"), false, Some(Working)),
            (json!({"kind": "Secret"}), false, None),
        ];
        for (object, has_node, expected) in cases {
            assert_eq!(judge(&object, has_node).map(|state| state.progress), expected, "{object}");
        }
    }
}
