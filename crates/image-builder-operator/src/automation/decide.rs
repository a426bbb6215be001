//! Decides whether a Cluster is changed, and otherwise what is said about it.

use std::fmt;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::DynamicObject;
use reconcile_core::Outcome;
use serde_json::Value;

use super::rollout::Rollout;
use super::topology::{self, Topology};
use super::window::Window;
use super::{machines, ownership};
use crate::api::{
    InClusterUpgradeAutomationSpec, InClusterUpgradeAutomationStatus, MachineImage, MachineImageDetails,
    RolloutProgress,
};
use crate::version::{self, Version};

const DEFAULT_PROGRESS_DEADLINE: i32 = 600;
/// Time passes without the Cluster changing, and a rollout may become stuck.
const ROLLOUT_POLL: Duration = Duration::from_secs(15);

pub struct Seen {
    pub cluster: DynamicObject,
    pub topology: Topology,
    pub rollout: Rollout,
    /// The Cluster's. They are read only while a rollout does not seem to move.
    pub machines: Vec<DynamicObject>,
    /// The image in the Plan's status.
    pub offered: MachineImageDetails,
    /// Whether the Plan would choose that now. Its status can be behind: after an edit, while it is disabled, or as
    /// the Go operator left it.
    pub is_offer_current: bool,
    /// The id of the Plan's best image of the version that the Cluster has.
    pub id_for_version: Option<String>,
    /// All of the namespace.
    pub images: Vec<MachineImage>,
    pub now: Timestamp,
}

pub enum Step<'a> {
    /// No change is wanted.
    Rest(Outcome),
    /// One is wanted, and cannot be made now.
    Wait(Outcome),
    /// A takeover holds back this action.
    Hold(String),
    Change(Change),
    /// Have Cluster API replace this Machine first.
    Mark(&'a DynamicObject),
}

#[derive(Debug)]
pub struct Change {
    /// `None` if only the image changes.
    pub version: Option<String>,
    /// Values by their JSON pointer, since a merge patch would replace the whole list of variables.
    pub values: Vec<(String, Value)>,
    /// Whether it corrects a rollout, and so waits for neither that, nor a healthy Cluster, nor the window.
    is_repair: bool,
    description: String,
}

/// Completes "Would ...".
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Whether the Go operator knew this automation. Its webhook fills in the namespace.
pub fn is_inherited(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
) -> bool {
    spec.plan_ref.namespace.is_some() || status.latest_set_version.is_some()
}

/// Brings the records in status up to date. The other functions here go by them.
pub fn refresh(status: &mut InClusterUpgradeAutomationStatus, seen: &Seen) {
    let topology = &seen.topology;
    if wrong_image(status, seen).is_none() {
        status.cluster_image = topology.pair();
    }
    if version::parse(&seen.offered.version).as_ref() == Some(&topology.version) {
        status.latest_set_version = Some(topology.version_text.clone());
    }

    let target = topology
        .pair()
        .map_or(topology.version_text.clone(), |pair| format!("{} on {}", pair.version, pair.id));
    let outdated_machines = seen.rollout.outdated_machines;
    let unchanged = status
        .rollout
        .take()
        .filter(|known| known.target == target && known.outdated_machines == outdated_machines);
    if seen.rollout.unfinished.is_some() && !topology.is_paused {
        status.rollout = unchanged.or(Some(RolloutProgress {
            target,
            outdated_machines,
            last_progress_time: Time(seen.now),
        }));
    }
}

/// `status` has been through [`refresh`].
pub fn next_step<'a>(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    seen: &'a Seen,
    window: Option<&Window>,
) -> Result<Step<'a>, Outcome> {
    let is_held = status.held_since_takeover == Some(true);
    if let Some(machine) = blocking_machine(spec, seen) {
        return Ok(if is_held { Step::Hold(marking(machine)) } else { Step::Mark(machine) });
    }
    Ok(match wanted_change(spec, status, seen)? {
        None => Step::Rest(state(spec, status, seen)),
        Some(change) if is_held => Step::Hold(change.description),
        Some(change) => {
            obstacle(spec, status, seen, window, &change).map_or(Step::Change(change), Step::Wait)
        }
    })
}

