//! Follows the changes of one kind, and notices when that can no longer be trusted.
//!
//! kube's watcher resumes after any error. After a restore of etcd it would resume at a version from a history that no
//! longer exists, and hear nothing. This one hands back to its caller, which lists again.

use std::pin::pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use kube::api::{ApiResource, WatchEvent, WatchParams};
use kube::core::Request;
use serde::de::DeserializeOwned;
use tokio::time::timeout_at;

use super::json::version_number;
use super::server::ApiServer;
use crate::backoff::jittered;
use crate::lock;

/// The server is asked to end each request after this long. One that goes on has lost its connection.
const PERIOD: Duration = Duration::from_secs(30);
const OVERTIME: Duration = Duration::from_secs(10);
/// The same for a request that follows one that was cut short. Listing only after it spares a server that has just
/// restarted the lists of all its clients at once.
const PERIOD_AFTER_CUT: Duration = Duration::from_secs(6);
/// A watch fails the readiness probe when it has not worked for this long.
const TOLERATED_OUTAGE: Duration = Duration::from_secs(20);

/// What a watch delivers: whole objects, or their metadata.
pub(crate) trait Watched: Clone + DeserializeOwned + Send {
    const IS_METADATA: bool;

    fn version(&self) -> &str;
}

pub(crate) enum Change<T> {
    Stored(T),
    Deleted(T),
}

pub(crate) struct Watch<'a> {
    pub server: &'a ApiServer,
    pub resource: &'a ApiResource,
    pub collection: &'a Request,
    pub selector: Option<String>,
    pub health: &'a Health,
}

impl Watch<'_> {
    /// Hands the changes after `version` to `handle`. Whenever it returns, changes may have been missed.
    pub async fn follow<T: Watched>(
        &self,
        mut version: String,
        handle: &mut (dyn FnMut(Change<T>) + Send),
    ) -> Result<()> {
        loop {
            let period = jittered(PERIOD).as_secs();
            let started = Instant::now();
            let before = version.clone();
            self.follow_for(period, &mut version, handle).await?;
            if started.elapsed().as_secs() + 1 < period {
                return self.follow_for(jittered(PERIOD_AFTER_CUT).as_secs(), &mut version, handle).await;
            }
            self.health.note_life();
            // The server keeps a watch waiting without a word if its version lies in the future.
            if version == before {
                let present = self.server.present_version(self.collection).await?;
                if version_number(&present) < version_number(&version) {
                    bail!("the store has gone back from version {version} to {present}");
                }
            }
        }
    }

    async fn follow_for<T: Watched>(
        &self,
        seconds: u64,
        version: &mut String,
        handle: &mut (dyn FnMut(Change<T>) + Send),
    ) -> Result<()> {
        let params = WatchParams { label_selector: self.selector.clone(), ..WatchParams::default() };
        let params = params.timeout(u32::try_from(seconds)?);
        let request = if T::IS_METADATA {
            self.collection.watch_metadata(&params, version)?
        } else {
            self.collection.watch(&params, version)?
        };
        let mut events = pin!(self.server.client.request_events::<T>(request).await?);
        self.health.note_connection();
        let deadline = Instant::now() + Duration::from_secs(seconds) + OVERTIME;
        loop {
            let Ok(event) = timeout_at(deadline.into(), events.try_next()).await else {
                self.health.note_deafness();
                bail!("the connection has gone silent");
            };
            match event? {
                None => return Ok(()),
                Some(WatchEvent::Error(status)) => bail!(kube::Error::Api(status)),
                Some(WatchEvent::Bookmark(bookmark)) => *version = bookmark.metadata.resource_version,
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    object.version().clone_into(version);
                    handle(Change::Stored(object));
                }
                Some(WatchEvent::Deleted(object)) => {
                    object.version().clone_into(version);
                    handle(Change::Deleted(object));
                }
            }
            self.server.freshness.note_version(self.resource, version);
            self.health.note_life();
        }
    }
}

/// Whether a watch works, for the readiness probe and for the pause between attempts.
#[derive(Default)]
pub(crate) struct Health(Mutex<HealthState>);

#[derive(Default)]
struct HealthState {
    /// Attempts that have ended since the watch last showed life, and when the first did.
    failures: u32,
    failing_since: Option<Instant>,
    connected_since: Option<Instant>,
    deaf: bool,
}

impl Health {
    /// Notes the end of an attempt, and returns how many have ended in a row.
    pub fn note_failure(&self) -> u32 {
        let mut state = lock(&self.0);
        if state.is_connected() {
            state.failing_since = None;
        }
        state.connected_since = None;
        state.failing_since.get_or_insert_with(Instant::now);
        state.failures = state.failures.saturating_add(1);
        state.failures
    }

    /// Notes that the kind is not served, so that there is nothing to miss.
    pub fn note_absence(&self) {
        let mut state = lock(&self.0);
        state.failing_since = None;
        state.deaf = false;
    }

    /// Whether its last connection stayed open and delivered nothing, not even its own end.
    pub fn is_deaf(&self) -> bool {
        lock(&self.0).deaf
    }

    pub fn is_dead(&self) -> bool {
        let state = lock(&self.0);
        !state.is_connected() && state.failing_since.is_some_and(|since| since.elapsed() > TOLERATED_OUTAGE)
    }

    fn note_connection(&self) {
        lock(&self.0).connected_since = Some(Instant::now());
    }

    fn note_deafness(&self) {
        lock(&self.0).deaf = true;
    }

    fn note_life(&self) {
        let mut state = lock(&self.0);
        *state = HealthState { connected_since: state.connected_since, ..HealthState::default() };
    }
}

impl HealthState {
    /// A server refuses some watches only after it has accepted the request, so a new connection does not count.
    fn is_connected(&self) -> bool {
        self.connected_since.is_some_and(|since| since.elapsed() > Duration::from_secs(1))
    }
}
