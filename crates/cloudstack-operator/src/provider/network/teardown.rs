//! Decides the next step in removing what was made for a network, and nothing that anyone else made or still needs.

use super::observed::{Dependents, Observed};
use super::ownership::{CREATED, Resource, is_own_rule};
use super::wanted::Wanted;
use crate::cloudstack::network::rules;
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
    pub fn next(&self) -> Next {
        if let Some(action) = self.remove_own_rule() {
            return Next::Take(action);
        }
        let Self { observed, claims, .. } = self;
        let cluster_tag = &self.wanted.cluster_tag;
        let mut kept = Vec::new();

        if let Some(address) = Resource::address(observed, claims) {
            if let Some(action) = address.untag(cluster_tag) {
                return Next::Take(action);
            }
            if address.is_providers() && !address.is_used_by_another_cluster(cluster_tag) {
                if self.address_has_other_uses() {
                    kept.push(format!("{} has rules that are not this cluster's", address.title));
                } else if let Some(action) = address.untag(CREATED) {
                    return Next::Take(action);
                } else if observed.address.as_ref().is_some_and(|it| !it.issourcenat) {
                    // A source NAT address goes only with its network.
                    return Next::Take(Action::new(
                        format!("release {}", address.title),
                        address.kind.delete(address.id),
                    ));
                }
            }
        }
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
            let description =
                format!("close port {} to {}", rule.startport.unwrap_or_default(), rule.cidrlist);
            return Some(Action::new(description, rules::delete_firewall_rule(&rule.id)));
        }
        let rule =
            self.observed.balancer_rules.iter().find(|rule| is_own_rule(rule, self.wanted, self.claims))?;
        let description = format!("stop balancing port {}", rule.publicport.unwrap_or_default());
        Some(Action::new(description, rules::delete_balancer_rule(&rule.id)))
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
        has_rules
            || self.dependents.has_forwarded_ports
            || self.observed.address.as_ref().is_some_and(|it| it.isstaticnat)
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
