//! What both kinds let users say about their pods.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{LocalObjectReference, ResourceRequirements, SecurityContext, Toleration};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Settings of the edgevpn pod, over the operator's defaults. Changing one restarts the pod.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodSettings {
    /// The edgevpn image. Like the official one, it must have `/usr/bin/edgevpn` and BusyBox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// When the kubelet pulls the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("enum" = ["Always", "IfNotPresent", "Never"]))]
    pub image_pull_policy: Option<String>,
    /// Secrets in this namespace with which to pull the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<Vec<LocalObjectReference>>")]
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// The container's requests and limits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ResourceRequirements>")]
    pub resources: Option<ResourceRequirements>,
    /// The container's security context. Fields that it leaves out keep their defaults.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<SecurityContext>")]
    pub security_context: Option<SecurityContext>,
    /// The labels that a node must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The taints that the pod tolerates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<Vec<Toleration>>")]
    pub tolerations: Option<Vec<Toleration>>,
    /// Labels of the pod, in addition to the default ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations of the pod, in addition to the default ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<String, String>>,
}
