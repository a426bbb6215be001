//! `kubectl replace`, and edits that are reverted.

use anyhow::{Context, Result};
use serde_json::Value;

use super::Moment;
use crate::state::HISTORY;
use crate::trials::edits::{make_mistake, with};
use crate::world::World;

/// The starts of the paths that count what a backend has destroyed.
const LOSSES: [&str; 2] = ["history/Destroy", "history/Delete"];

/// It drops the annotations, finalizers and owner references. The rest of the lifecycle shows that they are back.
pub async fn replace(at: &Moment<'_>) -> Result<()> {
    replace_all(at.world, &at.world.scenario.manifests_after(at.step)).await?;
    let ignored = at.remembered_and(&[]);
    at.reach_again(&ignored).await?;
    at.ensure_untouched().await?;
    at.ensure_same_secrets().await?;
    at.world.replay_after(at.clean, at.step, &ignored).await
}

/// An edit that comes with a replacement ends as one that is applied does.
pub async fn replace_with_edit(at: &Moment<'_>) -> Result<()> {
    let (world, scenario) = (at.world, &at.world.scenario);
    if let Some(next) = scenario.steps.get(1).filter(|next| next.edit.is_some()) {
        replace_all(world, &scenario.manifests_after(1)).await?;
        return world.reach(next, &at.clean.steps[1], &at.remembered_and(&[])).await;
    }
    // No step is an edit, so the state to expect is found by applying one.
    let (create, original) = (&scenario.steps[0], &scenario.subjects[0]);
    let edited = with(original.clone(), &scenario.choices[0][0]);
    let ignored = at.remembered_and(&[HISTORY]);
    world.apply(&edited).await?;
    let applied = world.settle(create).await?;
    world.apply(original).await?;
    at.reach_again(&ignored).await?;
    replace_all(world, &[edited]).await?;
    world.reach(create, &applied, &ignored).await?;
    at.ensure_kept(&scenario.left).await
}

/// Each mistake and each reversible edit is made, and taken back.
pub async fn revert_edits(at: &Moment<'_>) -> Result<()> {
    let (world, scenario) = (at.world, &at.world.scenario);
    let original = &scenario.subjects[0];
    let revert = async || {
        world.apply(original).await?;
        at.reach_again(&at.remembered_and(&[HISTORY])).await
    };
    for (spec, reason) in &scenario.mistakes {
        make_mistake(world, &with(original.clone(), spec), reason).await?;
        revert().await.with_context(|| format!("after {spec}"))?;
        at.ensure_untouched().await.with_context(|| format!("after {spec}"))?;
    }
    for spec in scenario.choices.iter().flatten() {
        let edit_and_revert = async {
            world.apply(&with(original.clone(), spec)).await?;
            world.settle(&scenario.steps[0]).await?;
            revert().await
        };
        without_loss(world, spec, edit_and_revert).await.with_context(|| format!("after {spec}"))?;
    }
    Ok(())
}

/// The next step is made, reverted and made again. So a disk that it adds leaves the spec and is put back.
pub async fn revert_step(at: &Moment<'_>) -> Result<()> {
    let (world, scenario) = (at.world, &at.world.scenario);
    let (step, expected) = (&scenario.steps[1], &at.clean.steps[1]);
    let edited = &scenario.manifests_after(1)[0];
    world.apply(edited).await?;
    world.reach(step, expected, &[]).await?;

    let revert_and_repeat = async {
        world.apply(&scenario.subjects[0]).await?;
        // Not all can go back, a disk's size for one. So no certain state is awaited.
        world.settle_at("the revert to end", async || Ok(())).await?;
        world.apply(edited).await?;
        world.reach(step, expected, &at.remembered_and(&[HISTORY])).await
    };
    without_loss(world, step.edit.as_ref().context("the step is no edit")?, revert_and_repeat).await
}

async fn replace_all(world: &World, manifests: &[Value]) -> Result<()> {
    for manifest in manifests {
        world.ns.replace_object(world.manifest(manifest)?).await?;
    }
    Ok(())
}

/// A state cannot tell a guest from a blank one that has taken its place, but the backend's history can.
async fn without_loss(world: &World, edit: &Value, play: impl Future<Output = Result<()>>) -> Result<()> {
    let mut watched = world.scenario.left.clone();
    if !world.scenario.discards.contains(edit) {
        watched.extend(LOSSES);
    }
    let before = world.holdings().await?.only(&watched);
    play.await?;
    world.holdings().await?.only(&watched).ensure_same(&before).context("something was lost on the way")
}
