//! Reconciles a Swift: secure the hash values, provide memcached, apply the three parts and sum up what they say.

mod hashes;
mod memcached;
mod parts;
mod report;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::parts::Parts;
use crate::api::{Swift, SwiftRing};
use crate::checks::Problems;
use crate::kept;
use crate::settings::Images;

const FINALIZER: &str = "openstack.org/swift";
/// With `-storage`, it is the name of a StatefulSet.
const LONGEST_NAME: usize = 44;

pub fn controller(images: Images) -> Controller {
    Controller::new(Stores { images })
        .finalizer(FINALIZER)
        .former_finalizer("Swift")
        .conditions(&[
            "MemcachedReady",
            "ServiceConfigReady",
            "SwiftProxyReady",
            "SwiftRingReady",
            "SwiftStorageReady",
        ])
        .transient_conditions(&[
            "Balanced",
            "FieldsIgnored",
            "NetworkPolicyEnforced",
            "Redundant",
            "RsyncProtected",
        ])
        // Only the Go operator wrote these.
        .transient_conditions(&["RoleBindingReady", "RoleReady", "ServiceAccountReady"])
        .condition_severity()
}

struct Stores {
    images: Images,
}

#[async_trait]
impl Reconciler for Stores {
    type Object = Swift;

    async fn reconcile(&self, pass: &mut Pass<Swift>) -> Result<Outcome> {
        validate(pass.object())?;
        ensure_alone(pass).await?;
        free_rings(pass).await?;
        let hashes = hashes::observe(pass).await?;
        let cache = memcached::observe(pass).await?;

        let hashes_plan = hashes::plan(&hashes)?;
        let cache = memcached::plan(&pass.object().spec, cache);
        let Parts { storage, ring, proxy } = Parts::new(pass.object(), &hashes.name);

        hashes::apply(pass, hashes_plan).await?;
        let message = format!("The hash values are in Secret {}", hashes.name);
        pass.set_condition("ServiceConfigReady", true, "Ready", message);
        let cache = memcached::apply(pass, cache, &self.images.swift).await?;
        let storage = pass.apply(storage).await?;
        let ring = if ring.spec.enabled {
            Some(pass.apply(ring).await?)
        } else {
            pass.prune::<SwiftRing>(&ring.name_any()).await?;
            pass.clear_condition("SwiftRingReady");
            None
        };
        let proxy = pass.apply(proxy).await?;
        Ok(report::conclude(pass, cache, &storage, ring.as_ref(), &proxy))
    }

    /// The parts go with their owner. Claims, rings, hash values and users stay.
    async fn cleanup(&self, pass: &mut Pass<Swift>) -> Result<Outcome> {
        free_rings(pass).await?;
        // An older Swift that stays relies on the hash values.
        if older_stores(pass).await?.iter().all(|other| other.deletion_timestamp.is_some()) {
            kept::release_all::<_, Secret>(pass, FINALIZER).await?;
        }
        Ok(Outcome::ready("Deleted", "The data, the rings, the hash values and the users are kept"))
    }

    async fn abandon(&self, pass: &mut Pass<Swift>) -> Result<Outcome> {
        self.cleanup(pass).await
    }
}

/// The parts check their own fields.
fn validate(object: &Swift) -> Result<(), Outcome> {
    let spec = &object.spec;
    let mut problems = Problems::default();
    problems.own_name(&object.name_any(), LONGEST_NAME);
    problems.ring_maps(&spec.ring_config_maps);
    problems.reference("memcachedInstance", &spec.memcached_instance);
    problems.reference("swiftConfSecret", &spec.swift_conf_secret);
    problems.reference("swiftStorage.swiftConfSecret", &spec.swift_storage.swift_conf_secret);
    problems.finish()
}

async fn ensure_alone(pass: &mut Pass<Swift>) -> Result<()> {
    let Some(first) = older_stores(pass).await?.pop() else { return Ok(()) };
    let message = format!(
        "Swift {} already has this namespace's Services and rings; use a namespace for each store",
        first.name.unwrap_or_default()
    );
    Err(Outcome::stalled("NamespaceTaken", message).into())
}

/// The namespace's Swifts that came before this one, also those whose specs cannot be read.
async fn older_stores(pass: &mut Pass<Swift>) -> Result<Vec<ObjectMeta>> {
    let mut all: Vec<_> = pass.list_all::<Swift>().await?.into_iter().map(|it| it.metadata).collect();
    all.extend(pass.unreadable::<Swift>().into_iter().map(|it| it.metadata));
    let seniority = |it: &ObjectMeta| (it.creation_timestamp.clone(), it.name.clone());
    all.retain(|other| seniority(other) < seniority(&pass.object().metadata));
    Ok(all)
}

/// A SwiftRing of the Go operator's owns its rings, and may be deleted before it has had a pass.
async fn free_rings(pass: &mut Pass<Swift>) -> Result<()> {
    for name in pass.object().spec.ring_config_maps.clone() {
        if let Some(map) = kept::get::<_, ConfigMap>(pass, &name).await? {
            kept::release(pass, &map, FINALIZER).await?;
        }
    }
    Ok(())
}
