//! The DebianRepositorySource kind.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The Kubernetes versions that a Debian repository offers, going by its kubeadm packages.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "kubernetesupgraded.dimitrikoshkin.com",
    version = "v1alpha1",
    kind = "DebianRepositorySource",
    category = "cluster-upgrader",
    category = "imagebuilder",
    namespaced,
    status = "DebianRepositorySourceStatus",
    printcolumn(name = "Architecture", type_ = "string", json_path = ".spec.architecture"),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DebianRepositorySourceSpec {
    /// Required. The address of the `Packages` file itself: plain, or packed with gzip or xz, and at most 256 MiB
    /// unpacked. It is checked once a minute.
    #[serde(default)]
    #[schemars(!default, length(min = 1))]
    #[x_kube(validation = Rule::new("self.matches('^(?i)https?://[^/]')")
        .message("must be the http or https address of a Packages file"))]
    pub url: String,
    /// The architecture as Debian spells it, such as `amd64`. Without it, packages of any architecture count.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub architecture: String,
    /// A Secret in this namespace with the keys `username` and `password`, or with a bearer `token`. They are sent only
    /// to the scheme, host and port of `url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_ref: Option<SecretName>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
pub struct SecretName {
    /// The Secret's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DebianRepositorySourceStatus {
    /// The versions of kubeadm in the last index that could be read, lowest first and at most 2,000. `1.35.0~rc.1-1.1`
    /// is listed as `v1.35.0-rc.1`. One that is not a full semantic version is left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub versions: Vec<String>,
    /// The highest package version of each of them, such as `1.34.3-1.1` for `v1.34.3`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub package_versions: BTreeMap<String, String>,
}
