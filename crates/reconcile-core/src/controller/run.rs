//! Hands objects to workers.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde_json::Value;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tracing::Instrument;

use super::context::ControllerContext;
use super::{drive, report};
use crate::backpressure::Backpressure;
use crate::gauges::Gauges;
use crate::kubernetes::writer::Writer;
use crate::kubernetes::{Address, meta};
use crate::metrics::METRICS;
use crate::pass::PassState;
use crate::queue::{NextPass, Priority, Turn};
use crate::spans;
use crate::triggers::Topic;

/// How many passes may wait for a silent server beside those that have a worker.
const MOST_SET_ASIDE: usize = 64;
/// How often full workers are checked for such passes.
const SILENCE_CHECK: Duration = Duration::from_millis(100);
/// Changes of what a pass read get their own pass no sooner than this, so that a burst of them gets one.
const GATHER: Duration = Duration::from_millis(250);
/// A new child's own controller changes it several times in quick succession.
const GATHER_AFTER_CREATION: Duration = Duration::from_secs(1);

/// A controller that is filling its cache. It changes nothing until it is told to [`work`](Self::work).
#[derive(Clone)]
pub(crate) struct Running(pub(super) Arc<ControllerContext>);

impl Running {
    /// Why the process is not ready, as far as this controller goes.
    pub fn problems(&self) -> Vec<String> {
        let context = &self.0;
        let kind = &context.passes.resource.kind;
        let mut silent = context.passes.watches.deaf_kinds();
        if context.health.is_deaf() || context.health.is_dead() {
            silent.push(kind.clone());
        }
        let mut problems: Vec<_> =
            silent.iter().map(|kind| format!("the watch of {kind} does not work")).collect();
        if !context.has_started.load(Ordering::Relaxed) {
            problems.push(format!("not yet listed: {kind}"));
        }
        problems
    }

    pub fn measure(&self, gauges: &mut Gauges) {
        self.0.queue().measure();
        self.0.reconciler.measure(&mut self.0.cache.objects(), gauges);
    }

    /// Runs passes until `stop`, and then lets those under way finish.
    pub async fn work(&self, stop: impl Future<Output = ()>) {
        let context = &self.0;
        // The next list has to include what the last leader wrote since this process filled its cache.
        context.passes.server.freshness.forget(&context.passes.resource);
        let mut stop = pin!(stop);
        let mut polling = pin!(poll(context));
        let mut is_current = context.is_current.subscribe();
        let mut tasks = JoinSet::new();
        let mut under_way: Vec<Weak<Backpressure>> = Vec::new();
        loop {
            under_way.retain(|pass| pass.strong_count() > 0);
            let set_aside = under_way.iter().filter_map(Weak::upgrade).filter(|it| it.awaits_silent_server());
            let has_room = under_way.len() < context.concurrency() + set_aside.take(MOST_SET_ASIDE).count();
            let may_begin = has_room && *is_current.borrow_and_update();
            tokio::select! {
                biased;
                () = &mut stop => break,
                () = &mut polling => {}
                Some(_) = tasks.join_next() => {}
                _ = is_current.changed() => {}
                turn = context.queue().next(), if may_begin => {
                    let backpressure = Arc::<Backpressure>::default();
                    under_way.push(Arc::downgrade(&backpressure));
                    // An edit that comes after this gets a turn of its own.
                    let object = context.cache.get(&turn.key);
                    tasks.spawn(handle(context.clone(), turn, object, backpressure));
                }
                () = sleep(SILENCE_CHECK), if !has_room => {}
            }
        }
        while tasks.join_next().await.is_some() {}
    }
}

async fn handle(
    context: Arc<ControllerContext>,
    turn: Turn,
    object: Option<Value>,
    backpressure: Arc<Backpressure>,
) {
    let key = turn.key.clone();
    let queue = context.queue();
    let Some(object) = object else {
        context.histories.forget(&key);
        context.passes.readers.retain(&key, |_| false);
        queue.finish(&key, None);
        if context.cache.get(&key).is_some() {
            queue.wake(&key);
        }
        return;
    };
    let first_version = meta(&object, "resourceVersion").to_owned();
    let pass =
        run_pass(&context, turn, object, &backpressure).instrument(spans::pass_span(&context.name, &key));
    // Reconcilers' panics are caught closer by. This keeps any other from losing the object for good.
    let Ok((last_seen, next)) = AssertUnwindSafe(backpressure.collect(pass)).catch_unwind().await else {
        METRICS.panics.with_label_values(&[&context.name]).inc();
        return queue.finish(&key, Some(NextPass::after(Duration::from_secs(60), Priority::Routine)));
    };
    let last_version = meta(&last_seen, "resourceVersion").to_owned();
    context.cache.write_through(&key, &first_version, last_seen);
    queue.finish(&key, Some(next));
    if !context.cache.holds(&key, &last_version) {
        queue.wake(&key);
    }
}

/// Runs a pass and reports it. Returns the object as last seen, and what is to follow.
async fn run_pass(
    context: &ControllerContext,
    turn: Turn,
    stored: Value,
    backpressure: &Backpressure,
) -> (Value, NextPass) {
    let started = Instant::now();
    let key = &turn.key.clone();
    let passes = &context.passes;
    let mut history = context.histories.take(key, &stored);
    let address =
        Address::new(&passes.resource, stored["metadata"]["namespace"].as_str(), meta(&stored, "name"));
    let pruned = history.recall_pruned(&stored);
    let writer = Writer::new(passes.server.clone(), address, stored, pruned);
    let mut state = PassState::new(passes.clone(), turn, writer, std::mem::take(&mut history.repairs));
    state.existed_at_start = context.cache.existed_at_start(key);

    let (mut state, answer) = context.reconciler.drive(state, &context.parents).await;
    let mut next = report::conclude(context, &mut state, answer, &mut history, backpressure).await;
    METRICS.pass_seconds.with_label_values(&[&context.name]).observe(started.elapsed().as_secs_f64());

    // A failed pass may have stopped before its reads. Its old triggers end the backoff when an outage is over.
    if history.failing_since.is_none() {
        state.reads.drop_other_triggers(&passes.readers, key);
    }
    next.seen = state.reads.finish(&passes.readers, key);
    next.gather = if state.has_created_a_child { GATHER_AFTER_CREATION } else { GATHER };
    if state.has_missed_a_change {
        next.delay = next.delay.min(next.gather);
    }
    history.repairs = state.repairs;
    history.keep_pruned(&state.writer);
    context.histories.put(key, history);
    (state.writer.into_stored(), next)
}

/// Never returns.
async fn poll(context: &ControllerContext) {
    let Some(pause) = context.options.poll else { return std::future::pending().await };
    loop {
        sleep(pause).await;
        match timeout(drive::DEADLINE, AssertUnwindSafe(context.reconciler.poll()).catch_unwind()).await {
            Ok(Ok(topics)) => {
                topics.iter().for_each(|it| context.passes.readers.wake_followers(Topic::polled(it)))
            }
            _ => tracing::error!(controller = context.name, "A poll panicked or did not finish"),
        }
    }
}
