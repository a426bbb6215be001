//! CloudStackFailureDomain.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::common::ReadyStatus;

/// A zone and a network in which a cluster's machines can be made, and the CloudStack account that owns them.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackFailureDomain")]
#[kube(namespaced, status = "ReadyStatus")]
#[kube(printcolumn(name = "Domain", type_ = "string", json_path = ".spec.name"))]
#[kube(printcolumn(name = "Zone", type_ = "string", json_path = ".spec.zone.name"))]
#[serde(default, rename_all = "camelCase")]
pub struct FailureDomainSpec {
    /// The name by which Machines choose this failure domain.
    pub name: String,
    /// The Secret with CloudStack's address and keys.
    pub acs_endpoint: SecretReference,
    /// An account to act for, in place of the Secret's own. The keys of its first enabled user that has API keys are
    /// used.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub account: String,
    /// The path of that account's domain, such as `sales/emea`. It has no effect without `account`. Default: the domain
    /// of the Secret's user.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub domain: String,
    /// The name of a project that owns everything that is made in this failure domain.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub project: String,
    /// The zone and its network.
    pub zone: Zone,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SecretReference {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace. Default: this object's. A Secret in another namespace must list this one in its
    /// annotation `reconcile-core/allow`.
    pub namespace: String,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Zone {
    /// The zone's UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The zone's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The machines' first network. An isolated one is made if none has this name.
    pub network: Network,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    /// The network's UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The network's name.
    pub name: String,
    /// Shared or Isolated. A shared network must exist.
    #[serde(rename = "type", skip_serializing_if = "String::is_empty")]
    pub kind: String,
    /// The gateway of a network that is made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub gateway: String,
    /// The netmask of a network that is made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub netmask: String,
    /// The name of the offering of a network that is made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub offering: String,
    /// Static or Dynamic, for a routed network. It is read from CloudStack.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub routing_mode: String,
    /// The VPC of which the network is a tier. It is made if none has this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpc: Option<Vpc>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default)]
pub struct Vpc {
    /// The VPC's UUID.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The VPC's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The address range of a VPC that is made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cidr: String,
    /// The name of the offering of a VPC that is made.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub offering: String,
}

impl FailureDomainSpec {
    /// Whether both reach CloudStack with the same credentials, as the same account, in the same project.
    pub fn shares_identity_with(&self, other: &Self) -> bool {
        self.acs_endpoint == other.acs_endpoint
            && (&self.account, &self.domain, &self.project) == (&other.account, &other.domain, &other.project)
    }

    /// Whether both mean one network by its name. Their zones must have been looked up.
    pub fn names_same_network_as(&self, other: &Self) -> bool {
        self.shares_identity_with(other)
            && self.zone.id == other.zone.id
            && self.zone.network.name.to_lowercase() == other.zone.network.name.to_lowercase()
    }
}

impl CloudStackFailureDomain {
    /// The name of the object for a failure domain of a Cluster.
    pub fn name_for(domain: &str, cluster: &str) -> String {
        format!("{:x}", md5::compute(format!("{domain}{cluster}")))
    }

    pub fn is_ready(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.ready)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_object_has_the_name_that_capc_gives_it() {
        let name = super::CloudStackFailureDomain::name_for("failure-domain-1", "demo");
        assert_eq!(name, "40d9cc71d88ef1ea95263bf60d3be781");
    }
}
