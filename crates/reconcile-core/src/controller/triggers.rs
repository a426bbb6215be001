//! Wakes an object when something that its last pass read changes.
//!
//! The index holds only hashes of what was asked for. A watch on a kind's metadata starts with the first read of
//! that kind; it never lists the kind and keeps nothing, so memory does not grow with the rest of the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use kube::api::{ApiResource, ListParams, WatchEvent, WatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::memo::fingerprint;
use super::queue::Change;
use super::{Context, Key, backoff};
use crate::kubernetes::{collection, meta};
use crate::lock;
use crate::outcome::describe;

/// The server ends a watch after 290 s, so a longer one has lost its connection.
const LONGEST_WATCH: Duration = Duration::from_secs(300);

/// Something that can change. Two that collide cause a needless pass, no more.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Topic {
    source: u64,
    item: u64,
}

impl Topic {
    pub fn outside(name: &str) -> Self {
        Self { source: 0, item: fingerprint(name) }
    }
}

#[derive(Default)]
pub(crate) struct Triggers {
    index: Mutex<Index>,
    /// By source; each says whether its watch has made its first attempt.
    watches: Mutex<HashMap<u64, watch::Receiver<bool>>>,
}

#[derive(Default)]
struct Index {
    followers: BTreeSet<(Topic, Key)>,
    topics: HashMap<Key, Vec<Topic>>,
}

impl Triggers {
    pub fn add(&self, key: &Key, topic: Topic) {
        let mut index = lock(&self.index);
        if index.followers.insert((topic, key.clone())) {
            index.topics.entry(key.clone()).or_default().push(topic);
        }
    }

    /// Drops the object's other topics.
    pub fn keep_only(&self, key: &Key, wanted: &[Topic]) {
        let Index { followers, topics } = &mut *lock(&self.index);
        let Some(followed) = topics.get_mut(key) else { return };
        for topic in followed.extract_if(.., |topic| !wanted.contains(topic)) {
            followers.remove(&(topic, key.clone()));
        }
        if followed.is_empty() {
            topics.remove(key);
        }
    }

    fn followers(&self, first: Topic, last: Topic) -> Vec<Key> {
        let index = lock(&self.index);
        let from_first = index.followers.range((first, Key::default())..);
        from_first.take_while(|(topic, _)| *topic <= last).map(|(_, key)| key.clone()).collect()
    }
}

impl Context {
    pub(super) fn announce(&self, topic: Topic) {
        self.triggers.followers(topic, topic).iter().for_each(|key| self.queue.wake(key));
    }

    /// Keeps the echo of a write from waking the object whose pass made it.
    pub(crate) fn expect_echo(&self, key: &Key, written: &Value) {
        self.queue.expect(key, Change::new(meta(written, "uid"), meta(written, "resourceVersion")));
    }

    fn announce_change(&self, topic: Topic, change: Change) {
        self.triggers.followers(topic, topic).iter().for_each(|key| self.queue.wake_for(key, change));
    }

    fn announce_all(&self, source: u64) {
        let followers = self.triggers.followers(Topic { source, item: 0 }, Topic { source, item: u64::MAX });
        followers.iter().for_each(|key| self.queue.wake(key));
    }
}

/// A kind whose objects are followed by name, or by the value of one label.
#[derive(Clone)]
pub(crate) struct Source {
    pub resource: ApiResource,
    pub namespaced: bool,
    pub label: Option<&'static str>,
    /// The one namespace to watch, so that a chart need not grant a kind such as Secret everywhere.
    pub only_in: Option<String>,
}

/// The little of an event that is decoded. Most of an object's metadata is its `managedFields`.
#[derive(Clone, Deserialize)]
struct Changed {
    metadata: Identity,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    labels: BTreeMap<String, String>,
}

impl Source {
    /// Stands for all objects of a namespace. No name or label value can be this.
    pub const EVERY_ITEM: &str = "*";

    pub fn topic(&self, namespace: &str, item: &str) -> Topic {
        Topic { source: self.id(), item: fingerprint((namespace, item)) }
    }

