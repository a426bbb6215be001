//! Keeps the cache of the reconciled kind filled.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail};
use kube::api::ListParams;
use kube::core::Request;
use serde_json::Value;
use tokio::time::sleep;

use super::cache::key_of;
use super::context::ControllerContext;
use crate::backoff::backoff;
use crate::backpressure::Backpressure;
use crate::kubernetes::discovery::NotInstalled;
use crate::kubernetes::watch::{Change, Watch, Watched};
use crate::kubernetes::{Lean, collection, discovery, is_deleting, meta};
use crate::outcome::describe;
use crate::queue::Priority;
use crate::triggers::{Metadata, WatchId};

/// Small, since the text of a page is most of the memory that a start needs.
const PAGE_SIZE: u32 = 50;

impl Watched for Lean {
    const IS_METADATA: bool = false;

    fn version(&self) -> &str {
        meta(&self.0, "resourceVersion")
    }
}

/// Runs for ever.
pub(super) async fn fill_cache(context: Arc<ControllerContext>) {
    let resource = &context.passes.resource;
    let mut misses = 0u32;
    loop {
        let backpressure = Arc::<Backpressure>::default();
        let result = backpressure.collect(list_and_follow(&context)).await;
        context.passes.server.freshness.forget(resource);
        let failures = context.health.note_failure();
        // Passes wait for the next list, since the store may have been restored meanwhile. If only the watch keeps
        // failing, they go on from each list.
        if result.is_err() && failures == 1 {
            context.is_current.send_replace(false);
        }
        let is_missing = result.as_ref().is_err_and(anyhow::Error::is::<NotInstalled>);
        misses = if is_missing { misses.saturating_add(1) } else { 0 };
        // A kind that is missing for good is mentioned less and less often.
        if let Err(error) = result
            && (misses < 4 || misses.is_power_of_two())
        {
            tracing::warn!("Watching {} failed and will be retried: {}", resource.plural, describe(&error));
        }
        let pause = backoff(failures, Duration::from_millis(500), Duration::from_secs(15));
        sleep(pause.max(backpressure.requested_wait().unwrap_or_default())).await;
    }
}

async fn list_and_follow(context: &ControllerContext) -> Result<()> {
    let listed = list(context).await;
    context.is_current.send_replace(listed.is_ok());
    let (objects, version) = listed?;
    context.has_started.store(true, Ordering::Relaxed);

    let passes = &context.passes;
    let watch = Watch {
        server: &passes.server,
        resource: &passes.resource,
        collection: &objects,
        selector: passes.settings.selector.clone(),
        health: &context.health,
    };
    watch.follow(version, &mut |change| apply_change(context, change)).await
}

/// Replaces the cache's contents. Returns the collection and the version to watch from.
async fn list(context: &ControllerContext) -> Result<(Request, String)> {
    let passes = &context.passes;
    let resource = &passes.resource;
    let Some(served) = discovery::find(&passes.server.client, &resource.api_version, &resource.kind).await?
    else {
        context.has_started.store(context.options.optional, Ordering::Relaxed);
        context.health.note_absence();
        context.cache.retain(&HashSet::new()).iter().for_each(|key| context.queue().wake(key));
        bail!(NotInstalled::of(resource));
    };
    let objects = collection(resource, passes.settings.namespace.as_deref().filter(|_| served.namespaced));
    let mut params = ListParams::default().limit(PAGE_SIZE);
    params.label_selector = passes.settings.selector.clone();

    let mut listed = HashSet::new();
    let mut store = |mut object: Value| {
        // The items of a built-in kind's list lack these.
        object["apiVersion"] = resource.api_version.as_str().into();
        object["kind"] = resource.kind.as_str().into();
        let key = key_of(&object);
        let priority = if awaits_a_pass(&object) { Priority::Urgent } else { Priority::Routine };
        if context.cache.replace(&key, object) {
            context.queue().wake_if_idle(&key, priority);
        }
        listed.insert(key);
    };
    let baseline = passes.server.freshness.begin_plain_list(resource);
    let version = passes.server.list(&objects, params, &mut store).await?;
    baseline.finish(&version);
    context.cache.retain(&listed).iter().for_each(|key| context.queue().wake(key));
    context.cache.finish_list();
    if let Some(watch) = shared_id(context) {
        passes.watches.dispatcher.missed_changes(watch);
    }
    Ok((objects, version))
}

fn apply_change(context: &ControllerContext, change: Change<Lean>) {
    let dispatcher = &context.passes.watches.dispatcher;
    match change {
        Change::Stored(Lean(object)) => {
            if let Some(watch) = shared_id(context) {
                dispatcher.stored(watch, &object);
            }
            let key = key_of(&object);
            if context.cache.observe(&key, object) {
                context.queue().wake_if_idle(&key, Priority::Urgent);
            }
        }
        Change::Deleted(Lean(object)) => {
            if let Some(watch) = shared_id(context) {
                dispatcher.deleted(watch, Metadata::of(&object));
            }
            let key = key_of(&object);
            context.cache.remove(&key);
            context.queue().wake(&key);
        }
    }
}

/// This watch also serves the readers of its kind, unless a selector hides objects from it.
fn shared_id(context: &ControllerContext) -> Option<WatchId> {
    context.passes.settings.selector.is_none().then(|| WatchId::new(&context.passes.resource, None))
}

fn awaits_a_pass(object: &Value) -> bool {
    is_deleting(object) || object["status"]["observedGeneration"] != object["metadata"]["generation"]
}
