//! Decides the next step toward a network that a cluster can use.

use std::collections::BTreeSet;

use reconcile_core::Outcome;

use super::observed::{Observed, Supplies, address_key, balancer_key, egress_key, firewall_key};
use super::ownership::{EVERYONE, RULE_NAME, Resource, is_own_rule};
use super::wanted::{Balancer, RULE_MARK, Wanted};
use crate::cloudstack::network::rules::{self, BalancerRule, NewBalancerRule};
use crate::cloudstack::network::{self, Address, Network, NewNetwork};
use crate::provider::claims::Claims;
use crate::provider::operations::Action;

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
        if let Some(balancer) = wanted.balancer.as_ref().filter(|_| !network.is_routed()) {
            let Some(address) = &observed.address else { return self.associate(network).map(Some) };
            if let Some(action) = self.add_rule(balancer, network, address)? {
                return Ok(Some(action));
            }
        }
        Ok(self.remove_unwanted_rule(network).or_else(|| self.open_egress(network)))
    }

    /// A firewall rule that is not the provider's and lets more in than the spec allows.
    pub fn loophole(&self) -> Option<Outcome> {
        let balancer = self.wanted.balancer.as_ref().filter(|balancer| !balancer.allowed.is_empty())?;
        let allowed = self.allowed(balancer, self.observed.network.as_ref()?);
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
        let allowed = self.allowed(balancer, network);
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
            let is_open = |cidr: &&String| {
                let mut opening = self.observed.firewall_rules.iter().filter(|rule| rule.opens(port));
                opening.any(|rule| rules::cidrs(&rule.cidrlist).any(|other| other == *cidr))
            };
            if let Some(cidr) = allowed.iter().find(|cidr| !is_open(cidr)) {
                let action = Action::new(
                    format!("open port {port} to {cidr}"),
                    rules::open_port(&address.id, port, cidr),
                );
                return Ok(Some(action.claiming(firewall_key(port, cidr))));
            }
        }
        Ok(None)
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
        let balancer = self.wanted.balancer.as_ref().unwrap_or(&none);
        let allowed = self.allowed(balancer, network);
        let is_wanted_port =
            |port: Option<i32>| balancer.ports.iter().any(|(wanted, _)| Some(*wanted) == port);
        for rule in self.observed.firewall_rules.iter().filter(|rule| self.claims.owns(&rule.id)) {
            if !is_wanted_port(rule.startport) || !allowed.contains(&rule.cidrlist) {
                let description =
                    format!("close port {} to {}", rule.startport.unwrap_or_default(), rule.cidrlist);
                return Some(Action::new(description, rules::delete_firewall_rule(&rule.id)));
            }
        }
        // Before CloudStack 4.22 a rule's CIDRs cannot be edited, so in a VPC it is made again.
        let mut own =
            self.observed.balancer_rules.iter().filter(|rule| is_own_rule(rule, self.wanted, self.claims));
        let rule = own.find(|rule| {
            !is_wanted_port(rule.publicport) || !self.has_wanted_cidrs(rule, balancer, network)
        })?;
        let description = format!("stop balancing port {}", rule.publicport.unwrap_or_default());
        Some(Action::new(description, rules::delete_balancer_rule(&rule.id)))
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

    /// The machines reach the endpoint from their own range, or through the network's source NAT address.
    fn allowed(&self, balancer: &Balancer, network: &Network) -> BTreeSet<String> {
        if balancer.allowed.is_empty() || balancer.allowed.contains(EVERYONE) {
            return [EVERYONE.to_owned()].into();
        }
        let source_nat = self.observed.addresses.iter().filter(|address| address.issourcenat);
        let own = source_nat.map(|address| format!("{}/32", address.ipaddress)).chain([network.cidr.clone()]);
        balancer.allowed.iter().cloned().chain(own).filter(|cidr| !cidr.is_empty()).collect()
    }

    /// Outside a VPC the firewall does the filtering.
    fn rule_cidrs(&self, balancer: &Balancer, network: &Network) -> BTreeSet<String> {
        let allowed = self.allowed(balancer, network).into_iter();
        allowed.filter(|cidr| !network.vpcid.is_empty() && cidr != EVERYONE).collect()
    }

    fn has_wanted_cidrs(&self, rule: &BalancerRule, balancer: &Balancer, network: &Network) -> bool {
        let present: BTreeSet<_> =
            rules::cidrs(&rule.cidrlist).filter(|cidr| *cidr != EVERYONE).map(str::to_owned).collect();
        network.vpcid.is_empty() || present == self.rule_cidrs(balancer, network)
    }
}
