//! Decides which images a Syncer creates, edits and deletes, and what it reports.

use std::fmt;

use kube::ResourceExt;
use reconcile_core::{Outcome, Readiness, digest};
use serde_json::{Value, json};

use super::offer::{self, Release};
use super::{history, image};
use crate::api::{MachineImage, MachineImageSpec, MachineImageSyncer, MachineImageTemplate, Plan};
use crate::machine_image::catalog::looks_built;
use crate::reference;
use crate::version::Range;

const SCHEDULE: &str = "/spec/rebuildSchedule";

pub struct Seen {
    pub template: MachineImageTemplate,
    /// All of the namespace, as the catalog has them.
    pub images: Vec<MachineImage>,
    /// The whole image of the highest version.
    pub latest: Option<MachineImage>,
    pub plans: Vec<Plan>,
}

pub struct Changes<'a> {
    pub actions: Vec<Action<'a>>,
    /// Holds once the actions are taken.
    pub image_spec_digest: String,
    pub outcome: Outcome,
}

pub enum Action<'a> {
    Create(Box<MachineImage>),
    /// Become the owner again, after an orphan deletion or a restore.
    Reclaim(&'a MachineImage),
    /// Set the values at these JSON pointers.
    Edit(&'a MachineImage, Vec<(String, Value)>),
    Delete(&'a MachineImage),
}

impl fmt::Display for Action<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create(image) => write!(f, "create MachineImage {}", image.name_any()),
            Self::Reclaim(image) => write!(f, "take back MachineImage {}", image.name_any()),
            Self::Edit(image, _) => write!(f, "update MachineImage {}", image.name_any()),
            Self::Delete(image) => write!(f, "delete MachineImage {}", image.name_any()),
        }
    }
}

/// Picks the version to build, and records it in status. A takeover's hold ends if nothing can have been left undone.
pub fn choose_release(
    syncer: &mut MachineImageSyncer,
    source: &Value,
    range: &Range,
) -> Result<Release, Outcome> {
    let release = offer::highest(&source["status"], range);
    let was_idle =
        release.is_err() && source["status"]["versions"].is_array() && offer::was_readable_before(source);
    if was_idle || !is_inherited(syncer, source) {
        syncer.status_mut().held_since_takeover = Some(false);
    }
    syncer.status_mut().latest_version = release.as_ref().ok().map(|release| release.version.clone());
    release
}

/// The image that a takeover holds back. The hold ends if there is none, and the Go operator could read the source.
pub fn held_creation<'a>(
    syncer: &mut MachineImageSyncer,
    source: &Value,
    changes: &'a Changes<'a>,
) -> Option<&'a Action<'a>> {
    let hold = &mut syncer.status_mut().held_since_takeover;
    let creation = changes.actions.iter().find(|action| matches!(action, Action::Create(_)));
    if creation.is_none() && offer::was_readable_before(source) {
        *hold = Some(false);
    }
    creation.filter(|_| *hold == Some(true))
}

/// Whether the Go operator knew this Syncer, or would have been idle on it.
fn is_inherited(syncer: &MachineImageSyncer, source: &Value) -> bool {
    let passed_its_webhook = syncer.spec.source_ref.namespace.is_some();
    let has_made_images = syncer.status.as_ref().is_some_and(|status| status.latest_version.is_some());
    passed_its_webhook || has_made_images || !offer::was_readable_before(source)
}

pub fn plan<'a>(
    syncer: &MachineImageSyncer,
    release: &Release,
    seen: &'a Seen,
    history_limit: Option<usize>,
) -> Changes<'a> {
    let desired = image::desired(syncer, &seen.template, release);
    let image_spec_digest = digest(json!(desired.spec).to_string());
    let latest = seen.latest.as_ref().unwrap_or(&desired);
    let latest_name = latest.name_any();
    let outcome = outcome(latest);

    let mut actions = Vec::new();
    match &seen.latest {
        None => actions.push(Action::Create(Box::new(desired))),
        Some(latest) => {
            // Edits of the image itself stay until the template changes. At first sight it counts as unchanged.
            let given = syncer.status.as_ref().and_then(|status| status.image_spec_digest.as_ref());
            let has_changed = given.is_some_and(|given| *given != image_spec_digest);
            let edits = edits(&latest.spec, &desired.spec, has_changed);
            actions.extend((!edits.is_empty()).then_some(Action::Edit(latest, edits)));
        }
    }

    let own = Vec::from_iter(seen.images.iter().filter(|image| reference::is_controlled_by(*image, syncer)));
    let surplus = history_limit.map_or_else(Vec::new, |limit| history::surplus(own.iter().copied(), limit));
    let spared = history::wanted_by(&seen.plans, &seen.images);
    for image in own.into_iter().filter(|image| image.name_any() != latest_name) {
        if surplus.contains(&image.name_any()) && !spared.contains(&image.name_any()) {
            actions.push(Action::Delete(image));
        } else if !syncer.spec.rebuild_schedule.is_empty() && !image.spec.rebuild_schedule.is_empty() {
            actions.push(Action::Edit(image, vec![(SCHEDULE.to_owned(), Value::Null)]));
        }
    }
    let orphans = seen
        .images
        .iter()
        .filter(|image| image.owner_references().is_empty() && image::is_labelled_for(syncer, image));
    // An edit needs the resource version that was read, so an orphan is taken back by the pass after it.
    if actions.iter().all(|action| !matches!(action, Action::Edit(..))) {
        actions.extend(orphans.map(Action::Reclaim));
    }
    Changes { actions, image_spec_digest, outcome }
}

