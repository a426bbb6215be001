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
        let criteria = Criteria::of(pass.object()).inspect_err(|_| withdraw(pass.object_mut()))?;
        let images = catalog::list(pass).await?;
        let candidates = criteria.rank(&images);
        let Some(image) = catalog::first_built(pass, &candidates).await? else {
            withdraw(pass.object_mut());
            let message = why_none(candidates.first().copied());
            pass.warn("LatestVersionNotFound", &message);
            return Ok(Outcome::waiting("LatestVersionNotFound", message));
        };
        let message = format!("MachineImage {} has {}", image.name_any(), image.spec.version);
        if publish(pass.object_mut(), image) != Some(details(image)) {
            pass.event("FoundMachineImage", &message);
        }
        Ok(Outcome::ready("FoundMachineImage", message))
    }
}

pub fn details(image: &MachineImage) -> MachineImageDetails {
    MachineImageDetails { version: image.spec.version.clone(), id: image.spec.id.clone() }
}

/// Returns what the Plan offered before.
fn publish(plan: &mut Plan, image: &MachineImage) -> Option<MachineImageDetails> {
    let status = plan.status.get_or_insert_default();
    status.phase = Some(PlanPhase::FoundMachineImage);
    reference::point(&mut status.machine_image_ref, image);
    status.machine_image_details.replace(details(image))
}

fn withdraw(plan: &mut Plan) {
    plan.status = Some(PlanStatus { phase: Some(PlanPhase::NoSuitableMachineImage), ..Default::default() });
}

fn why_none(best: Option<&MachineImage>) -> String {
    match best {
        Some(best) => format!("MachineImage {} fits, but is not ready", best.name_any()),
        None => "No MachineImage fits both spec.machineImageSelector and spec.versionRange".to_owned(),
    }
}
