//! The VPN kind.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVar;
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PodSettings;

/// Joins nodes to an edgevpn peer network, by giving each a network interface on it.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "entangle.kairos.io",
    version = "v1alpha1",
    kind = "VPN",
    category = "entangle",
    root = "Vpn",
    namespaced,
    status = "VpnStatus",
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(
        name = "Addresses",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"AddressesDistinct\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct VpnSpec {
    /// Required. The Secret, in this namespace, whose key `network_token` holds the network's token.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_ref: String,
    /// Environment variables for edgevpn, such as `IFACE` and `EDGEVPNBOOTSTRAPPEERS`. With `ADDRESS` or `DHCP`, the
    /// operator assigns no addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "embedded_schema::<Vec<EnvVar>>")]
    pub env: Vec<EnvVar>,
    /// Settings of the edgevpn pods, which override the operator's defaults. Changing one restarts the pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodSettings>,
    /// The VPN's IPv4 network, which must be the same in every cluster. Default: `10.1.0.0/24`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    /// The part of `subnet` from which this cluster's nodes get their addresses. When several clusters join one VPN,
    /// give each its own part. Default: all of `subnet`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address_pool: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct VpnStatus {
    /// The address that the operator has assigned to each node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, String>,
}
