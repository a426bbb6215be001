//! One pass, from the stored object to the reconciler's answer.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;
use tracing::Instrument;

use super::{Context, Key, report};
use crate::kubernetes::decode::{Unreadable, decode};
use crate::kubernetes::writer::Writer;
use crate::kubernetes::{Address, meta};
use crate::metrics::METRICS;
use crate::outcome::State;
use crate::pass::Record;
use crate::process::telemetry;
use crate::{Gauges, Mode, Outcome, Pass, Reconciler, mode};

pub(super) const DEADLINE: Duration = Duration::from_secs(120);

/// Runs a pass and reports it. Returns the object as last seen, and the time until its next pass.
pub(super) async fn run(context: &Arc<Context>, key: &Key, stored: Value) -> (Value, Duration) {
    let span = telemetry::pass_span(&context.name, key);
    async {
        let started = Instant::now();
        let mut memo = context.memos.take(key, &stored);
        let address =
            Address::new(&context.resource, stored["metadata"]["namespace"].as_str(), meta(&stored, "name"));
        let pruned = memo.recall_pruned(&stored);
        let writer = Writer::new(context.server.clone(), address, stored, pruned);

        let (mut record, answer) =
            context.driver.drive(Record::new(context.clone(), key.clone(), writer)).await;
        let delay = report::conclude(&mut record, answer, &mut memo).await;

        METRICS.pass_seconds.with_label_values(&[&context.name]).observe(started.elapsed().as_secs_f64());
        // A failed pass may have stopped before its reads. Its old triggers end the backoff when an outage is over.
        if memo.failures == 0 {
            context.triggers.keep_only(key, &record.topics);
        }
        memo.keep_pruned(&record.writer);
        context.memos.put(key, memo);
        (record.writer.stored().clone(), delay)
    }
    .instrument(span)
    .await
}

/// A [`Reconciler`] with its kind erased, so that the rest of the runtime is compiled once.
#[async_trait]
pub(super) trait Driver: Send + Sync {
    async fn drive(&self, record: Record) -> (Record, Result<Outcome>);
    async fn poll(&self) -> Vec<String>;
    fn measure(&self, objects: &mut dyn Iterator<Item = Value>, gauges: &mut Gauges);
}

#[async_trait]
impl<R: Reconciler> Driver for R {
    async fn drive(&self, mut record: Record) -> (Record, Result<Outcome>) {
        let context = record.context.clone();
        let deleting = record.deleting;
        if deleting && context.options.held_finalizers(&record.writer).is_empty() {
            return (record, Ok(Outcome::ignored()));
        }

        let mut view = record.writer.stored().clone();
        if record.writer.pruned().is_some() {
            view["status"] = record.writer.status();
        }
        let (object, unreadable) = decode::<R::Object>(&view);
        let annotated =
            Mode::select(view["metadata"]["annotations"][mode::ANNOTATION].as_str(), context.settings.mode);
        let own = object.as_ref().map_or(Ok(Mode::Reconcile), |object| self.mode(object));
        match annotated.and_then(|annotated| Ok(annotated.max(own?))) {
            Ok(Mode::Reconcile) => {}
            Ok(Mode::DryRun) => record.dry_run = true,
            Ok(Mode::Disable) => return (record, Ok(disabled(deleting))),
            Err(unknown) if deleting => {
                let message = format!("{unknown}. Until then the finalizer holds this object");
                return (record, Ok(Outcome::stalled("UnknownMode", message)));
            }
            Err(unknown) => return (record, Ok(Outcome::stalled("UnknownMode", unknown))),
        }
        if deleting {
            match hold_for_parent(self, &mut record).await {
                Ok(None) => {}
                Ok(Some(held)) => return (record, Ok(held)),
                Err(error) => return (record, Err(error)),
            }
        }
        let Some(object) = object.filter(|_| deleting || unreadable.is_empty()) else {
            return (record, Ok(undecodable(&unreadable)));
        };

        let removed_kind = match deleting {
            true => record.removed_kind().await,
            false => Ok(None),
        };

        let mut pass = Pass::new(object, unreadable.into_iter().map(|field| field.path).collect(), record);
        let work = async {
            if let Some(kind) = removed_kind? {
                let message =
                    format!("The CRD of {kind} was deleted, so what was made for this object stays");
                pass.warn("Abandoned", message);
                return self.abandon(&mut pass).await;
            }
            if deleting {
                return self.cleanup(&mut pass).await;
            }
            if context.options.finalizer.is_some() && self.wants_finalizer(pass.object()) {
                pass.add_finalizer().await?;
            }
            self.reconcile(&mut pass).await
        };
        let answer = contain(&context.name, work).await;
        (pass.finish(), answer)
    }

