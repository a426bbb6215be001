//! Which of a Syncer's images may be deleted.

use std::collections::BTreeSet;

use kube::ResourceExt;
use reconcile_core::Outcome;

use crate::api::{MachineImage, Plan};
use crate::machine_image::catalog::looks_built;
use crate::plan::{Criteria, best_first};

pub fn limit(field: Option<i32>) -> Result<Option<usize>, Outcome> {
    let invalid = || Outcome::stalled("InvalidSpec", "spec.historyLimit must be at least 1");
    field.map(|limit| usize::try_from(limit).ok().filter(|&limit| limit > 0).ok_or_else(invalid)).transpose()
}

/// The images below the `limit` best built ones. Failed builds do not count, so they never push a good image out.
pub fn surplus<'a>(own: impl Iterator<Item = &'a MachineImage>, limit: usize) -> Vec<String> {
    let ranked = best_first(own.filter(|image| image.metadata.deletion_timestamp.is_none()));
    ranked[through_built(&ranked, limit)..].iter().map(|image| image.name_any()).collect()
}

/// The images that Plans point at, or are about to: a Plan's status may lag, and its best image may be building.
pub fn wanted_by(plans: &[Plan], images: &[MachineImage]) -> BTreeSet<String> {
    let mut wanted = BTreeSet::new();
    for plan in plans {
        wanted
            .extend(plan.status.as_ref().and_then(|status| status.machine_image_ref.as_ref()?.name.clone()));
        let ranked = Criteria::of(plan).map(|criteria| criteria.rank(images)).unwrap_or_default();
        wanted.extend(ranked[..through_built(&ranked, 1)].iter().map(|image| image.name_any()));
    }
    wanted
}

/// The length of the shortest start of `ranked` that has `count` built images, or else of all of it.
fn through_built(ranked: &[&MachineImage], count: usize) -> usize {
    let mut built = ranked.iter().enumerate().filter(|(_, image)| looks_built(image));
    built.nth(count - 1).map_or(ranked.len(), |(index, _)| index + 1)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// Patch releases 1 to 6, of which 6 and 3 have no id.
    fn images() -> [MachineImage; 6] {
        [1, 2, 3, 4, 5, 6].map(|patch| {
            let spec =
                json!({"version": format!("v1.34.{patch}"), "id": if patch % 3 == 0 { "" } else { "a" }});
            MachineImage::new(&patch.to_string(), from_value(spec).unwrap())
        })
    }

    #[test]
    fn only_built_images_count_toward_the_limit() {
        for (limit, expected) in [(1, "4321"), (2, "321"), (3, "1"), (4, ""), (9, "")] {
            assert_eq!(surplus(images().iter(), limit).concat(), expected);
        }
    }

    #[test]
    fn a_plan_holds_what_it_points_at_and_what_it_is_about_to() {
        for (range, pointed_at, expected) in
            [("<=1.34.3", None, "23"), ("1.34.4", Some("1"), "14"), ("?", Some("1"), "1")]
        {
            let plan = json!({
                "metadata": {},
                "spec": {"versionRange": range, "machineImageSelector": {}},
                "status": {"machineImageRef": {"name": pointed_at}},
            });
            assert_eq!(String::from_iter(wanted_by(&[from_value(plan).unwrap()], &images())), expected);
        }
    }
}
