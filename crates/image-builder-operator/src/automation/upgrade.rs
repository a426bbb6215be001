//! Decides whether a Cluster may be upgraded, and with which patch.
//!
//! The Cluster stays untyped. The fields used here have the same paths in v1beta1 and v1beta2.

use std::cmp::Ordering;

use kube::ResourceExt;
use kube::api::DynamicObject;
use reconcile_core::Outcome;
use serde_json::{Value, json};

use crate::api::MachineImageDetails;
use crate::version::{self, Version};

const PAUSED: &str = "cluster.x-k8s.io/paused";

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// The Cluster has this version, which is the Plan's.
    Current(String),
    /// The Cluster has this version, which is above the Plan's.
    Ahead(String),
    Upgrade(Upgrade),
}

#[derive(Debug, PartialEq)]
pub struct Upgrade {
    pub version: String,
    /// Completes "Would ...".
    pub action: String,
    /// A JSON patch, since a merge patch would replace the whole list of variables.
    pub patch: Value,
}

/// `variable` is empty if only the version is to change. An error is the reason to hold back.
pub fn decide(
    cluster: &DynamicObject,
    image: &MachineImageDetails,
    variable: &str,
) -> Result<Decision, Outcome> {
    let topology = &cluster.data["spec"]["topology"];
    if !topology.is_object() {
        let message =
            "The Cluster has no spec.topology; only one that is made from a ClusterClass can be upgraded";
        return Err(Outcome::stalled("NoTopology", message));
    }
    let present = topology["version"].as_str().unwrap_or_default();
    let from = parse(present, "ErrorParsingClusterVersion", "The Cluster's spec.topology.version")?;
    let to = parse(&image.version, "ErrorParsingLatestFoundVersion", "The Plan's version")?;
    // Checked even when there is nothing to do, so that a mistake shows before the next release does.
    let slot = (!variable.is_empty()).then(|| variable_index(topology, variable)).transpose()?;
    match to.cmp(&from) {
        Ordering::Less => return Ok(Decision::Ahead(present.to_owned())),
        Ordering::Equal => return Ok(Decision::Current(present.to_owned())),
        Ordering::Greater => check_step(&from, &to)?,
    }

    let version = format!("v{}", image.version.trim_start_matches('v'));
    let mut action = format!("upgrade Cluster {} from {present} to {version}", cluster.name_any());
    let replace = |path: &str, value: &str| json!({"op": "replace", "path": path, "value": value});
    // With the resource version, the server refuses the patch if anything that was checked here has changed.
    let mut patch = vec![
        replace("/metadata/resourceVersion", &cluster.resource_version().unwrap_or_default()),
        replace("/spec/topology/version", &version),
    ];
    if let Some(index) = slot {
        patch.push(replace(&format!("/spec/topology/variables/{index}/value"), &image.id));
        action = format!("{action} and set its variable {variable} to {}", image.id);
    }
    check_active(cluster, &action)?;
    Ok(Decision::Upgrade(Upgrade { version, action, patch: patch.into() }))
}

fn parse(text: &str, reason: &'static str, field: &str) -> Result<Version, Outcome> {
    version::parse(text).ok_or_else(|| {
        Outcome::stalled(reason, format!("{field} is {text:?}, not a full version such as v1.34.3"))
    })
}

fn check_step(from: &Version, to: &Version) -> Result<(), Outcome> {
    let next = from.minor.saturating_add(1);
    if to.major == from.major && to.minor <= next {
        return Ok(());
    }
    let message = format!(
        "Going from v{from} to v{to} would skip a minor version; first set the Plan's versionRange to v{}.{next}.x",
        from.major
    );
    Err(Outcome::stalled("MinorVersionSkipped", message))
}

fn check_active(cluster: &DynamicObject, action: &str) -> Result<(), Outcome> {
    if cluster.metadata.deletion_timestamp.is_some() {
        Err(Outcome::waiting("ClusterDeleting", "The Cluster is being deleted, so it is not upgraded"))
    } else if cluster.data["spec"]["paused"] == true || cluster.annotations().contains_key(PAUSED) {
        Err(Outcome::waiting(
            "ClusterPaused",
            format!("The Cluster is paused. Once it resumes, will {action}"),
        ))
    } else {
        Ok(())
    }
}

