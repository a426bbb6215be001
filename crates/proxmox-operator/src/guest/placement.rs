//! Chooses a node for a guest.

use std::cmp::Reverse;
use std::time::Duration;

use reconcile_core::Outcome;

use super::wanted::Wanted;
use crate::pve::{Listed, Node};

/// The nodes, and what runs on them. It is read only when a guest may have to be placed.
#[derive(Default)]
pub struct Cluster {
    pub nodes: Vec<Node>,
    pub guests: Vec<Listed>,
}

impl Cluster {
    pub fn is_online(&self, name: &str) -> bool {
        self.nodes.iter().any(|node| node.name == name && node.is_online())
    }

    /// The nodes that the guest may be put on now.
    pub fn usable<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = &'a Node> {
        self.nodes.iter().filter(|node| {
            node.is_online() && wanted.allows_node(&node.name) && !wanted.drained_nodes.contains(&node.name)
        })
    }

    /// The usable node with the fewest other members of the guest's set, and then with the most free memory.
    pub fn best<'a>(&'a self, wanted: &'a Wanted) -> Option<&'a str> {
        let rank = |node: &&Node| (self.siblings_on(wanted, &node.name), Reverse(node.free_memory()));
        Some(&self.usable(wanted).min_by_key(rank)?.name)
    }

    /// How many other members of the guest's set a node has.
    pub fn siblings_on(&self, wanted: &Wanted, node: &str) -> usize {
        let Some(set) = &wanted.set else { return 0 };
        let is_member = |name: &str| {
            name.rsplit_once('-').is_some_and(|(start, end)| start == set && end.parse::<u32>().is_ok())
        };
        let names =
            self.guests.iter().filter(|row| row.at.node == node).filter_map(|row| row.power.name.as_ref());
        names.filter(|name| is_member(name) && **name != wanted.name).count()
    }

    /// The node that a new guest is to start on. `chosen` is an earlier answer, which holds while it can.
    pub fn first_node(&self, wanted: &Wanted, chosen: Option<&str>) -> Result<String, Outcome> {
        let later = Duration::from_secs(30);
        if wanted.nodes.is_empty() {
            if wanted.is_template || !wanted.drained_nodes.contains(&wanted.node) {
                return Ok(wanted.node.clone());
            }
            let message = format!("Node {} is among the connection's drainedNodes", wanted.node);
            return Err(Outcome::waiting("NodeDrained", message));
        }
        if let Some(unknown) = wanted.nodes.iter().find(|name| self.nodes.iter().all(|it| it.name != **name))
        {
            let known: Vec<_> = self.nodes.iter().map(|node| node.name.as_str()).collect();
            let message = format!("There is no node {unknown}; spec.nodes can list {}", known.join(", "));
            return Err(Outcome::stalled("NodeNotFound", message).recheck_after(later));
        }
        let is_usable = |name: &&str| self.usable(wanted).any(|node| node.name == *name);
        let preferred = [wanted.node.as_str()].into_iter().chain(chosen).find(is_usable);
        preferred.or(self.best(wanted)).map(str::to_owned).ok_or_else(|| {
            Outcome::waiting("NodeOffline", "All of spec.nodes are offline or drained").recheck_after(later)
        })
    }
}
