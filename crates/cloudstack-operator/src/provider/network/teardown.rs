//! Decides the next step in removing what was made for a network, and nothing that anyone else made or still needs.

use super::observed::{Dependents, Observed};
use super::ownership::{CREATED, Resource, is_own_rule};
use super::wanted::Wanted;
use crate::cloudstack::network::Network;
use crate::cloudstack::network::rules::{self, BalancerRule, FirewallRule};
use crate::provider::claims::Claims;
use crate::provider::operations::Action;

pub struct Teardown<'a> {
    pub wanted: &'a Wanted,
    pub observed: &'a Observed,
    pub dependents: &'a Dependents,
    pub claims: &'a Claims,
}

pub enum Next {
    Take(Action),
    /// Nothing is left to do. Each sentence tells of something that a provider made and that has to stay.
    Done(Vec<String>),
}

impl Teardown<'_> {
    /// For the endpoint's address and the rules on it alone.
    pub fn next_for_address(&self) -> Next {
        let cluster_tag = &self.wanted.cluster_tag;
        let address = Resource::address(self.observed, self.claims);
        if let Some(action) = self.remove_own_rule().or_else(|| address.as_ref()?.untag(cluster_tag)) {
            return Next::Take(action);
        }
        let Some(address) =
            address.filter(|it| it.is_providers() && !it.is_used_by_another_cluster(cluster_tag))
        else {
            return Next::Done(Vec::new());
        };
        if self.address_has_other_uses() {
            return Next::Done(vec![format!("{} has rules that are not this cluster's", address.title)]);
        }
        // A source NAT address goes only with its network.
        let is_source_nat = self.observed.address.as_ref().is_some_and(|it| it.issourcenat);
        let release = Action::new(format!("release {}", address.title), address.kind.delete(address.id));
        let action = address.untag(CREATED).or((!is_source_nat).then_some(release));
        action.map_or(Next::Done(Vec::new()), Next::Take)
    }

    pub fn next(&self) -> Next {
        let mut kept = match self.next_for_address() {
            Next::Take(action) => return Next::Take(action),
            Next::Done(kept) => kept,
        };
        let Self { observed, claims, .. } = self;
        let cluster_tag = &self.wanted.cluster_tag;
        let resources = [
            (Resource::network(observed, claims), self.use_of_network()),
            (Resource::vpc(observed, claims), self.use_of_vpc()),
        ];
        for (resource, other_use) in resources {
            let Some(resource) = resource else { continue };
            // Of two clusters that go together, at least one then sees no tag left.
            if let Some(action) = resource.untag(cluster_tag) {
                return Next::Take(action);
            }
            if !resource.is_providers() || resource.is_used_by_another_cluster(cluster_tag) {
                continue;
            }
            match other_use {
                Some(other_use) => kept.push(format!("{} {other_use}", resource.title)),
                None => {
                    return Next::Take(Action::new(
                        format!("delete {}", resource.title),
                        resource.kind.delete(resource.id),
                    ));
                }
            }
        }
        self.close_egress().map_or(Next::Done(kept), Next::Take)
    }

    fn remove_own_rule(&self) -> Option<Action> {
        if let Some(rule) = self.observed.firewall_rules.iter().find(|rule| self.claims.owns(&rule.id)) {
            return Some(close_port(self.observed.network.as_ref()?, rule));
        }
        let rule =
            self.observed.balancer_rules.iter().find(|rule| is_own_rule(rule, self.wanted, self.claims))?;
        Some(stop_balancing(rule))
    }

    /// Other VMs on a network that stays may have come to rely on these rules.
    fn close_egress(&self) -> Option<Action> {
        let network = self.observed.network.as_ref().filter(|_| self.dependents.vms == 0)?;
        let rule = self.observed.egress_rules.iter().find(|rule| self.claims.owns(&rule.id))?;
        Some(Action::new(
            format!("stop letting {} out", rule.protocol),
            rules::delete_egress_rule(network, &rule.id),
        ))
    }

    fn address_has_other_uses(&self) -> bool {
        let has_rules = !self.observed.balancer_rules.is_empty() || !self.observed.firewall_rules.is_empty();
        let address = self.observed.address.as_ref();
        address.is_some_and(|it| has_rules || it.isstaticnat || self.dependents.has_forwarded_ports)
    }

    /// Deleting a network or a VPC would release these.
    fn has_other_addresses(&self) -> bool {
        self.observed.addresses.iter().any(|address| !address.issourcenat)
    }

    fn use_of_network(&self) -> Option<&'static str> {
        let is_tier = self.observed.network.as_ref().is_some_and(|network| !network.vpcid.is_empty());
        if self.dependents.vms > 0 {
            Some("has VMs that are not this cluster's")
        } else if self.address_has_other_uses() || (!is_tier && self.has_other_addresses()) {
            Some("has addresses or rules that are not this cluster's")
        } else {
            None
        }
    }

    fn use_of_vpc(&self) -> Option<&'static str> {
        (self.dependents.tiers > 0 || self.has_other_addresses()).then_some("has other tiers or addresses")
    }
}

pub fn close_port(network: &Network, rule: &FirewallRule) -> Action {
    let description = format!("close port {} to {}", rule.startport.unwrap_or_default(), rule.cidrlist);
    Action::new(description, rules::close_port(network, &rule.id))
}

pub fn stop_balancing(rule: &BalancerRule) -> Action {
    let description = format!("stop balancing port {}", rule.publicport.unwrap_or_default());
    Action::new(description, rules::delete_balancer_rule(&rule.id))
}
