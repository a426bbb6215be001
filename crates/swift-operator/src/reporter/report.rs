//! The reporter in each storage pod, which says what its disk holds. No endpoint of Swift's own does that.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use reconcile_core::http::{Client, Trust};
use reqwest::Method;
use serde::Deserialize;

use crate::pod;

pub const CONTAINER: &str = "reporter";
pub const PORT: i32 = 6203;
const PATIENCE: Duration = Duration::from_secs(10);

/// The fields with defaults are missing from a pod that has not been replaced since an upgrade.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The digest of each ring file that the pod has.
    pub rings: BTreeMap<String, String>,
    /// Whether each replicator has made a whole pass with those rings.
    pub replicated: bool,
    #[serde(default)]
    pub clean_pass: Option<CleanPass>,
    /// Whether the disk holds data that those rings place elsewhere.
    pub misplaced: bool,
    pub empty: bool,
    /// Bytes of the disk's filesystem.
    pub used: u64,
    pub free: u64,
    /// Why the last trial write failed. It is empty if that worked.
    #[serde(default)]
    pub write_error: String,
    #[serde(default)]
    pub quarantined: u64,
    /// Changes of objects that their containers' listings have yet to get.
    #[serde(default)]
    pub pending_updates: u64,
}

/// The replicators' last passes in which nothing failed. All that the disk held when they began is on its peers.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
pub struct CleanPass {
    /// The seconds from the arrival of the present rings to their beginning. `None` if there has been no such pass.
    pub after_rings: Option<i64>,
    /// The seconds since their beginning, or else since the pod started.
    pub age: i64,
}

impl CleanPass {
    /// A daemon looks for a new ring at most this often.
    const RELOAD_SECONDS: i64 = 15;

    pub fn used_present_rings(self) -> bool {
        self.after_rings > Some(Self::RELOAD_SECONDS)
    }
}

impl Report {
    pub fn size(&self) -> u64 {
        self.used.saturating_add(self.free)
    }

    /// Why Swift cannot write to the disk. It leaves the last percent free.
    pub fn unwritable(&self) -> Option<&str> {
        if self.write_error.is_empty() {
            (self.free < self.size() / 100).then_some("it is full")
        } else {
            Some(&self.write_error)
        }
    }
}

/// The Go operator's pods have none.
pub fn runs_in(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| pod::container(spec, CONTAINER).is_some())
}

/// The address of a pod that is not ready may be another pod's by now.
pub fn address(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok().filter(|_| pod::is_ready(pod))
}

#[derive(Clone)]
pub struct Reporters(Client);

impl Reporters {
    pub fn new() -> Result<Self> {
        // The calls are plain HTTP, so no authorities need be loaded.
        Client::new("swift-reporter", &Trust::Anything).map(Self)
    }

    /// The error completes "Pod x ...".
    pub async fn ask(&self, pod: Option<&Pod>) -> Result<Report, String> {
        let pod = pod.filter(|pod| pod::is_ready(pod)).ok_or("is not ready")?;
        let ip = address(pod).filter(|_| runs_in(pod)).ok_or("has no reporter yet")?;
        let address = SocketAddr::new(ip, PORT as u16);
        let url = format!("http://{address}/report").parse().map_err(|_| "has an odd address")?;
        let request = self.0.request(Method::GET, url).timeout(PATIENCE);
        match self.0.send("report", request).await {
            Ok(reply) if reply.status.is_success() => serde_json::from_slice(&reply.body)
                .map_err(|_| format!("sends no report on port {PORT}, but: {}", reply.excerpt())),
            Ok(reply) => Err(format!("cannot read its disk: {}", reply.excerpt())),
            Err(error) => Err(format!("does not answer the operator on port {PORT}: {error}")),
        }
    }
}
