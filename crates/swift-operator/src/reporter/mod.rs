//! The reporter in each storage pod, which says what its disk holds. No endpoint of Swift's own does that.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Container, Pod};
use reconcile_core::http::{Client, Trust};
use reqwest::Method;
use serde::Deserialize;

use crate::pod::{self, SWIFT_DIR};

pub const CONTAINER: &str = "reporter";
pub const PORT: i32 = 6203;
/// The pause between looks at the disks while data moves.
pub const POLL: Duration = Duration::from_secs(5);
const SCRIPT: &str = include_str!("reporter.py");
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
pub struct Report {
    /// The digest of each ring file that the pod has.
    pub rings: BTreeMap<String, String>,
    /// Whether each replicator has made a whole pass with those rings.
    pub replicated: bool,
    /// Whether the disk holds data that those rings place elsewhere.
    pub misplaced: bool,
    pub empty: bool,
    /// Bytes of the disk's filesystem.
    pub used: u64,
    pub free: u64,
}

pub fn container(image: &str, disk: &str, cache_dir: &str) -> Container {
    let command = ["python3", "-c", SCRIPT, disk, SWIFT_DIR, cache_dir, &PORT.to_string()];
    let container = pod::new_container(CONTAINER, image, &command);
    let container = pod::serving(container, (CONTAINER, PORT), pod::tcp_probe(PORT));
    // A restart cures no disk, so only readiness depends on it.
    Container { readiness_probe: Some(pod::http_probe("HTTP", PORT, "/ready")), ..container }
}

/// The Go operator's pods have none.
pub fn runs_in(pod: &Pod) -> bool {
    pod.spec.as_ref().is_some_and(|spec| pod::container(spec, CONTAINER).is_some())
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
        // The address of a pod that is not running may be another pod's by now.
        let pod = pod.filter(|pod| pod::is_ready(pod)).ok_or("is not ready")?;
        let ip = pod.status.as_ref().and_then(|status| status.pod_ip.as_ref()?.parse::<IpAddr>().ok());
        let address = SocketAddr::new(ip.filter(|_| runs_in(pod)).ok_or("has no reporter yet")?, PORT as u16);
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
