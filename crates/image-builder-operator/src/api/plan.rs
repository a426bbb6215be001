//! The Plan kind.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

/// Names the built MachineImage with the highest version in a range. A Plan changes no Cluster by itself.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "Plan",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced,
    status = "PlanStatus",
    printcolumn(name = "Version Range", type_ = "string", json_path = ".spec.versionRange"),
    printcolumn(
        name = "Latest Version",
        type_ = "string",
        json_path = ".status.machineImageDetails.version"
    ),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct PlanSpec {
    /// Required. The versions to consider, as a Masterminds/semver range such as `v1.34.x`.
    #[serde(default)]
    #[schemars(!default, length(min = 1, max = 1024))]
    #[x_kube(validation = rules::is_range())]
    pub version_range: String,
    /// The MachineImages of this namespace to consider. `{}` selects all. Leaving it out selects none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<LabelSelector>")]
    pub machine_image_selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanStatus {
    /// Whether an image was found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<PlanPhase>,
    /// The chosen image. It is absent while there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_image_details: Option<MachineImageDetails>,
    /// The chosen MachineImage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ObjectReference>")]
    pub machine_image_ref: Option<ObjectReference>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
pub struct MachineImageDetails {
    /// The Kubernetes version in the image.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// The image's id.
    pub id: String,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum PlanPhase {
    FoundMachineImage,
    NoSuitableMachineImage,
}
