//! The storage array's client. It knows nothing of Kubernetes.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use reconcile_core::http::{Client, Trust};
use reqwest::{Method, RequestBuilder, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

#[derive(Clone)]
pub struct Array {
    url: Url,
    http: Client,
}

#[derive(Deserialize)]
pub enum Job {
    Running,
    Done,
    Failed(String),
}

impl Array {
    pub fn new(url: Url) -> Result<Self> {
        Ok(Self { url, http: Client::new("array", &Trust::System)? })
    }

    /// A volume's size in GiB, if it exists. The array answers `null` for one that does not.
    pub async fn size(&self, name: &str) -> Result<Option<u32>> {
        self.send("size", self.request(Method::GET, &format!("volumes/{name}"))?).await
    }

    /// Starts a job that creates or grows a volume. The array refuses a request that arrives after `expires`.
    pub async fn provision(&self, name: &str, gibibytes: u32, expires: SystemTime) -> Result<String> {
        let body = json!({"gibibytes": gibibytes, "expires": expires.duration_since(UNIX_EPOCH)?.as_secs()});
        self.send("provision", self.request(Method::PUT, &format!("volumes/{name}"))?.json(&body)).await
    }

    /// Starts a job that destroys a volume.
    pub async fn destroy(&self, name: &str) -> Result<String> {
        self.send("destroy", self.request(Method::DELETE, &format!("volumes/{name}"))?).await
    }

    /// A job, unless the array has forgotten it.
    pub async fn job(&self, id: &str) -> Result<Option<Job>> {
        self.send("job", self.request(Method::GET, &format!("jobs/{id}"))?).await
    }

    fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(self.http.request(method, self.url.join(path)?))
    }

    async fn send<T: DeserializeOwned>(&self, operation: &str, request: RequestBuilder) -> Result<T> {
        let reply = self.http.send(operation, request).await?;
        ensure!(reply.status.is_success(), "The array answered {}: {}", reply.status, reply.excerpt());
        serde_json::from_slice(&reply.body).context("The array's reply cannot be read")
    }
}
