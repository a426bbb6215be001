//! Load balancer and firewall rules.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Address, Network};
use crate::cloudstack::{Change, Client, Error};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BalancerRule {
    pub id: String,
    pub name: String,
    pub description: String,
    pub networkid: String,
    #[serde(deserialize_with = "port")]
    pub publicport: Option<i32>,
    pub cidrlist: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct FirewallRule {
    pub id: String,
    pub protocol: String,
    #[serde(deserialize_with = "port")]
    pub startport: Option<i32>,
    #[serde(deserialize_with = "port")]
    pub endport: Option<i32>,
    pub cidrlist: String,
}

/// What a load balancer rule is made with.
pub struct NewBalancerRule<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub address_id: &'a str,
    pub network_id: &'a str,
    pub public_port: i32,
    pub private_port: i32,
    /// Who may connect. Only a VPC needs it, having no firewall on its addresses.
    pub cidrs: &'a [String],
}

/// Ports come as text from some commands and versions.
fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i32>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::String(text) => text.parse().ok(),
        number => number.as_i64().and_then(|number| number.try_into().ok()),
    })
}

/// The ranges of a `cidrlist`, which has commas or spaces between them.
pub fn cidrs(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ']).filter(|cidr| !cidr.is_empty())
}

impl FirewallRule {
    pub fn opens(&self, port: i32) -> bool {
        let range = self.startport.unwrap_or(1)..=self.endport.or(self.startport).unwrap_or(65535);
        self.protocol.eq_ignore_ascii_case("tcp") && range.contains(&port)
    }
}

impl Client {
    pub async fn balancer_rules_on(&self, address_id: &str) -> Result<Vec<BalancerRule>, Error> {
        self.list_own("listLoadBalancerRules", "loadbalancerrule", &[("publicipid", address_id)]).await
    }

    /// The IDs of the rules that lead to a VM.
    pub async fn balancer_rules_to(&self, vm_id: &str) -> Result<Vec<String>, Error> {
        let params = [("virtualmachineid", vm_id)];
        let rules: Vec<BalancerRule> =
            self.list_own("listLoadBalancerRules", "loadbalancerrule", &params).await?;
        Ok(rules.into_iter().map(|rule| rule.id).collect())
    }

    pub async fn firewall_rules_on(&self, address_id: &str) -> Result<Vec<FirewallRule>, Error> {
        self.list_own("listFirewallRules", "firewallrule", &[("ipaddressid", address_id)]).await
    }

    /// Whether a port of the address is forwarded to a VM.
    pub async fn forwards_ports(&self, address_id: &str) -> Result<bool, Error> {
        let params = [("ipaddressid", address_id)];
        let rules: Vec<Value> =
            self.list_own("listPortForwardingRules", "portforwardingrule", &params).await?;
        Ok(!rules.is_empty())
    }

    pub async fn egress_rules_of(&self, network: &Network) -> Result<Vec<FirewallRule>, Error> {
        if network.is_routed() {
            return self.routing_rules_of(network, "Egress").await;
        }
        self.list_own("listEgressFirewallRules", "firewallrule", &[("networkid", &network.named.id)]).await
    }

    /// The rules that let traffic into a routed network.
    pub async fn ingress_rules_of(&self, network: &Network) -> Result<Vec<FirewallRule>, Error> {
        self.routing_rules_of(network, "Ingress").await
    }

    async fn routing_rules_of(&self, network: &Network, direction: &str) -> Result<Vec<FirewallRule>, Error> {
        let filters = [("networkid", network.named.id.as_str()), ("traffictype", direction)];
        self.list_own("listRoutingFirewallRules", "firewallrule", &filters).await
    }
}

/// The firewall is left alone, so that each of its rules is made and removed on purpose.
pub fn create_balancer_rule(rule: &NewBalancerRule<'_>) -> Change {
    let params = [
        ("name", rule.name),
        ("description", rule.description),
        ("publicipid", rule.address_id),
        ("networkid", rule.network_id),
        ("publicport", &rule.public_port.to_string()),
        ("privateport", &rule.private_port.to_string()),
        ("cidrlist", &rule.cidrs.join(",")),
        ("algorithm", "roundrobin"),
        ("protocol", "tcp"),
        ("openfirewall", "false"),
    ];
    Change::new("createLoadBalancerRule", &params)
}

pub fn delete_balancer_rule(id: &str) -> Change {
    Change::new("deleteLoadBalancerRule", &[("id", id)])
}

pub fn join_balancer(rule_id: &str, vm_id: &str) -> Change {
    Change::new("assignToLoadBalancerRule", &[("id", rule_id), ("virtualmachineids", vm_id)])
}

pub fn leave_balancer(rule_id: &str, vm_id: &str) -> Change {
    Change::new("removeFromLoadBalancerRule", &[("id", rule_id), ("virtualmachineids", vm_id)])
}

/// Opens a port of a public address. Without one, it opens that port of all machines of a routed network.
pub fn open_port(network: &Network, address: Option<&Address>, port: i32, cidr: &str) -> Change {
    let port = port.to_string();
    let params = [("protocol", "tcp"), ("startport", &port), ("endport", &port), ("cidrlist", cidr)];
    match address {
        Some(address) => Change::new("createFirewallRule", &params).with("ipaddressid", &address.id),
        None => Change::new("createRoutingFirewallRule", &params)
            .with("networkid", &network.named.id)
            .with("traffictype", "Ingress"),
    }
}

pub fn close_port(network: &Network, rule_id: &str) -> Change {
    let command = if network.is_routed() { "deleteRoutingFirewallRule" } else { "deleteFirewallRule" };
    Change::new(command, &[("id", rule_id)])
}

pub fn open_egress(network: &Network, protocol: &str) -> Change {
    let any_type = if protocol == "icmp" { "-1" } else { "" };
    let params = [
        ("networkid", network.named.id.as_str()),
        ("protocol", protocol),
        ("icmptype", any_type),
        ("icmpcode", any_type),
    ];
    if network.is_routed() {
        Change::new("createRoutingFirewallRule", &params).with("traffictype", "Egress")
    } else {
        Change::new("createEgressFirewallRule", &params)
    }
}

pub fn delete_egress_rule(network: &Network, id: &str) -> Change {
    let command = if network.is_routed() { "deleteRoutingFirewallRule" } else { "deleteEgressFirewallRule" };
    Change::new(command, &[("id", id)])
}
