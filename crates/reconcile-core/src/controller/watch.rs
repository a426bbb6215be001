//! Keeps the cache of the reconciled kind filled.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::StreamExt;
use kube::Api;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::cache::key_of;
use super::{Context, backoff, discovery};
use crate::outcome::describe;

/// A page is decoded whole, so its size bounds the memory that a list needs.
const PAGE_SIZE: u32 = 50;
/// kube puts no limit on a list that stops half-way.
const LONGEST_PAGE: Duration = Duration::from_secs(120);

/// Runs for ever. `ready` turns true when the cache is filled, or when an optional kind turns out to be missing.
pub(super) async fn fill_cache(context: Arc<Context>, ready: Arc<AtomicBool>) {
    let mut failures = 0;
    loop {
        let error = match served_api(&context).await {
            Ok(Some(api)) => follow(&context, api, &ready, &mut failures).await,
            Ok(None) => {
                ready.store(context.options.optional, Ordering::Relaxed);
                anyhow!("the CRD {}.{} is not installed", context.resource.plural, context.resource.group)
            }
            Err(error) => error,
        };
        failures += 1;
        // A kind that is missing for good is mentioned less and less often.
        if failures < 4 || failures.is_power_of_two() {
            tracing::warn!("Waiting to watch {}: {}", context.resource.plural, describe(&error));
        }
        sleep(backoff(failures, Duration::from_millis(500), Duration::from_secs(15))).await;
    }
}

async fn served_api(context: &Context) -> Result<Option<Api<DynamicObject>>> {
    let (client, resource) = (context.server.client.clone(), &context.resource);
    let served = discovery::find(&client, &resource.api_version, &resource.kind).await?;
    Ok(served.map(|served| match context.settings.namespace.as_ref().filter(|_| served.namespaced) {
        Some(namespace) => Api::namespaced_with(client, namespace, resource),
        None => Api::all_with(client, resource),
    }))
}

/// Follows the kind until its CRD goes away or a list hangs. kube itself recovers from other errors.
async fn follow(
    context: &Context,
    api: Api<DynamicObject>,
    ready: &AtomicBool,
    failures: &mut u32,
) -> anyhow::Error {
    let config = watcher::Config { label_selector: context.settings.selector.clone(), ..Default::default() };
    let mut events = pin!(watcher(api, config.page_size(PAGE_SIZE)));
    // The keys of a list that is under way.
    let mut listing: Option<HashSet<_>> = None;
    loop {
        let patience = if listing.is_some() { LONGEST_PAGE } else { Duration::MAX };
        let Ok(Some(event)) = timeout(patience, events.next()).await else {
            return anyhow!("the list did not finish");
        };
        match event {
            Ok(Event::Init) => listing = Some(HashSet::new()),
            Ok(Event::InitApply(object)) => {
                let object = to_json(context, object);
                let key = key_of(&object);
                if context.cache.replace(&key, object) {
                    context.queue.wake_if_idle(&key);
                }
                listing.get_or_insert_default().insert(key);
            }
            Ok(Event::InitDone) => {
                let gone = context.cache.retain(&listing.take().unwrap_or_default());
                gone.iter().for_each(|key| context.queue.wake(key));
                ready.store(true, Ordering::Relaxed);
                *failures = 0;
            }
            Ok(Event::Apply(object)) => {
                let object = to_json(context, object);
                let key = key_of(&object);
                if context.cache.observe(&key, object) {
                    context.queue.wake_if_idle(&key);
                }
                *failures = 0;
            }
            Ok(Event::Delete(object)) => {
                let key = key_of(&to_json(context, object));
                context.cache.remove(&key);
                context.queue.wake(&key);
            }
            Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            ) if status.code == 404 => return anyhow!("the kind is no longer served"),
            Err(error) => {
                *failures += 1;
                tracing::warn!(
                    "Watching {} failed and will be retried: {}",
                    context.resource.plural,
                    cause(error)
                );
                sleep(backoff(*failures, Duration::from_millis(500), Duration::from_secs(15))).await;
            }
        }
    }
}

fn cause(error: watcher::Error) -> String {
    match error {
        watcher::Error::InitialListFailed(error)
        | watcher::Error::WatchStartFailed(error)
        | watcher::Error::WatchFailed(error) => describe(&error.into()),
        watcher::Error::WatchError(status) => status.message,
        other => other.to_string(),
    }
}

fn to_json(context: &Context, mut object: DynamicObject) -> Value {
    object.metadata.managed_fields = None;
    let mut json = object.data;
    json["apiVersion"] = context.resource.api_version.as_str().into();
    json["kind"] = context.resource.kind.as_str().into();
    json["metadata"] = serde_json::to_value(object.metadata).unwrap_or_default();
    json
}
