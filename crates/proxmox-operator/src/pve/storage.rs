//! Calls about the files on a storage.

use reqwest::Method;
use serde::Deserialize;

use super::{Call, Client, Result, Upid, param};

impl Client {
    /// Whether the storage has a container template with exactly this volume id.
    pub async fn has_template(&self, node: &str, storage: &str, volume: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Row {
            volid: String,
        }
        let path = ["nodes", node, "storage", storage, "content"];
        let rows: Vec<Row> = self.get("list_content", &path, &[param("content", "vztmpl")]).await?;
        Ok(rows.iter().any(|row| row.volid == volume))
    }

    /// Proxmox adds `.tar` to the stem.
    pub async fn pull_image(
        &self,
        node: &str,
        storage: &str,
        reference: &str,
        stem: &str,
    ) -> Result<Option<Upid>> {
        let path = ["nodes", node, "storage", storage, "oci-registry-pull"];
        let params = [param("reference", reference), param("filename", stem)];
        self.call(Call { name: "pull_image", method: Method::POST, path: &path, params: &params }).await
    }
}
