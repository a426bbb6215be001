//! The ConfigMap that holds the rings.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use reconcile_core::{Outcome, digest};
use serde_json::json;
use swift_ring::{ARCHIVE, FILES, Ring};

use super::disks::{Disks, RingSet};
use super::rules::{ADOPT, Rules};
use super::takeover::{History, Takeover};
use crate::api::SwiftRing;
use crate::inputs::RingFiles;

/// The time of [`History::first_seen`], and the digest of the rings that were seen.
const FIRST_SEEN: &str = "swift.openstack.org/first-seen";
const TAKEOVER: &str = "swift.openstack.org/takeover";
const REPLICAS_FOLLOW_DISKS: &str = "swift.openstack.org/replicas-follow-disks";
/// The API server's limit for a ConfigMap's values.
const CAPACITY: usize = 1 << 20;

pub struct Stored {
    pub name: String,
    pub map: Option<ConfigMap>,
    pub files: RingFiles,
    /// Why this SwiftRing may not write to it, whatever it holds.
    pub barred: Option<Outcome>,
}

pub enum Contents {
    Nothing,
    /// Another program's have been given a history.
    Rings(Box<RingSet>),
    LeftAlone(Outcome),
}

impl Stored {
    /// The digest of each ring, as a reporter gives it.
    pub fn digests(&self) -> BTreeMap<String, String> {
        FILES.iter().filter_map(|&(name, _)| Some((name.to_owned(), digest(self.files.get(name)?)))).collect()
    }

    /// One digest of all three.
    pub fn version(&self) -> String {
        digest(json!(self.digests()).to_string())
    }

    pub fn contents(&self, rules: &Rules) -> Contents {
        if let Some(why) = &self.barred {
            return Contents::LeftAlone(why.clone());
        }
        if !self.files.exist() {
            return Contents::Nothing;
        }
        let rings = match self.parse() {
            Ok(rings) => rings,
            Err(why) => return Contents::LeftAlone(why),
        };
        if !rings.iter().all(Ring::is_ours)
            && let Some(how) = self.sign_of_handwork().filter(|_| !rules.adopts)
        {
            let message = format!(
                "The rings in ConfigMap {} {how}, and are left as they are; to hand them over, annotate this object \
                 with {ADOPT}=true",
                self.name
            );
            return Contents::LeftAlone(Outcome::ready(SwiftRing::MANAGED_BY_HAND, message));
        }
        let seen = self.first_seen().unwrap_or(rules.now);
        Contents::Rings(Box::new(rings.map(|ring| if ring.is_ours() { ring } else { ring.adopt(seen) })))
    }

    /// What is on record, brought up to date.
    pub fn history(&self, rings: Option<&RingSet>, disks: &Disks, rules: &Rules) -> History {
        let mut history = History {
            takeover: self.annotation(TAKEOVER).and_then(|text| serde_json::from_str(text).ok()),
            replicas_follow_disks: self.annotation(REPLICAS_FOLLOW_DISKS).is_some(),
            first_seen: None,
        };
        if let Some(rings) = rings.filter(|_| self.is_inherited()) {
            let earlier = history.takeover.filter(|_| self.first_seen().is_some());
            let mut takeover = earlier.unwrap_or_else(|| Takeover::begin(rules));
            takeover.note_disks(rings, &disks.members);
            history.takeover = Some(takeover);
            history.first_seen = Some(self.first_seen().unwrap_or(rules.now));
        }
        History { takeover: history.takeover.map(|takeover| takeover.follow(rules)), ..history }
    }

    /// The annotations that must change for the ConfigMap to hold this history. `None` removes one.
    pub fn annotation_changes(&self, history: &History) -> BTreeMap<&'static str, Option<String>> {
        let wanted = [
            (FIRST_SEEN, history.first_seen.map(|time| format!("{time} {}", self.version()))),
            (TAKEOVER, history.takeover.as_ref().map(|takeover| json!(takeover).to_string())),
            (REPLICAS_FOLLOW_DISKS, history.replicas_follow_disks.then(|| "true".to_owned())),
        ];
        wanted.into_iter().filter(|(key, value)| self.annotation(key) != value.as_deref()).collect()
    }

    /// The files that must change for the ConfigMap to hold these rings.
    pub fn files_for(&self, rings: &RingSet) -> Result<BTreeMap<String, Vec<u8>>, Outcome> {
        let names = FILES.iter().map(|(name, _)| (*name).to_owned());
        let mut files: BTreeMap<_, _> = names.zip(rings.iter().map(Ring::to_bytes)).collect();
        if self.files.bare.contains_key(ARCHIVE) {
            files.insert(ARCHIVE.to_owned(), self.archive_with(&files));
        }
        let others = self.files.bare.iter().filter(|(name, _)| !files.contains_key(*name));
        let texts = self.map.iter().flat_map(|map| map.data.iter().flatten()).map(|(_, text)| text.len());
        let size: usize = others.chain(&files).map(|(_, bytes)| bytes.len()).chain(texts).sum();
        if size > CAPACITY {
            let message = format!(
                "ConfigMap {} would need {size} bytes and can hold {CAPACITY}; move its other keys to a second \
                 ConfigMap or, for new rings, lower spec.partPower",
                self.name
            );
            return Err(Outcome::stalled("RingsTooLarge", message));
        }
        Ok(files)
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

    fn is_inherited(&self) -> bool {
        self.parse().is_ok_and(|rings| !rings.iter().all(Ring::is_ours))
    }

    /// Completes "The rings ...".
    fn sign_of_handwork(&self) -> Option<&'static str> {
        if !self.files.archived.contains_key("object.builder") {
            return Some("were made by hand");
        }
        let builder = |(name, _): &(&str, u16)| self.files.archived.get(&name.replace("ring.gz", "builder"));
        let has_overload = FILES.iter().filter_map(builder).any(|builder| has_overload(builder));
        has_overload.then_some("were built with an overload, which this operator would undo")
    }

    fn first_seen(&self) -> Option<i64> {
        self.annotation(FIRST_SEEN)?.strip_suffix(&self.version())?.trim().parse().ok()
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.map.as_ref()?.annotations().get(key).map(String::as_str)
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
}

/// A builder is a pickled dictionary. Between this key and its value, a float, stands the key's number in the pickle.
fn has_overload(builder: &[u8]) -> bool {
    const KEY: &[u8] = b"X\x08\0\0\0overload";
    let Some(at) = builder.windows(KEY.len()).position(|bytes| bytes == KEY) else { return false };
    match &builder[at + KEY.len()..] {
        [b'q', _, b'G', value @ ..] | [b'r', _, _, _, _, b'G', value @ ..] => {
            value.first_chunk().is_some_and(|&bytes| f64::from_be_bytes(bytes) > 0.0)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_overload_is_found_in_a_builder() {
        for (after_key, expected) in [
            (&b"q\x09G?\xb9\x99\x99\x99\x99\x99\x9aX"[..], true),
            (b"r\x01\x02\0\0G?\xb9\x99\x99\x99\x99\x99\x9a", true),
            (b"q\x09G\0\0\0\0\0\0\0\0X", false),
            (b"q\x09G?", false),
        ] {
            let builder = [b"\x80\x02}q\0(X\x08\0\0\0overload", after_key].concat();
            assert_eq!(super::has_overload(&builder), expected, "{}", after_key.escape_ascii());
        }
    }
}
