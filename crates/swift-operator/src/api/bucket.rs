//! The SwiftBucket kind.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A bucket of this object's name, in this namespace's account in a store.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "SwiftBucket",
    category = "openstack-swift",
    namespaced,
    status = "SwiftBucketStatus",
    printcolumn(name = "Owner", type_ = "string", json_path = ".spec.owner"),
    printcolumn(name = "Quota", type_ = "string", json_path = ".spec.quota"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftBucketSpec {
    /// The namespace of the store, which must list this namespace in `tenants`. Default: this namespace.
    #[serde(default)]
    #[schemars(length(max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot change, since the data would stay behind"))]
    pub store_namespace: String,
    /// The SwiftUser of this namespace that reads and writes the bucket.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub owner: String,
    /// Further SwiftUsers of this namespace that may use the bucket.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub grants: Vec<Grant>,
    /// Whether overwritten and deleted objects are kept as versions. With `false`, existing versions stay. If omitted,
    /// S3 clients decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versioning: Option<bool>,
    /// The most that the bucket may hold, such as `10Gi`. Versions and the parts of multipart uploads count. Default:
    /// no limit.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub quota: String,
    /// With `Delete`, deleting this object deletes the bucket and all its data. With `Retain`, they stay.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct Grant {
    /// The name of a SwiftUser.
    pub user: String,
    /// What the user may do with the bucket's objects.
    #[serde(default)]
    pub access: GrantedAccess,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum GrantedAccess {
    #[default]
    ReadOnly,
    ReadWrite,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum DeletionPolicy {
    #[default]
    Retain,
    Delete,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct SwiftBucketStatus {
    /// The bucket's URL in the Swift API.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub url: String,
}
