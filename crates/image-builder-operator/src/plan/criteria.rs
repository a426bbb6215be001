//! Which images a Plan considers, and in which order.

use std::cmp::Reverse;

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use reconcile_core::{Outcome, selector};

use crate::api::{MachineImage, Plan};
use crate::version::{self, Range};

#[derive(Debug)]
pub struct Criteria {
    range: Range,
    selector: Selector,
}

impl Criteria {
    pub fn of(plan: &Plan) -> Result<Self, Outcome> {
        let range = Range::parse(&plan.spec.version_range)?;
        // The Go operator selects nothing here too. A Plan that woke at a takeover could upgrade a real cluster.
        let labels = plan.spec.machine_image_selector.as_ref().ok_or_else(|| {
            let message =
                "A Plan without a selector selects no image; set machineImageSelector: {} to select all";
            Outcome::stalled("NoSelector", message)
        })?;
        Ok(Self { range, selector: selector("spec.machineImageSelector", labels)? })
    }

    pub fn admit(&self, image: &MachineImage) -> bool {
        self.selector.matches(image.labels())
            && version::parse(&image.spec.version).is_some_and(|version| self.range.contains(&version))
    }

    /// The images that fit, whether built or not.
    pub fn rank<'a>(&self, images: &'a [MachineImage]) -> Vec<&'a MachineImage> {
        best_first(images.iter().filter(|image| self.admit(image)))
    }
}

/// The highest version, then the newest object, then the last name.
pub fn best_first<'a>(images: impl Iterator<Item = &'a MachineImage>) -> Vec<&'a MachineImage> {
    let mut images = Vec::from_iter(images);
    images.sort_by_cached_key(|image| {
        Reverse((version::parse(&image.spec.version), image.creation_timestamp(), image.name_any()))
    });
    images
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn criteria(selector: Value) -> Result<Criteria, Outcome> {
        let spec = json!({"versionRange": "1.34.x", "machineImageSelector": selector});
        Criteria::of(&Plan::new("a", from_value(spec).unwrap()))
    }

    #[test]
    fn the_order_of_the_list_does_not_change_the_ranking() {
        let mut images = [
            ("b", "v1.34.10", 2, "linux"),
            ("a", "1.34.10+z", 2, "linux"),
            ("older", "v1.34.10", 1, "linux"),
            ("lower", "v1.34.9", 3, "linux"),
            ("unselected", "v1.34.11", 3, "windows"),
            ("outside", "v1.35.0", 3, "linux"),
            ("invalid", "v1.34", 3, "linux"),
        ]
        .map(|(name, version, day, os)| -> MachineImage {
            let created = format!("2026-01-0{day}T00:00:00Z");
            let metadata = json!({"name": name, "creationTimestamp": created, "labels": {"os": os}});
            from_value(json!({"metadata": metadata, "spec": {"version": version}})).unwrap()
        });
        let criteria = criteria(json!({"matchLabels": {"os": "linux"}})).unwrap();
        for _ in 0..images.len() {
            images.rotate_left(1);
            let names = Vec::from_iter(criteria.rank(&images).iter().map(|image| image.name_any()));
            assert_eq!(names, ["b", "a", "older", "lower"]);
        }
    }

    #[test]
    fn a_doubtful_selector_selects_nothing() {
        assert_eq!(criteria(Value::Null).unwrap_err().reason(), "NoSelector");
        for (operator, values) in [("NotIn", json!([])), ("Exists", json!(["a"])), ("in", json!(["a"]))] {
            let expression = json!({"key": "os", "operator": operator, "values": values});
            assert_eq!(
                criteria(json!({"matchExpressions": [expression]})).unwrap_err().reason(),
                "InvalidSpec"
            );
        }
    }
}
