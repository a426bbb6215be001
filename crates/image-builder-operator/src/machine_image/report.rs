//! An image's `ready`, `phase` and outcome.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::Outcome;

use super::{decide, origin, progress, record, validate};
use crate::api::{MachineImage, Phase};

/// Says whether the id can be used. That does not depend on a rebuild.
pub fn readiness(image: &mut MachineImage, job: Option<&Job>) {
    let has_id = !image.spec.id.is_empty();
    let is_ready = has_id && check_id(image, job).is_ok();
    let status = image.status_mut();
    status.ready = Some(is_ready);
    status.phase = has_id.then_some(Phase::Created);
}

pub fn phase(image: &mut MachineImage, phase: Phase) {
    if image.spec.id.is_empty() {
        image.status_mut().phase = Some(phase);
    }
}

/// The reasons and messages of the warning events about a build that is not over, or gave no id.
pub fn warnings(image: &MachineImage, outcome: &Outcome) -> Vec<(&'static str, String)> {
    let mut warnings = Vec::new();
    if outcome.reason() == progress::STUCK {
        warnings.push((progress::STUCK, outcome.to_string()));
    }
    if let Some(cause) = record::build(image).and_then(|build| build.interruption.clone()) {
        warnings.push(("BuildInterrupted", cause));
    }
    warnings
}

pub fn at_rest(image: &mut MachineImage, job: Option<&Job>) -> Outcome {
    record::end(image);
    let outcome = Outcome::ready("ImageAvailable", format!("The image is {}", image.spec.id));
    match check_id(image, job).and_then(|()| decide::next_scheduled(image)) {
        Ok(Some(next)) => outcome.recheck_after(Timestamp::now().duration_until(next).unsigned_abs()),
        Ok(None) => outcome,
        Err(problem) => problem,
    }
}

fn check_id(image: &MachineImage, job: Option<&Job>) -> Result<(), Outcome> {
    validate::version(&image.spec).and_then(|()| origin::check_id(image, job))
}