/// Completes "Would ...".
pub fn marking(machine: &DynamicObject) -> String {
    format!("have Cluster API replace Machine {} first", machine.name_any())
}

/// A Machine gets as long to come up as a rollout gets to make progress.
fn blocking_machine<'a>(spec: &InClusterUpgradeAutomationSpec, seen: &'a Seen) -> Option<&'a DynamicObject> {
    if seen.topology.is_paused || seen.cluster.metadata.deletion_timestamp.is_some() {
        return None;
    }
    machines::blocking(&seen.machines, &seen.topology.version_text, seen.now - progress_deadline(spec))
}

/// What the Cluster needs, whether or not it can have it now.
fn wanted_change(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    seen: &Seen,
) -> Result<Option<Change>, Outcome> {
    let offered =
        topology::parse(&seen.offered.version, "ErrorParsingLatestFoundVersion", "The Plan's version")?;
    let follows = spec.follow_rebuilds == Some(true);
    let may_not_boot = is_stuck(spec, status, seen.now)
        && seen
            .machines
            .iter()
            .any(|machine| machines::has_not_come_up(machine, &seen.topology.version_text));
    let is_repair = may_not_boot || (follows && wrong_image(status, seen).is_some());
    let other_id =
        seen.id_for_version.as_deref().filter(|id| seen.topology.slots.iter().any(|slot| slot.id() != *id));
    match other_id {
        Some(id) if is_repair => Ok(Some(Change { is_repair, ..change(seen, None, id)? })),
        _ if offered > seen.topology.version => {
            check_step(&seen.topology.version, &offered)?;
            let version = format!("v{}", seen.offered.version.trim_start_matches('v'));
            change(seen, Some(version), &seen.offered.id).map(Some)
        }
        Some(id) if follows => change(seen, None, id).map(Some),
        _ => Ok(None),
    }
}

/// Why the change cannot be made now.
fn obstacle(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    seen: &Seen,
    window: Option<&Window>,
    change: &Change,
) -> Option<Outcome> {
    if seen.cluster.metadata.deletion_timestamp.is_some() {
        return Some(Outcome::waiting(
            "ClusterDeleting",
            "The Cluster is being deleted, so it is not upgraded",
        ));
    }
    if seen.topology.is_paused {
        return Some(Outcome::waiting(
            "ClusterPaused",
            format!("The Cluster is paused. Once it resumes, will {change}"),
        ));
    }
    // Any image but the best would be followed by a second upgrade, or leave the wrong id behind.
    if change.version.is_some() && !seen.is_offer_current {
        let message = format!(
            "The Plan names an image of {} that is gone, not built, superseded, or no longer fits the Plan",
            seen.offered.version
        );
        return Some(Outcome::waiting("PlanOutdated", message));
    }
    let next = format!(". After that, will {change}");
    let unsettled = unsettled(spec, status, seen, &next).filter(|_| !change.is_repair);
    let owned = || {
        let check = || ownership::check(&seen.cluster, &seen.topology.slots, change.version.is_some()).err();
        (spec.force_ownership != Some(true)).then(check).flatten()
    };
    let closed = || window.filter(|_| !change.is_repair)?.closed(seen.now, &change.description);
    unsettled.or_else(owned).or_else(closed)
}

