//! The kinds of `kubernetesupgraded.dimitrikoshkin.com`.

mod automation;
mod debian_repository_source;
mod job_template;
mod machine_image;
mod machine_image_syncer;
mod machine_image_template;
mod plan;
mod rules;

use anyhow::Result;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use reconcile_core::crd;

pub use automation::{
    Automation, ClusterClassClusterUpgrader, InClusterUpgradeAutomation, InClusterUpgradeAutomationSpec,
    InClusterUpgradeAutomationStatus, MaintenanceWindow, RolloutProgress,
};
pub use debian_repository_source::{
    DebianRepositorySource, DebianRepositorySourceSpec, DebianRepositorySourceStatus,
};
pub use machine_image::{Build, BuiltImage, MachineImage, MachineImageSpec, MachineImageStatus, Phase};
pub use machine_image_syncer::MachineImageSyncer;
pub use machine_image_template::MachineImageTemplate;
pub use plan::{MachineImageDetails, Plan, PlanPhase, PlanStatus};

pub fn crds() -> Result<Vec<CustomResourceDefinition>> {
    Ok(vec![
        crd::<DebianRepositorySource>()?,
        machine_image_template::crd()?,
        crd::<MachineImageSyncer>()?,
        crd::<MachineImage>()?,
        crd::<Plan>()?,
        crd::<InClusterUpgradeAutomation>()?,
        automation::released_crd()?,
    ])
}
