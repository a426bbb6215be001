//! What the pods need and others provide: rings, hash values, memcached and certificates.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PodSpec, Secret, Service};
use reconcile_core::{Outcome, Pass, digest};
use serde::Deserialize;

use super::shape::Shape;
use super::validate::Storage;
use super::{pod, report};
use crate::api::SwiftStorage;
use crate::ring::{self, Device};

pub const CA_BUNDLE_KEY: &str = "tls-ca-bundle.pem";
pub const SWIFT_CONF: &str = "swift-conf";
const SWIFT_CONF_KEY: &str = "swift.conf";

pub struct Inputs {
    pub rings: Rings,
    /// Whether the pods have rings, and the spec names ConfigMaps that do not.
    would_lose_rings: bool,
    /// The name of the Secret with the hash values.
    pub swift_conf: String,
    swift_conf_missing: Option<Outcome>,
    pub cache: Cache,
    /// Digests of the mounted certificates, which a process reads only when it starts.
    pub certificates: Vec<String>,
}

pub struct Rings {
    missing: Option<Outcome>,
    pub only_archived: bool,
    /// `None` if there is no object ring that can be read.
    pub devices: Option<Vec<Device>>,
}

/// Where the expirer and the sharder find memcached.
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

impl Inputs {
    pub async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        shape: &Shape,
        live: Option<&PodSpec>,
        rings: Rings,
    ) -> Result<Self> {
        let (swift_conf, swift_conf_missing) = swift_conf(pass, storage, live).await?;
        let cache = Cache::read(pass, storage, shape, live).await?;
        let mut certificates = Vec::new();
        for (name, key) in [(storage.ca_bundle(), CA_BUNDLE_KEY), (cache.client_secret.as_deref(), "tls.crt")]
        {
            if let Some(name) = name {
                certificates.push(digest(secret_value(pass, name, key).await??));
            }
        }
        let would_lose_rings = match live.filter(|_| rings.missing.is_some()) {
            Some(live) => {
                let mounted: Vec<_> = pod::config_maps(live).into_iter().map(str::to_owned).collect();
                Rings::read(pass, &mounted).await?.missing.is_none()
            }
            None => false,
        };
        Ok(Self { rings, would_lose_rings, swift_conf, swift_conf_missing, cache, certificates })
    }

    /// What keeps pods from starting. They are made all the same, since rings are built from their claims.
    pub fn missing(&self) -> impl Iterator<Item = &Outcome> {
        self.swift_conf_missing.iter().chain(&self.rings.missing)
    }

    /// Whether these inputs would replace pods that work with pods that cannot start.
    pub fn would_stop(&self, live: &StatefulSet) -> bool {
        self.would_lose_rings || (self.missing().next().is_some() && report::ready_pods(live) > 0)
    }
}