/// The outcome while no change is wanted.
fn state(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    seen: &Seen,
) -> Outcome {
    let present = &seen.topology.version_text;
    if let Some(wrong) = wrong_image(status, seen) {
        let cure = match &seen.id_for_version {
            Some(id) => format!("Set the variable to {id}, or set spec.followRebuilds to have that done"),
            None => format!(
                "The Plan has no image of {present}: build or register one, and set the variable to it"
            ),
        };
        let message = format!(
            "The Cluster has {present}, but its image {} is one of {}. {cure}",
            wrong.id, wrong.version
        );
        return Outcome::stalled("ImageMismatch", message);
    }
    if let Some(outcome) = unsettled(spec, status, seen, "") {
        return outcome;
    }
    if version::parse(&seen.offered.version).as_ref() == Some(&seen.topology.version) {
        Outcome::ready("ClusterUsingLatestVersion", format!("The Cluster runs {present}"))
    } else {
        Outcome::ready(
            "ClusterAhead",
            format!("The Cluster runs {present}, which is above the Plan's {}", seen.offered.version),
        )
    }
}

pub fn rolling_out(message: String) -> Outcome {
    Outcome::waiting("RolloutInProgress", message).recheck_after(ROLLOUT_POLL)
}

/// `next` ends the message of a wait.
fn unsettled(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    seen: &Seen,
    next: &str,
) -> Option<Outcome> {
    let present = &seen.topology.version_text;
    match (&seen.rollout.unfinished, &seen.rollout.unavailable) {
        (Some(_), _) if seen.topology.is_paused => {
            Some(Outcome::waiting("ClusterPaused", "The Cluster is paused, so its status may be out of date"))
        }
        (Some(_), _) if is_stuck(spec, status, seen.now) => {
            // Cluster API's own account changes often, and each change of this message would be a warning.
            let message = format!(
                "The rollout of {present} has replaced no machine within spec.progressDeadlineSeconds; see the \
                 Cluster's conditions. If the image does not boot, build or register another of {present}, and it is \
                 rolled out at once"
            );
            Some(Outcome::stalled("RolloutStuck", message).recheck_after(ROLLOUT_POLL))
        }
        (Some(why), _) => {
            Some(rolling_out(format!("Waiting for the Cluster's rollout of {present}. {why}{next}")))
        }
        (None, Some(why)) => Some(Outcome::waiting(
            "ClusterNotAvailable",
            format!("Waiting for the Cluster to be available. {why}{next}"),
        )),
        (None, None) => None,
    }
}

pub fn is_stuck(
    spec: &InClusterUpgradeAutomationSpec,
    status: &InClusterUpgradeAutomationStatus,
    now: Timestamp,
) -> bool {
    status
        .rollout
        .as_ref()
        .is_some_and(|it| now.duration_since(it.last_progress_time.0) >= progress_deadline(spec))
}

fn progress_deadline(spec: &InClusterUpgradeAutomationSpec) -> SignedDuration {
    SignedDuration::from_secs(spec.progress_deadline_seconds.unwrap_or(DEFAULT_PROGRESS_DEADLINE).into())
}

fn wrong_image(status: &InClusterUpgradeAutomationStatus, seen: &Seen) -> Option<MachineImageDetails> {
    seen.topology.wrong_image(&seen.images, status.cluster_image.as_ref())
}

