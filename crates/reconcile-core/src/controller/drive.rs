//! From the stored object to the reconciler's answer.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;

use super::parents::Parents;
use crate::gauges::Gauges;
use crate::kubernetes::decode::{UnreadableField, decode};
use crate::metrics::METRICS;
use crate::mode::{self, Mode};
use crate::outcome::{Outcome, State};
use crate::pass::{Pass, PassState};
use crate::reconciler::Reconciler;

pub(super) const DEADLINE: Duration = Duration::from_secs(120);

/// A [`Reconciler`] with its kind erased, so that the rest of the runtime is compiled once.
#[async_trait]
pub(super) trait AnyReconciler: Send + Sync {
    async fn drive(&self, state: PassState, parents: &Parents) -> (PassState, Result<Outcome>);
    async fn poll(&self) -> Vec<String>;
    fn measure(&self, objects: &mut dyn Iterator<Item = Value>, gauges: &mut Gauges);
}

#[async_trait]
impl<R: Reconciler> AnyReconciler for R {
    async fn drive(&self, mut state: PassState, parents: &Parents) -> (PassState, Result<Outcome>) {
        let context = state.context.clone();
        let deleting = state.deleting;
        if deleting && state.held_finalizers().is_empty() {
            return (state, Ok(Outcome::ignored()));
        }

        let mut view = Cow::Borrowed(state.writer.stored());
        if state.writer.pruned().is_some() {
            view.to_mut()["status"] = state.writer.status().into_owned();
        }
        let (object, unreadable) = decode::<R::Object>(&view);
        let annotated =
            Mode::select(view["metadata"]["annotations"][mode::ANNOTATION].as_str(), context.settings.mode);
        let own = object.as_ref().map_or(Ok(Mode::Reconcile), |object| self.mode(object));
        match annotated.and_then(|annotated| Ok(annotated.max(own?))) {
            Ok(Mode::Reconcile) => {}
            Ok(Mode::DryRun) => state.dry_run = true,
            Ok(Mode::Disable) => return (state, Ok(disabled(deleting))),
            Err(unknown) if deleting => {
                let message = format!("{unknown}. Until then the finalizer holds this object");
                return (state, Ok(Outcome::stalled("UnknownMode", message)));
            }
            Err(unknown) => return (state, Ok(Outcome::stalled("UnknownMode", unknown))),
        }
        match parents.apply_mode(self, &mut state).await {
            Ok(None) => {}
            Ok(Some(held)) => return (state, Ok(held)),
            Err(error) => return (state, Err(error)),
        }
        let Some(object) = object.filter(|_| deleting || unreadable.is_empty()) else {
            return (state, Ok(undecodable(&unreadable)));
        };

        let removed_kind = match deleting {
            true => state.removed_kind().await,
            false => Ok(None),
        };

        let mut pass = Pass::new(object, unreadable.into_iter().map(|field| field.path).collect(), state);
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
            if !context.options.finalizers.is_empty() && self.wants_finalizer(pass.object()) {
                pass.add_finalizer().await?;
            }
            self.reconcile(&mut pass).await
        };
        let answer = contain(&context.resource.kind.to_lowercase(), context.options.deadline, work).await;
        (pass.finish(), answer)
    }

    async fn poll(&self) -> Vec<String> {
        Reconciler::poll(self).await
    }

    fn measure(&self, objects: &mut dyn Iterator<Item = Value>, gauges: &mut Gauges) {
        Reconciler::measure(self, objects.filter_map(|object| decode(&object).0), gauges);
    }
}

/// Turns a panic or a hang into a failure of this pass alone.
async fn contain(
    controller: &str,
    deadline: Duration,
    work: impl Future<Output = Result<Outcome>>,
) -> Result<Outcome> {
    match tokio::time::timeout(deadline, AssertUnwindSafe(work).catch_unwind()).await {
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
            Err(anyhow!("The pass did not finish in {deadline:?}"))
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

fn undecodable(fields: &[UnreadableField]) -> Outcome {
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
        let outcome = contain("panicky", DEADLINE, async { panic!("a bug") }).await.unwrap();
        assert_eq!((outcome.state, outcome.reason), (State::Failed, "Panicked"));
        assert_eq!(METRICS.panics.with_label_values(&["panicky"]).get(), 1);
    }
}
