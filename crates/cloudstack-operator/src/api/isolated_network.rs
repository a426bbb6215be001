//! CloudStackIsolatedNetwork.

use kube::CustomResource;
use reconcile_core::ReportedStatus;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::Endpoint;
use super::failure_domain::Vpc;

/// A failure domain's isolated network, with its rules and the address of the cluster's endpoint.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackIsolatedNetwork")]
#[kube(namespaced, status = "IsolatedNetworkStatus")]
#[kube(printcolumn(name = "Endpoint", type_ = "string", json_path = ".spec.controlPlaneEndpoint.host"))]
#[serde(default, rename_all = "camelCase")]
pub struct IsolatedNetworkSpec {
    /// The network's name.
    pub name: String,
    /// The network's UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The failure domain whose zone and credentials are used.
    pub failure_domain_name: String,
    /// The public address and port of the load balancer, if this network serves the cluster's endpoint.
    pub control_plane_endpoint: Endpoint,
    /// The network's gateway.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gateway: String,
    /// The network's netmask.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub netmask: String,
    /// The name of the offering to make it from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub offering: String,
    /// The VPC of which it is a tier.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpc: Option<Vpc>,
    /// The ranges that its machines' requests come from. They are added to the cluster's `allowedCIDRs`.
    #[serde(rename = "outboundCIDRs", skip_serializing_if = "Vec::is_empty")]
    pub outbound_cidrs: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IsolatedNetworkStatus {
    /// Whether the network has been set up. Once true, it stays true; the condition `Ready` gives the current state.
    pub ready: bool,
    /// The UUID of the endpoint's public address.
    #[serde(rename = "publicIPID")]
    pub public_ip_id: String,
    /// The UUID of the load balancer's rule for the endpoint's port.
    #[serde(rename = "loadBalancerRuleID")]
    pub load_balancer_rule_id: String,
    /// The UUIDs of its rules for all ports.
    #[serde(rename = "loadBalancerRuleIDs")]
    pub load_balancer_rule_ids: Vec<String>,
    /// Static or Dynamic, for a routed network.
    pub routing_mode: String,
    /// Whether machines can reach the outside.
    pub firewall_rules_opened: bool,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    pub reported: ReportedStatus,
}

impl CloudStackIsolatedNetwork {
    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready)
    }

    /// The rules that control-plane machines join.
    pub fn rule_ids(&self) -> &[String] {
        let Some(status) = &self.status else { return &[] };
        // CAPC records a single rule.
        if status.load_balancer_rule_ids.is_empty() && !status.load_balancer_rule_id.is_empty() {
            return std::slice::from_ref(&status.load_balancer_rule_id);
        }
        &status.load_balancer_rule_ids
    }
}