/// Where the variable is, if setting it there gives every machine the new image.
fn variable_index(topology: &Value, name: &str) -> Result<usize, Outcome> {
    let unusable = |problem: &str| {
        Err(Outcome::stalled(
            "VariableUnusable",
            format!("The variable {name:?} in spec.topologyVariable {problem}"),
        ))
    };
    let workers = &topology["workers"];
    let mut groups = items(&workers["machineDeployments"])
        .chain(items(&workers["machinePools"]))
        .chain([&topology["controlPlane"]]);
    if let Some(group) =
        groups.find(|group| items(&group["variables"]["overrides"]).any(|it| it["name"] == name))
    {
        let group = group["name"].as_str().unwrap_or("the control plane");
        return unusable(&format!(
            "is overridden for {group}, which would keep its old image; remove the override"
        ));
    }
    let named = items(&topology["variables"]).enumerate().filter(|(_, variable)| variable["name"] == name);
    match Vec::from_iter(named)[..] {
        [(index, variable)] if variable["value"].is_string() => Ok(index),
        [_] => unusable("is not a string in the Cluster; name one that holds only the image's id"),
        [] => unusable("is not in the Cluster's spec.topology.variables; add it there, or correct the name"),
        _ => unusable("is in the Cluster's spec.topology.variables more than once; keep one"),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The decision for a Cluster of v1.33.5, after setting the field at a dotted path.
    fn decided(to: &str, path: &str, value: Value) -> Result<Decision, Outcome> {
        let variables = json!([{"name": "other", "value": {}}, {"name": "image", "value": "old"}]);
        let mut cluster = json!({
            "metadata": {"name": "c", "resourceVersion": "7"},
            "spec": {"topology": {"version": "v1.33.5", "variables": variables}},
        });
        *path.split('.').fold(&mut cluster, |parent, field| &mut parent[field]) = value;
        let image = MachineImageDetails { version: to.to_owned(), id: "new".to_owned() };
        decide(&serde_json::from_value(cluster).unwrap(), &image, "image")
    }

    #[test]
    fn the_version_and_the_variable_change_in_one_guarded_patch() {
        let Ok(Decision::Upgrade(upgrade)) = decided("1.34.0+a", "spec.paused", json!(false)) else {
            panic!()
        };
        let expected = json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": "7"},
            {"op": "replace", "path": "/spec/topology/version", "value": "v1.34.0+a"},
            {"op": "replace", "path": "/spec/topology/variables/1/value", "value": "new"},
        ]);
        assert_eq!(upgrade.patch, expected);
    }

    #[test]
    fn a_cluster_goes_only_up_and_by_at_most_one_minor() {
        for (to, expected) in [
            ("v1.32.9", "ahead"),
            ("v1.33.5-rc.1", "ahead"),
            ("1.33.5", "current"),
            ("v1.33.5+a", "current"),
            ("v1.33.10", "upgrade"),
            ("v1.34.9", "upgrade"),
            ("v1.35.0-rc.1", "MinorVersionSkipped"),
            ("v2.33.5", "MinorVersionSkipped"),
            ("", "ErrorParsingLatestFoundVersion"),
        ] {
            let found = match decided(to, "status", json!({})) {
                Ok(Decision::Ahead(_)) => "ahead",
                Ok(Decision::Current(_)) => "current",
                Ok(Decision::Upgrade(_)) => "upgrade",
                Err(outcome) => outcome.reason(),
            };
            assert_eq!(found, expected, "{to}");
        }
    }

    #[test]
    fn any_doubt_about_the_cluster_holds_the_upgrade() {
        let image = json!({"name": "image", "value": "old"});
        let overriding = json!({"variables": {"overrides": [image]}});
        for (path, value, reason) in [
            ("spec", Value::Null, "NoTopology"),
            ("spec.topology.version", json!("v1.33"), "ErrorParsingClusterVersion"),
            ("spec.paused", json!(true), "ClusterPaused"),
            ("metadata.annotations", json!({PAUSED: ""}), "ClusterPaused"),
            ("metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z"), "ClusterDeleting"),
            ("spec.topology.variables", Value::Null, "VariableUnusable"),
            ("spec.topology.variables", json!([image, image]), "VariableUnusable"),
            (
                "spec.topology.variables",
                json!([{"name": "image", "value": {"id": "old"}}]),
                "VariableUnusable",
            ),
            ("spec.topology.controlPlane", overriding.clone(), "VariableUnusable"),
            ("spec.topology.workers.machineDeployments", json!([overriding]), "VariableUnusable"),
            ("spec.topology.workers.machinePools", json!([{}, overriding]), "VariableUnusable"),
        ] {
            assert_eq!(decided("v1.34.0", path, value).unwrap_err().reason(), reason, "{path}");
        }
    }
}
