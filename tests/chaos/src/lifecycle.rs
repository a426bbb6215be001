//! Playing a scenario: once to record it, and then again to see that it ends the same.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures::future::LocalBoxFuture;
use harness::sum_metric;
use serde_json::json;
use tokio::time::{sleep, timeout};

use crate::scenario::Step;
use crate::state::{HISTORY, State};
use crate::tap::Write;
use crate::world::World;

/// A little longer than an operator leaves between looks at a task. Until then, it is not done.
const QUIET: Duration = Duration::from_millis(700);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Children's own controllers may still cause a few writes after the state is reached.
const MOST_RESTLESS_ROUNDS: usize = 8;

/// A run without faults.
pub struct Recording {
    pub start: State,
    /// The state after each step.
    pub steps: Vec<State>,
    pub end: State,
    pub writes: Vec<Write>,
}

impl World {
    pub async fn record(&self) -> Result<Recording> {
        let start = self.prepare().await?;
        let before = self.tap.write_count();
        let mut steps = Vec::new();
        for step in &self.scenario.steps {
            self.begin(step).await?;
            steps.push(self.settle(step).await?);
        }
        self.begin_deletion().await?;
        let end = self.reach_end(&start).await?;
        Ok(Recording { start, steps, end, writes: self.tap.writes_after(before) })
    }

    /// Plays every step and the deletion. Each must come to rest in the recorded state.
    pub async fn replay(&self, clean: &Recording) -> Result<()> {
        self.replay_around(clean, async |action| action.await).await
    }