impl Rings {
    pub async fn read(pass: &mut Pass<SwiftStorage>, names: &[String]) -> Result<Self> {
        let (mut files, mut absent) = (BTreeMap::new(), Vec::new());
        for name in names {
            match pass.get::<ConfigMap>(name).await? {
                Some(map) => files.extend(map.binary_data.unwrap_or_default()),
                None => absent.push(name.as_str()),
            }
        }
        let lacking: Vec<_> = ring::FILES.into_iter().filter(|file| !files.contains_key(*file)).collect();
        let archive = files.get(ring::ARCHIVE);
        let problem = if !absent.is_empty() {
            Some(format!("ConfigMap {} does not exist; create it with the rings", absent.join(", ")))
        } else if !lacking.is_empty() && archive.is_none() {
            Some(format!("ConfigMap {} lacks {}; add the rings", names.join(", "), lacking.join(", ")))
        } else {
            None
        };
        Ok(Self {
            missing: problem.map(|it| {
                Outcome::waiting("WaitingForRings", format!("{it}, or correct spec.ringConfigMaps"))
            }),
            only_archived: !lacking.is_empty() && archive.is_some(),
            devices: match files.get(ring::OBJECT) {
                Some(file) => ring::devices(&file.0[..]),
                None => archive.and_then(|archive| ring::archived_devices(&archive.0)),
            },
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct MemcachedStatus {
    server_list: Vec<String>,
    tls_support: bool,
    mtls_cert: String,
}

impl Cache {
    async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        shape: &Shape,
        live: Option<&PodSpec>,
    ) -> Result<Self> {
        if !storage.spec.container_image_memcached.is_empty() {
            return Ok(Self::in_pod(&storage.spec.container_image_memcached));
        }
        // The Go operator's later CRDs prune that field, which must not cost an installation its memcached.
        let running = live.and_then(|live| pod::image(live, pod::MEMCACHED)).map(Self::in_pod);
        match running {
            Some(running) if shape.has_early_labels() => Ok(running),
            _ => {
                let shared = Self::shared(pass, storage).await?;
                Ok(running.filter(|_| shared.is_absent).unwrap_or(shared))
            }
        }
    }

    fn in_pod(image: &str) -> Self {
        Self {
            servers: vec!["127.0.0.1:11211".to_owned()],
            sidecar: Some(image.to_owned()),
            ..Self::default()
        }
    }

    async fn shared(pass: &mut Pass<SwiftStorage>, storage: &Storage) -> Result<Self> {
        let name = &storage.spec.memcached_instance;
        let Some(memcached) = pass.get_any_version("memcached.openstack.org", "Memcached", name).await?
        else {
            let servers = vec![format!("{name}.{}.svc:11211", storage.namespace)];
            return Ok(Self {
                servers,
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
}

fn is_address(server: &str) -> bool {
    !server.is_empty() && server.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]".contains(c))
}

/// The Secret's name, and what it lacks. Objects cannot be found under other hash values, so pods never leave their
/// Secret because the field was pruned, nor for one that differs.
async fn swift_conf(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    live: Option<&PodSpec>,
) -> Result<(String, Option<Outcome>)> {
    let in_use = live.and_then(pod::swift_conf);
    let asked = Some(storage.spec.swift_conf_secret.as_str()).filter(|name| !name.is_empty());
    let name = asked.or(in_use).unwrap_or(SWIFT_CONF);
    let value = secret_value(pass, name, SWIFT_CONF_KEY).await?;
    if let Some(in_use) = in_use.filter(|in_use| *in_use != name)
        && let Ok(old) = secret_value(pass, in_use, SWIFT_CONF_KEY).await?
        && hash_values(&old) != hash_values(value.as_ref().map_err(Outcome::clone)?)
    {
        let message = format!(
            "Secret {name} has other hash values than {in_use}, so no stored object could be found; copy them, or \
             set spec.swiftConfSecret back"
        );
        bail!(Outcome::stalled("HashValuesDiffer", message));
    }
    Ok((name.to_owned(), value.err()))
}

/// The prefix and the suffix as Swift reads them: from their own section, else from `DEFAULT`, else empty.
fn hash_values(swift_conf: &[u8]) -> [Vec<u8>; 2] {
    let mut section = &[][..];
    let mut options = BTreeMap::new();
    for line in swift_conf.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
        if let Some(header) = line.strip_prefix(b"[") {
            section = header.split(|&byte| byte == b']').next().unwrap_or_default();
        } else if let Some(at) = line.iter().position(|byte| b"=:".contains(byte)) {
            let name = line[..at].trim_ascii().to_ascii_lowercase();
            options.insert((section, name), line[at + 1..].trim_ascii());
        }
    }
    ["swift_hash_path_prefix", "swift_hash_path_suffix"].map(|name| {
        let value_in = |section: &'static str| options.get(&(section.as_bytes(), name.into())).copied();
        value_in("swift-hash").or_else(|| value_in("DEFAULT")).unwrap_or_default().to_vec()
    })
}

/// The outer error is a failed request, and the inner one a Secret or key that is not there.
async fn secret_value(
    pass: &mut Pass<SwiftStorage>,
    name: &str,
    key: &str,
) -> Result<Result<Vec<u8>, Outcome>> {
    let Some(secret) = pass.get::<Secret>(name).await? else {
        let message = format!("Secret {name} does not exist; create it with the key {key}");
        return Ok(Err(Outcome::waiting("SecretNotFound", message)));
    };
    let value = secret.data.unwrap_or_default().remove(key).map(|value| value.0).filter(|it| !it.is_empty());
    let message = format!("Secret {name} has no value for the key {key}; add it");
    Ok(value.ok_or(Outcome::waiting("SecretKeyMissing", message)))
}

#[cfg(test)]
mod tests {
    use super::hash_values;

    #[test]
    fn hash_values_are_equal_only_if_swift_would_find_them_so() {
        let in_use = hash_values(b"[swift-hash]\nswift_hash_path_suffix = a\xe9\n");
        let cases: [(&[u8], bool); 8] = [
            (b"[swift-hash]\r\nSWIFT_HASH_PATH_SUFFIX:a\xe9\r\nswift_hash_path_prefix =\r\n", true),
            (b"[DEFAULT]\nswift_hash_path_suffix = a\xe9\n[swift-hash]\n", true),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe9\n# swift_hash_path_prefix = b\n", true),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe9\nSwift_Hash_Path_Prefix = b\n", false),
            (b"[swift-hash]\nswift_hash_path_suffix = b\n[old]\nswift_hash_path_suffix = a\xe9\n", false),
            (b"[swift_hash]\nswift_hash_path_suffix = a\xe9\n", false),
            (b"[swift-hash]\nswift_hash_path_suffix = a\xe8\n", false),
            (b"[swift-hash]\nswift_hash_path_prefix = a\xe9\n", false),
        ];
        for (text, expected) in cases {
            assert_eq!(hash_values(text) == in_use, expected, "{}", text.escape_ascii());
        }
    }

    proptest::proptest! {
        #[test]
        fn a_hash_value_is_found_whatever_comes_before(noise: Vec<u8>, value in "[!-~]{1,20}", sign in " ?[=:] ?") {
            let section = format!("\n[swift-hash]\nswift_hash_path_suffix{sign}{value}\r\n");
            assert_eq!(hash_values(&[&noise, section.as_bytes()].concat())[1], value.as_bytes());
        }
    }
}
