//! Calls about backups.

use reqwest::Method;
use serde::Deserialize;

use super::{Call, Client, Location, Result, Upid, loose, param};

#[derive(Clone, Debug, Deserialize)]
pub struct Backup {
    #[serde(rename = "volid")]
    pub volume: String,
    #[serde(default, deserialize_with = "loose::text")]
    pub notes: Option<String>,
    #[serde(default, deserialize_with = "loose::flag")]
    pub protected: bool,
}

impl Client {
    /// The finished backups on a storage, of the guests that the login may back up.
    pub async fn backups(&self, node: &str, storage: &str) -> Result<Vec<Backup>> {
        let path = ["nodes", node, "storage", storage, "content"];
        self.get("list_backups", &path, &[param("content", "backup")]).await
    }

    /// Backs up a guest while it runs. `notes` must hold no `{{` and no backslash.
    pub async fn back_up(&self, at: &Location, storage: &str, notes: &str) -> Result<Option<Upid>> {
        let params = [
            param("vmid", at.vmid),
            param("storage", storage),
            param("mode", "snapshot"),
            param("compress", "zstd"),
            param("notes-template", notes),
            // By default Proxmox would then prune all backups of this VMID by the storage's rules, whoever made them.
            param("remove", 0),
        ];
        let path = ["nodes", &at.node, "vzdump"];
        let reply: String =
            self.call(Call { name: "back_up", method: Method::POST, path: &path, params: &params }).await?;
        // The reply is `OK` if the guest has left the node.
        Ok(Upid::try_from(reply).ok())
    }
}
