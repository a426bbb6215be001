//! Calls about a node's own certificate.

use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::Value;

use super::{Call, Client, Result, param};

impl Client {
    /// The SHA-256 fingerprint of the node's custom certificate, in upper-case hex with colons.
    pub async fn custom_certificate(&self, node: &str) -> Result<Option<String>> {
        #[derive(Deserialize)]
        struct Row {
            filename: Option<String>,
            fingerprint: Option<String>,
        }
        let rows: Vec<Row> =
            self.get("list_certificates", &["nodes", node, "certificates", "info"], &[]).await?;
        let custom = rows.into_iter().find(|row| row.filename.as_deref() == Some("pveproxy-ssl.pem"));
        Ok(custom.map(|row| row.fingerprint.unwrap_or_default().to_uppercase()))
    }

    /// `replace` allows it although one is installed; `restart` makes the proxy serve it.
    pub async fn upload_certificate(
        &self,
        node: &str,
        chain: &str,
        key: &SecretString,
        replace: bool,
        restart: bool,
    ) -> Result<()> {
        let params = [
            param("certificates", chain),
            param("key", key.expose_secret()),
            param("force", u8::from(replace)),
            param("restart", u8::from(restart)),
        ];
        let path = ["nodes", node, "certificates", "custom"];
        self.call::<Value>(Call {
            name: "upload_certificate",
            method: Method::POST,
            path: &path,
            params: &params,
        })
        .await
        .map(drop)
    }

    pub async fn delete_certificate(&self, node: &str) -> Result<()> {
        let path = ["nodes", node, "certificates", "custom"];
        self.call::<Value>(Call {
            name: "delete_certificate",
            method: Method::DELETE,
            path: &path,
            params: &[],
        })
        .await
        .map(drop)
    }
}
