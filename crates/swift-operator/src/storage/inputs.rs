//! What the storage pods need and others provide.

use anyhow::Result;
use k8s_openapi::api::core::v1::PodSpec;
use reconcile_core::{Outcome, Pass};

use super::shape::Shape;
use super::validate::Storage;
use crate::api::SwiftStorage;
use crate::inputs::{self, Cache, Rings, SwiftConf};
use crate::pod;

/// The name of the sidecar.
pub const MEMCACHED: &str = "memcached";

pub struct Inputs {
    pub rings: Rings,
    /// Whether the pods have rings, and the spec names ConfigMaps that do not.
    pub would_lose_rings: bool,
    pub swift_conf: SwiftConf,
    pub cache: Cache,
    pub certificates: Vec<String>,
}

impl Inputs {
    pub async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        shape: &Shape,
        live: Option<&PodSpec>,
        rings: Rings,
    ) -> Result<Self> {
        let swift_conf =
            SwiftConf::read(pass, &storage.spec.swift_conf_secret, live.and_then(pod::swift_conf)).await?;
        let cache = cache(pass, storage, shape, live).await?;
        let certificates = inputs::certificates(pass, storage.ca_bundle(), &cache).await?;
        let would_lose_rings = match live.filter(|_| rings.missing.is_some()) {
            Some(live) => {
                let mounted: Vec<_> = pod::config_maps(live).into_iter().map(str::to_owned).collect();
                Rings::read(pass, &mounted).await?.missing.is_none()
            }
            None => false,
        };
        Ok(Self { rings, would_lose_rings, swift_conf, cache, certificates })
    }

    /// What keeps pods from starting. They are made all the same, since rings are built from their claims.
    pub fn missing(&self) -> Option<Outcome> {
        let all: Vec<_> = self.swift_conf.missing.iter().chain(&self.rings.missing).collect();
        let messages: Vec<_> = all.iter().map(ToString::to_string).collect();
        Some(Outcome::waiting(all.first()?.reason(), messages.join(". ")))
    }
}

async fn cache(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    shape: &Shape,
    live: Option<&PodSpec>,
) -> Result<Cache> {
    if !storage.spec.container_image_memcached.is_empty() {
        return Ok(Cache::in_pod(&storage.spec.container_image_memcached));
    }
    // The Go operator's later CRDs prune that field, which must not cost an installation its memcached.
    match live.and_then(|live| pod::image(live, MEMCACHED)).map(Cache::in_pod) {
        Some(running) if shape.has_early_labels() => Ok(running),
        running => {
            let shared = Cache::shared(pass, &storage.spec.memcached_instance).await?;
            Ok(running.filter(|_| shared.is_absent).unwrap_or(shared))
        }
    }
}
