//! Which objects of one controller follow which topics. It holds only hashes of what they read.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use super::topic::{Topic, WatchId};
use super::usage::Usage;
use crate::lock;
use crate::queue::{Key, Queue};

pub(crate) struct Readers {
    pub queue: Queue,
    index: Mutex<Index>,
}

#[derive(Default)]
struct Index {
    /// A follower without a usage wakes at every change.
    followers: BTreeMap<(Topic, Key), Option<Box<Usage>>>,
    topics: HashMap<Key, Vec<Topic>>,
}

impl Readers {
    pub fn new(queue: Queue) -> Self {
        Self { queue, index: Mutex::default() }
    }

    /// Makes every change of the topic wake the object, until its pass has ended and says what it used.
    pub fn follow(&self, key: &Key, topic: Topic) {
        let mut index = lock(&self.index);
        if index.followers.insert((topic, key.clone()), None).is_none() {
            index.topics.entry(key.clone()).or_default().push(topic);
        }
    }

    pub fn set_usage(&self, key: &Key, topic: Topic, usage: Usage) {
        if let Some(stored) = lock(&self.index).followers.get_mut(&(topic, key.clone())) {
            *stored = Some(Box::new(usage));
        }
    }

    /// Drops the object's other topics.
    pub fn retain(&self, key: &Key, is_wanted: impl Fn(&Topic) -> bool) {
        let Index { followers, topics } = &mut *lock(&self.index);
        let Some(followed) = topics.get_mut(key) else { return };
        for topic in followed.extract_if(.., |topic| !is_wanted(topic)) {
            followers.remove(&(topic, key.clone()));
        }
        if followed.is_empty() {
            topics.remove(key);
        }
    }

    pub fn wake_followers(&self, topic: Topic) {
        self.followers(topic).keys().for_each(|key| self.queue.wake(key));
    }

    pub(super) fn followers(&self, topic: Topic) -> BTreeMap<Key, Option<Usage>> {
        let index = lock(&self.index);
        let entries =
            index.followers.range((topic, Key::default())..).take_while(|((it, _), _)| *it == topic);
        entries.map(|((_, key), usage)| (key.clone(), usage.as_deref().copied())).collect()
    }

    /// The first `limit` followers of any topic of a watch.
    pub(super) fn of_watch(&self, watch: WatchId, limit: usize) -> Vec<Key> {
        let (first, last) = watch.bounds();
        let index = lock(&self.index);
        let entries = index.followers.range((first, Key::default())..).take_while(|((it, _), _)| *it <= last);
        entries.take(limit).map(|((_, key), _)| key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_follows_only_what_it_last_read() {
        let readers = Readers::new(Queue::new("test"));
        let [a, b] = ["a", "b"].map(Key::from);
        let [old, new] = ["old", "new"].map(Topic::polled);
        for (key, topic) in [(&a, old), (&b, old), (&a, new), (&a, new)] {
            readers.follow(key, topic);
        }
        let followers = |topic| readers.followers(topic).into_keys().collect::<Vec<_>>().join(" ");
        assert_eq!(followers(old), "a b");
        readers.retain(&a, |topic| *topic == new);
        assert_eq!([followers(old), followers(new)], ["b", "a"]);
        readers.retain(&a, |_| false);
        readers.retain(&b, |_| false);
        let index = lock(&readers.index);
        assert!(index.followers.is_empty() && index.topics.is_empty());
    }
}
