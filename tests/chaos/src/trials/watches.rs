//! A cache that is behind the truth.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use fault_proxy::Reply;
use futures::future::LocalBoxFuture;
use harness::current_condition;
use serde_json::json;

use super::writes::status;
use crate::lifecycle::Recording;
use crate::state::HISTORY;
use crate::tap::lock;
use crate::world::World;

const DELAY: Duration = Duration::from_secs(2);

/// The subjects' events come later than their children's, so that passes run on old subjects.
pub async fn late(world: &World, clean: &Recording) -> Result<()> {
    world.tap.own_watches.delay(DELAY);
    world.tap.other_watches.delay(DELAY / 2);
    world.replay(clean).await
}

/// Each step's events are lost. The watches are then cut, and get 410 until their kind has been listed again.
pub async fn expired(world: &World, clean: &Recording) -> Result<()> {
    let expiries = Arc::<AtomicUsize>::default();
    world
        .replay_around(clean, async |action| {
            world.tap.own_watches.shut();
            world.tap.other_watches.shut();
            action.await?;
            let (listed, expiries) = (Mutex::new(HashSet::new()), expiries.clone());
            world.tap.interfere(move |passage| {
                let path = passage.call.path().to_owned();
                let is_expired = passage.is_watch() && !lock(&listed).contains(&path);
                if passage.call.is_get() && !passage.is_watch() {
                    lock(&listed).insert(path);
                }
                expiries.fetch_add(is_expired.into(), Ordering::Relaxed);
                async move {
                    if !is_expired {
                        return passage.forward().await;
                    }
                    Reply::new(
                        200,
                        format!("{}\n", json!({"type": "ERROR", "object": status(410, "Expired")})),
                    )
                }
            });
            world.tap.cut_watches();
            Ok(())
        })
        .await?;
    ensure!(expiries.load(Ordering::Relaxed) > 0, "no watch was answered with 410");
    Ok(())
}

pub async fn recreated_while_down(world: &World, clean: &Recording) -> Result<()> {
    recreate(world, clean, async |replacement| {
        world.operator.lock().await.kill();
        replacement.await?;
        world.operator.lock().await.restart().await
    })
    .await
}

/// The operator hears of the children at once, and so runs passes over subjects that no longer exist.
pub async fn recreated_while_behind(world: &World, clean: &Recording) -> Result<()> {
    recreate(world, clean, async |replacement| {
        world.tap.own_watches.shut();
        replacement.await?;
        // This is the fault, not a wait for anything.
        tokio::time::sleep(DELAY).await;
        world.tap.own_watches.open();
        Ok(())
    })
    .await
}

/// Replaces the subjects by force. What they had in a backend is then nobody's, and must stay as it is.
async fn recreate(
    world: &World,
    clean: &Recording,
    around: impl AsyncFnOnce(LocalBoxFuture<'_, Result<()>>) -> Result<()>,
) -> Result<()> {
    let create = &world.scenario.steps[0];
    world.begin(create).await?;
    world.reach(create, &clean.steps[0], &[]).await?;
    let spared_items = || {
        let items = world.backend_items().into_iter();
        items.filter(|(name, _)| name.contains(world.scenario.namesake_spares)).collect::<Vec<_>>()
    };
    let mut orphans = spared_items();
    if !world.scenario.strands_child {
        orphans.retain(|(name, _)| !world.scenario.of_child.is_some_and(|part| name.contains(part)));
    }

    around(Box::pin(async {
        // With its finalizer gone first, a subject is never seen being deleted, which would be reason to clean up.
        world.patch_subjects(json!({"finalizers": null})).await?;
        world.delete().await?;
        world.patch_subjects(json!({"finalizers": null})).await?;
        world.create().await
    }))
    .await?;
    if world.scenario.backend.is_none() || world.scenario.namesake_inherits {
        world.reach(create, &clean.steps[0], &[&world.scenario.remembered[..], &[HISTORY]].concat()).await?;
        world.begin_deletion().await?;
        return world.reach_end(&clean.start).await.map(drop);
    }

    world
        .wait("the new subjects to settle", async || {
            let is_settled = match world.scenario.namesake_reason {
                Some(reason) => world
                    .live_subjects()
                    .await?
                    .iter()
                    .any(|it| current_condition(it, "Ready").is_some_and(|it| it["reason"] == reason)),
                None => (create.until)(world).await?,
            };
            ensure!(is_settled, "the first one's status is {}", world.subject().await?["status"]);
            Ok(())
        })
        .await?;
    world.rest().await?;
    world.begin_deletion().await?;
    world
        .wait("the new subjects to go, and to take only what is theirs", async || {
            ensure!(world.live_subjects().await?.is_empty(), "a subject still exists");
            let left = spared_items();
            ensure!(left == orphans, "the backend holds {}, not {}", json!(left), json!(orphans));
            Ok(())
        })
        .await
}
