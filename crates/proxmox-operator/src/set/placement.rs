//! Chooses a node for each new member of a set that lists several.

use std::cmp::Reverse;

use reconcile_core::Outcome;

use crate::pve::{Listed, Node};

/// What Proxmox and the set have now.
pub struct Cluster<'a> {
    pub nodes: &'a [Node],
    pub guests: &'a [Listed],
    /// The node of each member that exists.
    pub occupied: Vec<&'a str>,
}

struct Candidate<'a> {
    name: &'a str,
    members: usize,
    /// In bytes. Unknown without the privilege Sys.Audit.
    free_memory: Option<u64>,
}

/// A node for each of `names`: one with room for `memory` bytes, with the fewest members, and then with the most room.
pub fn place(
    listed: &[String],
    cluster: &Cluster,
    names: &[String],
    memory: u64,
) -> Result<Vec<String>, Outcome> {
    let mut candidates = Vec::new();
    for name in listed {
        let Some(node) = cluster.nodes.iter().find(|node| node.name == *name) else {
            let known: Vec<_> = cluster.nodes.iter().map(|node| node.name.as_str()).collect();
            let message = format!("There is no node {name}; spec.nodes can list {}", known.join(", "));
            return Err(Outcome::stalled("NodeNotFound", message));
        };
        if node.is_online() {
            let members = cluster.occupied.iter().filter(|occupied| **occupied == name).count();
            candidates.push(Candidate { name, members, free_memory: node.free_memory() });
        }
    }
    let place_one = |name: &String| {
        // After a restore the guest is there already.
        let existing = cluster.guests.iter().find(|guest| guest.power.name.as_ref() == Some(name));
        let chosen = candidates.iter_mut().min_by_key(|node| {
            let is_elsewhere = existing.is_some_and(|guest| guest.at.node != node.name);
            let is_full = node.free_memory.is_some_and(|free| free < memory);
            (is_elsewhere, is_full, node.members, Reverse(node.free_memory))
        });
        let chosen = chosen
            .ok_or_else(|| Outcome::failed("NodeOffline", "All of spec.nodes are offline or drained"))?;
        chosen.members += 1;
        chosen.free_memory = chosen.free_memory.map(|free| free.saturating_sub(memory));
        Ok(chosen.name.to_owned())
    };
    names.iter().map(place_one).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn members_go_apart_and_then_where_most_memory_is_free() {
        let free = |bytes: u64| json!({"status": "online", "maxmem": 100, "mem": 100 - bytes});
        let unknown = json!({"status": "online"});
        let off = json!({"status": "offline"});
        for (nodes, occupied, names, expected) in [
            ([free(50), free(90), free(70)], "", "0 1 2 3", Ok("b c a b")),
            ([free(50), free(90), free(70)], "b c", "0 1", Ok("a b")),
            ([free(9), free(90), free(15)], "", "0 1 2 3", Ok("b c b b")),
            ([free(0), free(0), free(0)], "a", "0 1", Ok("b c")),
            ([unknown.clone(), off.clone(), unknown], "", "0 1 2", Ok("a c a")),
            ([free(50), free(90), free(70)], "a", "restored 1", Ok("a b")),
            ([off.clone(), off.clone(), off], "", "0", Err("NodeOffline")),
        ] {
            let listed = ["a", "b", "c"].map(String::from);
            let named = |(mut node, name): (Value, &String)| {
                node["node"] = json!(name);
                from_value(node).unwrap()
            };
            let nodes: Vec<Node> = nodes.into_iter().zip(&listed).map(named).collect();
            let guests =
                [from_value(json!({"type": "qemu", "vmid": 100, "node": "a", "name": "restored"})).unwrap()];
            let cluster = Cluster { nodes: &nodes, guests: &guests, occupied: occupied.split(' ').collect() };
            let names: Vec<_> = names.split(' ').map(String::from).collect();
            let placed = place(&listed, &cluster, &names, 10).map(|nodes| nodes.join(" "));
            assert_eq!(placed.as_deref().map_err(Outcome::reason), expected, "{occupied} {names:?}");
        }
    }
}