/// None of these starts a build, unless the last one has failed or is stuck.
fn edits(live: &MachineImageSpec, desired: &MachineImageSpec, has_changed: bool) -> Vec<(String, Value)> {
    let live = json!({"spec": live});
    let desired = json!({"spec": desired});
    let is_given = |path: &&str| has_changed || (*path == SCHEDULE && desired.pointer(SCHEDULE).is_some());
    ["/spec/jobTemplate", "/spec/packageVersion", SCHEDULE]
        .into_iter()
        .filter(is_given)
        .filter(|path| live.pointer(path) != desired.pointer(path))
        .map(|path| (path.to_owned(), desired.pointer(path).cloned().unwrap_or_default()))
        .collect()
}

fn outcome(latest: &MachineImage) -> Outcome {
    let name = latest.name_any();
    let version = &latest.spec.version;
    let readiness =
        latest.status.as_ref().map(|status| status.reported.readiness(latest.metadata.generation));
    match readiness {
        Some(Readiness::NotReady { message, stalled: true, .. }) => {
            Outcome::stalled("ImageFailed", format!("MachineImage {name}: {message}"))
        }
        _ if looks_built(latest) => Outcome::ready("Synced", format!("MachineImage {name} is for {version}")),
        _ => {
            Outcome::waiting("WaitingForImage", format!("MachineImage {name} for {version} is not built yet"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn template(container: &str) -> MachineImageTemplate {
        let job = json!({"spec": {"containers": [{"name": container}]}});
        MachineImageTemplate::new(
            "t",
            from_value(json!({"template": {"spec": {"jobTemplate": job}}})).unwrap(),
        )
    }

    #[test]
    fn the_latest_image_follows_the_template_and_the_schedule() {
        let release = Release { version: "v1.34.3".into(), package_version: String::new() };
        let stalled = json!([{"type": "Ready", "status": "False"}, {"type": "Stalled", "status": "True"}]);
        for (has_digest, container, schedule, id, conditions, edited, reason) in [
            (true, "first", "", "", json!([]), "", "WaitingForImage"),
            (true, "first", "", "a", json!([]), "", "Synced"),
            (true, "first", "", "a", stalled.clone(), "", "ImageFailed"),
            (true, "second", "", "", stalled.clone(), "/spec/jobTemplate", "ImageFailed"),
            (false, "second", "", "", stalled, "", "ImageFailed"),
            (false, "second", "@weekly", "a", json!([]), SCHEDULE, "Synced"),
        ] {
            let mut syncer = MachineImageSyncer::new("s", Default::default());
            let mut seen =
                Seen { template: template("first"), images: Vec::new(), latest: None, plans: Vec::new() };
            let mut first = plan(&syncer, &release, &seen, None);
            let Some(Action::Create(mut image)) = first.actions.pop() else { panic!("nothing is created") };
            syncer.status_mut().image_spec_digest = has_digest.then_some(first.image_spec_digest);
            syncer.spec.rebuild_schedule = schedule.to_owned();
            image.spec.id = id.to_owned();
            image.status = from_value(json!({"conditions": conditions})).unwrap();
            seen.latest = Some(*image);
            seen.template = template(container);

            let changes = plan(&syncer, &release, &seen, None);
            let paths = match &changes.actions[..] {
                [] => String::new(),
                [Action::Edit(_, edits)] => edits.iter().map(|(path, _)| path.as_str()).collect(),
                _ => panic!("more than an edit"),
            };
            assert_eq!(
                (paths.as_str(), changes.outcome.reason()),
                (edited, reason),
                "{container} {schedule} {id}"
            );
        }
    }
}
