//! Decides the next step toward a network that a cluster can use.

use std::collections::BTreeSet;

use reconcile_core::Outcome;

use super::observed::{Observed, Supplies, address_key, balancer_key, egress_key, firewall_key};
use super::ownership::{EVERYONE, RULE_NAME, Resource, is_own_rule};
use super::teardown::{close_port, stop_balancing};
use super::wanted::{Balancer, RULE_MARK, Wanted};
use crate::cloudstack::network::rules::{self, BalancerRule, NewBalancerRule};
use crate::cloudstack::network::{self, Address, Network, NewNetwork};
use crate::provider::claims::Claims;
use crate::provider::operations::Action;

/// The length of the prefix of a routed network that is given no range.
const ROUTED_CIDR_SIZE: &str = "24";

pub struct Setup<'a> {
    pub wanted: &'a Wanted,
    pub observed: &'a Observed,
    pub supplies: &'a Supplies,
    pub claims: &'a Claims,
}

impl Setup<'_> {
    /// `None` when all is as wanted.
    pub fn next(&self) -> Result<Option<Action>, Outcome> {
        let Self { wanted, observed, claims, .. } = self;
        let tagged = [
            Resource::vpc(observed, claims),
            Resource::network(observed, claims),
            Resource::address(observed, claims),
        ];
        if let Some(action) = tagged.iter().flatten().find_map(|resource| resource.tag(&wanted.cluster_tag)) {
            return Ok(Some(action));
        }
        let Some(network) = &observed.network else { return self.create_network().map(Some) };
        if let Some(vpc) = &wanted.spec.vpc
            && observed.vpc.as_ref().is_none_or(|found| found.named.id != network.vpcid)
        {
            let message = format!(
                "The network {} is no tier of the VPC {}{}; correct zone.network",
                network.named.name, vpc.name, vpc.id
            );
            return Err(Outcome::stalled("NetworkConflict", message));
        }
        let action = match (wanted.balancer_on(network), &observed.address) {
            (None, _) => None,
            (Some(balancer), _) if network.is_routed() => self.open_ingress(balancer, network),
            (Some(_), None) => Some(self.associate(network)?),
            (Some(balancer), Some(address)) => self.add_rule(balancer, network, address)?,
        };
        Ok(action.or_else(|| self.remove_unwanted_rule(network)).or_else(|| self.open_egress(network)))
    }

    /// A firewall rule that is not the provider's and lets more in than the spec allows.
    pub fn loophole(&self) -> Option<Outcome> {
        let balancer = self.wanted.balancer_on(self.observed.network.as_ref()?)?;
        let allowed = Some(self.allowed(balancer)).filter(|allowed| !allowed.contains(EVERYONE))?;
        let rule = self.observed.firewall_rules.iter().find(|rule| {
            balancer.ports.iter().any(|(port, _)| rule.opens(*port))
                && rules::cidrs(&rule.cidrlist).any(|cidr| !allowed.contains(cidr))
        })?;
        let message = format!(
            "The firewall rule {}, which the provider did not make, opens the API to {}; delete it, or add that to \
             spec.apiServerLoadBalancer.allowedCIDRs",
            rule.id, rule.cidrlist
        );
        Some(Outcome::stalled("FirewallOpen", message))
    }

    fn create_network(&self) -> Result<Action, Outcome> {
        let Wanted { spec, zone_id, .. } = self.wanted;
        if !spec.id.is_empty() {
            let message =
                format!("The network {} is gone; add a new failure domain, and remove this one", spec.id);
            return Err(Outcome::stalled("NetworkNotFound", message));
        }
        if spec.vpc.is_some() && spec.gateway.is_empty() {
            return Err(Outcome::stalled(
                "InvalidSpec",
                "A new tier of a VPC needs zone.network.gateway and netmask",
            ));
        }
        if let Some(vpc) = spec.vpc.as_ref().filter(|_| self.observed.vpc.is_none()) {
            if !vpc.id.is_empty() || vpc.cidr.is_empty() {
                let message = format!(
                    "CloudStack shows no VPC {}{}; correct zone.network.vpc, or give it a name and a cidr to have it made",
                    vpc.name, vpc.id
                );
                return Err(Outcome::stalled("NotFound", message));
            }
            let change = network::create_vpc(&vpc.name, &vpc.cidr, &self.supplies.vpc_offering_id, zone_id);
            return Ok(Action::new(format!("create the VPC {}", vpc.name), change).claiming("vpc"));
        }
        let change = network::create_network(&NewNetwork {
            name: &spec.name,
            zone_id,
            offering_id: &self.supplies.network_offering_id,
            gateway: &spec.gateway,
            netmask: &spec.netmask,
            cidr_size: if self.supplies.offering_is_routed && spec.gateway.is_empty() {
                ROUTED_CIDR_SIZE
            } else {
                ""
            },
            vpc_id: self.observed.vpc.as_ref().map_or("", |vpc| &vpc.named.id),
            acl_id: &self.supplies.acl_id,
        });
        Ok(Action::new(format!("create the network {}", spec.name), change).claiming("network"))
    }

    fn associate(&self, network: &Network) -> Result<Action, Outcome> {
        let Some(Address { ipaddress, .. }) = &self.supplies.free_address else {
            let message = match self.wanted.address.as_str() {
                "" => "The zone has no free public address; release one, or add a range".to_owned(),
                given => format!(
                    "{given} is neither free nor an address of the network {}; correct spec.controlPlaneEndpoint.host, or leave it out",
                    network.named.name
                ),
            };
            return Err(Outcome::stalled("AddressUnavailable", message));
        };
        let action =
            Action::new(format!("take the address {ipaddress}"), network::associate(ipaddress, network));
        Ok(action.claiming(address_key(ipaddress)))
    }

    fn add_rule(
        &self,
        balancer: &Balancer,
        network: &Network,
        address: &Address,
    ) -> Result<Option<Action>, Outcome> {
        for &(port, private_port) in &balancer.ports {
            let Some(rule) = self.observed.balancer_rules.iter().find(|rule| rule.publicport == Some(port))
            else {
                let change = rules::create_balancer_rule(&NewBalancerRule {
                    name: &if private_port == port && port != balancer.ports[0].0 {
                        format!("Kubernetes_{port}")
                    } else {
                        RULE_NAME.to_owned()
                    },
                    description: &self.wanted.rule_mark,
                    address_id: &address.id,
                    network_id: &network.named.id,
                    public_port: port,
                    private_port,
                    cidrs: &Vec::from_iter(self.rule_cidrs(balancer, network)),
                });
                return Ok(Some(
                    Action::new(format!("balance port {port}"), change).claiming(balancer_key(port)),
                ));
            };
            let is_own = is_own_rule(rule, self.wanted, self.claims);
            if !is_own {
                self.check_usable(rule, balancer, network, address)?;
            }
            // Who may reach a user's own rule is the user's business, unless the spec says.
            if !network.vpcid.is_empty() || (!is_own && balancer.allowed.is_empty()) {
                continue;
            }
            if let Some(action) = self.open_port(balancer, network, port) {
                return Ok(Some(action));
            }
        }
        Ok(None)
    }

    /// A port that a user's own rule opens is the user's business, unless the spec says who may connect.
    fn open_ingress(&self, balancer: &Balancer, network: &Network) -> Option<Action> {
        let users_rules = || self.observed.firewall_rules.iter().filter(|rule| !self.claims.owns(&rule.id));
        let is_users = |port: i32| balancer.allowed.is_empty() && users_rules().any(|rule| rule.opens(port));
        let ports = balancer.ports.iter().map(|(port, _)| *port);
        let mut ports = ports.filter(|port| network.vpcid.is_empty() && !is_users(*port));
        ports.find_map(|port| self.open_port(balancer, network, port))
    }

    fn open_port(&self, balancer: &Balancer, network: &Network, port: i32) -> Option<Action> {
        let is_open = |cidr: &str| {
            let mut opening = self.observed.firewall_rules.iter().filter(|rule| rule.opens(port));
            opening.any(|rule| rules::cidrs(&rule.cidrlist).any(|other| other == cidr))
        };
        let cidr = self.allowed(balancer).into_iter().find(|cidr| !is_open(cidr))?;
        let change = rules::open_port(network, self.observed.address.as_ref(), port, &cidr);
        Some(Action::new(format!("open port {port} to {cidr}"), change).claiming(firewall_key(port, &cidr)))
    }

    fn check_usable(
        &self,
        rule: &BalancerRule,
        balancer: &Balancer,
        network: &Network,
        address: &Address,
    ) -> Result<(), Outcome> {
        let problem = if rule.description.starts_with(RULE_MARK) {
            "serves another cluster"
        } else if !rule.networkid.is_empty() && rule.networkid != network.named.id {
            "leads to another network"
        } else if !balancer.allowed.is_empty() && !self.has_wanted_cidrs(rule, balancer, network) {
            "is not the provider's, and does not have the allowed CIDRs"
        } else {
            return Ok(());
        };
        let message = format!(
            "The rule {} on port {} of {} {problem}; choose another endpoint",
            rule.name,
            rule.publicport.unwrap_or_default(),
            address.ipaddress
        );
        Err(Outcome::stalled("PortTaken", message))
    }

    fn remove_unwanted_rule(&self, network: &Network) -> Option<Action> {
        let none = Balancer::default();
        let balancer = self.wanted.balancer_on(network).unwrap_or(&none);
        let allowed = self.allowed(balancer);
        let is_wanted_port =
            |port: Option<i32>| balancer.ports.iter().any(|(wanted, _)| Some(*wanted) == port);
        for rule in self.observed.firewall_rules.iter().filter(|rule| self.claims.owns(&rule.id)) {
            if !is_wanted_port(rule.startport) || !allowed.contains(&rule.cidrlist) {
                return Some(close_port(network, rule));
            }
        }
        // Before CloudStack 4.22 a rule's CIDRs cannot be edited, so in a VPC it is made again.
        let mut own =
            self.observed.balancer_rules.iter().filter(|rule| is_own_rule(rule, self.wanted, self.claims));
        let rule = own.find(|rule| {
            !is_wanted_port(rule.publicport) || !self.has_wanted_cidrs(rule, balancer, network)
        })?;
        Some(stop_balancing(rule))
    }

    /// A protocol that has any rule is left as it is, so that a user's narrower rules are never widened.
    fn open_egress(&self, network: &Network) -> Option<Action> {
        if !network.vpcid.is_empty() || network.egressdefaultpolicy {
            return None;
        }
        let has_rule = |protocol: &str| {
            self.observed
                .egress_rules
                .iter()
                .any(|rule| [protocol, "all"].iter().any(|it| rule.protocol.eq_ignore_ascii_case(it)))
        };
        let protocol = ["tcp", "udp", "icmp"].into_iter().find(|protocol| !has_rule(protocol))?;
        Some(
            Action::new(format!("let {protocol} out"), rules::open_egress(network, protocol))
                .claiming(egress_key(protocol)),
        )
    }

    /// The cluster's own machines may always connect.
    fn allowed(&self, balancer: &Balancer) -> BTreeSet<String> {
        if balancer.allowed.is_empty() || balancer.allowed.contains(EVERYONE) {
            return [EVERYONE.to_owned()].into();
        }
        balancer
            .allowed
            .union(&balancer.other_networks)
            .cloned()
            .chain(self.observed.outbound_cidrs())
            .collect()
    }

    /// Outside a VPC the firewall does the filtering.
    fn rule_cidrs(&self, balancer: &Balancer, network: &Network) -> BTreeSet<String> {
        let allowed = self.allowed(balancer).into_iter();
        allowed.filter(|cidr| !network.vpcid.is_empty() && cidr != EVERYONE).collect()
    }

    fn has_wanted_cidrs(&self, rule: &BalancerRule, balancer: &Balancer, network: &Network) -> bool {
        let present: BTreeSet<_> =
            rules::cidrs(&rule.cidrlist).filter(|cidr| *cidr != EVERYONE).map(str::to_owned).collect();
        network.vpcid.is_empty() || present == self.rule_cidrs(balancer, network)
    }
}
