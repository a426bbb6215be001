//! CloudStackFailureDomain.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// Also an item of a CloudStackCluster's `spec.failureDomains`, where CAPC does not fill in the IDs.
#[derive(Clone, CustomResource, Debug, Default, Deserialize, Serialize)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1beta3", kind = "CloudStackFailureDomain")]
#[kube(namespaced, status = "FailureDomainStatus", schema = "disabled")]
#[serde(default, rename_all = "camelCase")]
pub struct FailureDomainSpec {
    pub name: String,
    pub acs_endpoint: SecretReference,
    pub account: String,
    pub domain: String,
    pub project: String,
    pub zone: Zone,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct SecretReference {
    pub name: String,
    pub namespace: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Zone {
    pub id: String,
    pub network: Network,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Network {
    pub id: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct FailureDomainStatus {
    pub ready: bool,
}

impl FailureDomainSpec {
    /// Whether both reach CloudStack with the same credentials, as the same account, in the same project.
    pub fn shares_identity_with(&self, other: &Self) -> bool {
        self.acs_endpoint == other.acs_endpoint
            && (&self.account, &self.domain, &self.project) == (&other.account, &other.domain, &other.project)
    }
}
