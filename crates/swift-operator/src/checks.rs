//! The checks that the kinds' specs share. The Go operator's CRDs admit almost anything, so none is left to admission.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass};

use crate::quantity;

/// All that is wrong with a spec. Each problem begins with its field.
#[derive(Debug, Default)]
pub struct Problems(Vec<String>);

impl Problems {
    pub fn require(&mut self, holds: bool, problem: impl Into<String>) {
        if !holds {
            self.0.push(problem.into());
        }
    }

    /// The object's own name, which becomes that of a Service and the value of labels.
    pub fn own_name(&mut self, name: &str, longest: usize) {
        self.require(
            name.len() <= longest
                && !name.contains('.')
                && name.starts_with(|c: char| c.is_ascii_lowercase()),
            format!(
                "metadata.name must start with a letter and have no dot and at most {longest} characters"
            ),
        );
    }

    pub fn within(&mut self, field: &str, value: i64, range: RangeInclusive<i64>) {
        let problem = format!("spec.{field} must be from {} to {}", range.start(), range.end());
        self.require(range.contains(&value), problem);
    }

    /// The name of another object, which may be empty.
    pub fn reference(&mut self, field: &str, name: &str) {
        let problem = format!("spec.{field} must be a name of lower-case letters, digits, dashes and dots");
        self.require(name.is_empty() || is_name(name), problem);
    }

    pub fn ring_maps(&mut self, maps: &[String]) {
        let are_names = maps.iter().enumerate().all(|(at, map)| is_name(map) && !maps[..at].contains(map));
        let problem = "spec.ringConfigMaps must name at least one ConfigMap, and each only once";
        self.require(!maps.is_empty() && are_names, problem);
    }

    pub fn image(&mut self, field: &str, image: &str) {
        self.require(
            !image.contains(char::is_whitespace),
            format!("spec.{field} must not contain white space"),
        );
    }

    pub fn resources(&mut self, field: &str, resources: Option<&ResourceRequirements>) {
        for (resource, amount) in
            resources.iter().flat_map(|it| it.limits.iter().chain(&it.requests)).flatten()
        {
            let problem = format!("spec.{field} must give {resource} a quantity, such as 500m or 1Gi");
            self.require(quantity::parse(&amount.0).is_some_and(|amount| amount >= 0.0), problem);
        }
    }

    /// An amount of bytes, which may be empty.
    pub fn size(&mut self, field: &str, text: &str) -> Option<u64> {
        let bytes = quantity::parse(given(text)?.trim()).filter(|bytes| *bytes == 0.0 || *bytes >= 1.0);
        let bytes = bytes.filter(|_| !text.trim().ends_with('m'));
        self.require(bytes.is_some(), format!("spec.{field} must be a size, such as 500Mi or 10Gi"));
        bytes.map(|bytes| bytes as u64)
    }

    pub fn finish(self) -> Result<(), Outcome> {
        Outcome::check_spec(self.0)
    }

    #[cfg(test)]
    #[track_caller]
    pub fn assert_only(&self, field: &str) {
        assert!(self.0.len() == 1 && self.0[0].starts_with(field), "{field}: {self:?}");
    }
}

/// Names the fields that have no effect. They leave `Ready` as it is.
pub fn report_ignored<K: Object>(pass: &mut Pass<K>, remarks: impl IntoIterator<Item = String>) {
    let remarks = remarks.into_iter().collect::<Vec<_>>().join("; ");
    if !remarks.is_empty() {
        pass.set_condition("FieldsIgnored", true, "Unsupported", &remarks);
        pass.warn("FieldIgnored", remarks);
    }
}

pub fn unknown_files(overrides: &BTreeMap<String, String>, is_file: fn(&str) -> bool) -> Vec<String> {
    let remark =
        |key| format!("spec.defaultConfigOverwrite has {key:?}, which no daemon reads; rename or remove it");
    overrides.keys().filter(|key| !is_file(key)).map(remark).collect()
}

/// Whether a user has set an annotation that is a switch.
pub fn is_set(object: &impl ResourceExt, annotation: &str) -> bool {
    object.annotations().get(annotation).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
}

/// An optional field's value, unless it is empty.
pub fn given(text: &str) -> Option<&str> {
    Some(text).filter(|text| !text.is_empty())
}

fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
