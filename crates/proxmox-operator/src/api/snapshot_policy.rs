//! The VirtualMachineSnapshotPolicy kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ConnectionRef, GuestObjectKind};

/// Takes snapshots of the selected guests on a schedule, and removes old ones that it took.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "VirtualMachineSnapshotPolicy",
    category = "proxmox",
    plural = "virtualmachinesnapshotpolicies",
    namespaced,
    status = "VirtualMachineSnapshotPolicyStatus",
    printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.snapshotSchedule"),
    printcolumn(name = "Keep", type_ = "integer", json_path = ".spec.keep"),
    printcolumn(name = "Next", type_ = "string", json_path = ".status.nextScheduleTime"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!has(oldSelf.connectionRef) || has(self.connectionRef)")
    .message("connectionRef cannot be removed once it is set"))]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSnapshotPolicySpec {
    /// When to take snapshots: five cron fields, a shorthand such as `@daily`, or an interval such as `@every 1h`.
    /// Times are UTC unless it starts with `CRON_TZ=<zone> `. They must be at least a minute apart, or as far as the
    /// operator's `--min-snapshot-interval` says.
    pub snapshot_schedule: Option<String>,
    /// Selects the guests, among those that allow this namespace. `{}` selects all of them. Without a selector, no
    /// guest is selected.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<LabelSelector>")]
    pub label_selector: Option<LabelSelector>,
    /// The kinds of guest to select. Default: VirtualMachine.
    pub kinds: Option<Vec<GuestObjectKind>>,
    /// Where to look for guests, if their kind has namespaces. Default: this object's namespace.
    pub namespace_selector: Option<NamespaceSelector>,
    /// Narrows the selection to guests that use this connection.
    pub connection_ref: Option<ConnectionRef>,
    /// How many of this policy's snapshots to keep of each guest. Older ones are removed from Proxmox. Default: all.
    #[schemars(range(min = 1))]
    pub keep: Option<i64>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct NamespaceSelector {
    /// The names of the namespaces.
    pub namespaces: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct VirtualMachineSnapshotPolicyStatus {
    /// The last scheduled time for which snapshots were requested.
    #[schemars(extend("format" = "date-time"))]
    pub last_schedule_time: Option<String>,
    /// When snapshots are due next.
    #[schemars(extend("format" = "date-time"))]
    pub next_schedule_time: Option<String>,
}
