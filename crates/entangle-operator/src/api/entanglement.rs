//! The Entanglement kind.

use k8s_openapi::api::core::v1::{EnvVar, ServiceSpec};
use kube::{CustomResource, KubeSchema};
use reconcile_core::embedded_schema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PodSettings;

/// One end of a TCP tunnel over an edgevpn peer network. It either publishes an address to the network or, when
/// inbound, offers a published one as a Service.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, KubeSchema, Serialize)]
#[kube(
    group = "entangle.kairos.io",
    version = "v1alpha1",
    kind = "Entanglement",
    category = "entangle",
    namespaced,
    status = "EntanglementStatus",
    printcolumn(name = "Service", type_ = "string", json_path = ".spec.serviceUUID"),
    printcolumn(name = "Inbound", type_ = "boolean", json_path = ".spec.inbound"),
    printcolumn(name = "Port", type_ = "string", json_path = ".spec.port"),
    printcolumn(
        name = "Ready",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].status"
    ),
    printcolumn(
        name = "Connected",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Connected\")].status"
    ),
    printcolumn(
        name = "Reason",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("!(has(self.inbound) && self.inbound) || has(self.serviceSpec)")
    .message("serviceSpec is required when inbound is true; give it the ports that clients use"))]
#[x_kube(validation = Rule::new("!(has(self.inbound) && self.inbound && has(self.serviceRef) && self.serviceRef != '')")
    .message("serviceRef names a Service to publish, which an inbound Entanglement does not do; remove it"))]
#[serde(rename_all = "camelCase")]
pub struct EntanglementSpec {
    /// Required. The service's name on the peer network. Both ends must use the same one.
    #[serde(default, rename = "serviceUUID", skip_serializing_if = "String::is_empty")]
    #[x_kube(validation = Rule::new("!self.startsWith('-')").message("must not start with a dash"))]
    pub service_uuid: String,
    /// Required. The Secret, in this namespace, whose key `network_token` holds the network's token.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub secret_ref: String,
    /// False publishes `host:port` to the network. True listens on `host:port` for a service published elsewhere.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// The host name or IP address to publish, or to listen on. Leave it empty when inbound, to listen on every
    /// address.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub host: String,
    /// Required. The TCP port to publish, or to listen on, as a string.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[x_kube(validation = Rule::new("self.matches('^[0-9]{1,5}$') && int(self) >= 1 && int(self) <= 65535")
        .message("must be a number from 1 to 65535, in quotes"))]
    pub port: String,
    /// Up to 15 further ports of the same host. Each has its own name on the peer network, and its own container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_ports: Vec<AdditionalPort>,
    /// A Service in this namespace to publish, in place of `host`. Not for an inbound Entanglement.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub service_ref: String,
    /// Runs edgevpn in the node's network.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
    /// Environment variables for edgevpn. `host` and `serviceUUID` can refer to them as `$(NAME)`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "embedded_schema::<Vec<EnvVar>>")]
    pub env: Vec<EnvVar>,
    /// The Service of an inbound Entanglement, for which it is required. Its ports must be TCP and lead to the tunnel's
    /// ports. The operator sets its selector.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "embedded_schema::<ServiceSpec>")]
    pub service_spec: Option<ServiceSpec>,
    /// Settings of the edgevpn pod, which override the operator's defaults. Changing one restarts the tunnel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod: Option<PodSettings>,
    /// The number of pods of an inbound Entanglement. Default: 1. Several pods get a PodDisruptionBudget and are
    /// replaced one at a time, 30 seconds apart. With `hostNetwork`, each needs its own node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub replicas: Option<i32>,
    /// Peers to dial directly, as `/dns4/HOST/tcp/PORT/p2p/ID` or `/ip4/ADDRESS/tcp/PORT/p2p/ID`. List one for each
    /// port of the publisher.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<String>,
    /// The TCP port on which edgevpn accepts peers, by default a random one. Each additional port takes the next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1024, max = 65535))]
    pub peer_port: Option<i32>,
    /// Whether a second pod watches the peer network, to report the condition `Connected`. Default: true, unless the
    /// operator has `--no-observers`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observer: Option<bool>,
}

/// One more port of the tunnel.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct AdditionalPort {
    /// The port's name on the peer network. Both ends must use the same one.
    #[serde(rename = "serviceUUID")]
    pub service_uuid: String,
    /// The TCP port to publish, or to listen on, as a string.
    pub port: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
pub struct EntanglementStatus {
    /// A publisher's lasting identities on the peer network, one for each port, for `spec.peers` at the other end.
    #[serde(default, rename = "peerIDs", skip_serializing_if = "Vec::is_empty")]
    pub peer_ids: Vec<String>,
}
