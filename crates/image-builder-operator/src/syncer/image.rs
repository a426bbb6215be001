//! The MachineImage of one version: how it is made and found.

use kube::ResourceExt;

use super::offer::Release;
use crate::api::{MachineImage, MachineImageSpec, MachineImageSyncer, MachineImageTemplate};
use crate::{names, reference};

const SYNCER_LABEL: &str = "kubernetes-upgrader.dimitrikoshkin.com/machine-image-syncer-name";
const VERSION_LABEL: &str = "kubernetes-upgrader.dimitrikoshkin.com/kubernetes-version";
const CLONED_FROM: &str = "kubernetes-upgrader.dimitrikoshkin.com/cloned-from";

pub fn desired(
    syncer: &MachineImageSyncer,
    template: &MachineImageTemplate,
    release: &Release,
) -> MachineImage {
    let spec = MachineImageSpec {
        version: release.version.clone(),
        package_version: release.package_version.clone(),
        id: String::new(),
        rebuild_schedule: syncer.spec.rebuild_schedule.clone(),
        job_template: template.spec.template.spec.job_template.clone(),
    };
    let mut image = MachineImage::new(&name(syncer, &release.version), spec);
    let metadata = template.spec.template.metadata.clone().unwrap_or_default();
    image.labels_mut().extend(metadata.labels.into_iter().chain(identity(syncer, &release.version)));
    image.annotations_mut().extend(metadata.annotations);
    image.annotations_mut().insert(CLONED_FROM.to_owned(), template.name_any());
    image
}

/// The Go operator's images have generated names, so they are known by their labels alone.
pub fn find<'a>(
    syncer: &MachineImageSyncer,
    version: &str,
    images: &'a [MachineImage],
) -> Option<&'a MachineImage> {
    let name = name(syncer, version);
    let labels = identity(syncer, version);
    images.iter().find(|&image| {
        let labelled = labels.iter().all(|(key, value)| image.labels().get(key) == Some(value));
        (labelled || image.name_any() == name)
            && image.metadata.deletion_timestamp.is_none()
            && !reference::belongs_to_another(image, syncer)
    })
}

/// Whether the image bears the Syncer's label.
pub fn is_labelled_for(syncer: &MachineImageSyncer, image: &MachineImage) -> bool {
    image.labels().get(SYNCER_LABEL) == Some(&names::label_value(&syncer.name_any()))
}

/// The same on every pass, so that a lost reply cannot make a second image.
fn name(syncer: &MachineImageSyncer, version: &str) -> String {
    let readable = version.to_lowercase().replace(['.', '+'], "-");
    names::with_hash(
        &format!("{}-{readable}", syncer.name_any()),
        &format!("{}/{version}", syncer.name_any()),
    )
}

fn identity(syncer: &MachineImageSyncer, version: &str) -> [(String, String); 2] {
    [(SYNCER_LABEL, syncer.name_any().as_str()), (VERSION_LABEL, version)]
        .map(|(key, text)| (key.to_owned(), names::label_value(text)))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn made(syncer: &str, version: &str) -> (MachineImageSyncer, MachineImage) {
        let labels = json!({SYNCER_LABEL: "other", VERSION_LABEL: "other", "os": "linux"});
        let spec =
            json!({"template": {"metadata": {"labels": labels}, "spec": {"id": "a", "version": "v9.9.9"}}});
        let template = MachineImageTemplate::new("t", from_value(spec).unwrap());
        let syncer = MachineImageSyncer::new(syncer, Default::default());
        let release = Release { version: version.to_owned(), package_version: String::new() };
        let image = desired(&syncer, &template, &release);
        (syncer, image)
    }

    #[test]
    fn a_template_cannot_change_what_an_image_is() {
        let (_, image) = made("s", "v1.34.3");
        assert_eq!(
            json!(image.labels()),
            json!({SYNCER_LABEL: "s", VERSION_LABEL: "v1.34.3", "os": "linux"})
        );
        assert_eq!((image.spec.version.as_str(), image.spec.id.as_str()), ("v1.34.3", ""));
    }

    #[test]
    fn any_name_and_version_give_a_valid_image_that_is_found_again() {
        let versions = ["v1.34.3+K3s", "v1.34.3-K3s", "v1.34.3-a-"];
        let (syncers, images): (Vec<_>, Vec<_>) =
            versions.map(|version| made(&"s".repeat(253), version)).into_iter().unzip();
        for (version, image) in versions.iter().zip(&images) {
            for text in image.labels().values().chain(&image.metadata.name) {
                assert!(text.len() <= 63 && !text.contains('+') && !text.ends_with('-'), "{text}");
            }
            assert_eq!(&find(&syncers[0], version, &images).unwrap().spec.version, version);
        }
    }
}
