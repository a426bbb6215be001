//! How config files, rings and certificates reach a pod's containers.

use k8s_openapi::api::core::v1::{
    ConfigMapProjection, Container, EmptyDirVolumeSource, PodSpec, ProjectedVolumeSource, SecretProjection,
    SecretVolumeSource, Volume, VolumeMount, VolumeProjection,
};

use super::containers::{SWIFT_DIR, container, script, variable};
use crate::inputs::{CA_BUNDLE_KEY, CACHE_CLIENT_DIR, Cache, Rings, SWIFT_CONF_KEY};

/// Where the config and the rings appear when [`SWIFT_DIR`] must be writable, to take unpacked rings.
const INPUTS_DIR: &str = "/var/lib/swift-inputs";
/// A variable whose change restarts the pods.
pub const CONFIG_HASH: &str = "CONFIG_HASH";
const PROJECTION: &str = "etc-swift";
const EARLY_SWIFT_CONF: &str = "swiftconf";
const RING_SYNC: &str = "ring-sync";
const SYNC_RINGS: &str = include_str!("scripts/sync-rings.sh");

pub struct Inputs<'a> {
    pub config: VolumeProjection,
    /// A digest of the config and the certificates, so that a change restarts the pods.
    pub hash: &'a str,
    pub swift_conf: &'a str,
    pub ring_maps: &'a [String],
    pub rings: &'a Rings,
    pub ca_bundle: Option<&'a str>,
    pub cache: &'a Cache,
}

pub struct Volumes {
    sources: Vec<Volume>,
    mounts: Vec<VolumeMount>,
    env: Vec<(&'static str, String)>,
    unpacks_rings: bool,
}

impl Volumes {
    pub fn new(inputs: &Inputs, live: Option<&PodSpec>) -> Self {
        // The unpacker also passes bare rings through, so it stays and their arrival restarts nothing.
        let unpacks_rings =
            inputs.rings.only_archived || live.is_some_and(|live| container(live, RING_SYNC).is_some());
        let env = vec![(CONFIG_HASH, inputs.hash.to_owned())];
        let mut this = Self { sources: Vec::new(), mounts: Vec::new(), env, unpacks_rings };
        if unpacks_rings {
            this.add(projection(inputs), INPUTS_DIR, None);
            this.add_scratch("unpacked", SWIFT_DIR);
        } else {
            this.add(projection(inputs), SWIFT_DIR, None);
        }
        if let Some(name) = inputs.ca_bundle {
            // Red Hat's images look there by themselves, and others need the variables.
            let path = format!("/etc/pki/ca-trust/extracted/pem/{CA_BUNDLE_KEY}");
            this.add(secret_volume("ca-bundle", name), &path, Some(CA_BUNDLE_KEY));
            this.env.extend([("REQUESTS_CA_BUNDLE", path.clone()), ("SSL_CERT_FILE", path)]);
        }
        if let Some(name) = &inputs.cache.client_secret {
            this.add(secret_volume("memcached-client", name), CACHE_CLIENT_DIR, None);
        }
        this
    }

    pub fn add_to_swift_dir(&mut self, source: VolumeProjection) {
        if let Some(projected) = self.sources.iter_mut().find_map(|volume| volume.projected.as_mut()) {
            projected.sources.get_or_insert_default().push(source);
        }
    }

    pub fn add_scratch(&mut self, name: &str, path: &str) {
        let empty_dir = Some(EmptyDirVolumeSource::default());
        self.add(Volume { name: name.to_owned(), empty_dir, ..Default::default() }, path, None);
    }

    /// Mounts a volume that a StatefulSet adds to its pods.
    pub fn mount(&mut self, name: &str, path: &str, key: Option<&str>) {
        self.mounts.push(VolumeMount {
            name: name.to_owned(),
            mount_path: path.to_owned(),
            sub_path: key.map(str::to_owned),
            ..Default::default()
        });
    }

