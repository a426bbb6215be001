//! Calls about the cluster's nodes and their storages.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{Client, Result, loose, param};

#[derive(Debug, Deserialize)]
pub struct Node {
    #[serde(rename = "node")]
    pub name: String,
    /// `online`, `offline` or `unknown`.
    #[serde(default)]
    pub status: String,
    #[serde(default, deserialize_with = "loose::number")]
    maxmem: Option<u64>,
    #[serde(default, deserialize_with = "loose::number")]
    mem: Option<u64>,
}

#[derive(Debug, Deserialize)]
pub struct Storage {
    #[serde(rename = "storage")]
    pub name: String,
    /// The content types, with commas between them.
    #[serde(default)]
    pub content: String,
    #[serde(default, deserialize_with = "loose::flag")]
    pub shared: bool,
    /// Such as `nfs` or `zfspool`.
    #[serde(default, rename = "type")]
    kind: String,
}

impl Storage {
    pub fn is_replicable(&self) -> bool {
        self.kind == "zfspool" && !self.shared
    }
}

impl Node {
    pub fn is_online(&self) -> bool {
        self.status == "online"
    }

    /// In bytes. Proxmox tells it only to a login that has Sys.Audit on the node.
    pub fn free_memory(&self) -> Option<u64> {
        Some(self.maxmem?.saturating_sub(self.mem?))
    }
}

impl Client {
    /// By name.
    pub async fn nodes(&self) -> Result<Vec<Node>> {
        let mut nodes: Vec<Node> = self.get("list_nodes", &["nodes"], &[]).await?;
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(nodes)
    }

    pub async fn node_names(&self) -> Result<Vec<String>> {
        Ok(self.nodes().await?.into_iter().map(|node| node.name).collect())
    }

    pub async fn offline_nodes(&self) -> Result<BTreeSet<String>> {
        Ok(self
            .nodes()
            .await?
            .into_iter()
            .filter(|node| node.status == "offline")
            .map(|node| node.name)
            .collect())
    }

    /// The storages of a node that the login may see.
    pub async fn storages(&self, node: &str) -> Result<Vec<Storage>> {
        self.get("list_storages", &["nodes", node, "storage"], &[param("enabled", 1)]).await
    }
}
