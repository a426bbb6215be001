//! One operator with two backends, of which one accepts calls and never answers.

use std::collections::HashSet;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fault_proxy::{Proxy, Upstream};
use harness::workspace::parse_yaml;

use crate::lifecycle::Recording;
use crate::world::World;

/// Three for each of the operator's workers.
const CROWD: usize = 24;
/// Other runs make times uneven. A crowd that kept the workers would cost three deadlines of 30 seconds.
const SLACK: Duration = Duration::from_secs(15);

pub async fn run(world: &World, clean: &Recording) -> Result<()> {
    let crowd = world.scenario.crowd.as_ref().context("the scenario has no crowd")?;
    let usual = time_creation(world).await?;
    world.begin_deletion().await?;
    world.reach_end(&clean.start).await?;

    let was_called = Arc::<AtomicBool>::default();
    let shared = was_called.clone();
    let hung = Proxy::start(Upstream::new(&world.any_backend()?.url(), None)?, move |_| {
        shared.store(true, Ordering::Relaxed);
        pending()
    })
    .await?;
    let members = (0..CROWD).map(|index| crowd.each.replace("$INDEX", &index.to_string()));
    for yaml in [crowd.shared.to_owned()].into_iter().chain(members) {
        for object in parse_yaml(&yaml.replace("$HUNG", hung.url()))? {
            world.apply(&object).await?;
        }
    }
    world.poll("a call to the hung backend", async || Ok(was_called.load(Ordering::Relaxed))).await?;

    let beside = time_creation(world).await?;
    ensure!(beside <= 2 * usual + SLACK, "the creation took {beside:?}, and alone {usual:?}");

    let all_are_warned = async || {
        let mut warnings = world.tap.events_after(0);
        warnings.retain(|event| event["type"] == "Warning" && event["reason"] == crowd.reason);
        let warned: HashSet<_> = warnings.iter().map(|event| &event["involvedObject"]["uid"]).collect();
        ensure!(warned.len() >= CROWD, "only {} have it", warned.len());
        Ok(())
    };
    world.wait(&format!("the warning {} on each of the crowd", crowd.reason), all_are_warned).await
}

async fn time_creation(world: &World) -> Result<Duration> {
    let create = &world.scenario.steps[0];
    let started = Instant::now();
    world.begin(create).await?;
    harness::within(world.patience, "the creation", async || world.ensure_over(create).await).await?;
    Ok(started.elapsed())
}
