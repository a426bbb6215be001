//! The Swift kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{PodOptions, TopologyRef, defaults, memcached, ring_files};
use super::{SwiftProxySpec, SwiftRingSpec, SwiftStorageSpec};

/// A whole OpenStack Swift object store: storage pods, rings, memcached and proxies.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "Swift",
    category = "openstack-swift",
    namespaced,
    status = "SwiftStatus",
    printcolumn(name = "Endpoint", type_ = "string", json_path = ".status.endpoints.public"),
    printcolumn(name = "Used", type_ = "string", json_path = ".status.used"),
    printcolumn(
        name = "Redundant",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Redundant\")].status"
    ),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftSpec {
    /// The spec of the SwiftStorage `<name>-storage`.
    #[serde(default = "defaults::<SwiftStorageSpec>")]
    pub swift_storage: SwiftStorageSpec,
    /// The spec of the SwiftRing `<name>-ring`.
    #[serde(default = "defaults::<SwiftRingSpec>")]
    pub swift_ring: SwiftRingSpec,
    /// The spec of the SwiftProxy `<name>-proxy`.
    #[serde(default = "defaults::<SwiftProxySpec>")]
    pub swift_proxy: SwiftProxySpec,
    /// The StorageClass of the claims, unless `swiftStorage` names one.
    #[serde(default)]
    pub storage_class: String,
    /// The name of a `Memcached` resource or of a Service. If there is neither, the operator runs one memcached pod
    /// under this name, which only the store's pods may reach.
    #[serde(default = "memcached")]
    pub memcached_instance: String,
    /// The Secret whose key `swift.conf` holds the hash values. They are generated for a new store. Default: the one in
    /// use, or else `swift-conf`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub swift_conf_secret: String,
    /// The ConfigMaps that hold the rings, for all parts. The operator writes to the first.
    #[serde(default = "ring_files")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[x_kube(validation = Rule::new("size(self) > 0").message("must name at least one ConfigMap"))]
    pub ring_config_maps: Vec<String>,
    /// The labels of the Nodes that may run the pods, for each part that has none of its own.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(flatten)]
    pub pod_options: PodOptions,
    /// Not supported, and reported in status. It is passed to each part that has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology_ref: Option<TopologyRef>,
    /// Not supported, and reported in status.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network_attachments: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwiftStatus {
    /// The URLs of the endpoints `public` and `internal`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub endpoints: BTreeMap<String, String>,
    /// With TempAuth, the Secret that holds the users and their keys.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub users_secret: String,
    /// How full the fullest disk is, such as 42%.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub used: String,
    /// How far the rings' worst device is from its share, in percent. 0 is perfect.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub balance: String,
    /// When `minPartHours` allows the rings' next move. It is absent if no move waits for that.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub next_move: String,
}
