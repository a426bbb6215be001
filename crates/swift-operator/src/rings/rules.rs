//! What the user asks of the rings, in the spec and in annotations.

use kube::ResourceExt;
use reconcile_core::Outcome;
use swift_ring::{Device, Goal};

use crate::api::SwiftRing;
use crate::checks::{self, Problems};
use crate::storage::RETIRED;

pub const ADOPT: &str = "swift.openstack.org/adopt";
pub const BUILD_ANEW: &str = "swift.openstack.org/build-anew";
pub const FOLLOW_SPEC: &str = "swift.openstack.org/follow-spec";
pub const REDUCE_TO: &str = "swift.openstack.org/reduce-replicas-to";
pub const REPLICATED: &str = "swift.openstack.org/replicated";

#[derive(Clone, Default)]
pub struct Rules {
    pub part_power: u8,
    pub replicas: Option<usize>,
    pub rest_seconds: i64,
    pub now: i64,
    /// Whether rings that were made by hand may be changed.
    pub adopts: bool,
    /// Whether rings may be built although the claims may hold data.
    pub builds_anew: bool,
    /// Whether what the Go operator ignored is to be acted on.
    pub follows_spec: bool,
    /// The lower number of replicas that the user has agreed to.
    pub reduce_to: Option<usize>,
    /// The version of the rings of which the user says that all disks have replicated with them.
    pub replicated: String,
    /// The hosts of pods that have no claim any more, and whose data is given up.
    pub retired: Vec<String>,
}

impl Rules {
    pub fn new(object: &SwiftRing, now: i64) -> Result<Self, Outcome> {
        let spec = &object.spec;
        let mut problems = Problems::default();
        problems.within("ringReplicas", spec.ring_replicas.unwrap_or(1), 1..=16);
        problems.within("partPower", spec.part_power, 1..=swift_ring::MOST_POWER.into());
        problems.within("minPartHours", spec.min_part_hours, 0..=255);
        problems.ring_maps(&spec.ring_config_maps);
        problems.finish()?;

        let annotation = |key| object.annotations().get(key).map_or("", |value| value.trim());
        Ok(Self {
            part_power: spec.part_power as u8,
            replicas: spec.ring_replicas.map(|count| count as usize),
            rest_seconds: spec.min_part_hours * 3600,
            now,
            adopts: checks::is_set(object, ADOPT),
            builds_anew: checks::is_set(object, BUILD_ANEW),
            follows_spec: checks::is_set(object, FOLLOW_SPEC),
            reduce_to: annotation(REDUCE_TO).parse().ok(),
            replicated: annotation(REPLICATED).to_owned(),
            retired: annotation(RETIRED).split(',').map(|host| host.trim().to_owned()).collect(),
        })
    }

    pub fn goal(&self, devices: Vec<Device>, replicas: usize) -> Goal {
        Goal { devices, replicas, rest_seconds: self.rest_seconds, now: self.now, may_move: true }
    }
}