    async fn poll(&self) -> Vec<String> {
        Reconciler::poll(self).await
    }

    fn measure(&self, objects: &mut dyn Iterator<Item = Value>, gauges: &mut Gauges) {
        Reconciler::measure(self, objects.filter_map(|object| decode(&object).0), gauges);
    }
}

/// Applies the parent's mode to an object that is being deleted. Returns the outcome if nothing may run.
async fn hold_for_parent(reconciler: &impl Reconciler, record: &mut Record) -> Result<Option<Outcome>> {
    let Some((kind, parent)) = record.parent().await? else { return Ok(None) };
    let title = format!("{kind} {}", parent.name.as_deref().unwrap_or_default());
    let annotation = parent.annotations.as_ref().and_then(|all| all.get(mode::ANNOTATION));
    let annotated = Mode::select(annotation.map(String::as_str), Mode::Reconcile);
    let mode = annotated.and_then(|annotated| Ok(annotated.max(reconciler.parent_mode(&parent)?)));
    match mode {
        Ok(Mode::Reconcile) => Ok(None),
        Ok(Mode::DryRun) => {
            record.dry_run = true;
            record.notes.push(format!("The mode is that of {title}"));
            Ok(None)
        }
        Ok(Mode::Disable) | Err(_) => {
            let message = format!(
                "Reconciling of {title} is disabled, so the finalizer holds this object; set that one's mode to \
                 Reconcile to let the deletion go on"
            );
            Ok(Some(Outcome::new(State::Suspended, "Disabled", message)))
        }
    }
}

/// Turns a panic or a hang into a failure of this pass alone.
async fn contain(controller: &str, work: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
    match tokio::time::timeout(DEADLINE, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(_)) => {
            METRICS.panics.with_label_values(&[controller]).inc();
            Ok(Outcome::failed(
                "Panicked",
                "The operator met a bug with this object; its log has the details",
            ))
        }
        Err(_) => {
            METRICS.timeouts.with_label_values(&[controller]).inc();
            Err(anyhow!("The pass did not finish in {DEADLINE:?}"))
        }
    }
}

fn disabled(deleting: bool) -> Outcome {
    let message = if deleting {
        "Reconciling is disabled, so the finalizer holds this object; set its mode to Reconcile to let it go"
    } else {
        "Reconciling is disabled; set this object's mode to Reconcile to resume"
    };
    Outcome::new(State::Suspended, "Disabled", message)
}

fn undecodable(fields: &[Unreadable]) -> Outcome {
    let problems: Vec<_> = fields.iter().map(|field| format!("{}: {}", field.path, field.problem)).collect();
    Outcome::stalled(
        "InvalidSpec",
        format!("The object cannot be read until this is corrected: {}", problems.join("; ")),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_failure() {
        let outcome = contain("panicky", async { panic!("a bug") }).await.unwrap();
        assert_eq!((outcome.state, outcome.reason), (State::Failed, "Panicked"));
        assert_eq!(METRICS.panics.with_label_values(&["panicky"]).get(), 1);
    }
}
