//! Remembers answers for a short time, so that one question serves many objects.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub struct Recent<V> {
    lifetime: Duration,
    values: Mutex<HashMap<String, (Instant, V)>>,
}

impl<V: Clone> Recent<V> {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, values: Mutex::default() }
    }

    pub fn get(&self, key: &str) -> Option<V> {
        let values = self.values();
        let (_, value) = values.get(key).filter(|(since, _)| since.elapsed() < self.lifetime)?;
        Some(value.clone())
    }

    pub fn put(&self, key: &str, value: V) {
        let mut values = self.values();
        values.retain(|_, (since, _)| since.elapsed() < self.lifetime);
        values.insert(key.to_owned(), (Instant::now(), value));
    }

    /// A failure is not remembered.
    pub async fn get_or_fetch<E>(
        &self,
        key: &str,
        fetch: impl Future<Output = Result<V, E>>,
    ) -> Result<V, E> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = fetch.await?;
        self.put(key, value.clone());
        Ok(value)
    }

    fn values(&self) -> MutexGuard<'_, HashMap<String, (Instant, V)>> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
