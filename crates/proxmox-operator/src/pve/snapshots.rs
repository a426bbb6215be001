//! Calls about a guest's snapshots.

use reqwest::Method;
use serde::Deserialize;

use super::{Client, Location, Result, Upid, loose, param};

#[derive(Debug, Deserialize)]
pub struct Snapshot {
    pub name: String,
    #[serde(default, deserialize_with = "loose::text")]
    pub description: Option<String>,
    /// Set while the snapshot is being taken or removed, and left behind if that was cut short.
    #[serde(default, deserialize_with = "loose::text")]
    pub snapstate: Option<String>,
}

impl Client {
    pub async fn snapshot(&self, at: &Location, name: &str) -> Result<Option<Snapshot>> {
        let all: Vec<Snapshot> = self.about(at, "list_snapshots", Method::GET, &["snapshot"], &[]).await?;
        Ok(all.into_iter().find(|snapshot| snapshot.name == name))
    }

    pub async fn take_snapshot(&self, at: &Location, name: &str, description: &str) -> Result<Option<Upid>> {
        let params = [param("snapname", name), param("description", description)];
        self.about(at, "take_snapshot", Method::POST, &["snapshot"], &params).await
    }

    pub async fn delete_snapshot(&self, at: &Location, name: &str) -> Result<Option<Upid>> {
        self.about(at, "delete_snapshot", Method::DELETE, &["snapshot", name], &[]).await
    }
}
