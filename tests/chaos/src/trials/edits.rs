//! Random edits of a spec, good and bad, must end where creating the last spec does.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use super::in_world;
use crate::scenario::Scenario;
use crate::stage::Stage;
use crate::state::HISTORY;
use crate::world::World;

const EDITS: usize = 5;

pub async fn run(stage: &Stage, scenario: &Rc<Scenario>, seed: u64) -> Result<()> {
    let (mut random, create) = (Rng::with_seed(seed), &scenario.steps[0]);
    let goal = variant(scenario, &mut random);
    let direct = async |world: &World| {
        create_as(world, &goal).await?;
        world.settle(create).await
    };
    let expected = in_world(stage, scenario, |it| it, direct).await?;

    let roundabout = async |world: &World| {
        create_as(world, &variant(scenario, &mut random)).await?;
        let mistaken = random.usize(..EDITS);
        for edit in 0..EDITS {
            // The other edits land while the operator is busy with the one before. A mistake never settles.
            if random.bool() && edit != mistaken + 1 || edit == mistaken {
                world.settle(create).await?;
            }
            let next = variant(scenario, &mut random);
            match random.choice(&scenario.mistakes).filter(|_| edit == mistaken) {
                Some((spec, reason)) => make_mistake(world, &with(next, spec), reason).await?,
                None => world.apply(&next).await?,
            }
        }
        world.apply(&goal).await?;
        world
            .reach(create, &expected, &[&scenario.remembered[..], &[HISTORY]].concat())
            .await
            .with_context(|| format!("on the way to {}", goal["spec"]))
    };
    in_world(stage, scenario, |it| it, roundabout).await
}

/// The first subject, with one or none of each set of alternatives.
fn variant(scenario: &Scenario, random: &mut Rng) -> Value {
    let chosen = scenario.choices.iter().filter_map(|choices| choices.get(random.usize(..=choices.len())));
    chosen.fold(scenario.subjects[0].clone(), with)
}

pub fn with(mut object: Value, spec: &Value) -> Value {
    json_patch::merge(&mut object["spec"], spec);
    object
}

async fn create_as(world: &World, first: &Value) -> Result<()> {
    for subject in [first].into_iter().chain(&world.scenario.subjects[1..]) {
        world.apply(subject).await?;
    }
    Ok(())
}

pub async fn make_mistake(world: &World, object: &Value, reason: &str) -> Result<()> {
    let before = world.tap.write_count();
    world.apply(object).await?;
    let complaint = async || {
        let reasons: Vec<_> = world.tap.events_after(before).iter().map(|it| it["reason"].clone()).collect();
        ensure!(reasons.iter().any(|it| it == reason), "the events since are {reasons:?}");
        Ok(())
    };
    world.wait(&format!("the event {reason}"), complaint).await
}
