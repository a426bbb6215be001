//! The SwiftUser kind.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A key to this namespace's account in a store, for S3 and the Swift API. It is put into the Secret `<name>-s3`.
#[derive(CustomResource, Clone, Debug, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "swift.openstack.org",
    version = "v1beta1",
    kind = "SwiftUser",
    category = "openstack-swift",
    namespaced,
    status = "SwiftUserStatus",
    printcolumn(name = "Role", type_ = "string", json_path = ".spec.role"),
    printcolumn(name = "Secret", type_ = "string", json_path = ".status.secretName"),
    printcolumn(name = "Status", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct SwiftUserSpec {
    /// The namespace of the store, which must list this namespace in `tenants`. Default: this namespace.
    #[serde(default)]
    #[schemars(length(max = 63))]
    #[x_kube(validation = Rule::new("self == oldSelf").message("cannot change; make another SwiftUser"))]
    pub store_namespace: String,
    /// What the user may do in the namespace's account. A `Member` may use only the SwiftBuckets that name it.
    #[serde(default)]
    pub role: Role,
    /// Raise this number to get a new key. Lowering it changes nothing.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub rotation: i64,
    /// How many minutes the old key still works once the Secret has a new one. Lowering it takes effect at once, so set
    /// it to 0 after a leak.
    #[serde(default = "a_day")]
    #[schemars(range(min = 0, max = 525_600))]
    pub overlap_minutes: i64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
pub enum Role {
    Owner,
    ReadWrite,
    ReadOnly,
    #[default]
    Member,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SwiftUserStatus {
    /// The role that the proxies are given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<Role>,
    /// The keys that the proxies are given, the newest last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<UserKey>,
    /// The Secret with the newest key.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
pub struct UserKey {
    /// The end of the access key ID. It is no secret.
    pub id: String,
    /// The `spec.rotation` that the key was made for.
    pub rotation: i64,
    /// When a key that has been replaced stops working.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub expires: String,
}

fn a_day() -> i64 {
    24 * 60
}
