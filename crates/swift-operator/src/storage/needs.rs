//! The inputs of the storage pods.

use anyhow::{Result, bail};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PodSpec};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};
use serde_json::json;

use super::disks::is_bound;
use super::observe::Observed;
use super::shape::Shape;
use super::validate::Storage;
use super::{report, template};
use crate::api::SwiftStorage;
use crate::inputs::{self, Cache, Rings, SwiftConf};
use crate::pod;

const HASHES: &str = "swift.openstack.org/hash-values";

pub struct Needs {
    pub rings: Rings,
    /// Whether the pods have rings, and the spec names ConfigMaps that do not.
    would_lose_rings: bool,
    pub swift_conf: SwiftConf,
    pub cache: Cache,
    pub certificates: Vec<String>,
}

impl Needs {
    pub async fn read(
        pass: &mut Pass<SwiftStorage>,
        storage: &Storage,
        shape: &Shape,
        live: Option<&PodSpec>,
        rings: Rings,
    ) -> Result<Self> {
        let swift_conf = SwiftConf::read(pass, &storage.spec.swift_conf_secret, live).await?;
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
    pub fn missing(&self) -> impl Iterator<Item = &Outcome> {
        self.swift_conf.missing.iter().chain(&self.rings.missing)
    }

    /// Whether these inputs would replace pods that work with pods that cannot start.
    pub fn would_stop(&self, live: &StatefulSet) -> bool {
        self.would_lose_rings || (self.missing().next().is_some() && report::ready_pods(live) > 0)
    }
}

/// Notes on the claims of running pods which hash values their data is stored under, and refuses any others.
pub async fn bind_hash_values(pass: &mut Pass<SwiftStorage>, seen: &mut Observed) -> Result<()> {
    let SwiftConf { name, digest: Some(digest), .. } = &seen.needs.swift_conf else { return Ok(()) };
    let differs =
        |claim: &&PersistentVolumeClaim| claim.annotations().get(HASHES).is_some_and(|it| it != digest);
    if let Some(claim) = seen.claims.iter().flatten().find(differs) {
        let message = format!(
            "Secret {name} has other hash values than the data of claim {} was stored under, so a pod that starts \
             would find no object; restore the values",
            claim.name_any()
        );
        bail!(Outcome::stalled("HashValuesDiffer", message));
    }
    if seen.workload.as_ref().is_some_and(|live| report::ready_pods(live) > 0) {
        for claim in seen
            .claims
            .iter_mut()
            .flatten()
            .filter(|it| is_bound(it) && !it.annotations().contains_key(HASHES))
        {
            let action = format!("note a digest of the hash values on claim {}", claim.name_any());
            *claim =
                pass.amend(claim, action, json!({"metadata": {"annotations": {HASHES: digest}}})).await?;
        }
    }
    Ok(())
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
    match live.and_then(|live| pod::image(live, template::MEMCACHED)).map(Cache::in_pod) {
        Some(running) if shape.has_early_labels() => Ok(running),
        running => {
            let shared = Cache::shared(pass, &storage.spec.memcached_instance).await?;
            Ok(running.filter(|_| shared.is_absent).unwrap_or(shared))
        }
    }
}
