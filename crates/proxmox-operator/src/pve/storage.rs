//! Calls about the files on a storage.

use reconcile_core::digest;
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;

use super::{Call, Client, Params, Result, Upid, param};

impl Client {
    /// The volume ids of a storage's files of one content type.
    pub async fn files(&self, node: &str, storage: &str, content: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Row {
            volid: String,
        }
        let path = ["nodes", node, "storage", storage, "content"];
        let rows: Vec<Row> = self.get("list_content", &path, &[param("content", content)]).await?;
        Ok(rows.into_iter().map(|row| row.volid).collect())
    }

    /// Whether the storage has a file with exactly this volume id.
    pub async fn has_file(&self, node: &str, volume: &str) -> Result<bool> {
        let (storage, content) = parts(volume);
        Ok(self.files(node, storage, content).await?.iter().any(|file| file == volume))
    }

    /// Overwrites a file of that name, which must need no quoting. Proxmox's parser takes the parts only in this order
    /// and spelling, and only with a length.
    pub async fn upload_iso(
        &self,
        node: &str,
        storage: &str,
        name: &str,
        image: &[u8],
    ) -> Result<Option<Upid>> {
        let boundary = &digest(image)[..16];
        let head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"content\"\r\n\r\niso\r\n\
             --{boundary}\r\nContent-Disposition: form-data; name=\"filename\"; filename=\"{name}\"\r\n\
             Content-Type: application/octet-stream\r\n\r\n"
        );
        let body = [head.as_bytes(), image, format!("\r\n--{boundary}--\r\n").as_bytes()].concat();
        let headers = self.authorize().await?;
        let endpoint = self.endpoint_in_use();
        self.admit(endpoint).await?;
        let _slot = self.slots.acquire().await;
        let request =
            self.http.request(Method::POST, endpoint.url(&["nodes", node, "storage", storage, "upload"]));
        let request = request
            .headers(headers)
            .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"));
        self.exchange(endpoint, "upload", request.body(body)).await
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
