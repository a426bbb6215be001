//! The SwiftRing kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{Tls, ring_files};

/// The account, container and object rings, which spread the data over the disks of a namespace's SwiftStorages.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "SwiftRing",
    category = "openstack-swift",
    namespaced,
    status = "SwiftRingStatus",
    printcolumn(name = "Devices", type_ = "integer", json_path = ".status.devices"),
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".status.replicas"),
    printcolumn(name = "Balance", type_ = "string", json_path = ".status.balance"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftRingSpec {
    /// How many copies of the data to keep, up to 16. It needs at least as many disks. If omitted, a new store keeps
    /// one copy for each pod, up to three, and existing rings keep their number. To lower it, also set the annotation
    /// `swift.openstack.org/reduce-replicas-to`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub ring_replicas: Option<i64>,
    /// A ring has 2 to this power partitions. Aim for 100 partitions per disk at the store's largest size. It is used
    /// only at creation. Up to 16 fits into a ConfigMap.
    #[serde(default = "ten")]
    #[schemars(range(min = 1))]
    pub part_power: i64,
    /// How many hours must pass before a partition that has moved may move again, from 0 to 255.
    #[serde(default = "a_day")]
    #[schemars(range(min = 0))]
    pub min_part_hours: i64,
    /// Whether the operator writes the rings. In a Swift, `false` removes the SwiftRing and keeps the rings.
    #[serde(default = "yes")]
    pub enabled: bool,
    /// The rings are written to the first of these ConfigMaps.
    #[serde(default = "ring_files")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[x_kube(validation = Rule::new("size(self) > 0").message("must name at least one ConfigMap"))]
    pub ring_config_maps: Vec<String>,
    /// Has no effect, because the operator builds the rings itself and runs no pod for it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image: String,
    /// Has no effect, because no pod runs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Has no effect, because no pod runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwiftRingStatus {
    /// The number of devices in the object ring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices: Option<i64>,
    /// The number of replicas in the object ring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i64>,
    /// How far the worst device is from its share, in percent. 0 is perfect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub balance: String,
    /// The percentage of replicas that are closer together than they could be. 0 is perfect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub dispersion: String,
    /// When `minPartHours` allows the next move. It is absent if no move waits for that.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub next_move: String,
    /// The digests that the Go operator last wrote.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hash: BTreeMap<String, String>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: reconcile_core::ReportedStatus,
}

impl SwiftRing {
    // The reasons of `Ready` that a SwiftStorage acts on.
    pub const NOT_ENABLED: &str = "NotEnabled";
    pub const MANAGED_BY_HAND: &str = "ManagedByHand";
    pub const NOT_UNDERSTOOD: &str = "RingNotUnderstood";
    pub const SHRINK_REFUSED: &str = "ShrinkRefused";

    /// Whether it writes its rings to one of these ConfigMaps.
    pub fn writes_to(&self, maps: &[String]) -> bool {
        self.metadata.deletion_timestamp.is_none()
            && self.spec.ring_config_maps.first().is_some_and(|first| maps.contains(first))
    }

    /// Of several that name one ConfigMap, the one with the lowest value writes to it.
    pub fn seniority(&self) -> impl Ord + use<> {
        (self.creation_timestamp(), self.name_any())
    }
}

fn ten() -> i64 {
    10
}

fn a_day() -> i64 {
    24
}

fn yes() -> bool {
    true
}