    /// Returns once changes are being watched for, or once that has failed and is being retried.
    pub async fn ensure_watched(self, context: &Arc<Context>) {
        let mut attempted = lock(&context.triggers.watches)
            .entry(self.id())
            .or_insert_with(|| {
                let (sender, receiver) = watch::channel(false);
                tokio::spawn(self.follow(context.clone(), sender));
                receiver
            })
            .clone();
        let _ = attempted.wait_for(|attempted| *attempted).await;
    }

    fn id(&self) -> u64 {
        fingerprint((&self.resource.api_version, &self.resource.plural, self.label, &self.only_in))
    }

    async fn follow(self, context: Arc<Context>, attempted: watch::Sender<bool>) {
        let watched = self.only_in.as_ref().or(context.settings.namespace.as_ref());
        let namespace = watched.map(String::as_str).filter(|_| self.namespaced);
        let objects = collection(&self.resource, namespace);
        let mut failures = 0;
        loop {
            let Err(error) = self.follow_until_broken(&context, &objects, &attempted, &mut failures).await;
            attempted.send_replace(true);
            failures += 1;
            tracing::warn!(
                "Watching {} failed and will be retried: {}",
                self.resource.plural,
                describe(&error)
            );
            sleep(backoff(failures, Duration::from_secs(1), Duration::from_secs(30))).await;
        }
    }

    async fn follow_until_broken(
        &self,
        context: &Context,
        objects: &Request,
        attempted: &watch::Sender<bool>,
        failures: &mut u32,
    ) -> Result<std::convert::Infallible> {
        // A list of one item is the cheapest way to learn the present version.
        let list = context.server.send(objects.list_metadata(&ListParams::default().limit(1))).await?;
        let mut version = meta(&list, "resourceVersion").to_owned();
        let mut after_gap = attempted.send_replace(true);
        let params = WatchParams { label_selector: self.label.map(str::to_owned), ..WatchParams::default() };
        loop {
            let request = objects.watch_metadata(&params, &version)?;
            let mut events = pin!(context.server.client.request_events(request).await?);
            if std::mem::take(&mut after_gap) {
                context.announce_all(self.id());
            }
            let mut seen = None;
            while let Some(event) = timeout(LONGEST_WATCH, events.try_next()).await?? {
                seen = match event {
                    WatchEvent::Added(Changed { metadata }) | WatchEvent::Modified(Changed { metadata }) => {
                        let change = Change::new(&metadata.uid, &metadata.resource_version);
                        self.topics_of(&metadata).for_each(|topic| context.announce_change(topic, change));
                        Some(metadata.resource_version)
                    }
                    WatchEvent::Deleted(Changed { metadata }) => {
                        self.topics_of(&metadata).for_each(|topic| context.announce(topic));
                        Some(metadata.resource_version)
                    }
                    WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                    WatchEvent::Error(status) => bail!(kube::Error::Api(status)),
                };
                *failures = 0;
            }
            match seen {
                Some(seen) => version = seen,
                // Something that ends every watch at once must not make this a busy loop.
                None => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    fn topics_of(&self, object: &Identity) -> impl Iterator<Item = Topic> {
        let item = self.label.map_or(Some(&object.name), |label| object.labels.get(label));
        [item.map_or("", String::as_str), Self::EVERY_ITEM]
            .map(|item| self.topic(&object.namespace, item))
            .into_iter()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_follows_only_what_it_last_read() {
        let (triggers, a, b) = (Triggers::default(), Key::from("a"), Key::from("b"));
        let (old, new) = (Topic::outside("old"), Topic::outside("new"));
        for (key, topic) in [(&a, old), (&b, old), (&a, new), (&a, new)] {
            triggers.add(key, topic);
        }
        assert_eq!(triggers.followers(old, old), [a.clone(), b.clone()]);
        triggers.keep_only(&a, &[new]);
        assert_eq!(triggers.followers(old, old), std::slice::from_ref(&b));
        assert_eq!(triggers.followers(new, new), std::slice::from_ref(&a));
        triggers.keep_only(&a, &[]);
        triggers.keep_only(&b, &[]);
        let index = lock(&triggers.index);
        assert!(index.followers.is_empty() && index.topics.is_empty());
    }
}
