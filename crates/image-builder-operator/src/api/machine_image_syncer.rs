//! The MachineImageSyncer kind.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{CustomResource, KubeSchema};
use reconcile_core::{ReportedStatus, embedded_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

/// Keeps a MachineImage for the highest version in a range that a source offers.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "MachineImageSyncer",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced,
    status = "MachineImageSyncerStatus",
    printcolumn(name = "Latest Version", type_ = "string", json_path = ".status.latestVersion"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineImageSyncerSpec {
    /// Required. The versions to consider, as a Masterminds/semver range such as `v1.34.x`. Only the highest is built.
    #[serde(default)]
    #[schemars(!default, length(min = 1, max = 1024))]
    #[x_kube(validation = rules::is_range())]
    pub version_range: String,
    /// Required. The `apiVersion`, `kind` and `name` of an object in this namespace whose `status.versions` lists
    /// versions. Any custom kind will do, if the operator may get, list and watch it.
    #[serde(default)]
    #[schemars(!default, schema_with = "embedded_schema::<ObjectReference>")]
    #[x_kube(validation = rules::has_name())]
    #[x_kube(validation = Rule::new("has(self.apiVersion) && has(self.kind)")
        .message("apiVersion and kind are required"))]
    pub source_ref: ObjectReference,
    /// Required. The `name` of a MachineImageTemplate in this namespace.
    #[serde(default)]
    #[schemars(!default, schema_with = "embedded_schema::<ObjectReference>")]
    #[x_kube(validation = rules::has_name())]
    pub machine_image_template_ref: ObjectReference,
    /// If true, no image is created, edited or deleted. Builds that have started carry on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// The longest time between two reads of the source, in nanoseconds. It is kept between a minute and the operator's
    /// resync period. The source is also watched, so a new version does not wait for this.
    #[serde(default = "one_hour")]
    pub interval: i64,
    /// How many built images to keep. Lower versions are deleted, unless a Plan points at them. All are kept
    /// by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub history_limit: Option<i32>,
    /// The `rebuildSchedule` of the latest image, as five cron fields in UTC. Earlier images are not built again.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub rebuild_schedule: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineImageSyncerStatus {
    /// The highest version in range that the source offers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_version: Option<String>,
    /// A digest of the spec that the latest image was last given. The image is edited only when this changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_spec_digest: Option<String>,
    /// True while work that kubernetes-upgrader left undone waits for the annotation
    /// `kubernetesupgraded.dimitrikoshkin.com/resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_since_takeover: Option<bool>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

fn one_hour() -> i64 {
    3_600_000_000_000
}

impl MachineImageSyncer {
    pub fn status_mut(&mut self) -> &mut MachineImageSyncerStatus {
        self.status.get_or_insert_default()
    }
}
