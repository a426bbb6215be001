//! The kinds of `kubernetesupgraded.dimitrikoshkin.com`.

mod job_template;
mod machine_image;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::crd;

pub use machine_image::{MachineImage, MachineImageSpec, MachineImageStatus, Phase};

pub fn crds() -> Result<Vec<CustomResourceDefinition>> {
    Ok(vec![crd::<MachineImage>()?])
}
