//! Starts a controller's tasks and hands objects to workers.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::triggers::Topic;
use super::{Context, Controller, Key, Settings, queue, report, step, watch};
use crate::Gauges;
use crate::kubernetes::Server;
use crate::metrics::METRICS;

/// A controller that is filling its cache. It changes nothing until it is told to [`work`](Self::work).
#[derive(Clone)]
pub(crate) struct Running {
    context: Arc<Context>,
    ready: Arc<AtomicBool>,
}

impl Controller {
    pub(crate) fn start(self, server: Server, settings: Settings) -> Running {
        let name = self.resource.kind.to_lowercase();
        METRICS.max_workers.with_label_values(&[&name]).set(settings.concurrency as i64);
        let context = Arc::new(Context {
            server,
            settings,
            options: self.options,
            driver: self.driver,
            resource: self.resource,
            queue: queue::Queue::new(&name),
            name,
            triggers: Default::default(),
            discovery: Default::default(),
            cache: Default::default(),
            memos: Default::default(),
        });
        report::publish_zeros(&context);
        let ready = Arc::<AtomicBool>::default();
        tokio::spawn(watch::fill_cache(context.clone(), ready.clone()));
        Running { context, ready }
    }
}

impl Running {
    /// The kind, while its cache is not filled.
    pub fn awaited_kind(&self) -> Option<&str> {
        (!self.ready.load(Ordering::Relaxed)).then_some(&self.context.resource.kind)
    }

    pub fn measure(&self, gauges: &mut Gauges) {
        self.context.queue.measure();
        self.context.driver.measure(&mut self.context.cache.objects(), gauges);
    }

    /// Runs passes until `stop`, and then lets those under way finish.
    pub async fn work(&self, stop: impl Future<Output = ()>) {
        let context = &self.context;
        let (mut stop, mut polling) = (pin!(stop), pin!(poll(context)));
        let mut workers = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = &mut polling => {}
                Some(_) = workers.join_next() => {}
                key = context.queue.next(), if workers.len() < context.settings.concurrency => {
                    workers.spawn(take_turn(context.clone(), key));
                }
            }
        }
        while workers.join_next().await.is_some() {}
    }
}

async fn take_turn(context: Arc<Context>, key: Key) {
    let Some(object) = context.cache.get(&key) else {
        context.memos.forget(&key);
        context.triggers.keep_only(&key, &[]);
        context.queue.finish(&key, None);
        // It may have been created anew just now.
        if context.cache.get(&key).is_some() {
            context.queue.wake(&key);
        }
        return;
    };
    // Reconcilers' panics are caught closer by. This keeps any other from losing the object for good.
    let Ok((last_seen, delay)) = AssertUnwindSafe(step::run(&context, &key, object)).catch_unwind().await
    else {
        METRICS.panics.with_label_values(&[&context.name]).inc();
        return context.queue.finish(&key, Some(Duration::from_secs(60)));
    };
    context.cache.write_through(&key, &last_seen);
    context.queue.finish(&key, Some(delay));
    if !context.cache.holds(&key, &last_seen) {
        context.queue.wake(&key);
    }
}

/// Never returns.
async fn poll(context: &Context) {
    let Some(pause) = context.options.poll else { return std::future::pending().await };
    loop {
        sleep(pause).await;
        match timeout(step::DEADLINE, AssertUnwindSafe(context.driver.poll()).catch_unwind()).await {
            Ok(Ok(topics)) => topics.iter().for_each(|topic| context.announce(Topic::outside(topic))),
            _ => tracing::error!(controller = context.name, "A poll panicked or did not finish"),
        }
    }
}
