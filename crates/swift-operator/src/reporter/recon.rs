//! Asks a server outside the cluster, through Swift's recon middleware, whether it has replicated with a ring.
//!
//! Whoever writes the rings chooses the host. So only Swift's usual ports and fixed paths are called, and nothing of
//! a reply is repeated.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use reconcile_core::http::{Client, Trust};
use reqwest::{Method, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use swift_ring::{Device, FILES};

use super::report::CleanPass;

const PATIENCE: Duration = Duration::from_secs(3);
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

pub struct Recon {
    client: Client,
    /// By host and the ring's MD5. After a restart of the operator, a server must make one more pass.
    arrivals: Mutex<HashMap<(String, String), Arrival>>,
}

struct Arrival {
    /// When the server was first seen to have the ring, by its own clock.
    time: f64,
    last_needed: Instant,
}

#[derive(Deserialize)]
struct Replication {
    replication_last: Option<f64>,
    replication_time: Option<f64>,
    replication_stats: Option<Counts>,
}

#[derive(Deserialize)]
struct Counts {
    failure: u64,
}

impl Recon {
    pub fn new() -> Result<Self> {
        Ok(Self { client: Client::new("swift-recon", &Trust::Anything)?, arrivals: Mutex::default() })
    }

    /// `file` is the ring's name and `ring` its bytes. The error completes "Disk x ...".
    pub async fn ask(&self, device: &Device, file: &str, ring: &[u8]) -> Result<CleanPass, String> {
        let wanted = format!("{:x}", md5::compute(ring));
        let held: BTreeMap<String, Option<String>> = self.get(device, "ringmd5").await?;
        if !held.values().flatten().any(|md5| *md5 == wanted) {
            return Err("has yet to get the present rings".to_owned());
        }
        let now: f64 = self.get(device, "time").await?;
        let arrival = self.arrival((device.host.clone(), wanted), now);

        let kind = file.trim_end_matches(".ring.gz");
        let last: Replication = self.get(device, &format!("replication/{kind}")).await?;
        let unit = if file == swift_ring::OBJECT { 60.0 } else { 1.0 };
        let start = last.replication_last.zip(last.replication_time).map(|(end, took)| end - took * unit);
        let start = start.filter(|_| last.replication_stats.is_some_and(|counts| counts.failure == 0));
        Ok(CleanPass {
            after_rings: start.map(|start| (start - arrival) as i64),
            age: (now - start.unwrap_or(arrival)) as i64,
        })
    }

    fn arrival(&self, key: (String, String), now: f64) -> f64 {
        let Ok(mut arrivals) = self.arrivals.lock() else { return now };
        arrivals.retain(|_, arrival| arrival.last_needed.elapsed() < FORGOTTEN_AFTER);
        let arrival = arrivals.entry(key).or_insert(Arrival { time: now, last_needed: Instant::now() });
        arrival.last_needed = Instant::now();
        arrival.time
    }

    async fn get<T: DeserializeOwned>(&self, device: &Device, page: &str) -> Result<T, String> {
        let url = url(device, page).ok_or("has an address that the operator does not call")?;
        let reply = self.client.send("recon", self.client.request(Method::GET, url).timeout(PATIENCE)).await;
        let page = reply.ok().and_then(|reply| serde_json::from_slice(&reply.body).ok());
        page.ok_or_else(|| format!("does not answer the operator at /recon on port {}", device.port))
    }
}

fn url(device: &Device, page: &str) -> Option<Url> {
    let is_plain = device.host.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c));
    if !is_plain || !FILES.iter().any(|(_, port)| *port == device.port) {
        return None;
    }
    let host = if device.host.contains(':') { format!("[{}]", device.host) } else { device.host.clone() };
    format!("http://{host}:{}/recon/{page}", device.port).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_recon_on_swifts_ports_is_called() {
        for (host, port, expected) in [
            ("a.example", 6200, Some("http://a.example:6200/recon/time")),
            ("::1", 6202, Some("http://[::1]:6202/recon/time")),
            ("a.example", 80, None),
            ("a.example:80", 6200, None),
            ("a.example/other?", 6200, None),
            ("", 6200, None),
        ] {
            let device = Device { host: host.into(), port, ..Device::default() };
            assert_eq!(url(&device, "time").as_ref().map(Url::as_str), expected, "{host}");
        }
    }
}
