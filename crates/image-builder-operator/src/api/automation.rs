//! The InClusterUpgradeAutomation kind, and the same kind under its earlier name.

use std::borrow::Cow;

use anyhow::Result;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use kube::{CustomResource, KubeSchema, Resource};
use reconcile_core::{Object, ReportedStatus, crd, embedded_schema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::plan::MachineImageDetails;
use super::rules;

const TIME_OF_DAY: &str = "^([01][0-9]|2[0-3]):[0-5][0-9]$";

/// Upgrades a Cluster API Cluster to the image that a Plan has chosen.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "InClusterUpgradeAutomation",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced,
    status = "InClusterUpgradeAutomationStatus",
    printcolumn(name = "Cluster Name", type_ = "string", json_path = ".spec.clusterName"),
    printcolumn(name = "Latest Set Version", type_ = "string", json_path = ".status.latestSetVersion"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct InClusterUpgradeAutomationSpec {
    /// Required. A Cluster API Cluster in this namespace, v1beta1 or v1beta2, that has a `spec.topology`.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    pub cluster_name: String,
    /// Required. The `name` of a Plan in this namespace.
    #[serde(default)]
    #[schemars(!default, schema_with = "embedded_schema::<ObjectReference>")]
    #[x_kube(validation = rules::has_name())]
    pub plan_ref: ObjectReference,
    /// The variable of the Cluster's topology that gets the image's id, or a dotted path into it, such as
    /// `cloneSpec.controlPlane.templateID`. It keeps its type, string or integer. Without it, only the version changes.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub topology_variable: String,
    /// Further variables or paths that get the same id.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub additional_topology_variables: Vec<String>,
    /// Also rolls out a new image of the version that the Cluster already has, such as a scheduled rebuild.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follow_rebuilds: Option<bool>,
    /// Writes the version and the variables even if Flux, Argo CD or another server-side applier owns them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub force_ownership: Option<bool>,
    /// A rollout that replaces no machine for this many seconds is stuck. The default is 600.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = i32::MAX))]
    pub progress_deadline_seconds: Option<i32>,
    /// If true, no upgrade starts. One that has started carries on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,
    /// When an upgrade may start. At any time by default. The rollout may outlast the window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maintenance_window: Option<MaintenanceWindow>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct MaintenanceWindow {
    /// The days on which the window opens, in UTC. Every day if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub days: Option<Vec<Day>>,
    /// When it opens, as `HH:MM` in UTC.
    #[schemars(pattern(TIME_OF_DAY))]
    pub start: String,
    /// When it closes, as `HH:MM` in UTC. Unless this is later than `start`, it is on the next day.
    #[schemars(pattern(TIME_OF_DAY))]
    pub end: String,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Serialize)]
pub enum Day {
    Monday,
    Tuesday,
    Wednesday,
    Thursday,
    Friday,
    Saturday,
    Sunday,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InClusterUpgradeAutomationStatus {
    /// The last version of the Plan that the Cluster's topology was seen to have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub latest_set_version: Option<String>,
    /// The last version and image id that the Cluster's topology had, leaving out any image that was known to be of
    /// another version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_image: Option<MachineImageDetails>,
    /// The Cluster's rollout. It is absent while there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutProgress>,
    /// True while work that kubernetes-upgrader left undone waits for the annotation
    /// `kubernetesupgraded.dimitrikoshkin.com/resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_since_takeover: Option<bool>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutProgress {
    /// The version and image that are being rolled out.
    pub target: String,
    /// How many machines Cluster API counts as not up to date.
    pub outdated_machines: i64,
    /// When `target` or `outdatedMachines` last changed.
    pub last_progress_time: Time,
}

/// The name that the kind has in the Go operator's releases.
#[derive(Deserialize, Serialize)]
#[serde(transparent)]
pub struct ClusterClassClusterUpgrader(InClusterUpgradeAutomation);

pub fn released_crd() -> Result<CustomResourceDefinition> {
    let kind = ClusterClassClusterUpgrader::kind(&());
    let plural = ClusterClassClusterUpgrader::plural(&());
    let mut crd = crd::<InClusterUpgradeAutomation>()?;
    crd.metadata.name = Some(format!("{plural}.{}", crd.spec.group));
    crd.spec.names.singular = Some(kind.to_lowercase());
    crd.spec.names.kind = kind.into_owned();
    crd.spec.names.plural = plural.into_owned();
    Ok(crd)
}

impl Resource for ClusterClassClusterUpgrader {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "ClusterClassClusterUpgrader".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "clusterclassclusterupgraders".into()
    }

    fn group(unit: &()) -> Cow<'_, str> {
        InClusterUpgradeAutomation::group(unit)
    }

    fn version(unit: &()) -> Cow<'_, str> {
        InClusterUpgradeAutomation::version(unit)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}

/// The kind under either of its names.
pub trait Automation: Object {
    fn spec(&self) -> &InClusterUpgradeAutomationSpec;
    fn status_mut(&mut self) -> &mut InClusterUpgradeAutomationStatus;
}

impl Automation for InClusterUpgradeAutomation {
    fn spec(&self) -> &InClusterUpgradeAutomationSpec {
        &self.spec
    }

    fn status_mut(&mut self) -> &mut InClusterUpgradeAutomationStatus {
        self.status.get_or_insert_default()
    }
}

impl Automation for ClusterClassClusterUpgrader {
    fn spec(&self) -> &InClusterUpgradeAutomationSpec {
        &self.0.spec
    }

    fn status_mut(&mut self) -> &mut InClusterUpgradeAutomationStatus {
        self.0.status.get_or_insert_default()
    }
}
