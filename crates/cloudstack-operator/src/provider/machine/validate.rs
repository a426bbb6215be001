//! What can be seen to be wrong with a machine without asking CloudStack.

use reconcile_core::Outcome;

use crate::api::MachineSpec;
use crate::cloudstack::compute::OWNER_DETAIL;
use crate::cloudstack::is_uuid;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Affinity {
    Together,
    Apart,
}

pub fn affinity(spec: &MachineSpec) -> Option<Affinity> {
    match spec.affinity.to_lowercase().as_str() {
        "pro" => Some(Affinity::Together),
        "anti" => Some(Affinity::Apart),
        _ => None,
    }
}

pub fn validate_spec(spec: &MachineSpec) -> Result<(), Outcome> {
    let has_affinity = affinity(spec).is_some();
    let is_odd_key =
        |key: &String| key == OWNER_DETAIL || key.is_empty() || key.contains(['[', ']', '&', '=']);
    let checks = [
        (spec.offering.is_empty(), "offering needs a name or an id"),
        (spec.template.is_empty(), "template needs a name or an id"),
        (
            !has_affinity && !["", "no"].contains(&&*spec.affinity.to_lowercase()),
            "affinity must be pro, anti or no",
        ),
        (
            has_affinity && !spec.affinity_group_ids.is_empty(),
            "affinity and affinityGroupIDs exclude each other; remove one",
        ),
        (
            !spec.affinity_group_ids.iter().all(|id| is_uuid(id)),
            "Each item of affinityGroupIDs must be one UUID",
        ),
        (
            spec.networks.iter().any(|nic| nic.network.is_empty()),
            "Each item of networks needs a name or an id",
        ),
        (
            spec.details.keys().any(is_odd_key),
            "A key of details is empty, is capi-owner, or has one of [ ] & =",
        ),
        (
            spec.disk_offering.custom_size_in_gb != 0 && spec.disk_offering.offering.is_empty(),
            "diskOffering.customSizeInGB needs a diskOffering with a name or an id",
        ),
    ];
    Outcome::check_spec(checks.into_iter().filter(|(is_wrong, _)| *is_wrong).map(|(_, problem)| problem))
}

/// CloudStack uses the name as the host name.
pub fn validate_name(name: &str) -> Result<(), Outcome> {
    let is_valid =
        name.len() <= 63 && name.starts_with(|c: char| c.is_ascii_alphabetic()) && !name.contains('.');
    let problem = "A VM's name has at most 63 characters, starts with a letter and has no dot; rename the cluster or its template";
    Outcome::check_spec((!is_valid).then_some(problem))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn each_problem_names_its_field() {
        for (change, field) in [
            (json!({"affinity": "Anti"}), None),
            (json!({"offering": null}), Some("offering")),
            (json!({"affinity": "yes"}), Some("affinity")),
            (json!({"affinityGroupIDs": ["a,b"]}), Some("affinityGroupIDs")),
            (json!({"networks": [{"ip": "10.0.0.1"}]}), Some("networks")),
            (json!({"details": {"capi-owner": "x"}}), Some("details")),
            (json!({"diskOffering": {"customSizeInGB": 5}}), Some("customSizeInGB")),
        ] {
            let mut spec = json!({"offering": {"name": "small"}, "template": {"id": "1"}});
            json_patch::merge(&mut spec, &change);
            let problem = validate_spec(&from_value(spec).unwrap()).err().map(|outcome| outcome.to_string());
            assert_eq!(problem.is_some(), field.is_some(), "{change}");
            assert!(problem.unwrap_or_default().contains(field.unwrap_or_default()));
        }
    }

    #[test]
    fn a_name_must_be_a_host_name() {
        assert_eq!(validate_name("demo-md-0-abcde"), Ok(()));
        for name in ["1demo", "demo.a", &"a".repeat(64)] {
            assert!(validate_name(name).is_err(), "{name}");
        }
    }
}
