//! Reconciles a Swift: secure the hash values, provide memcached, apply the three parts and sum up what they say.

mod hashes;
mod memcached;
mod parts;
mod report;

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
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
    Controller::new(Stores { images }).finalizer(FINALIZER).former_finalizer("Swift").condition_severity()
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
        let swift_conf = hashes::provide(pass).await?;
        let cache = memcached::provide(pass, &self.images.swift).await?;

        let Parts { storage, ring, proxy } = Parts::new(pass.object(), &swift_conf);
        let storage = pass.apply(storage).await?;
        let ring = if ring.spec.enabled {
            Some(pass.apply(ring).await?)
        } else {
            pass.prune::<SwiftRing>(&ring.name_any()).await?;
            None
        };
        let proxy = pass.apply(proxy).await?;
        Ok(report::conclude(pass, cache, &storage, ring.as_ref(), &proxy))
    }

    /// The parts go with their owner. Claims, rings, hash values and users stay.
    async fn cleanup(&self, pass: &mut Pass<Swift>) -> Result<Outcome> {
        free_rings(pass).await?;
        let own = pass.object().uid();
        let all = pass.list_all::<Swift>().await?;
        let relies_on_them = |other: &Swift| {
            other.uid() != own
                && other.metadata.deletion_timestamp.is_none()
                && is_older(other, pass.object())
        };
        if !all.iter().any(relies_on_them) {
            kept::release_all::<_, Secret>(pass, FINALIZER).await?;
        }
        Ok(Outcome::ready("Deleted", "The data, the rings, the hash values and the users are kept"))
    }
}

/// The parts check their own fields.
fn validate(object: &Swift) -> Result<(), Outcome> {
    let (spec, mut problems) = (&object.spec, Problems::default());
    problems.own_name(&object.name_any(), LONGEST_NAME);
    problems.ring_maps(&spec.ring_config_maps);
    problems.reference("memcachedInstance", &spec.memcached_instance);
    problems.reference("swiftConfSecret", &spec.swift_conf_secret);
    problems.reference("swiftStorage.swiftConfSecret", &spec.swift_storage.swift_conf_secret);
    problems.finish()
}

async fn ensure_alone(pass: &mut Pass<Swift>) -> Result<()> {
    let all = pass.list_all::<Swift>().await?;
    let Some(first) = all.iter().find(|other| is_older(other, pass.object())) else { return Ok(()) };
    let message = format!(
        "Swift {} already has this namespace's Services and rings; use a namespace for each store",
        first.name_any()
    );
    Err(Outcome::stalled("NamespaceTaken", message).into())
}

fn is_older(one: &Swift, other: &Swift) -> bool {
    (one.creation_timestamp(), one.name_any()) < (other.creation_timestamp(), other.name_any())
}

/// A SwiftRing of the Go operator's owns its rings, and may be deleted before it has had a pass.
async fn free_rings(pass: &mut Pass<Swift>) -> Result<()> {
    for name in pass.object().spec.ring_config_maps.clone() {
        if let Some(map) = pass.get::<ConfigMap>(&name).await? {
            kept::release(pass, &map, FINALIZER).await?;
        }
    }
    Ok(())
}
