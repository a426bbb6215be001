//! Calls about the files on a storage.

use reqwest::Method;
use serde::Deserialize;

use super::{Call, Client, Params, Result, Upid, param};

impl Client {
    /// Whether the storage has a file with exactly this volume id.
    pub async fn has_file(&self, node: &str, volume: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Row {
            volid: String,
        }
        let (storage, content) = parts(volume);
        let path = ["nodes", node, "storage", storage, "content"];
        let rows: Vec<Row> = self.get("list_content", &path, &[param("content", content)]).await?;
        Ok(rows.iter().any(|row| row.volid == volume))
    }

    /// Where a file is in the node's file system.
    pub async fn file_path(&self, node: &str, volume: &str) -> Result<String> {
        #[derive(Deserialize)]
        struct File {
            path: String,
        }
        let path = ["nodes", node, "storage", parts(volume).0, "content", volume];
        Ok(self.get::<File>("read_file", &path, &[]).await?.path)
    }

    pub async fn download(&self, node: &str, storage: &str, params: Params) -> Result<Option<Upid>> {
        let path = ["nodes", node, "storage", storage, "download-url"];
        self.call(Call { name: "download", method: Method::POST, path: &path, params: &params }).await
    }

    pub async fn delete_file(&self, node: &str, volume: &str) -> Result<Option<Upid>> {
        let path = ["nodes", node, "storage", parts(volume).0, "content", volume];
        self.call(Call { name: "delete_file", method: Method::DELETE, path: &path, params: &[] }).await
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

/// The storage and the content type of `<storage>:<content>/<file>`.
fn parts(volume: &str) -> (&str, &str) {
    let (storage, path) = volume.split_once(':').unwrap_or((volume, ""));
    (storage, path.split_once('/').map_or(path, |(content, _)| content))
}
