//! A SwiftStorage's disks, as the rings see them, and the marks on their claims.

use anyhow::Result;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use reconcile_core::{Object, Pass};
use swift_ring::Device;

use super::devices;
use super::shape::Shape;
use super::validate::Storage;
use crate::api::SwiftStorage;
use crate::{checks, pod};

/// From a user: `true` on the claim of a dead disk, or host names on the SwiftRing for disks that have no claim.
pub const RETIRED: &str = "swift.openstack.org/retired";

#[derive(Default)]
pub struct Disk {
    pub pod_name: String,
    pub host: String,
    pub device: String,
    pub claim: Option<PersistentVolumeClaim>,
    pub pod: Option<Pod>,
    /// Whether `spec.replicas` no longer includes it.
    pub is_leaving: bool,
    pub is_retired: bool,
    /// Whether it is older than its StatefulSet, or that is the Go operator's or mounts other rings than the spec's.
    pub may_hold_data: bool,
}

pub enum DisksOf {
    Running(Vec<Disk>),
    Stopped,
}

/// `None` while the SwiftStorage cannot be relied on. `known` is the devices in the rings.
pub async fn disks_of<K: Object>(
    pass: &mut Pass<K>,
    object: &SwiftStorage,
    known: &[Device],
) -> Result<Option<DisksOf>> {
    // A lower count in an object that is paused, or only previewed, must not start a drain.
    let is_live = pass.mode_of(object) <= pass.mode_of(pass.object());
    let Some(storage) = Storage::check(object).ok().filter(|_| is_live) else { return Ok(None) };
    let is_its_own =
        |live: &StatefulSet| live.owner_references().iter().any(|it| Some(&it.uid) == object.uid().as_ref());
    let live = pass.get::<StatefulSet>(&storage.name).await?.filter(is_its_own);
    let Some(StatefulSet { metadata, spec: Some(live), .. }) = live else { return Ok(None) };
    let Ok(shape) = Shape::of_live(&storage, &live, known) else { return Ok(None) };
    if shape.is_stopped && shape.known_ordinals().next().is_some() {
        return Ok(Some(DisksOf::Stopped));
    }
    let mounted = live.template.spec.as_ref().map(pod::config_maps).unwrap_or_default();
    let has_a_past = !live.template.metadata.as_ref().is_some_and(pod::is_own)
        || !storage.spec.ring_config_maps.iter().all(|map| mounted.contains(&map.as_str()));
    let is_older = |claim: &PersistentVolumeClaim| claim.creation_timestamp() < metadata.creation_timestamp;

    let mut disks = Vec::new();
    for ordinal in 0..shape.replicas {
        let claim = pass.get::<PersistentVolumeClaim>(&shape.claim_name(ordinal)).await?;
        disks.push(Disk {
            pod_name: shape.pod_name(ordinal),
            host: shape.host(ordinal),
            device: shape.device.clone(),
            pod: pass.get(&shape.pod_name(ordinal)).await?,
            is_leaving: ordinal >= storage.spec.replicas,
            is_retired: claim.as_ref().is_some_and(is_retired),
            may_hold_data: claim.as_ref().is_some_and(|it| is_bound(it) && (has_a_past || is_older(it))),
            claim,
        });
    }
    Ok(Some(DisksOf::Running(disks)))
}

impl Disk {
    /// The disk of a device whose host name is that of a storage pod in this namespace.
    pub fn named_by(device: &Device, namespace: &str) -> Option<Self> {
        let (pod, domain) = device.host.split_once('.')?;
        let (storage, _) = pod.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok())?;
        let rest = domain.strip_prefix(storage)?;
        (rest.is_empty() || rest.split('.').take(2).eq(["", namespace])).then(|| Self {
            pod_name: pod.to_owned(),
            host: device.host.clone(),
            device: device.name.clone(),
            ..Self::default()
        })
    }

    /// `None` until the claim is bound.
    pub fn weight(&self) -> Option<f64> {
        self.claim
            .as_ref()
            .filter(|claim| is_bound(claim))
            .map(|claim| devices::weight(Some(claim), None) as f64)
    }

    pub fn node(&self) -> Option<&str> {
        self.pod.as_ref()?.spec.as_ref()?.node_name.as_deref()
    }
}

pub fn is_retired(claim: &PersistentVolumeClaim) -> bool {
    checks::is_set(claim, RETIRED)
}

pub fn is_bound(claim: &PersistentVolumeClaim) -> bool {
    claim.status.as_ref().is_some_and(|status| status.capacity.is_some())
}

/// The Unix time at which the last of these pods became ready.
pub fn last_return<'a>(pods: impl Iterator<Item = &'a Pod>) -> i64 {
    let conditions = pods.filter_map(|pod| pod.status.as_ref()?.conditions.as_ref()).flatten();
    let ready = conditions.filter(|it| it.type_ == "Ready" && it.status == "True");
    ready.filter_map(|it| Some(it.last_transition_time.as_ref()?.0.as_second())).max().unwrap_or_default()
}
