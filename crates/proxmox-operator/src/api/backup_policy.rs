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
    category = "proxmox",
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
    /// When to back up: five cron fields, a shorthand such as `@daily`, or an interval such as `@every 6h`. Times are
    /// UTC unless it starts with `CRON_TZ=<zone> `.
    pub schedule: String,
    /// Selects the Containers and VirtualMachines to back up, among those that allow this namespace. `{}` selects all
    /// of them.
    #[schemars(schema_with = "embedded_schema::<LabelSelector>")]
    pub label_selector: LabelSelector,
    /// Only guests of this ProxmoxConnection are selected. Without it, only guests that use the operator's `PROXMOX_*`
    /// variables are selected.
    pub connection_ref: Option<ConnectionRef>,
    /// The storage to write the backups to. It must be available on each guest's node.
    pub storage: String,
    /// How many of this policy's backups to keep of each guest. Protected backups are kept in addition. Default: all.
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
    /// The backup or removal that was started last. The policy continues after it, so that one failing guest does not
    /// block the others.
    pub last_step: Option<String>,
    /// Why a guest cannot be backed up. It stays while the other guests are, until every guest has a new backup.
    pub overdue: Option<String>,
}
