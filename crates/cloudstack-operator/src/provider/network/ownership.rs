//! Whose a network, a VPC, an address or a rule is. The tags are CAPC's, so that both providers can read them.

use super::observed::{Observed, address_key, balancer_key, firewall_key};
use super::wanted::Wanted;
use crate::cloudstack::network::rules::BalancerRule;
use crate::cloudstack::network::{Tag, Tagged};
use crate::provider::claims::Claims;
use crate::provider::operations::Action;

pub const CREATED: &str = "created_by_CAPC";
pub const CLUSTER_TAG_PREFIX: &str = "CAPC_cluster_";
pub const RULE_NAME: &str = "Kubernetes_API_Server";
pub const EVERYONE: &str = "0.0.0.0/0";

/// Something that can bear tags.
pub struct Resource<'a> {
    pub kind: Tagged,
    pub id: &'a str,
    /// Such as `the network web`.
    pub title: String,
    tags: &'a [Tag],
    is_claimed: bool,
}

impl<'a> Resource<'a> {
    pub fn vpc(observed: &'a Observed, claims: &Claims) -> Option<Self> {
        let vpc = observed.vpc.as_ref()?;
        Some(Self::new(Tagged::Vpc, &vpc.named.id, format!("the VPC {}", vpc.named.name), &vpc.tags, claims))
    }

    pub fn network(observed: &'a Observed, claims: &Claims) -> Option<Self> {
        let network = observed.network.as_ref()?;
        let title = format!("the network {}", network.named.name);
        Some(Self::new(Tagged::Network, &network.named.id, title, &network.tags, claims))
    }

    pub fn address(observed: &'a Observed, claims: &Claims) -> Option<Self> {
        let address = observed.address.as_ref()?;
        Some(Self::new(
            Tagged::Address,
            &address.id,
            format!("the address {}", address.ipaddress),
            &address.tags,
            claims,
        ))
    }

    fn new(kind: Tagged, id: &'a str, title: String, tags: &'a [Tag], claims: &Claims) -> Self {
        Self { kind, id, title, tags, is_claimed: claims.owns(id) }
    }

    /// Whether a provider made it, for this cluster or for another.
    pub fn is_providers(&self) -> bool {
        self.is_claimed || self.has(CREATED)
    }

    pub fn is_used_by_another_cluster(&self, cluster_tag: &str) -> bool {
        self.tags.iter().any(|tag| tag.key.starts_with(CLUSTER_TAG_PREFIX) && tag.key != cluster_tag)
    }

    /// Adds the tags that are missing. What a user made gets none.
    pub fn tag(&self, cluster_tag: &str) -> Option<Action> {
        let missing: Vec<_> = [CREATED, cluster_tag].into_iter().filter(|key| !self.has(key)).collect();
        let is_due = self.is_providers() && !missing.is_empty();
        is_due.then(|| Action::new(format!("tag {}", self.title), self.kind.tag(self.id, &missing)))
    }

    pub fn untag(&self, key: &str) -> Option<Action> {
        self.has(key).then(|| {
            Action::new(format!("remove the tag {key} from {}", self.title), self.kind.untag(self.id, &[key]))
        })
    }

    fn has(&self, key: &str) -> bool {
        self.tags.iter().any(|tag| tag.key == key)
    }
}

pub fn is_own_rule(rule: &BalancerRule, wanted: &Wanted, claims: &Claims) -> bool {
    rule.description == wanted.rule_mark || claims.owns(&rule.id)
}

/// Claims the load balancer rule that CAPC recorded in status, and the firewall rule that CloudStack added to it.
pub fn inherit_rule(rule_id: &str, observed: &Observed, claims: &mut Claims) {
    let is_capcs =
        |rule: &&BalancerRule| rule.id == rule_id && rule.name == RULE_NAME && rule.description.is_empty();
    let Some(port) = observed.balancer_rules.iter().find(is_capcs).and_then(|rule| rule.publicport) else {
        return;
    };
    claims.set(&balancer_key(port), rule_id);
    for rule in &observed.firewall_rules {
        if rule.opens(port)
            && rule.startport == rule.endport
            && rule.startport.is_some()
            && rule.cidrlist == EVERYONE
        {
            claims.set(&firewall_key(port, EVERYONE), &rule.id);
        }
    }
}

/// An address loses its tags before it is released, since they would pass to its next owner. The claim outlasts them.
pub fn claim_tagged_address(observed: &Observed, claims: &mut Claims) {
    if let Some(address) = observed.address.as_ref().filter(|it| it.tags.iter().any(|tag| tag.key == CREATED))
    {
        claims.set(&address_key(&address.ipaddress), &address.id);
    }
}
