//! Looks at a network and at all that hangs on it.

use std::collections::BTreeSet;

use super::wanted::Wanted;
use crate::cloudstack::network::rules::{BalancerRule, FirewallRule};
use crate::cloudstack::network::{Address, Network, Vpc};
use crate::cloudstack::{Client, Error, Reference};
use crate::provider::claims::Claims;

const NETWORK_OFFERING: &str = "DefaultIsolatedNetworkOfferingWithSourceNatService";
const TIER_OFFERING: &str = "DefaultIsolatedNetworkOfferingForVpcNetworks";
const VPC_OFFERING: &str = "Default VPC offering";

#[derive(Clone, Default)]
pub struct Observed {
    /// Only if the spec names one.
    pub vpc: Option<Vpc>,
    pub network: Option<Network>,
    /// All of the network's, or of its VPC's.
    pub addresses: Vec<Address>,
    /// The endpoint's, and the rules on it.
    pub address: Option<Address>,
    pub balancer_rules: Vec<BalancerRule>,
    /// Those on that address, or those that let traffic into a routed network.
    pub firewall_rules: Vec<FirewallRule>,
    pub egress_rules: Vec<FirewallRule>,
}

/// What is needed to make what is missing.
#[derive(Default)]
pub struct Supplies {
    pub vpc_offering_id: String,
    pub network_offering_id: String,
    pub offering_is_routed: bool,
    pub acl_id: String,
    pub free_address: Option<Address>,
}

/// What else depends on the things that a teardown would delete.
#[derive(Default)]
pub struct Dependents {
    pub vms: usize,
    pub tiers: usize,
    pub has_forwarded_ports: bool,
}

pub fn address_key(address: &str) -> String {
    format!("address:{address}")
}

pub fn address_in(key: &str) -> Option<&str> {
    key.strip_prefix("address:")
}

pub fn balancer_key(port: i32) -> String {
    format!("balancer:{port}")
}

pub fn firewall_key(port: i32, cidr: &str) -> String {
    format!("firewall:{port}:{cidr}")
}

pub fn egress_key(protocol: &str) -> String {
    format!("egress:{}", protocol.to_lowercase())
}

impl Observed {
    pub async fn look(client: &Client, wanted: &Wanted, claims: &Claims) -> Result<Self, Error> {
        let mut observed = Self::default();
        let spec = &wanted.spec;
        if let Some(vpc) = &spec.vpc {
            observed.vpc = client
                .vpc(Reference::id_or_name(&vpc.id, &vpc.name, "zone.network.vpc"), &wanted.zone_id)
                .await?;
        }
        observed.network = client
            .network(Reference::id_or_name(&spec.id, &spec.name, "zone.network"), &wanted.zone_id)
            .await?;
        let Some(network) = &observed.network else {
            if let Some(vpc) = &observed.vpc {
                observed.addresses = client.addresses_of_vpc(&vpc.named.id).await?;
            }
            return Ok(observed);
        };
        if network.vpcid.is_empty() {
            observed.egress_rules = client.egress_rules_of(network).await?;
        }
        if network.is_routed() {
            if network.vpcid.is_empty() {
                observed.firewall_rules = client.ingress_rules_of(network).await?;
            }
            return Ok(observed);
        }
        observed.addresses = client.addresses_of(network).await?;
        let is_endpoint = |address: &&Address| match wanted.address.as_str() {
            "" => claims.has(&address_key(&address.ipaddress)),
            given => address.ipaddress == given,
        };
        observed.address = observed.addresses.iter().find(is_endpoint).cloned();
        if let Some(address) = &observed.address {
            observed.balancer_rules = client.balancer_rules_on(&address.id).await?;
            if network.vpcid.is_empty() {
                observed.firewall_rules = client.firewall_rules_on(&address.id).await?;
            }
        }
        Ok(observed)
    }

    /// Looks up all that the network needs before any of it is made, so that a wrong name leaves nothing half done.
    pub async fn supplies(&self, client: &Client, wanted: &Wanted) -> Result<Supplies, Error> {
        let mut supplies = Supplies::default();
        let Wanted { spec, zone_id, .. } = wanted;
        let or = |given, default| if str::is_empty(given) { default } else { given };
        if self.network.is_none() {
            let default = if spec.vpc.is_some() { TIER_OFFERING } else { NETWORK_OFFERING };
            let offering = Reference::by_name(or(&spec.offering, default), "zone.network.offering");
            let offering = client.network_offering(offering, zone_id).await?;
            supplies.offering_is_routed = offering.networkmode.eq_ignore_ascii_case("routed");
            supplies.network_offering_id = offering.named.id;
            if let Some(vpc) = &spec.vpc {
                // A tier without an ACL lets nothing in or out.
                supplies.acl_id = client.open_acl().await?;
                if self.vpc.is_none() {
                    let offering =
                        Reference::by_name(or(&vpc.offering, VPC_OFFERING), "zone.network.vpc.offering");
                    supplies.vpc_offering_id = client.vpc_offering(offering, zone_id).await?.id;
                }
            }
        }
        if wanted.serves_endpoint
            && self.address.is_none()
            && self.network.as_ref().is_some_and(|it| !it.is_routed())
        {
            supplies.free_address = client.free_address(&wanted.address, zone_id).await?;
        }
        Ok(supplies)
    }

    pub async fn dependents(&self, client: &Client) -> Result<Dependents, Error> {
        let mut dependents = Dependents::default();
        if let Some(network) = &self.network {
            dependents.vms =
                client.vms_on(&network.named.id).await?.iter().filter(|vm| !vm.is_destroyed()).count();
        }
        if let Some(vpc) = &self.vpc {
            dependents.tiers = client.tiers_of(&vpc.named.id).await?.len();
        }
        if let Some(address) = &self.address {
            dependents.has_forwarded_ports = client.forwards_ports(&address.id).await?;
        }
        Ok(dependents)
    }

    /// The network's machines connect from their own range, or through its source NAT address.
    pub fn outbound_cidrs(&self) -> BTreeSet<String> {
        let source_nat = self.addresses.iter().filter(|address| address.issourcenat);
        let range = self.network.iter().map(|network| network.cidr.clone()).filter(|cidr| !cidr.is_empty());
        source_nat.map(|address| format!("{}/32", address.ipaddress)).chain(range).collect()
    }

    pub fn lacks_source_nat(&self) -> bool {
        self.network.as_ref().is_some_and(|network| !network.is_routed())
            && !self.addresses.iter().any(|address| address.issourcenat)
    }

    /// The key and ID of each thing that can be claimed.
    pub fn keys(&self) -> Vec<(String, &str)> {
        let mut keys = Vec::new();
        keys.extend(self.vpc.iter().map(|vpc| ("vpc".to_owned(), &*vpc.named.id)));
        keys.extend(self.network.iter().map(|network| ("network".to_owned(), &*network.named.id)));
        keys.extend(self.addresses.iter().map(|address| (address_key(&address.ipaddress), &*address.id)));
        keys.extend(
            self.balancer_rules
                .iter()
                .map(|rule| (balancer_key(rule.publicport.unwrap_or_default()), &*rule.id)),
        );
        for rule in &self.firewall_rules {
            keys.push((firewall_key(rule.startport.unwrap_or_default(), &rule.cidrlist), &rule.id));
        }
        keys.extend(self.egress_rules.iter().map(|rule| (egress_key(&rule.protocol), &*rule.id)));
        keys
    }
}