    /// Like [`replay`](Self::replay), but each step's action is run by `around`.
    pub async fn replay_around(
        &self,
        clean: &Recording,
        around: impl AsyncFn(LocalBoxFuture<'_, Result<()>>) -> Result<()>,
    ) -> Result<()> {
        for (step, expected) in self.scenario.steps.iter().zip(&clean.steps) {
            around(Box::pin(self.begin(step))).await.with_context(|| format!("in the step {}", step.name))?;
            self.reach(step, expected, &[]).await?;
        }
        around(Box::pin(self.begin_deletion())).await.context("in the deletion")?;
        self.reach_end(&clean.start).await?.ensure_same(&clean.end).context("after the deletion")
    }

    /// Plays some of the steps. Each must come to rest in the recorded state, but for what is `ignored`.
    pub async fn replay_steps(&self, clean: &Recording, steps: Range<usize>, ignored: &[&str]) -> Result<()> {
        for (step, expected) in self.scenario.steps[steps.clone()].iter().zip(&clean.steps[steps]) {
            self.begin(step).await.with_context(|| format!("in the step {}", step.name))?;
            self.reach(step, expected, ignored).await?;
        }
        Ok(())
    }

    /// Plays what follows a step, the deletion included.
    pub async fn replay_after(&self, clean: &Recording, step: usize, ignored: &[&str]) -> Result<()> {
        self.replay_steps(clean, step + 1..clean.steps.len(), ignored).await?;
        self.begin_deletion().await?;
        let end = self.reach_end(&clean.start).await?;
        end.without(ignored).ensure_same(&clean.end.without(ignored)).context("after the deletion")
    }

    /// Waits until the operator is done with the given objects.
    pub async fn prepare(&self) -> Result<State> {
        self.wait("the given objects", async || {
            let state = self.state().await?;
            self.pause().await;
            self.wait_idle().await?;
            self.state().await?.ensure_same(&state).map(|()| state)
        })
        .await
    }

    /// Like [`prepare`](Self::prepare), when the state to expect is known.
    pub async fn begin_from(&self, start: &State) -> Result<()> {
        self.wait("the given objects", async || self.state().await?.ensure_same(start)).await
    }

    pub async fn begin(&self, step: &Step) -> Result<()> {
        self.tap.begin(step.name);
        (step.action)(self).await
    }

    pub async fn begin_deletion(&self) -> Result<()> {
        self.tap.begin("delete");
        self.delete().await
    }

    /// Waits for a step's end when the state to expect is not known, and returns that state.
    pub async fn settle(&self, step: &Step) -> Result<State> {
        self.settle_at(&format!("the step {} to end", step.name), async || self.ensure_over(step).await).await
    }

    /// Waits until `check` holds and nothing changes any more, and returns that state.
    pub async fn settle_at(&self, awaited: &str, check: impl AsyncFn() -> Result<()>) -> Result<State> {
        self.wait(awaited, async || {
            check().await?;
            let state = self.state().await?;
            self.rest().await?;
            self.rest().await?;
            check().await?;
            self.state().await?.ensure_same(&state).map(|()| state)
        })
        .await
    }

    /// Waits until the operator has reached a state unprompted, and then proves that it rests there.
    pub async fn reach(&self, step: &Step, expected: &State, ignored: &[&str]) -> Result<()> {
        let check = async || self.ensure_at(step, expected, ignored).await;
        self.reach_rest(&format!("the expected state after the step {}", step.name), check).await
    }

    /// Waits until all is as it was before the subjects were made. This holds the clean run to account too.
    pub async fn reach_end(&self, start: &State) -> Result<State> {
        self.reach_end_keeping(start, None).await
    }

    /// The same, but what is `protected` must still be there.
    pub async fn reach_end_keeping(&self, start: &State, protected: Option<&'static str>) -> Result<State> {
        let left = [&self.scenario.left[..], &[HISTORY], protected.as_slice()].concat();
        let check = async || {
            ensure!(self.live_subjects().await?.is_empty(), "a subject still exists");
            let state = self.state().await?;
            if let Some(path) = protected {
                let kept = state.without(&[HISTORY]).only(&[path]);
                ensure!(kept.ensure_same(&State::default()).is_err(), "{path} was protected, and is gone");
            }
            state.without(&left).ensure_same(&start.without(&left)).map(|()| state)
        };
        self.reach_rest("all to be as it was at the start", check).await
    }

    pub async fn wait_subjects_gone(&self) -> Result<()> {
        self.wait("the subjects to go", async || match self.live_subjects().await?.first() {
            Some(subject) => {
                bail!("{} is still there, with the status {}", subject["kind"], subject["status"])
            }
            None => Ok(()),
        })
        .await
    }

    /// Gives each subject passes until a round of them writes nothing.
    pub async fn rest(&self) -> Result<()> {
        let mut before = 0;
        for _ in 0..MOST_RESTLESS_ROUNDS {
            before = self.tap.write_count();
            self.nudge().await?;
            if self.tap.write_count() == before {
                return Ok(());
            }
        }
        let names: Vec<_> = self.tap.writes_after(before).into_iter().map(|it| it.name).collect();
        bail!("the operator never stops writing: {}", names.join(", "))
    }

    /// Wakes each subject, and waits until all have had a pass or something is written.
    pub async fn nudge(&self) -> Result<()> {
        let before = self.tap.write_count();
        let metrics = self.wait_idle().await?;
        let nudged =
            self.patch_subjects(json!({"annotations": {"chaos/nudge": fastrand::u64(..).to_string()}}));
        let kinds: Vec<_> =
            nudged.await?.iter().filter_map(|it| Some(it["kind"].as_str()?.to_lowercase())).collect();
        let had_its_passes = |now: &str, kind: &String| {
            passes(now, kind) >= passes(&metrics, kind) + kinds.iter().filter(|it| *it == kind).count() as f64
        };
        self.poll("a pass over each subject", async || {
            let now = self.wait_idle().await?;
            Ok(self.tap.write_count() > before || kinds.iter().all(|kind| had_its_passes(&now, kind)))
        })
        .await
    }

    /// Calls `check` until it succeeds: after each burst of writes, and otherwise less and less often.
    pub async fn wait<T>(&self, awaited: &str, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let (deadline, mut pause) = (Instant::now() + self.patience, QUIET / 4);
        loop {
            self.pause().await;
            let seen = self.tap.write_count();
            let look = async {
                if let Some(play) = &self.scenario.meanwhile {
                    play(self).await?;
                }
                check().await
            };
            match look.await {
                Ok(value) => return Ok(value),
                Err(error) if Instant::now() > deadline => {
                    bail!("timed out waiting for {awaited}: {error:#}")
                }
                Err(_) => ensure!(self.operator.lock().await.is_alive(), "the operator has ended"),
            }
            timeout(pause, self.tap.write_beyond(seen)).await.ok();
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn reach_rest<T>(&self, awaited: &str, check: impl AsyncFn() -> Result<T>) -> Result<T> {
        let (seen, value) = self.wait(awaited, async || Ok((self.tap.write_count(), check().await?))).await?;
        // Proving rest is costly, and before the first fault it would only repeat the clean run.
        if self.awaited_write.borrow().as_ref().is_some_and(|name| !self.tap.has_seen(name)) {
            self.wait_idle().await?;
        } else {
            self.rest().await?;
        }
        if self.tap.write_count() == seen { Ok(value) } else { self.wait(awaited, check).await }
    }

    async fn ensure_at(&self, step: &Step, expected: &State, ignored: &[&str]) -> Result<()> {
        self.ensure_over(step).await?;
        self.state().await?.without(ignored).ensure_same(&expected.without(ignored))
    }

    pub async fn ensure_over(&self, step: &Step) -> Result<()> {
        if (step.until)(self).await? {
            return Ok(());
        }
        let last = self.tap.events_after(0).pop().unwrap_or_default();
        bail!("the step is not over, and the last event is {} {}", last["reason"], last["message"])
    }

    /// Lets a burst of writes end, since looking in the middle of one is wasted.
    async fn pause(&self) {
        let burst =
            async { while timeout(QUIET, self.tap.write_beyond(self.tap.write_count())).await.is_ok() {} };
        timeout(LONGEST_PAUSE, burst).await.ok();
    }

    /// Waits until no pass is under way or due, and returns the metrics that said so.
    async fn wait_idle(&self) -> Result<String> {
        let mut metrics = String::new();
        self.poll("the operator to be idle", async || {
            metrics = self.operator.lock().await.metrics().await?;
            let gauges = ["controller_runtime_active_workers", "workqueue_depth"];
            Ok(gauges.iter().all(|gauge| sum_metric(&metrics, gauge, &[]) == Some(0.0)))
        })
        .await?;
        Ok(metrics)
    }

    pub async fn poll(&self, awaited: &str, mut check: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
        let (deadline, mut pause) = (Instant::now() + self.patience, SHORTEST_PAUSE);
        loop {
            sleep(pause).await;
            if check().await? {
                return Ok(());
            }
            ensure!(Instant::now() < deadline, "timed out waiting for {awaited}");
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}

fn passes(metrics: &str, controller: &str) -> f64 {
    sum_metric(metrics, "controller_runtime_reconcile_total", &[("controller", controller)])
        .unwrap_or_default()
}
