//! Each step is previewed before it is carried out.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::lifecycle::Recording;
use crate::world::{World, kind, name};

pub const MODE: &str = "reconcile-core/mode";

struct Preview {
    listed: Vec<String>,
    /// How many actions had been taken before it.
    taken_before: usize,
}

pub async fn run(world: &World, clean: &Recording) -> Result<()> {
    let previews = RefCell::new(Vec::new());
    world
        .replay_around(clean, async |action| {
            let preview = preview(world, action).await?;
            previews.borrow_mut().push(preview);
            world.resume().await
        })
        .await?;

    let (previews, taken) = (previews.into_inner(), actions_taken(world).await);
    let ends = previews.iter().skip(1).map(|next| next.taken_before).chain([taken.len()]);
    let deferred = world.scenario.steps.iter().map(|step| step.is_deferred).chain([false]);
    for ((Preview { listed, taken_before }, end), is_deferred) in previews.iter().zip(ends).zip(deferred) {
        let taken = &taken[*taken_before..end];
        // An edit of the spec is part of saving the object, and is not logged. The state shows it.
        let was_taken = |action: &String| taken.contains(action) || action.starts_with("set spec.");
        ensure!(
            listed.iter().all(was_taken)
                && (taken.is_empty() || is_deferred || listed.iter().any(|it| taken.contains(it))),
            "the dry run listed {listed:?}, but the operator went on to {taken:?}"
        );
    }
    Ok(())
}

async fn preview(world: &World, action: impl Future<Output = Result<()>>) -> Result<Preview> {
    world.begin_dry_run().await?;
    world.rest().await?;
    let before = world.tap.write_count();
    action.await?;
    // The first round may count a pass that began before the action.
    world.rest().await?;
    world.rest().await?;

    // A parent's mode covers its children, which then have previews of their own.
    let mut previewed = world.custom_objects().await?;
    previewed.retain(|it| it["metadata"]["annotations"]["reconcile-core/owner"].is_string());
    previewed.extend(world.previewed().await?);
    let is_own = |path: &str| previewed.iter().any(|it| path.ends_with(&format!("/{}/status", name(it))));
    for write in world.tap.writes_after(before) {
        ensure!(write.is_event() || is_own(&write.path), "a dry run wrote {} to {}", write.name, write.path);
    }
    let events = world.tap.events_after(before);
    let latest: BTreeMap<_, _> = events
        .iter()
        .filter(|event| event["reason"] == "DryRun")
        .filter_map(|event| Some((event["involvedObject"]["uid"].as_str()?, event["message"].as_str()?)))
        .collect();
    // The actions are the first sentence. Any further one is a note, which is not acted on.
    let actions = latest.values().filter_map(|plan| plan.split(". ").next());
    let listed = actions.flat_map(|actions| actions.trim_start_matches("Would ").split("; "));
    Ok(Preview {
        listed: listed.map(str::to_owned).collect(),
        taken_before: actions_taken(world).await.len(),
    })
}

async fn actions_taken(world: &World) -> Vec<String> {
    let action = |line: &str| {
        let line: Value = serde_json::from_str(line).ok()?;
        Some(line["message"].as_str()?.strip_prefix("About to ")?.to_owned())
    };
    world.operator.lock().await.logs().lines().filter_map(action).collect()
}

impl World {
    /// It holds for the subjects that exist, and for those that are made from now on.
    async fn begin_dry_run(&self) -> Result<()> {
        self.annotations.replace(Some(json!({MODE: "DryRun"})));
        self.patch_subjects(json!({"annotations": {MODE: "DryRun"}})).await.map(drop)
    }

    /// The subjects, and whatever else the step has made.
    async fn previewed(&self) -> Result<Vec<Value>> {
        let mut all = self.live_subjects().await?;
        let mut others = self.annotated.borrow().clone();
        others.retain(|other| !all.iter().any(|it| kind(it) == kind(other) && name(it) == name(other)));
        all.extend(others);
        Ok(all)
    }

    /// One subject at a time and the last one first, so that none does away with what another has planned.
    async fn resume(&self) -> Result<()> {
        self.annotations.take();
        for (index, subject) in self.previewed().await?.iter().enumerate().rev() {
            let patch = json!({"metadata": {"annotations": {MODE: null}}});
            self.ns.patch(&kind(subject), name(subject), patch).await?;
            if index > 0 {
                self.rest().await?;
            }
        }
        self.annotated.take();
        Ok(())
    }
}
