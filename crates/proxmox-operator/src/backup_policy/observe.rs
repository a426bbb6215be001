//! Reads the backups that the storage holds on each node that has a selected guest.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::Subject;
use crate::pve::{Backup, Client};
use crate::target::Target;

pub struct Observed<'a> {
    /// The guests whose backups are known.
    pub targets: Vec<&'a Target>,
    /// Why those of the others are not.
    pub troubles: Vec<String>,
    by_node: BTreeMap<&'a str, Vec<Backup>>,
}

impl Observed<'_> {
    /// In the order of `targets`.
    pub fn subjects(&self) -> Vec<Subject<'_>> {
        let subjects = self.targets.iter().map(|target| {
            let node = node_of(target).unwrap_or_default();
            let uid = target.meta().uid.as_deref().unwrap_or_default();
            Subject { title: target.title(), uid, node, stored: &self.by_node[node] }
        });
        subjects.collect()
    }
}

/// A node that is off holds up only its own guests. An object that has no guest yet has nothing to back up.
pub async fn observe<'a>(client: &Client, storage: &str, selected: &'a [Target]) -> Observed<'a> {
    let mut by_node = BTreeMap::new();
    let mut troubles = Vec::new();
    for node in BTreeSet::from_iter(selected.iter().filter_map(node_of)) {
        match client.backups(node, storage).await {
            Ok(backups) => drop(by_node.insert(node, backups)),
            Err(error) => troubles.push(format!("Listing spec.storage {storage} on node {node}: {error}")),
        }
    }
    let targets =
        selected.iter().filter(|it| node_of(it).is_some_and(|node| by_node.contains_key(node))).collect();
    Observed { targets, troubles, by_node }
}

fn node_of(target: &Target) -> Option<&str> {
    target.status()?.node.as_deref().filter(|node| !node.is_empty())
}
