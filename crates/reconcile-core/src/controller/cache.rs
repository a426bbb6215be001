//! The reconciled objects, kept as compressed JSON, which is many times smaller than any decoded form.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;

use super::packed::{Packed, Packer};
use crate::kubernetes::{meta, version_number};
use crate::lock;
use crate::queue::Key;

#[derive(Default)]
pub(super) struct Cache {
    entries: Mutex<HashMap<Key, Entry>>,
    packer: Mutex<Packer>,
    has_been_listed: AtomicBool,
}

struct Entry {
    uid: Box<str>,
    version: Box<str>,
    existed_at_start: bool,
    json: Packed,
}

pub(super) fn key_of(object: &Value) -> Key {
    match meta(object, "namespace") {
        "" => meta(object, "name").into(),
        namespace => format!("{namespace}/{}", meta(object, "name")).into(),
    }
}

impl Cache {
    pub fn get(&self, key: &Key) -> Option<Value> {
        serde_json::from_slice(&lock(&self.entries).get(key)?.json.unpack()?).ok()
    }

    pub fn objects(&self) -> impl Iterator<Item = Value> {
        let keys: Vec<_> = lock(&self.entries).keys().cloned().collect();
        keys.into_iter().filter_map(|key| self.get(&key))
    }

    /// Whether the cache holds exactly this version of the object.
    pub fn holds(&self, key: &Key, version: &str) -> bool {
        lock(&self.entries).get(key).is_some_and(|entry| *entry.version == *version)
    }

    /// Stores what a watch saw, and says whether it was news. The echo of our own write is not.
    pub fn observe(&self, key: &Key, object: Value) -> bool {
        let mut entries = lock(&self.entries);
        let news = entries.get(key).is_none_or(|entry| entry.precedes(&object));
        if news {
            let entry = self.entry(object, entries.get(key));
            entries.insert(key.clone(), entry);
        }
        news
    }

    /// Stores what a list saw, even if it seems older: versions go back when etcd is restored.
    pub fn replace(&self, key: &Key, object: Value) -> bool {
        let news = !self.holds(key, meta(&object, "resourceVersion"));
        let mut entries = lock(&self.entries);
        let entry = self.entry(object, entries.get(key));
        entries.insert(key.clone(), entry);
        news
    }

    pub fn finish_list(&self) {
        self.has_been_listed.store(true, Ordering::Relaxed);
    }

    /// Whether this very object was in the first list.
    pub fn existed_at_start(&self, key: &Key) -> bool {
        lock(&self.entries).get(key).is_some_and(|entry| entry.existed_at_start)
    }

    /// Stores the object as a pass last saw it, so that the next pass cannot see it from before our own write.
    ///
    /// `first_version` is the one that the pass began with. If the cache still holds that, the pass knows better even
    /// if its version is lower. If the cache holds a lower one, the pass saw a history that a restore has undone.
    pub fn write_through(&self, key: &Key, first_version: &str, object: Value) {
        let mut entries = lock(&self.entries);
        let Some(entry) = entries.get_mut(key).filter(|entry| *entry.uid == *meta(&object, "uid")) else {
            return;
        };
        let is_outdated = if *entry.version == *first_version {
            first_version != meta(&object, "resourceVersion")
        } else {
            version_number(first_version) < version_number(&entry.version) && entry.precedes(&object)
        };
        if is_outdated {
            *entry = self.entry(object, Some(entry));
        }
    }

    pub fn remove(&self, key: &Key) {
        lock(&self.entries).remove(key);
    }

    /// Drops, and returns, the objects that a complete list did not have.
    pub fn retain(&self, listed: &HashSet<Key>) -> Vec<Key> {
        lock(&self.entries).extract_if(|key, _| !listed.contains(key)).map(|(key, _)| key).collect()
    }

    fn entry(&self, mut object: Value, previous: Option<&Entry>) -> Entry {
        if let Some(metadata) = object["metadata"].as_object_mut() {
            metadata.remove("managedFields");
            if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
                annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            }
        }
        let text = |field| meta(&object, field).into();
        let json = lock(&self.packer).pack(&serde_json::to_vec(&object).unwrap_or_default());
        let existed_at_start = match previous.filter(|previous| *previous.uid == *meta(&object, "uid")) {
            Some(previous) => previous.existed_at_start,
            None => !self.has_been_listed.load(Ordering::Relaxed),
        };
        Entry { uid: text("uid"), version: text("resourceVersion"), existed_at_start, json }
    }
}

impl Entry {
    fn precedes(&self, object: &Value) -> bool {
        let version = meta(object, "resourceVersion");
        match (self.version.parse::<u64>(), version.parse()) {
            (Ok(cached), Ok(offered)) => cached < offered,
            _ => *self.version != *version,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(uid: &str, version: u32) -> Value {
        json!({"metadata": {"name": "a", "uid": uid, "resourceVersion": version.to_string()}})
    }

    #[test]
    fn a_late_watch_cannot_undo_our_write() {
        let cache = Cache::default();
        let key = Key::from("a");
        assert!(cache.observe(&key, object("1", 8)));
        cache.write_through(&key, "8", object("1", 10));
        assert!(!cache.observe(&key, object("1", 9)));
        assert!(!cache.observe(&key, object("1", 10)));
        assert_eq!(cache.get(&key), Some(object("1", 10)));
        assert!(cache.replace(&key, object("1", 3)));
        assert_eq!(cache.get(&key), Some(object("1", 3)));
    }

    #[test]
    fn a_restored_object_stays_whether_a_list_or_a_pass_found_it() {
        let cache = Cache::default();
        let key = Key::from("a");
        cache.observe(&key, object("1", 100));
        cache.write_through(&key, "100", object("1", 50));
        assert_eq!(cache.get(&key), Some(object("1", 50)));
        cache.write_through(&key, "100", object("1", 101));
        assert_eq!(cache.get(&key), Some(object("1", 50)));
    }

    #[test]
    fn a_namesake_did_not_exist_at_the_start() {
        let cache = Cache::default();
        let key = Key::from("a");
        cache.replace(&key, object("1", 1));
        cache.finish_list();
        cache.observe(&key, object("1", 2));
        assert!(cache.existed_at_start(&key));
        cache.replace(&key, object("2", 3));
        assert!(!cache.existed_at_start(&key));
    }

    #[test]
    fn a_late_write_cannot_bring_an_object_back() {
        let cache = Cache::default();
        let key = Key::from("a");
        cache.write_through(&key, "3", object("1", 5));
        assert_eq!(cache.get(&key), None);
        cache.observe(&key, object("2", 4));
        cache.write_through(&key, "3", object("1", 5));
        assert_eq!(cache.get(&key), Some(object("2", 4)));
        assert_eq!(cache.retain(&HashSet::new()), [key]);
    }
}
