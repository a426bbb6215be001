//! Keeps an image of one version from being offered as another.
//!
//! Our CRD refuses to change the version under an id. Older CRDs do not, and none can stop an edit during a build.

use k8s_openapi::api::batch::v1::Job;
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::job;
use super::rebuild::REQUEST;
use crate::api::MachineImage;
use crate::version;

/// Holds `version=id`. It is an annotation because that is stored in one write with the id, outlives the Job, and
/// is pruned by no CRD.
const BUILT: &str = "kubernetesupgraded.dimitrikoshkin.com/built";

/// Sets the id that a build of the present version reported.
pub fn store(image: &mut MachineImage, id: String) {
    let built = format!("{}={id}", image.spec.version);
    image.annotations_mut().insert(BUILT.to_owned(), built);
    image.spec.id = id;
}

/// Whether the Job's id would be one of the present version.
pub fn check_job(image: &MachineImage, job: &Job) -> Result<(), Outcome> {
    compare(image, job::version(job), |built| {
        format!("Job {} is a build of {built}; restore spec.version, or delete the Job", job.name_any())
    })
}

/// Whether `spec.id` is of the present version. An id that no build here reported is taken on trust.
pub fn check_id(image: &MachineImage, job: Option<&Job>) -> Result<(), Outcome> {
    let id = image.spec.id.as_str();
    let noted = image.annotations().get(BUILT).and_then(|built| built.split_once('='));
    let by_note = noted.filter(|(_, built)| *built == id).map(|(version, _)| version);
    compare(image, by_note.or(version_by_job(image, job)), |built| {
        format!("spec.id is an image of {built}; restore spec.version, or set the annotation {REQUEST}")
    })
}

/// Notes that the id is of another version, if only the Job knows. Deleting the Job must not make it usable.
pub fn note_if_stale(image: &mut MachineImage, job: Option<&Job>) {
    if let Some(built) = version_by_job(image, job)
        && check_id(image, job).is_err()
        && check_id(image, None).is_ok()
    {
        let note = format!("{built}={}", image.spec.id);
        image.annotations_mut().insert(BUILT.to_owned(), note);
    }
}

fn version_by_job<'a>(image: &MachineImage, job: Option<&'a Job>) -> Option<&'a str> {
    job.filter(|job| job::annotated_id(job) == Some(&image.spec.id)).and_then(job::version)
}

/// Replacing what was never a version is a correction, not a change.
fn compare(image: &MachineImage, built: Option<&str>, why: impl Fn(&str) -> String) -> Result<(), Outcome> {
    match built.filter(|built| version::parse(built).is_some() && *built != image.spec.version) {
        Some(built) => Err(Outcome::stalled("VersionChanged", why(built))),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_an_id_that_was_built_for_another_version_is_stale() {
        for (note, job, stale) in [
            (None, None, false),
            (Some("v2.0.0=a=b"), None, false),
            (Some("v1.0.0=a=b"), None, true),
            (Some("v1.0.0=other"), None, false),
            (Some("2.0=a=b"), None, false),
            (None, Some(("v2.0.0", "a=b")), false),
            (None, Some(("v1.0.0", "a=b")), true),
            (None, Some(("v1.0.0", "other")), false),
        ] {
            let mut image =
                MachineImage::new("a", from_value(json!({"version": "v2.0.0", "id": "a=b"})).unwrap());
            image.annotations_mut().extend(note.map(|note: &str| (BUILT.to_owned(), note.to_owned())));
            let built: Option<Job> = job.map(|(version, id)| {
                let pod =
                    json!({"containers": [{"env": [{"name": "KUBERNETES_VERSION", "value": version}]}]});
                let metadata = json!({"annotations": {job::ID_ANNOTATION: id}});
                from_value(json!({"metadata": metadata, "spec": {"template": {"spec": pod}}})).unwrap()
            });
            assert_eq!(check_id(&image, built.as_ref()).is_err(), stale, "{note:?} {job:?}");
            note_if_stale(&mut image, built.as_ref());
            assert_eq!(check_id(&image, None).is_err(), stale, "without the Job: {note:?} {job:?}");
        }
    }
}
