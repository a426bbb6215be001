//! Gives each node an address that lasts.
//!
//! The search for a free address starts at a hash of the node's name. So a VPN that is made again from its manifest
//! alone gives a node its old address, unless two names hashed to the same one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::Ipv4Addr;
use std::ops::Range;

use ipnet::Ipv4Net;
use reconcile_core::digest;

/// That of edgevpn's default address.
const DEFAULT_SUBNET: &str = "10.1.0.0/24";
/// How many nodes keep their address while they have no pod. It bounds the ConfigMap where nodes come and go.
const MOST_ABSENT_NODES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pool {
    pub subnet: Ipv4Net,
    /// The part of the subnet that is this cluster's.
    pub range: Ipv4Net,
}

impl Pool {
    pub fn parse(subnet: Option<&str>, range: Option<&str>) -> Result<Self, &'static str> {
        let network = |text: &str| text.trim().parse::<Ipv4Net>().ok().map(|network| network.trunc());
        let subnet = network(subnet.unwrap_or(DEFAULT_SUBNET))
            .filter(|subnet| (8..=30).contains(&subnet.prefix_len()))
            .ok_or("spec.subnet must be an IPv4 network from /8 to /30, such as 10.1.0.0/24")?;
        let range = range
            .map_or(Some(subnet), network)
            .filter(|range| subnet.contains(range))
            .ok_or("spec.addressPool must be a network inside spec.subnet, such as 10.1.0.128/25")?;
        Ok(Self { subnet, range })
    }

    /// The addresses by node, with the subnet's prefix length. Those that are `known` stay if they are in the pool.
    /// A node that is not among `nodes` loses its own only when another could get none.
    pub fn assign(
        &self,
        known: &BTreeMap<String, String>,
        nodes: &BTreeSet<&str>,
    ) -> BTreeMap<String, String> {
        let usable = self.usable();
        let mut taken = HashSet::new();
        let mut keep = |(node, address): (&String, &String)| {
            let address = u32::from(address.parse::<Ipv4Net>().ok()?.addr());
            (usable.contains(&address) && taken.insert(address)).then(|| (node.clone(), address))
        };
        let (present, absent): (Vec<_>, Vec<_>) =
            known.iter().partition(|(node, _)| nodes.contains(node.as_str()));
        let mut assigned: BTreeMap<_, _> = present.into_iter().filter_map(&mut keep).collect();
        let mut reserved: Vec<_> = absent.into_iter().filter_map(&mut keep).take(MOST_ABSENT_NODES).collect();

        for node in nodes {
            if assigned.contains_key(*node) {
                continue;
            }
            let address = if taken.len() < usable.len() {
                let preferred = self.preferred(node);
                (preferred..usable.end).chain(usable.start..preferred).find(|address| taken.insert(*address))
            } else {
                reserved.pop().map(|(_, address)| address)
            };
            assigned.extend(address.map(|address| ((*node).to_owned(), address)));
        }
        let show = |address: u32| format!("{}/{}", Ipv4Addr::from(address), self.subnet.prefix_len());
        assigned.into_iter().chain(reserved).map(|(node, address)| (node, show(address))).collect()
    }

    /// The subnet's first host is left out, since any edgevpn that is given no address takes that one.
    fn usable(&self) -> Range<u32> {
        let first = u32::from(self.range.network()).max(u32::from(self.subnet.network()) + 2);
        let last = u32::from(self.range.broadcast()).min(u32::from(self.subnet.broadcast()) - 1);
        first..last + 1
    }

    /// The pool must not be empty.
    fn preferred(&self, node: &str) -> u32 {
        let usable = self.usable();
        let hash = u32::from_str_radix(&digest(node)[..8], 16).unwrap_or_default();
        usable.start + hash % (usable.end - usable.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mistake_names_its_field() {
        for (subnet, range, field) in [
            (Some("10.1.0.0"), None, "spec.subnet"),
            (Some("fd00::/64"), None, "spec.subnet"),
            (Some("0.0.0.0/0"), None, "spec.subnet"),
            (None, Some("10.2.0.0/25"), "spec.addressPool"),
            (None, Some("10.1.0.0/16"), "spec.addressPool"),
        ] {
            assert!(Pool::parse(subnet, range).unwrap_err().starts_with(field), "{subnet:?} {range:?}");
        }
        assert_eq!(Pool::parse(Some(" 10.1.0.1/24\n"), None), Pool::parse(None, None));
    }

    proptest::proptest! {
        #[test]
        fn addresses_are_distinct_and_last_while_nodes_come_and_go(
            rounds in proptest::collection::vec(proptest::collection::btree_set("[a-h]", 0..8), 1..6)
        ) {
            // Five addresses, from .2 to .6.
            let pool = Pool::parse(Some("10.1.0.0/29"), None).unwrap();
            let mut known = BTreeMap::new();
            for round in &rounds {
                let nodes = round.iter().map(String::as_str).collect();
                let assigned = pool.assign(&known, &nodes);
                let addresses: BTreeSet<_> = assigned.values().map(String::as_str).collect();
                assert_eq!(addresses.len(), assigned.len());
                assert!(addresses.iter().all(|address| ("10.1.0.2/29"..="10.1.0.6/29").contains(address)));
                assert_eq!(round.iter().filter(|node| assigned.contains_key(*node)).count(), round.len().min(5));
                for (node, address) in &known {
                    let may_be_lost = !round.contains(node) && assigned.len() == 5;
                    assert!(may_be_lost || assigned[node] == *address);
                }
                known = assigned;
            }
        }
    }
}
