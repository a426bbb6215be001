//! One bucket, through the Swift API.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use reconcile_core::Outcome;
use reqwest::{Method, StatusCode};
use serde::Deserialize;

use super::plan::{Change, Headers};
use crate::tenancy::{Answer, Session};

/// The objects that one pass deletes. A listing of so many fits into the agent's largest reply.
const BATCH: usize = 64;
const DELETIONS_AT_ONCE: usize = 8;

pub struct Bucket {
    pub session: Session,
    pub name: String,
}

#[derive(Deserialize)]
struct Version {
    name: String,
    version_id: String,
}

impl Bucket {
    /// `None` if it does not exist.
    pub async fn read(&self) -> Result<Option<Headers>> {
        let request = self.session.request(Method::HEAD, &self.name)?.header("X-Newest", "true");
        let answer = self.session.send("read_bucket", request).await?;
        if !self.exists(&answer, "reading the bucket")? {
            return Ok(None);
        }
        let headers = answer.headers.iter().map(|(name, value)| {
            (name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned())
        });
        Ok(Some(headers.collect()))
    }

    pub async fn write(&self, change: &Change) -> Result<()> {
        let (method, headers) = match change {
            Change::Create(headers) => (Method::PUT, headers),
            Change::Update(headers) => (Method::POST, headers),
        };
        let mut request = self.session.request(method, &self.name)?;
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let answer = self.session.send("write_bucket", request).await?;
        if !answer.status.is_success() {
            return Err(self.refusal(&answer, "writing the bucket").into());
        }
        Ok(())
    }

    /// Returns whether the bucket is gone. It goes last, since it has the mark that allows all this.
    pub async fn delete_some(&self) -> Result<bool> {
        let containers = [format!("{}+segments", self.name), self.name.clone()];
        for container in containers.iter().rev() {
            let versions = self.list(container).await?;
            if !versions.is_empty() {
                let deletions = stream::iter(versions).map(|version| self.delete_version(container, version));
                deletions.buffer_unordered(DELETIONS_AT_ONCE).try_collect::<()>().await?;
                return Ok(false);
            }
        }
        for container in &containers {
            let answer =
                self.session.send("delete_bucket", self.session.request(Method::DELETE, container)?).await?;
            // Another replica of the listing has yet to hear of the deletions.
            if answer.status == StatusCode::CONFLICT {
                return Ok(false);
            }
            self.exists(&answer, "deleting the bucket")?;
        }
        Ok(true)
    }

    async fn list(&self, container: &str) -> Result<Vec<Version>> {
        let query = [("versions", ""), ("format", "json"), ("limit", &BATCH.to_string())];
        let request = self.session.request(Method::GET, container)?.query(&query);
        let answer = self.session.send("list_objects", request).await?;
        if !self.exists(&answer, "listing the bucket")? {
            return Ok(Vec::new());
        }
        serde_json::from_slice(&answer.body).context("The store's listing cannot be read")
    }

    async fn delete_version(&self, container: &str, version: Version) -> Result<()> {
        let request = self.session.request(Method::DELETE, &format!("{container}/{}", version.name))?;
        let answer =
            self.session.send("delete_object", request.query(&[("version-id", version.version_id)])).await?;
        self.exists(&answer, "deleting an object")?;
        Ok(())
    }

    /// Every status but a success and 404 is an error.
    fn exists(&self, answer: &Answer, doing: &str) -> Result<bool, Outcome> {
        if answer.status.is_success() || answer.status == StatusCode::NOT_FOUND {
            return Ok(answer.status.is_success());
        }
        Err(self.refusal(answer, doing))
    }

    fn refusal(&self, answer: &Answer, doing: &str) -> Outcome {
        if answer.status == StatusCode::UNAUTHORIZED {
            let message =
                format!("Waiting for proxy pod {} to take the store's signing key", self.session.pod);
            return Outcome::waiting("WaitingForProxies", message).recheck_after(Duration::from_secs(5));
        }
        let body = String::from_utf8_lossy(&answer.body);
        Outcome::failed(
            "StoreError",
            format!("The store answers {} to {doing}. {body:.200}", answer.status).trim_end(),
        )
    }
}
