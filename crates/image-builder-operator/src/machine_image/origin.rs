//! Remembers which id was built, when, and for which version.
//!
//! The record is kept twice. Annotations are stored in one write with the id, survive a restore and are pruned by no
//! CRD. Status survives `kubectl replace`, which drops both the annotations and the id.
//!
//! Our CRD refuses to change the version under an id. Older CRDs do not, and none can stop an edit during a build.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::job;
use super::rebuild::REQUEST;
use crate::api::{BuiltImage, MachineImage};
use crate::version;

/// Holds `version=id`. It is removed when the user sets another id or version, so beside an empty `spec.id` it shows
/// that the user cleared this very id.
const BUILT: &str = "kubernetesupgraded.dimitrikoshkin.com/built";
const BUILT_AT: &str = "kubernetesupgraded.dimitrikoshkin.com/built-at";
pub const VERSION_CHANGED: &str = "VersionChanged";

pub fn last_built(image: &MachineImage) -> Option<BuiltImage> {
    annotated(image).or_else(|| image.status.as_ref()?.built.clone())
}

/// The built image whose id went missing from the spec, though nobody asked for another build.
pub fn dropped(image: &MachineImage) -> Option<BuiltImage> {
    let is_missing = image.spec.id.is_empty() && annotated(image).is_none();
    last_built(image).filter(|built| is_missing && built.version == image.spec.version)
}

/// Both edits go in one write. Status follows at the next [`refresh`].
pub fn store(image: &mut MachineImage, built: BuiltImage) {
    image.spec.id = built.id.clone();
    annotate(image, &built);
}

/// Brings the two records into step with each other and with the spec. `job` is the one in `status.jobRef`.
pub fn refresh(image: &mut MachineImage, job: Option<&Job>) {
    let Some(built) = unrecorded(image, job).or_else(|| last_built(image)) else { return };
    if built.id == image.spec.id {
        annotate(image, &built);
    } else if !image.spec.id.is_empty() || built.version != image.spec.version {
        image
            .metadata
            .annotations
            .iter_mut()
            .for_each(|all| all.retain(|key, _| key != BUILT && key != BUILT_AT));
    }
    image.status_mut().built = Some(built);
}

/// Whether the Job's id would be one of the present version.
pub fn check_job(image: &MachineImage, job: &Job) -> Result<(), Outcome> {
    compare(image, job::version(job), |built| {
        format!("Job {} is a build of {built}; restore spec.version, or delete the Job", job.name_any())
    })
}

/// Whether `spec.id` is of the present version. An id that no build here reported is taken on trust.
pub fn check_id(image: &MachineImage, job: Option<&Job>) -> Result<(), Outcome> {
    let recorded = recorded_version(image);
    compare(image, recorded.as_deref().or(version_by_job(image, job)), |built| {
        format!("spec.id is an image of {built}; restore spec.version, or set the annotation {REQUEST}")
    })
}

/// The version that `spec.id` was built for, if the object itself tells.
pub fn recorded_version(image: &MachineImage) -> Option<String> {
    last_built(image).filter(|built| built.id == image.spec.id).map(|built| built.version)
}

/// An id that the Go operator or the user stored after a build. While the Job tells the same it needs no record, so
/// that a takeover writes nothing.
fn unrecorded(image: &MachineImage, job: Option<&Job>) -> Option<BuiltImage> {
    if image.spec.id.is_empty() || recorded_version(image).is_some() {
        return None;
    }
    let had_job = image.status.as_ref().is_some_and(|status| status.job_ref.is_some());
    let version = match version_by_job(image, job) {
        // Deleting the Job must not make an id of another version usable.
        Some(version) if check_id(image, job).is_err() => version,
        None if had_job && last_built(image).is_none() => &image.spec.version,
        _ => return None,
    };
    Some(BuiltImage { version: version.to_owned(), id: image.spec.id.clone(), time: None })
}

fn annotated(image: &MachineImage) -> Option<BuiltImage> {
    let (version, id) = image.annotations().get(BUILT)?.split_once('=')?;
    let time = image.annotations().get(BUILT_AT).and_then(|time| time.parse().ok()).map(Time);
    Some(BuiltImage { version: version.to_owned(), id: id.to_owned(), time })
}

fn annotate(image: &mut MachineImage, built: &BuiltImage) {
    let annotations = image.annotations_mut();
    annotations.insert(BUILT.to_owned(), format!("{}={}", built.version, built.id));
    match &built.time {
        Some(Time(time)) => annotations.insert(BUILT_AT.to_owned(), time.to_string()),
        None => annotations.remove(BUILT_AT),
    };
}

fn version_by_job<'a>(image: &MachineImage, job: Option<&'a Job>) -> Option<&'a str> {
    job.filter(|job| job::annotated_id(job) == Some(&image.spec.id)).and_then(job::version)
}

/// Replacing what was never a version is a correction, not a change.
fn compare(image: &MachineImage, built: Option<&str>, why: impl Fn(&str) -> String) -> Result<(), Outcome> {
    match built.filter(|built| version::parse(built).is_some() && *built != image.spec.version) {
        Some(built) => Err(Outcome::stalled(VERSION_CHANGED, why(built))),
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
            refresh(&mut image, built.as_ref());
            assert_eq!(check_id(&image, None).is_err(), stale, "without the Job: {note:?} {job:?}");
        }
    }

    #[test]
    fn an_id_comes_back_unless_it_was_cleared_on_purpose() {
        let clear = |image: &mut MachineImage| image.spec.id.clear();
        let replace = |image: &mut MachineImage| {
            image.spec.id.clear();
            image.metadata.annotations = None;
        };
        let set_another = |image: &mut MachineImage| image.spec.id = "mine".to_owned();
        let raise = |image: &mut MachineImage| {
            image.spec.id.clear();
            image.spec.version = "v2.1.0".to_owned();
        };
        let lower = |image: &mut MachineImage| image.spec.version = "v2.0.0".to_owned();
        type Edit = fn(&mut MachineImage);
        let cases: [(&[Edit], bool); 5] = [
            (&[clear], false),
            (&[replace], true),
            (&[set_another, clear], true),
            (&[raise], false),
            (&[raise, lower], true),
        ];
        for (index, (edits, comes_back)) in cases.into_iter().enumerate() {
            let mut image = MachineImage::new("a", from_value(json!({"version": "v2.0.0"})).unwrap());
            let built = BuiltImage { version: "v2.0.0".into(), id: "built".into(), time: None };
            store(&mut image, built.clone());
            refresh(&mut image, None);
            for edit in edits {
                edit(&mut image);
                refresh(&mut image, None);
            }
            assert_eq!(dropped(&image), comes_back.then_some(built), "case {index}");
        }
    }
}