    /// Gives the volumes to the containers that a pod has so far. `image` runs the unpacker, if one is needed.
    pub fn attach(self, pod: &mut PodSpec, image: &str) {
        if self.unpacks_rings {
            let unpacker = |name, repeat| script(name, image, SYNC_RINGS, &[INPUTS_DIR, SWIFT_DIR, repeat]);
            pod.init_containers.get_or_insert_default().push(unpacker("ring-unpack", "once"));
            pod.containers.push(unpacker(RING_SYNC, "forever"));
        }
        let variables: Vec<_> = self.env.iter().map(|(name, value)| variable(name, value)).collect();
        for Container { volume_mounts, env, .. } in
            pod.init_containers.iter_mut().flatten().chain(&mut pod.containers)
        {
            *volume_mounts = Some(self.mounts.clone());
            *env = Some(variables.clone());
        }
        pod.volumes = Some(self.sources);
    }

    pub fn add(&mut self, volume: Volume, path: &str, key: Option<&str>) {
        self.mount(&volume.name, path, key);
        self.sources.push(volume);
    }
}

pub fn secret_volume(name: &str, secret: &str) -> Volume {
    let source = SecretVolumeSource { secret_name: Some(secret.to_owned()), ..Default::default() };
    Volume { name: name.to_owned(), secret: Some(source), ..Default::default() }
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
        PROJECTION => {
            // A proxy's config is a Secret too, whose files are listed one by one.
            let mut secrets = projected(volume).filter_map(|source| source.secret.as_ref());
            let has_it = |it: &&SecretProjection| {
                it.items.as_ref().is_none_or(|items| items.iter().any(|item| item.key == SWIFT_CONF_KEY))
            };
            Some(secrets.rfind(has_it)?.name.as_str())
        }
        EARLY_SWIFT_CONF => volume.secret.as_ref()?.secret_name.as_deref(),
        _ => None,
    })
}

fn projected(volume: &Volume) -> impl DoubleEndedIterator<Item = &VolumeProjection> {
    volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten())
}

/// Nothing is optional: a pod gets its Node and its volume, and then waits for the rings.
fn projection(inputs: &Inputs) -> Volume {
    let secret = SecretProjection { name: inputs.swift_conf.to_owned(), ..Default::default() };
    let mut sources =
        vec![inputs.config.clone(), VolumeProjection { secret: Some(secret), ..Default::default() }];
    sources.extend(inputs.ring_maps.iter().map(|name| VolumeProjection {
        config_map: Some(ConfigMapProjection { name: name.clone(), ..Default::default() }),
        ..Default::default()
    }));
    let projected = ProjectedVolumeSource { sources: Some(sources), default_mode: None };
    Volume { name: PROJECTION.to_owned(), projected: Some(projected), ..Default::default() }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::SYNC_RINGS;

    #[test]
    fn archived_rings_are_unpacked_beside_the_config_and_bare_ones_win() {
        let root = tempfile::tempdir().unwrap();
        let [inputs, target] = ["in $put", "tar get"].map(|name| root.path().join(name));
        fs::create_dir_all(inputs.join("object-server.conf.d")).unwrap();
        fs::create_dir(&target).unwrap();
        let sync = || {
            let mut command = Command::new("sh");
            command.args(["-c", SYNC_RINGS, "sync"]).args([&inputs, &target]).arg("once");
            command.output().unwrap().status.success()
        };
        let read = |(name, _)| fs::read_to_string(target.join(name)).unwrap();

        let files = swift_ring::FILES.map(|(name, _)| (name.to_owned(), b"archived".to_vec()));
        fs::write(inputs.join(swift_ring::ARCHIVE), swift_ring::archive::write(&files.into())).unwrap();
        assert!(sync() && target.join("object-server.conf.d").is_dir());
        assert_eq!(swift_ring::FILES.map(read), ["archived"; 3]);

        fs::write(inputs.join(swift_ring::OBJECT), "bare").unwrap();
        assert!(sync());
        assert_eq!(swift_ring::FILES.map(read), ["archived", "archived", "bare"]);

        fs::write(inputs.join(swift_ring::ARCHIVE), "broken").unwrap();
        assert!(!sync());
        assert_eq!(swift_ring::FILES.map(read), ["archived", "archived", "bare"]);
    }
}
