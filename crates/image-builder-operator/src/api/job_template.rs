//! How an image is built.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodSpec;
use kube::KubeSchema;
use reconcile_core::embedded_schema;
use schemars::{Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The Job that builds the image.
#[derive(Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct JobTemplate {
    /// Labels and annotations of the build's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    /// The build's pod. Every container gets the variable `KUBERNETES_VERSION`, and `restartPolicy` defaults to
    /// `Never`. A container reports the image by writing its id, or Packer's manifest, to `/dev/termination-log`.
    #[serde(default)]
    #[schemars(!default, schema_with = "pod_schema")]
    #[x_kube(validation = Rule::new("!has(self.restartPolicy) || self.restartPolicy in ['', 'Never', 'OnFailure']")
        .message("restartPolicy must be Never or OnFailure, since a build has to end"))]
    #[x_kube(validation = Rule::new("size(self.containers) > 0").message("containers must not be empty"))]
    pub spec: PodSpec,
    /// How many seconds the build may take, over all its attempts, before it fails. There is no limit by default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub active_deadline_seconds: Option<i64>,
    /// How many times a failed attempt is repeated. The default is Kubernetes' own, 6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub backoff_limit: Option<i32>,
}

#[derive(Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
pub struct Metadata {
    /// Labels to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// A PodSpec that also admits what the Go operator's, from Kubernetes 1.28, did. Stored objects may hold that.
fn pod_schema(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = embedded_schema::<PodSpec>(generator).to_value();
    let text = json!({"type": "string"});
    let pod = &mut schema["properties"];
    pod["hostAliases"]["items"]["required"] = json!([]);
    pod["resourceClaims"]["items"]["properties"]["source"] = json!({
        "type": "object",
        "description": "No longer supported by Kubernetes. Move its field up, beside `name`.",
        "properties": {"resourceClaimName": text, "resourceClaimTemplateName": text},
    });
    let ephemeral = &mut pod["volumes"]["items"]["properties"]["ephemeral"]["properties"];
    let claim = &mut ephemeral["volumeClaimTemplate"]["properties"]["spec"]["properties"];
    claim["resources"]["properties"]["claims"] = json!({
        "type": "array",
        "description": "Has no effect, and never had one in Kubernetes.",
        "items": {"type": "object", "properties": {"name": text}},
    });
    Schema::try_from(schema).unwrap_or_default()
}
