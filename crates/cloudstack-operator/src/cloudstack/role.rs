//! What a user's role must allow.

use super::{Client, Error, Named};

/// The commands that each feature calls.
pub const COMMANDS: &[(&str, &[&str])] = &[
    (
        "machines",
        &[
            "listCapabilities",
            "queryAsyncJobResult",
            "listZones",
            "listNetworks",
            "listServiceOfferings",
            "listDiskOfferings",
            "listTemplates",
            "listVirtualMachines",
            "listVolumes",
            "listLoadBalancerRules",
            "deployVirtualMachine",
            "destroyVirtualMachine",
            "deleteVolume",
        ],
    ),
    ("affinity", &["listAffinityGroups", "createAffinityGroup", "deleteAffinityGroup"]),
    (
        "isolated networks",
        &[
            "listUsers",
            "listNetworkOfferings",
            "createNetwork",
            "deleteNetwork",
            "createTags",
            "deleteTags",
            "listPublicIpAddresses",
            "associateIpAddress",
            "disassociateIpAddress",
            "createLoadBalancerRule",
            "deleteLoadBalancerRule",
            "assignToLoadBalancerRule",
            "removeFromLoadBalancerRule",
            "listPortForwardingRules",
            "listFirewallRules",
            "createFirewallRule",
            "deleteFirewallRule",
            "listEgressFirewallRules",
            "createEgressFirewallRule",
            "deleteEgressFirewallRule",
        ],
    ),
    (
        "routed networks",
        &["listRoutingFirewallRules", "createRoutingFirewallRule", "deleteRoutingFirewallRule"],
    ),
    ("VPCs", &["listVPCs", "listVPCOfferings", "listNetworkACLLists", "createVPC", "deleteVPC"]),
    (
        "syncWithACS",
        &[
            "listKubernetesClusters",
            "createKubernetesCluster",
            "deleteKubernetesCluster",
            "addVirtualMachinesToKubernetesCluster",
            "removeVirtualMachinesFromKubernetesCluster",
        ],
    ),
    ("project", &["listUsers", "listProjects"]),
    ("account", &["listUsers", "listDomains", "listAccounts", "getUserKeys"]),
];

impl Client {
    pub async fn version(&self) -> Result<String, Error> {
        let reply = self.call("listCapabilities", &[]).await?;
        let version = reply.body["capability"]["cloudstackversion"].as_str();
        version.map(str::to_owned).ok_or_else(|| reply.garbled())
    }

    /// The commands that this user may call. The server does not page them.
    pub async fn allowed_commands(&self) -> Result<Vec<String>, Error> {
        let (commands, _) = self.call("listApis", &[]).await?.page::<Named>("api")?;
        Ok(commands.into_iter().map(|command| command.name).collect())
    }
}
