//! The GuestBackupPolicy kind.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::CustomResource;
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ConnectionRef;

/// Backs up the selected Containers and VirtualMachines on a schedule, and removes old backups that it made.
#[derive(CustomResource, Clone, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(
    group = "proxmox.alperen.cloud",
    version = "v1alpha1",
    kind = "GuestBackupPolicy",
    plural = "guestbackuppolicies",
    namespaced,
    status = "GuestBackupPolicyStatus",
    printcolumn(name = "Schedule", type_ = "string", json_path = ".spec.schedule"),
    printcolumn(name = "Storage", type_ = "string", json_path = ".spec.storage"),
    printcolumn(name = "Keep", type_ = "integer", json_path = ".spec.keep"),
    printcolumn(name = "Last Complete", type_ = "date", json_path = ".status.lastCompleteTime"),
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
#[serde(rename_all = "camelCase")]
pub struct GuestBackupPolicySpec {
    /// Five cron fields, `@daily` and its like, or `@every 6h`. Times are UTC, unless it starts with `CRON_TZ=<zone> `.
    pub schedule: String,
    /// The guests. `{}` selects all that allow this namespace.
    #[schemars(schema_with = "embedded_schema::<LabelSelector>")]
    pub label_selector: LabelSelector,
    /// Only guests of this connection are selected. Without it, those that use the operator's PROXMOX_* variables are.
    pub connection_ref: Option<ConnectionRef>,
    /// A storage that holds backups, on each guest's node.
    pub storage: String,
    /// How many of this policy's backups to keep of each guest. Protected ones stay besides. Default: all.
    #[schemars(range(min = 1))]
    pub keep: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct GuestBackupPolicyStatus {
    /// The latest scheduled time for which every guest has its backup.
    #[schemars(extend("format" = "date-time"))]
    pub last_complete_time: Option<String>,
    /// When backups are due next.
    #[schemars(extend("format" = "date-time"))]
    pub next_schedule_time: Option<String>,
    /// What was last started. The next step is the one after it, so that one failing guest holds up no other.
    pub last_step: Option<String>,
}
