//! The ring files, as pods will find them.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use reconcile_core::{Object, Outcome, Pass};
use swift_ring::{Device, Ring};

/// The files in ring ConfigMaps.
#[derive(Default)]
pub struct RingFiles {
    pub bare: BTreeMap<String, Vec<u8>>,
    /// The contents of the archive, which early installations have in place of bare rings.
    pub archived: BTreeMap<String, Vec<u8>>,
}

/// What a workload needs to know of its rings.
pub struct Rings {
    pub missing: Option<Outcome>,
    pub only_archived: bool,
    /// The devices of all rings, further policies' too. `None` if a ring is missing or cannot be read.
    pub devices: Option<Vec<Device>>,
    pub files: RingFiles,
}

impl RingFiles {
    pub fn of(maps: impl IntoIterator<Item = ConfigMap>) -> Self {
        let files = maps.into_iter().flat_map(|map| map.binary_data.unwrap_or_default());
        let bare: BTreeMap<_, _> = files.map(|(name, bytes)| (name, bytes.0)).collect();
        let archived =
            bare.get(swift_ring::ARCHIVE).and_then(|archive| swift_ring::archive::read(archive).ok());
        Self { bare, archived: archived.unwrap_or_default() }
    }

    /// A bare file wins, as it does in the pods.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.bare.get(name).or_else(|| self.archived.get(name)).map(Vec::as_slice)
    }

    /// Whether there is any ring, or an archive that may hold some.
    pub fn exist(&self) -> bool {
        self.bare.contains_key(swift_ring::ARCHIVE)
            || swift_ring::FILES.iter().any(|(name, _)| self.bare.contains_key(*name))
    }

    pub fn devices(&self) -> Option<Vec<Device>> {
        let mut devices = Vec::new();
        for name in swift_ring::FILES.map(|(name, _)| name).into_iter().chain(self.policies()) {
            devices.extend(swift_ring::devices(self.get(name)?).ok()?);
        }
        Some(devices)
    }

    /// The lowest number of replicas in any ring. `None` if one cannot be read.
    pub fn fewest_replicas(&self) -> Option<usize> {
        let names = swift_ring::FILES.map(|(name, _)| name).into_iter().chain(self.policies());
        names.map(|name| Some(Ring::read(self.get(name)?).ok()?.replicas())).min()?
    }

    /// The ring of a further storage policy that uses a host.
    pub fn policy_with(&self, host: &str) -> Option<&str> {
        let devices = |name| swift_ring::devices(self.get(name)?).ok();
        self.policies().find(|name| devices(name).is_some_and(|all| all.iter().any(|it| it.host == host)))
    }

    fn policies(&self) -> impl Iterator<Item = &str> {
        let names = self.bare.keys().chain(self.archived.keys()).map(String::as_str);
        names.filter(|name| name.starts_with("object-") && name.ends_with(".ring.gz"))
    }
}

impl Rings {
    pub async fn read<K: Object>(pass: &mut Pass<K>, names: &[String]) -> Result<Self> {
        let mut maps = Vec::new();
        let mut absent = Vec::new();
        for name in names {
            match pass.get::<ConfigMap>(name).await? {
                Some(map) => maps.push(map),
                None => absent.push(name.as_str()),
            }
        }
        let files = RingFiles::of(maps);
        let mut lacking = swift_ring::FILES.map(|(name, _)| name).to_vec();
        lacking.retain(|name| !files.bare.contains_key(*name));
        let has_archive = files.bare.contains_key(swift_ring::ARCHIVE);
        let problem = if !absent.is_empty() {
            Some(format!("ConfigMap {} does not exist", absent.join(", ")))
        } else if !lacking.is_empty() && !has_archive {
            Some(format!("ConfigMap {} lacks {}", names.join(", "), lacking.join(", ")))
        } else {
            None
        };
        let cure = "a SwiftRing writes the rings, or else add them yourself or correct spec.ringConfigMaps";
        Ok(Self {
            missing: problem.map(|problem| Outcome::waiting("WaitingForRings", format!("{problem}; {cure}"))),
            only_archived: !lacking.is_empty() && has_archive,
            devices: files.devices(),
            files,
        })
    }
}
