//! Reconciles a Plan: rank the images that it selects, and publish the best one that is built.

mod criteria;

use anyhow::Result;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

pub use self::criteria::{Criteria, best_first};
use crate::api::{MachineImage, MachineImageDetails, Plan, PlanPhase, PlanStatus};
use crate::machine_image::catalog;
use crate::reference;

pub fn controller() -> Controller {
    Controller::new(Plans)
}

struct Plans;

#[async_trait]
impl Reconciler for Plans {
    type Object = Plan;

    async fn reconcile(&self, pass: &mut Pass<Plan>) -> Result<Outcome> {
        let criteria = Criteria::of(pass.object()).inspect_err(|_| withdraw(pass))?;
        let images = catalog::list(pass).await?;
        let candidates = criteria.rank(&images);
        match catalog::first_built(pass, &candidates).await? {
            Some(image) => Ok(publish(pass, image)),
            None => Ok(report_none(pass, candidates.first().copied())),
        }
    }
}

pub fn details(image: &MachineImage) -> MachineImageDetails {
    MachineImageDetails { version: image.spec.version.clone(), id: image.spec.id.clone() }
}

fn publish(pass: &mut Pass<Plan>, image: &MachineImage) -> Outcome {
    let status = pass.object_mut().status.get_or_insert_default();
    status.phase = Some(PlanPhase::FoundMachineImage);
    let before = status.machine_image_details.replace(details(image));
    reference::point(&mut status.machine_image_ref, image);
    let message = format!("MachineImage {} has {}", image.name_any(), image.spec.version);
    if before != Some(details(image)) {
        pass.event("FoundMachineImage", &message);
    }
    Outcome::ready("FoundMachineImage", message)
}

fn report_none(pass: &mut Pass<Plan>, best: Option<&MachineImage>) -> Outcome {
    withdraw(pass);
    let message = match best {
        Some(best) => format!("MachineImage {} fits, but is not ready", best.name_any()),
        None => "No MachineImage fits both spec.machineImageSelector and spec.versionRange".to_owned(),
    };
    pass.warn("LatestVersionNotFound", &message);
    Outcome::waiting("LatestVersionNotFound", message)
}

fn withdraw(pass: &mut Pass<Plan>) {
    let phase = Some(PlanPhase::NoSuitableMachineImage);
    pass.object_mut().status = Some(PlanStatus { phase, ..Default::default() });
}
