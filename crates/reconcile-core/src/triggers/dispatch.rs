//! Turns a change of one object into passes over those that use it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::Value;

use super::readers::Readers;
use super::shared_reads::SharedReads;
use super::topic::{Topic, WatchId};
use super::usage::{Domains, Usage, View, hash_tags};
use crate::kubernetes::version_number;
use crate::lock;
use crate::queue::{Key, Priority, Revision};

const RECENT_CHANGES: usize = 256;

/// The little of a changed object that is decoded. Most of its metadata is `managedFields`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub namespace: String,
    pub name: String,
    uid: String,
    pub resource_version: String,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn of(object: &Value) -> Self {
        Self::deserialize(&object["metadata"]).unwrap_or_default()
    }
}

pub(crate) struct Dispatcher {
    pub shared_reads: SharedReads,
    controllers: Vec<Arc<Readers>>,
    domains: Domains,
    /// The objects that changed last, with their versions.
    recent: Mutex<VecDeque<(Topic, u64)>>,
}

/// Readers for which the metadata of a change does not show whether it concerns them.
pub(super) struct Undecided {
    revision: Revision,
    readers: Vec<(Arc<Readers>, Key, Usage)>,
}

impl Dispatcher {
    pub fn new<'a>(controllers: Vec<Arc<Readers>>, groups: impl Iterator<Item = &'a str>) -> Self {
        Self {
            shared_reads: SharedReads::default(),
            controllers,
            domains: Domains::of_groups(groups),
            recent: Mutex::default(),
        }
    }

    pub fn usage(&self, object: &Value, view: View) -> Usage {
        self.domains.usage(object, view)
    }

    /// Announces a change that came with the whole object.
    pub fn stored(&self, watch: WatchId, object: &Value) {
        let metadata = Metadata::of(object);
        if let Some(undecided) = self.changed(watch, &metadata) {
            self.decide(undecided, Some(object));
        }
    }

    /// Announces a deletion. Without its UID, no pass can seem to have seen this version of the object.
    pub fn deleted(&self, watch: WatchId, mut metadata: Metadata) {
        metadata.uid.clear();
        if let Some(undecided) = self.changed(watch, &metadata) {
            self.decide(undecided, None);
        }
    }

    /// Wakes all who read the kind, since changes may have been missed.
    pub fn missed_changes(&self, watch: WatchId) {
        self.shared_reads.forget_kind(watch);
        // Versions go back when etcd is restored, and the old ones would then pass for recent.
        lock(&self.recent).retain(|(topic, _)| topic.watch != watch);
        for readers in &self.controllers {
            for key in readers.of_watch(watch, usize::MAX) {
                readers.queue.wake_as(&key, Priority::Routine);
            }
        }
    }

    /// The objects that are known to have changed after a list of this version.
    pub fn changed_after(&self, version: &str) -> Vec<Topic> {
        let version = version_number(version);
        lock(&self.recent).iter().filter(|(_, it)| *it > version).map(|(topic, _)| *topic).collect()
    }

    pub(super) fn has_readers(&self, watch: WatchId) -> bool {
        self.controllers.iter().any(|readers| !readers.of_watch(watch, 1).is_empty())
    }

    /// Wakes those whom the change certainly concerns, and returns those who need a look at the whole object.
    pub(super) fn changed(&self, watch: WatchId, metadata: &Metadata) -> Option<Undecided> {
        let object = watch.object(&metadata.namespace, &metadata.name);
        self.shared_reads.forget(object);
        self.remember(object, &metadata.resource_version);
        let revision = Revision::new(&metadata.uid, &metadata.resource_version);
        let tags = hash_tags(&metadata.labels, &metadata.annotations);
        let labels = metadata.labels.iter().map(|(label, value)| Some((label.as_str(), value.as_str())));
        let mut lists: Vec<_> =
            labels.chain([None]).map(|label| watch.list(&metadata.namespace, label)).collect();
        lists.push(watch.list("", None));

        let mut undecided = Undecided { revision, readers: Vec::new() };
        for readers in &self.controllers {
            let mut followers = readers.followers(object);
            for key in lists.iter().flat_map(|list| readers.followers(*list).into_keys()) {
                // An object that is new to a list is news whatever it holds.
                followers.entry(key).or_default().take_if(|usage| !usage.view.listed);
            }
            for (key, usage) in followers {
                match usage {
                    _ if readers.queue.has_seen(&key, revision) => {}
                    Some(usage) if usage.tags != tags || usage.view.fields.is_some() => {
                        undecided.readers.push((readers.clone(), key, usage));
                    }
                    _ => readers.queue.wake_for(&key, revision),
                }
            }
        }
        (!undecided.readers.is_empty()).then_some(undecided)
    }

    /// Without the object, all of them wake.
    pub(super) fn decide(&self, undecided: Undecided, object: Option<&Value>) {
        let mut contents = HashMap::new();
        for (readers, key, Usage { view, content, .. }) in undecided.readers {
            let present =
                contents.entry(view).or_insert_with(|| object.map(|it| self.usage(it, view).content));
            if *present != Some(content) {
                readers.queue.wake_for(&key, undecided.revision);
            }
        }
    }

    fn remember(&self, object: Topic, version: &str) {
        let mut recent = lock(&self.recent);
        if recent.len() == RECENT_CHANGES {
            recent.pop_front();
        }
        recent.push_back((object, version_number(version)));
    }
}
