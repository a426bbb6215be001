//! The ConfigMap that holds the rings.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass, digest};
use serde_json::json;
use swift_ring::{ARCHIVE, FILES, Ring};

use super::FINALIZER;
use super::plan::{Plan, RingSet};
use crate::api::SwiftRing;
use crate::inputs::RingFiles;
use crate::{checks, kept};

/// On the SwiftRing, from a user.
const ADOPT: &str = "swift.openstack.org/adopt";
/// On the ConfigMap: when another program's rings were first seen, and their digest. Their move history is not
/// ours to read, so every partition is taken to have moved then.
const FIRST_SEEN: &str = "swift.openstack.org/first-seen";
/// The API server's limit for a ConfigMap's values.
const CAPACITY: usize = 1 << 20;

pub struct Stored {
    name: String,
    map: Option<ConfigMap>,
    pub files: RingFiles,
    /// Another of the spec's ConfigMaps that holds rings, which would hide ours.
    rival: Option<String>,
}

impl Stored {
    /// Also frees the ConfigMaps from garbage collection.
    pub async fn read(pass: &mut Pass<SwiftRing>) -> Result<Self> {
        let names = pass.object().spec.ring_config_maps.clone();
        let mut map = pass.get::<ConfigMap>(&names[0]).await?;
        if let Some(live) = &map {
            map = Some(kept::protect(pass, live, FINALIZER).await?);
        }
        let mut rival = None;
        for name in &names[1..] {
            if RingFiles::of(pass.get::<ConfigMap>(name).await?).exist() {
                rival = Some(name.clone());
            }
        }
        Ok(Self { name: names[0].clone(), files: RingFiles::of(map.clone()), map, rival })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The digest of each ring, as a reporter gives it.
    pub fn digests(&self) -> BTreeMap<String, String> {
        FILES.iter().filter_map(|&(name, _)| Some((name.to_owned(), digest(self.files.get(name)?)))).collect()
    }

    /// The rings, if there are any. The inner error says why they must be left alone.
    pub async fn rings(
        &mut self,
        pass: &mut Pass<SwiftRing>,
        now: i64,
    ) -> Result<Result<Option<RingSet>, Outcome>> {
        if let Some(rival) = &self.rival {
            let message =
                format!("ConfigMap {rival} holds rings and is not the first in spec.ringConfigMaps");
            return Ok(Err(Outcome::ready(
                SwiftRing::MANAGED_BY_HAND,
                format!("{message}, so the rings are left as they are"),
            )));
        }
        if !self.files.exist() {
            return Ok(Ok(None));
        }
        let rings = self.parse();
        if rings.as_ref().is_ok_and(|rings| rings.iter().all(Ring::is_ours)) {
            return Ok(rings.map(Some));
        }
        let is_adopted = checks::is_set(pass.object(), ADOPT);
        if rings.is_ok() && !is_adopted && !self.files.archived.contains_key("object.builder") {
            let message = format!(
                "The rings in ConfigMap {} were made by hand, and are left as they are; to hand them over, \
                 annotate this object with {ADOPT}=true",
                self.name
            );
            return Ok(Err(Outcome::ready(SwiftRing::MANAGED_BY_HAND, message)));
        }
        let Ok(rings) = rings else { return Ok(rings.map(Some)) };
        let seen = self.first_seen(pass, now).await?;
        Ok(Ok(Some(rings.map(|ring| if ring.is_ours() { ring } else { ring.adopt(seen) }))))
    }

    /// Writes the three rings, and keeps every other key.
    pub async fn publish(&self, pass: &mut Pass<SwiftRing>, plan: &Plan) -> Result<()> {
        let names = FILES.iter().map(|(name, _)| (*name).to_owned());
        let mut files: BTreeMap<_, _> = names.zip(plan.rings.iter().map(Ring::to_bytes)).collect();
        if self.files.bare.contains_key(ARCHIVE) {
            files.insert(ARCHIVE.to_owned(), self.archive_with(&files));
        }
        self.ensure_room(&files)?;
        let files: BTreeMap<_, _> =
            files.into_iter().map(|(name, bytes)| (name, ByteString(bytes))).collect();

        let summary =
            format!("{} devices and {} moved replicas", plan.rings[0].devices().count(), plan.moved);
        match &self.map {
            Some(live) => {
                pass.confirm().await?;
                let patch = json!({"metadata": {"annotations": {FIRST_SEEN: null}}, "binaryData": files});
                kept::patch(pass, live, format!("update ConfigMap {} to {summary}", self.name), patch)
                    .await?;
            }
            None => {
                let metadata = kept::metadata(&self.name, Some(FINALIZER));
                kept::create(pass, &ConfigMap { metadata, binary_data: Some(files), ..Default::default() })
                    .await?;
            }
        }
        pass.event("RingsPublished", format!("Published rings with {summary}"));
        Ok(())
    }

    fn parse(&self) -> Result<RingSet, Outcome> {
        let refuse = |what: &str, why: &dyn std::fmt::Display| {
            let message = format!(
                "The rings are left as they are, because {what} in ConfigMap {} cannot be used: {why}; correct it, \
                 or set enabled to false and keep the rings yourself",
                self.name
            );
            Outcome::stalled(SwiftRing::NOT_UNDERSTOOD, message)
        };
        if let Some(archive) = self.files.bare.get(ARCHIVE).filter(|_| self.files.archived.is_empty()) {
            swift_ring::archive::read(archive).map_err(|error| refuse(ARCHIVE, &error))?;
        }
        let [account, container, object] = FILES.map(|(name, _)| {
            let bytes = self.files.get(name).ok_or_else(|| refuse(name, &"it is missing"))?;
            Ring::read(bytes).map_err(|error| refuse(name, &error))
        });
        Ok([account?, container?, object?])
    }

    async fn first_seen(&mut self, pass: &mut Pass<SwiftRing>, now: i64) -> Result<i64> {
        let Some(live) = &self.map else { return Ok(now) };
        let rings = digest(json!(self.digests()).to_string());
        let noted = live
            .annotations()
            .get(FIRST_SEEN)
            .and_then(|text| text.strip_suffix(&rings)?.trim().parse().ok());
        if noted.is_none() {
            let patch = json!({"metadata": {"annotations": {FIRST_SEEN: format!("{now} {rings}")}}});
            let action = format!("note on ConfigMap {} when its rings were first seen", self.name);
            self.map = Some(kept::patch(pass, live, action, patch).await?);
        }
        Ok(noted.unwrap_or(now))
    }

    /// Early pods read only the archive. Its builders must go, since a rebalance from them would undo our moves.
    fn archive_with(&self, rings: &BTreeMap<String, Vec<u8>>) -> Vec<u8> {
        let is_outdated = |path: &str| {
            path.starts_with("backups/")
                || path
                    .strip_suffix(".builder")
                    .is_some_and(|kind| rings.contains_key(&format!("{kind}.ring.gz")))
        };
        let mut files = self.files.archived.clone();
        files.retain(|path, _| !is_outdated(path));
        files.extend(rings.clone());
        swift_ring::archive::write(&files)
    }

    fn ensure_room(&self, files: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        let others = self.files.bare.iter().filter(|(name, _)| !files.contains_key(*name));
        let texts = self.map.iter().flat_map(|map| map.data.iter().flatten()).map(|(_, text)| text.len());
        let size: usize = others.chain(files).map(|(_, bytes)| bytes.len()).chain(texts).sum();
        if size > CAPACITY {
            let message = format!(
                "ConfigMap {} would need {size} bytes and can hold {CAPACITY}; move its other keys to a second \
                 ConfigMap or, for new rings, lower spec.partPower",
                self.name
            );
            bail!(Outcome::stalled("RingsTooLarge", message));
        }
        Ok(())
    }
}
