//! The MachineImageTemplate kind.

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::job_template::{JobTemplate, Metadata};

/// What a MachineImageSyncer makes its MachineImages from. An edit of `jobTemplate` also reaches the latest image.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "MachineImageTemplate",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced
)]
pub struct MachineImageTemplateSpec {
    /// The MachineImage to make.
    #[serde(default)]
    #[schemars(!default)]
    pub template: Template,
}

#[derive(Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
pub struct Template {
    /// Labels and annotations of each MachineImage. Plans select images by these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata: Option<Metadata>,
    /// The spec of each MachineImage.
    #[serde(default)]
    #[schemars(!default)]
    pub spec: TemplateSpec,
}

#[derive(Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TemplateSpec {
    /// Has no effect: the version comes from the Syncer's source.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub version: String,
    /// Has no effect: the id comes from the build.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The Job that builds each image.
    #[serde(default)]
    #[schemars(!default)]
    pub job_template: JobTemplate,
}

/// Nothing reconciles a template, so the usual `observedGeneration` would make it look unfinished for ever.
pub fn crd() -> Result<CustomResourceDefinition> {
    let mut crd = reconcile_core::crd::<MachineImageTemplate>()?;
    let roots = crd.spec.versions.iter_mut().filter_map(|it| it.schema.as_mut()?.open_api_v3_schema.as_mut());
    for root in roots {
        let empty = JSONSchemaProps {
            type_: Some("object".to_owned()),
            description: Some("Always empty.".to_owned()),
            ..Default::default()
        };
        root.properties.get_or_insert_default().insert("status".to_owned(), empty);
    }
    Ok(crd)
}
