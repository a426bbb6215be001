//! The pod's volumes.

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, EmptyDirVolumeSource, KeyToPath, PodSpec, ProjectedVolumeSource, SecretProjection,
    SecretVolumeSource, Volume, VolumeMount, VolumeProjection,
};

use crate::storage::config::{self, CACHE_CLIENT_DIR};
use crate::storage::inputs::CA_BUNDLE_KEY;
use crate::storage::observe::Observed;
use crate::storage::validate::Storage;

pub const SWIFT_DIR: &str = "/etc/swift";
/// Where the config and the rings appear when [`SWIFT_DIR`] must be writable, to take unpacked rings.
pub const INPUTS_DIR: &str = "/var/lib/swift-inputs";
const PROJECTION: &str = "etc-swift";
const EARLY_SWIFT_CONF: &str = "swiftconf";

pub struct Volumes {
    pub sources: Vec<Volume>,
    /// What every Swift container mounts.
    pub mounts: Vec<VolumeMount>,
}

impl Volumes {
    pub fn new(storage: &Storage, seen: &Observed, unpacks_rings: bool) -> Self {
        let mut this =
            Self { sources: Vec::new(), mounts: vec![mount(&seen.shape.claim, &seen.shape.mount_path())] };
        let projection = projection(storage, &seen.inputs.swift_conf);
        if unpacks_rings {
            this.add(projection, INPUTS_DIR, None);
            this.add(scratch("unpacked"), SWIFT_DIR, None);
        } else {
            this.add(projection, SWIFT_DIR, None);
        }
        this.add(scratch("cache"), "/var/cache/swift", None);
        this.add(scratch("lock"), "/var/lock", None);
        if let Some(name) = storage.ca_bundle() {
            let path = format!("/etc/pki/ca-trust/extracted/pem/{CA_BUNDLE_KEY}");
            this.add(secret("ca-bundle", name), &path, Some(CA_BUNDLE_KEY));
        }
        if let Some(name) = &seen.inputs.cache.client_secret {
            this.add(secret("memcached-client", name), CACHE_CLIENT_DIR, None);
        }
        this
    }

    fn add(&mut self, volume: Volume, path: &str, key: Option<&str>) {
        self.mounts.push(VolumeMount { sub_path: key.map(str::to_owned), ..mount(&volume.name, path) });
        self.sources.push(volume);
    }
}

/// The ConfigMaps that a pod mounts.
pub fn config_maps(pod: &PodSpec) -> Vec<&str> {
    let volumes = pod.volumes.as_deref().unwrap_or_default();
    let whole = volumes.iter().filter_map(|volume| Some(volume.config_map.as_ref()?.name.as_str()));
    let projected =
        volumes.iter().flat_map(projected).filter_map(|it| Some(it.config_map.as_ref()?.name.as_str()));
    whole.chain(projected).collect()
}

/// The Secrets that a pod mounts as volumes of their own.
pub fn secrets(pod: &PodSpec) -> Vec<&str> {
    pod.volumes.iter().flatten().filter_map(|volume| volume.secret.as_ref()?.secret_name.as_deref()).collect()
}

/// The Secret from which a pod has its hash values.
pub fn swift_conf(pod: &PodSpec) -> Option<&str> {
    pod.volumes.iter().flatten().find_map(|volume| match volume.name.as_str() {
        PROJECTION => projected(volume).find_map(|source| Some(source.secret.as_ref()?.name.as_str())),
        EARLY_SWIFT_CONF => volume.secret.as_ref()?.secret_name.as_deref(),
        _ => None,
    })
}

fn projected(volume: &Volume) -> impl Iterator<Item = &VolumeProjection> {
    volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten())
}

/// Nothing is optional: a pod gets its Node and its volume, and then waits for the rings.
fn projection(storage: &Storage, swift_conf: &str) -> Volume {
    let map = |name, items| VolumeProjection {
        config_map: Some(ConfigMapProjection { name, items, optional: None }),
        ..Default::default()
    };
    let files = config::paths().map(|(key, path)| KeyToPath { key, path, mode: None }).collect();
    let secret = SecretProjection { name: swift_conf.to_owned(), ..Default::default() };
    let mut sources = vec![
        map(storage.config_name(), Some(files)),
        VolumeProjection { secret: Some(secret), ..Default::default() },
    ];
    sources.extend(storage.spec.ring_config_maps.iter().map(|name| map(name.clone(), None)));
    let projected = ProjectedVolumeSource { sources: Some(sources), default_mode: None };
    Volume { name: PROJECTION.to_owned(), projected: Some(projected), ..Default::default() }
}

fn scratch(name: &str) -> Volume {
    Volume { name: name.to_owned(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Default::default() }
}

fn secret(name: &str, secret: &str) -> Volume {
    let source = SecretVolumeSource { secret_name: Some(secret.to_owned()), ..Default::default() };
    Volume { name: name.to_owned(), secret: Some(source), ..Default::default() }
}

fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.to_owned(), mount_path: path.to_owned(), ..Default::default() }
}