fn change(seen: &Seen, version: Option<String>, id: &str) -> Result<Change, Outcome> {
    let mut values =
        Vec::from_iter(version.iter().map(|it| ("/spec/topology/version".to_owned(), it.as_str().into())));
    for slot in &seen.topology.slots {
        values.push((slot.pointer.clone(), slot.typed(id)?));
    }
    let name = seen.cluster.name_any();
    let present = &seen.topology.version_text;
    let paths = Vec::from_iter(seen.topology.slots.iter().map(|slot| slot.path.as_str())).join(", ");
    let description = match &version {
        Some(version) if paths.is_empty() => format!("upgrade Cluster {name} from {present} to {version}"),
        Some(version) => {
            format!("upgrade Cluster {name} from {present} to {version} and set its variable {paths} to {id}")
        }
        None => format!("set the variable {paths} of Cluster {name} to {id}"),
    };
    Ok(Change { version, values, is_repair: false, description })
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::machines::tests::machine;
    use super::*;

    /// What is done or said, after setting fields at dotted paths. The Cluster has v1.33.5 on the image `old`, and the
    /// Plan offers the image `new` of the version `to`.
    fn decided(to: &str, edits: &[&(&str, Value)]) -> String {
        let variables = json!([{"name": "other", "value": {}}, {"name": "image", "value": "old"}]);
        let mut world = json!({
            "cluster": {"metadata": {"name": "c"}, "spec": {"topology": {"version": "v1.33.5", "variables": variables}}},
            "spec": {"topologyVariable": "image"},
            "status": {},
            "images": [],
            "machines": [],
        });
        for (path, value) in edits {
            *path.split('.').fold(&mut world, |parent, field| &mut parent[field]) = value.clone();
        }
        let decide = || -> Result<String, Outcome> {
            let spec = from_value(world["spec"].clone()).unwrap();
            let mut status = from_value(world["status"].clone()).unwrap();
            let cluster: DynamicObject = from_value(world["cluster"].clone()).unwrap();
            let now = "2026-01-01T12:00:00Z".parse().unwrap();
            let seen = Seen {
                topology: Topology::of(&cluster, &spec)?,
                rollout: Rollout::of(&cluster, now),
                cluster,
                machines: from_value(world["machines"].clone()).unwrap(),
                offered: MachineImageDetails { version: to.to_owned(), id: "new".to_owned() },
                is_offer_current: true,
                id_for_version: to.ends_with("1.33.5").then(|| "new".to_owned()),
                images: from_value(world["images"].clone()).unwrap(),
                now,
            };
            refresh(&mut status, &seen);
            let window = spec.maintenance_window.as_ref().map(Window::parse).transpose()?;
            Ok(match next_step(&spec, &status, &seen, window.as_ref())? {
                Step::Rest(outcome) | Step::Wait(outcome) => outcome.reason().to_owned(),
                Step::Hold(_) => "hold".to_owned(),
                Step::Change(change) => json!(change.values).to_string(),
                Step::Mark(machine) => format!("mark {}", machine.name_any()),
            })
        };
        decide().unwrap_or_else(|outcome| outcome.reason().to_owned())
    }

    fn upgrade(version: &str) -> String {
        json!([["/spec/topology/version", version], ["/spec/topology/variables/1/value", "new"]]).to_string()
    }

    #[test]
    fn a_cluster_goes_only_up_and_by_at_most_one_minor() {
        for (to, expected) in [
            ("v1.32.9", "ClusterAhead"),
            ("v1.33.5-rc.1", "ClusterAhead"),
            ("1.33.5", "ClusterUsingLatestVersion"),
            ("v1.33.5+a", "ClusterUsingLatestVersion"),
            ("v1.33.10", &upgrade("v1.33.10")),
            ("1.34.0+a", &upgrade("v1.34.0+a")),
            ("v1.35.0-rc.1", "MinorVersionSkipped"),
            ("v2.33.5", "MinorVersionSkipped"),
            ("", "ErrorParsingLatestFoundVersion"),
        ] {
            assert_eq!(decided(to, &[]), expected, "{to}");
        }
    }

    #[test]
    fn any_doubt_about_the_cluster_holds_the_upgrade() {
        let image = json!({"name": "image", "value": "old"});
        let overriding = json!({"variables": {"overrides": [image]}});
        let flux = json!([{"manager": "flux", "operation": "Apply", "fieldsV1": {"f:spec": {"f:topology": {"f:version": {}}}}}]);
        for (path, value, reason) in [
            ("cluster.spec", Value::Null, "NoTopology"),
            ("cluster.spec.topology.version", json!("v1.33"), "ErrorParsingClusterVersion"),
            ("cluster.spec.paused", json!(true), "ClusterPaused"),
            ("cluster.metadata.annotations", json!({"cluster.x-k8s.io/paused": ""}), "ClusterPaused"),
            ("cluster.metadata.deletionTimestamp", json!("2026-01-01T00:00:00Z"), "ClusterDeleting"),
            ("cluster.metadata.managedFields", flux, "FieldsOwnedElsewhere"),
            ("cluster.spec.topology.variables", Value::Null, "VariableUnusable"),
            ("cluster.spec.topology.variables", json!([image, image]), "VariableUnusable"),
            ("cluster.spec.topology.controlPlane", overriding.clone(), "VariableUnusable"),
            ("cluster.spec.topology.workers.machineDeployments", json!([overriding]), "VariableUnusable"),
            ("cluster.spec.topology.workers.machinePools", json!([{}, overriding]), "VariableUnusable"),
            (
                "cluster.status.conditions",
                json!([{"type": "Available", "status": "False"}]),
                "ClusterNotAvailable",
            ),
            (
                "cluster.status.conditions",
                json!([{"type": "RollingOut", "status": "True"}]),
                "RolloutInProgress",
            ),
        ] {
            assert_eq!(decided("v1.34.0", &[&(path, value)]), reason, "{path}");
        }
    }

    #[test]
    fn an_image_alone_changes_only_on_request_or_to_end_a_stuck_rollout() {
        let conditions = |pairs: &[(&str, &str)]| {
            (
                "cluster.status.conditions",
                pairs.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect(),
            )
        };
        let rolling = conditions(&[("RollingOut", "True"), ("Available", "False")]);
        let beside_the_old = |new: Value| ("machines", json!([machine(1, "True", &[]), new]));
        let up_to_date = ("/status/conditions/0/status", json!("True"));
        let dead = beside_the_old(machine(10, "Unknown", &[up_to_date]));
        let dead_and_outdated = beside_the_old(machine(10, "Unknown", &[]));
        let deleted = ("/metadata/deletionTimestamp", json!("2026-01-01T11:00:00Z"));
        let draining = beside_the_old(machine(10, "False", &[deleted]));
        let held = ("status.heldSinceTakeover", json!(true));
        let paused = ("cluster.spec.paused", json!(true));
        let unavailable = conditions(&[("Available", "False")]);
        let for_long = (
            "status.rollout",
            json!({"target": "v1.33.5 on old", "outdatedMachines": 0, "lastProgressTime": "2026-01-01T11:00:00Z"}),
        );
        let progressed = ("cluster.status.workers", json!({"replicas": 3, "upToDateReplicas": 2}));
        let follows = ("spec.followRebuilds", json!(true));
        let closed = ("spec.maintenanceWindow", json!({"start": "01:00", "end": "02:00"}));
        let registered =
            |version| ("images", json!([{"metadata": {}, "spec": {"version": version, "id": "old"}}]));
        let had_before = ("status.clusterImage", json!({"version": "v1.33.4", "id": "old"}));
        let swap = json!([["/spec/topology/variables/1/value", "new"]]).to_string();
        let cases: [(&[&(&str, Value)], &str); 17] = [
            (&[&follows], &swap),
            (&[&follows, &closed], "OutsideMaintenanceWindow"),
            (&[&follows, &unavailable], "ClusterNotAvailable"),
            (&[&follows, &rolling], "RolloutInProgress"),
            (&[&unavailable], "ClusterNotAvailable"),
            (&[&rolling], "RolloutInProgress"),
            (&[&rolling, &dead, &for_long, &closed], &swap),
            (&[&rolling, &dead, &for_long, &held], "hold"),
            (&[&rolling, &dead, &for_long, &progressed], "RolloutInProgress"),
            (&[&rolling, &draining, &for_long], "RolloutStuck"),
            (&[&rolling, &dead_and_outdated, &closed], "mark at-10"),
            (&[&rolling, &dead_and_outdated, &held], "hold"),
            (&[&rolling, &dead_and_outdated, &paused], "ClusterPaused"),
            (&[&registered("v1.33.4")], "ImageMismatch"),
            (&[&had_before], "ImageMismatch"),
            (&[&had_before, &registered("1.33.5")], "ClusterUsingLatestVersion"),
            (&[&had_before, &rolling, &follows], &swap),
        ];
        for (edits, expected) in cases {
            assert_eq!(decided("v1.33.5", edits), expected, "{edits:?}");
        }
    }
}
