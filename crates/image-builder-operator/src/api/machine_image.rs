//! The MachineImage kind.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{CustomResource, KubeSchema};
use reconcile_core::{ReportedStatus, embedded_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::job_template::JobTemplate;

/// Semantic Versioning 2.0 with an optional `v`.
const VERSION: &str = "^v?(0|[1-9][0-9]*)([.](0|[1-9][0-9]*)){2}\
    (-(0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*)([.](0|[1-9][0-9]*|[0-9]*[A-Za-z-][0-9A-Za-z-]*))*)?\
    ([+][0-9A-Za-z-]+([.][0-9A-Za-z-]+)*)?$";

/// A machine image for one Kubernetes version. Unless it has an id, a Job builds it and reports one.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "MachineImage",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced,
    status = "MachineImageStatus",
    printcolumn(name = "ID", type_ = "string", json_path = ".spec.id"),
    printcolumn(name = "Version", type_ = "string", json_path = ".spec.version"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.ready"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
// A stored object without a version must still be able to receive its id.
#[x_kube(validation = Rule::new("has(self.version) || (oldSelf.hasValue() && !has(oldSelf.value().version))")
    .optional_old_self(true)
    .message("version is required; give the Kubernetes version of the image, such as v1.34.3"))]
#[x_kube(validation = Rule::new(format!(
        "!has(self.id) || self.id == '' || !has(oldSelf.id) || self.id != oldSelf.id || !has(self.version) \
         || !has(oldSelf.version) || self.version == oldSelf.version || !oldSelf.version.matches('{VERSION}')"))
    .message("version cannot change while id names an image of the old version; create another MachineImage, \
        or change or remove id too"))]
#[serde(rename_all = "camelCase")]
pub struct MachineImageSpec {
    /// Required. The Kubernetes version in the image, such as `v1.34.3`. Every container of the build gets it as
    /// `KUBERNETES_VERSION`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 128))]
    #[x_kube(validation = Rule::new(format!("self.matches('{VERSION}')"))
        .message("must be a full version, such as v1.34.3"))]
    pub version: String,
    /// The full version of the Kubernetes packages, such as `1.34.3-1.1`. Every container of the build gets it as
    /// `KUBERNETES_PACKAGE_VERSION`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub package_version: String,
    /// The image's id, which the operator sets when the build succeeds. Set it yourself only to register an image that
    /// was built elsewhere, and otherwise leave it out of manifests that a GitOps tool enforces. While it is set, only
    /// a rebuild runs a Job.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// When to build the image again, as five cron fields in UTC, such as `0 3 * * 6`. A time within an hour of the
    /// last build is skipped.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 256))]
    pub rebuild_schedule: String,
    /// Required. The Job that builds the image. An edit replaces the build only if that has failed or is stuck.
    #[serde(default)]
    #[schemars(!default)]
    pub job_template: JobTemplate,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineImageStatus {
    /// Whether `spec.id` names an image of `spec.version`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<bool>,
    /// How far the build has come. It is absent while no build can start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// The Job of the latest build, and the only one that can report an id. It may have been deleted since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ObjectReference>")]
    pub job_ref: Option<ObjectReference>,
    /// The image that was built last. `spec.id` is restored from it when a manifest without an id replaces the object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built: Option<BuiltImage>,
    /// The build in `jobRef`, until its id is stored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build: Option<Build>,
    /// The last value of the rebuild annotation that has been dealt with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub served_request: Option<String>,
    /// True while work that kubernetes-upgrader left undone waits for the annotation
    /// `kubernetesupgraded.dimitrikoshkin.com/resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_since_takeover: Option<bool>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct BuiltImage {
    /// The Kubernetes version in the image.
    pub version: String,
    /// The image's id.
    pub id: String,
    /// When its build ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    /// A digest of the versions and the `jobTemplate` that it was started with.
    pub spec_digest: String,
    /// When its Job was created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// The value of the rebuild annotation that it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// The id that its result is to replace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<String>,
    /// How many Jobs of the same build were deleted before this one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deleted_jobs: Option<i32>,
    /// Whether its Job has a time to live. If so, the Job's removal does not start another attempt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<bool>,
    /// Why one of its pods was last evicted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruption: Option<String>,
    /// Why the build gave no id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Phase {
    Building,
    Created,
    Failed,
}

impl MachineImage {
    pub fn status_mut(&mut self) -> &mut MachineImageStatus {
        self.status.get_or_insert_default()
    }
}
