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
    /// In seconds since 1970, by the node's clock.
    #[serde(default, deserialize_with = "loose::number")]
    pub snaptime: Option<u64>,
    #[serde(default, rename = "vmstate", deserialize_with = "loose::flag")]
    pub has_memory: bool,
}

impl Client {
    pub async fn snapshots(&self, at: &Location) -> Result<Vec<Snapshot>> {
        let mut all: Vec<Snapshot> =
            self.about(at, "list_snapshots", Method::GET, &["snapshot"], &[]).await?;
        // That entry stands for the guest as it is now.
        all.retain(|snapshot| snapshot.name != "current");
        Ok(all)
    }

    pub async fn snapshot(&self, at: &Location, name: &str) -> Result<Option<Snapshot>> {
        Ok(self.snapshots(at).await?.into_iter().find(|snapshot| snapshot.name == name))
    }

    /// Replaces the guest's disks and options, but for its notes.
    pub async fn roll_back(&self, at: &Location, name: &str) -> Result<Option<Upid>> {
        self.about(at, "roll_back", Method::POST, &["snapshot", name, "rollback"], &[]).await
    }

    pub async fn take_snapshot(&self, at: &Location, name: &str, description: &str) -> Result<Option<Upid>> {
        let params = [param("snapname", name), param("description", description)];
        self.about(at, "take_snapshot", Method::POST, &["snapshot"], &params).await
    }

    pub async fn delete_snapshot(&self, at: &Location, name: &str) -> Result<Option<Upid>> {
        self.about(at, "delete_snapshot", Method::DELETE, &["snapshot", name], &[]).await
    }
}
