//! The SwiftStorage kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ResourceRequirements;
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::{PodOptions, Tls, TopologyRef, memcached, one, ring_files};

/// The storage pods of an OpenStack Swift installation, each with one volume and the account, container and object
/// services.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "SwiftStorage",
    category = "openstack-swift",
    namespaced,
    status = "SwiftStorageStatus",
    printcolumn(name = "Replicas", type_ = "integer", json_path = ".spec.replicas"),
    printcolumn(name = "Running", type_ = "integer", json_path = ".status.readyCount"),
    printcolumn(name = "Capacity", type_ = "string", json_path = ".status.capacity"),
    printcolumn(name = "Used", type_ = "string", json_path = ".status.used"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftStorageSpec {
    /// The number of pods, up to 1,000. When it is lowered, the last pods are removed once their disks are drained. 0
    /// stops the store and keeps its data, unless the rings have other disks to drain to.
    #[serde(default = "one")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// The StorageClass of the claims. It is used only at creation. Its volumes must support extended attributes, as
    /// XFS and ext4 do. Default: the cluster's default class.
    #[serde(default)]
    pub storage_class: String,
    /// The size of each pod's volume. Raising it expands the claims. They never shrink.
    #[serde(default = "ten_gibibytes")]
    #[x_kube(validation = Rule::new("isQuantity(self) && quantity(self).isGreaterThan(quantity('0'))")
        .message("must be a size above zero, such as 10Gi"))]
    pub storage_request: String,
    /// The image of the account services. Empty means the operator's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_account: String,
    /// The image of the container services. Empty means the operator's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_container: String,
    /// The image of the object services and rsync. Empty means the operator's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_object: String,
    /// The image of the object expirer. Empty means the operator's default.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_proxy: String,
    /// Runs memcached from this image in every pod, in place of `memcachedInstance`. After the field is cleared, that
    /// container stays until `memcachedInstance` exists.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_image_memcached: String,
    /// The name of a `Memcached` resource, whose TLS settings are used, or else of a Service with memcached on port
    /// 11211.
    #[serde(default = "memcached")]
    pub memcached_instance: String,
    /// The Secret whose key `swift.conf` holds the hash values. Default: the one in use, or else `swift-conf`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub swift_conf_secret: String,
    /// The ConfigMaps that hold the rings. All their keys appear in `/etc/swift`. New rings restart no pod.
    #[serde(default = "ring_files")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    #[x_kube(validation = Rule::new("size(self) > 0").message("must name at least one ConfigMap"))]
    pub ring_config_maps: Vec<String>,
    /// Config files to replace, by name. Put your own options into `01-<service>.conf`, such as
    /// `01-object-server.conf`. You can also replace `00-<service>.conf`, `internal-client.conf` and `rsyncd.conf`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub default_config_overwrite: BTreeMap<String, String>,
    /// Runs the container sharder.
    #[serde(default)]
    pub container_sharder_enabled: bool,
    /// The requests and limits of each of the three servers. Setting this or `daemonResources` gives each of Swift's
    /// programs its own container, which about doubles the pod's memory. Default: requests of `100m` and `256Mi` for
    /// the shared container, or of `20m` and `96Mi` for each server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ResourceRequirements>")]
    pub resources: Option<ResourceRequirements>,
    /// The requests and limits of each of the other containers. Default: requests of `5m` and up to `48Mi`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ResourceRequirements>")]
    pub daemon_resources: Option<ResourceRequirements>,
    /// The labels of the Nodes that may run the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(flatten)]
    pub pod_options: PodOptions,
    /// Not supported, and reported in status. While it is set, existing pods keep their affinity and spread
    /// constraints.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topology_ref: Option<TopologyRef>,
    /// Not supported, and reported in status. While it is set, existing pods keep their networks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub network_attachments: Vec<String>,
    /// The certificate authorities that the pods trust.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<Tls>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwiftStorageStatus {
    /// The number of pods that are ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_count: Option<i32>,
    /// The total size of the disks that report. Divide it by the number of replicas for the usable size.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub capacity: String,
    /// How full the fullest disk is, such as 42%.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub used: String,
    /// Under `input`, a digest of the config files and certificates that the pods start with.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub hash: BTreeMap<String, String>,
    /// The pods' addresses on each network, as the Go operator last saw them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub network_attachments: BTreeMap<String, Vec<String>>,
    /// The Topology that the Go operator last applied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_applied_topology: Option<TopologyRef>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: reconcile_core::ReportedStatus,
}

fn ten_gibibytes() -> String {
    "10Gi".to_owned()
}
