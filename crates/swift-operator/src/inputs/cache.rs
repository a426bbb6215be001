//! Where memcached is.

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use reconcile_core::{Object, Outcome, Pass};
use serde::Deserialize;

use crate::ini;

pub const CACHE_CLIENT_DIR: &str = "/etc/memcached-client";
pub const MEMCACHED_PORT: i32 = 11211;
/// A group and a kind.
pub const MEMCACHED_RESOURCE: (&str, &str) = ("memcached.openstack.org", "Memcached");

#[derive(Default)]
pub struct Cache {
    pub servers: Vec<String>,
    pub tls: bool,
    /// The Secret with a client certificate.
    pub client_secret: Option<String>,
    /// The image of a memcached in the pod itself.
    pub sidecar: Option<String>,
    /// Whether `servers` names a Service that does not exist.
    pub is_absent: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemcachedStatus {
    server_list: Vec<String>,
    tls_support: bool,
    mtls_cert: String,
}

impl Cache {
    pub fn in_pod(image: &str) -> Self {
        let servers = vec![format!("127.0.0.1:{MEMCACHED_PORT}")];
        Self { servers, sidecar: Some(image.to_owned()), ..Self::default() }
    }

    /// The Memcached resource of this name, or else the Service.
    pub async fn shared<K: Object>(pass: &mut Pass<K>, name: &str) -> Result<Self> {
        let (group, kind) = MEMCACHED_RESOURCE;
        let Some(memcached) = pass.get_any_version(group, kind, name).await? else {
            let namespace = pass.object().namespace().unwrap_or_default();
            return Ok(Self {
                servers: vec![format!("{name}.{namespace}.svc:{MEMCACHED_PORT}")],
                is_absent: pass.get::<Service>(name).await?.is_none(),
                ..Self::default()
            });
        };
        let status = MemcachedStatus::deserialize(&memcached.data["status"]).unwrap_or_default();
        if status.server_list.is_empty() || !status.server_list.iter().all(|server| is_address(server)) {
            let message = format!("Waiting for Memcached {name} to give its addresses in status.serverList");
            bail!(Outcome::waiting("WaitingForMemcached", message));
        }
        let client_secret = Some(status.mtls_cert).filter(|secret| !secret.is_empty());
        Ok(Self { servers: status.server_list, tls: status.tls_support, client_secret, ..Self::default() })
    }

    pub fn write_filter(&self, file: &mut ini::Writer) {
        file.filter("cache", "memcache").set("memcache_servers", self.servers.join(","));
        file.set("tls_enabled", self.tls);
        if self.client_secret.is_some() {
            for (option, key) in [("certfile", "tls.crt"), ("keyfile", "tls.key"), ("cafile", "ca.crt")] {
                file.set(&format!("tls_{option}"), format!("{CACHE_CLIENT_DIR}/{key}"));
            }
        }
    }
}

fn is_address(server: &str) -> bool {
    !server.is_empty() && server.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
}
