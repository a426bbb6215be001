//! The watches behind the triggers: one for each kind, shared by all controllers.
//!
//! A watch starts with the first read of its kind, and ends soon after the last reader has stopped reading it. It gets
//! only metadata, never lists the kind and keeps nothing, so memory does not grow with the rest of the cluster.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use kube::api::{ApiResource, ListParams, VersionMatch};
use kube::core::Request;
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;

use super::dispatch::{Dispatcher, Metadata, Undecided};
use super::topic::WatchId;
use crate::backoff::backoff;
use crate::backpressure::Backpressure;
use crate::kubernetes::watch::{Change, Health, Watch, Watched};
use crate::kubernetes::{ApiServer, collection, refusal_code};
use crate::lock;
use crate::outcome::describe;

/// How often a watch checks that it still has a reader.
const READER_CHECK: Duration = Duration::from_secs(10);
const MOST_LOOKS_AT_ONCE: usize = 4;

pub(crate) struct Watches {
    pub dispatcher: Dispatcher,
    server: ApiServer,
    /// As `--namespace` gives it.
    namespace: Option<String>,
    /// The kinds of which a controller of this process sees every change, and passes it on.
    reconciled: HashSet<WatchId>,
    running: Mutex<HashMap<WatchId, Arc<SharedWatch>>>,
    looks: Semaphore,
}

/// A kind, and the namespace in which it is watched.
pub(crate) struct Target<'a> {
    pub resource: &'a ApiResource,
    pub namespace: Option<&'a str>,
}

struct SharedWatch {
    id: WatchId,
    resource: ApiResource,
    namespace: Option<String>,
    health: Health,
    /// Whether it has a version to watch from, or has failed to get one and is trying again.
    attempted: watch::Sender<bool>,
}

#[derive(Clone, Deserialize)]
struct MetadataOnly {
    metadata: Metadata,
}

impl Watched for MetadataOnly {
    const IS_METADATA: bool = true;

    fn version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl Watches {
    pub fn new(
        dispatcher: Dispatcher,
        server: ApiServer,
        namespace: Option<String>,
        reconciled: HashSet<WatchId>,
    ) -> Self {
        let looks = Semaphore::new(MOST_LOOKS_AT_ONCE);
        Self { dispatcher, server, namespace, reconciled, running: Mutex::default(), looks }
    }

    pub fn id(&self, target: &Target<'_>) -> WatchId {
        let everywhere = WatchId::new(target.resource, None);
        let is_in_scope = self.namespace.is_none() || target.namespace == self.namespace.as_deref();
        if is_in_scope && self.reconciled.contains(&everywhere) {
            return everywhere;
        }
        WatchId::new(target.resource, target.namespace)
    }

    /// Returns once changes are being watched for, or once that has failed and is being retried. The caller must
    /// already follow one of the watch's topics.
    pub async fn ensure_running(self: &Arc<Self>, target: &Target<'_>) {
        let id = self.id(target);
        if self.reconciled.contains(&id) {
            return;
        }
        let start = || {
            let shared = Arc::new(SharedWatch {
                id,
                resource: target.resource.clone(),
                namespace: target.namespace.map(str::to_owned),
                health: Health::default(),
                attempted: watch::Sender::new(false),
            });
            tokio::spawn(self.clone().run(shared.clone()));
            shared
        };
        let mut attempted = lock(&self.running).entry(id).or_insert_with(start).attempted.subscribe();
        let _ = attempted.wait_for(|attempted| *attempted).await;
    }

    /// The kinds whose watch has gone silent. One that is refused is only logged, since a role may forbid it on purpose.
    pub fn deaf_kinds(&self) -> Vec<String> {
        let running = lock(&self.running);
        running.values().filter(|it| it.health.is_deaf()).map(|it| it.resource.kind.clone()).collect()
    }

    async fn run(self: Arc<Self>, shared: Arc<SharedWatch>) {
        let until_unread = async {
            loop {
                sleep(READER_CHECK).await;
                let mut running = lock(&self.running);
                if !self.dispatcher.has_readers(shared.id) {
                    running.remove(&shared.id);
                    tracing::info!("The watch of {} has no reader left, and ends", shared.resource.plural);
                    return;
                }
            }
        };
        tokio::select! {
            () = until_unread => {}
            () = self.follow(&shared) => {}
        }
    }

    /// Never returns.
    async fn follow(self: &Arc<Self>, shared: &SharedWatch) {
        let objects = collection(&shared.resource, shared.namespace.as_deref());
        loop {
            let backpressure = Arc::<Backpressure>::default();
            let result = backpressure.collect(self.follow_until_broken(shared, &objects)).await;
            self.server.freshness.forget(&shared.resource);
            shared.attempted.send_replace(true);
            let failures = shared.health.note_failure();
            match result {
                Ok(()) => {}
                // The kind is not served. Its readers find that out by reading it, and report it or do without.
                Err(error) if refusal_code(&error) == Some(404) => {
                    if failures == 1 {
                        self.dispatcher.missed_changes(shared.id);
                    }
                }
                Err(error) => {
                    let plural = &shared.resource.plural;
                    tracing::warn!("Watching {plural} failed and will be retried: {}", describe(&error));
                }
            }
            let pause = backoff(failures, Duration::from_secs(1), Duration::from_secs(30));
            sleep(pause.max(backpressure.requested_wait().unwrap_or_default())).await;
        }
    }

    async fn follow_until_broken(self: &Arc<Self>, shared: &SharedWatch, objects: &Request) -> Result<()> {
        let SharedWatch { id, resource, health, .. } = shared;
        let server = &self.server;
        let baseline = server.freshness.begin_plain_list(resource);
        let version = server.present_version(objects).await?;
        baseline.finish(&version);
        // This only lets lists be quicker.
        if let Ok(cached) = server.cached_version(objects).await {
            server.freshness.note_version(resource, &cached);
        }
        let follows_a_gap = shared.attempted.send_replace(true);

        let mut handle = |change: Change<MetadataOnly>| match change {
            Change::Deleted(object) => self.dispatcher.deleted(*id, object.metadata),
            Change::Stored(MetadataOnly { metadata }) => {
                if let Some(undecided) = self.dispatcher.changed(*id, &metadata) {
                    tokio::spawn(self.clone().look_at(resource.clone(), metadata, undecided));
                }
            }
        };
        let watch = Watch { server, resource, collection: objects, selector: None, health };
        // A watch that is refused at once must not wake all of its readers at each attempt.
        let catch_up = async {
            if follows_a_gap {
                sleep(Duration::from_secs(1)).await;
                self.dispatcher.missed_changes(*id);
            }
            std::future::pending().await
        };
        tokio::select! {
            result = watch.follow(version, &mut handle) => result,
            () = catch_up => Ok(()),
        }
    }

    /// Reads a changed object once for all of its readers. A list needs no right that the watch does not.
    async fn look_at(self: Arc<Self>, resource: ApiResource, metadata: Metadata, undecided: Undecided) {
        let _permit = self.looks.acquire().await;
        let namespace = Some(metadata.namespace.as_str()).filter(|namespace| !namespace.is_empty());
        let params = ListParams::default().fields(&format!("metadata.name={}", metadata.name));
        let params = params.at(&metadata.resource_version).matching(VersionMatch::NotOlderThan);
        let mut object = None;
        let _ =
            self.server.list(&collection(&resource, namespace), params, &mut |it| object = Some(it)).await;
        self.dispatcher.decide(undecided, object.as_ref());
    }
}
