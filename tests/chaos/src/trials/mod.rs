//! The things that are done to a lifecycle.

mod dry_run;
mod edits;
mod hung;
mod outages;
mod secrets;
mod tools;
mod watches;
mod writes;

use std::rc::Rc;

use anyhow::{Result, anyhow};
use harness::Operator;

use self::outages::Garbage;
use self::tools::{Tool, ToolUse};
use self::writes::Fault;
use crate::lifecycle::Recording;
use crate::scenario::Scenario;
use crate::stage::{Stage, Stages};
use crate::tap::{Party, Write};
use crate::world::World;

/// How many sequences of edits a kind gets.
const SEQUENCES: u64 = 8;
const LINES_SHOWN: usize = 12;

pub enum Trial {
    /// No fault, to show that the recording can be repeated.
    Clean,
    Write(String, Fault),
    LateWatches,
    ExpiredWatches,
    RecreatedWhileDown,
    RecreatedWhileBehind,
    Outage(Party),
    Garbage(Garbage),
    Edits(u64),
    DryRun,
    Secrets,
    HungNeighbour,
    Tool(ToolUse),
}

/// How a run ended, if it did not fail.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Passed,
    /// The write to disturb was not made this time, so the run proves nothing.
    NotReached,
}

impl Trial {
    /// Every trial that applies to a scenario.
    pub fn all(scenario: &Scenario, clean: &Recording, seed: u64) -> Vec<Self> {
        let mut all = vec![Self::Clean, Self::DryRun, Self::LateWatches, Self::ExpiredWatches];
        all.extend([Self::RecreatedWhileDown, Self::RecreatedWhileBehind, Self::Outage(Party::Kubernetes)]);
        if scenario.backend.is_some() {
            all.push(Self::Outage(Party::Backend));
            let applies = |it: &Garbage| !(scenario.has_empty_replies && matches!(it, Garbage::Truncated));
            all.extend(Garbage::ALL.into_iter().filter(applies).map(Self::Garbage));
        }
        if !scenario.secrets.is_empty() {
            all.push(Self::Secrets);
        }
        if !scenario.choices.is_empty() || !scenario.mistakes.is_empty() {
            all.extend((0..SEQUENCES).map(|offset| Self::Edits(seed.wrapping_add(offset))));
        }
        if scenario.crowd.is_some() {
            all.push(Self::HungNeighbour);
        }
        all.extend(ToolUse::all(scenario).into_iter().map(Self::Tool));
        let of_write = |write: &Write| {
            Fault::for_write(write, &clean.writes)
                .into_iter()
                .map(|it| Self::Write(write.name.clone(), it))
                .collect()
        };
        let is_certain = |write: &&Write| {
            let is_first_status = !write.is_event() && write.name.ends_with(".1");
            !scenario.has_racing_reports || write.report.is_none() || is_first_status
        };
        all.extend(clean.writes.iter().filter(is_certain).flat_map::<Vec<_>, _>(of_write));
        all
    }

    /// What follows the scenario's name in the name of the run.
    pub fn name(&self) -> String {
        match self {
            Self::Write(write, _) => format!("{write}/{}", self.family()),
            Self::Edits(seed) => format!("edits/{seed}"),
            Self::Tool(it) => format!("tools/{}/{}", it.step_name, self.family()),
            _ => self.family().to_owned(),
        }
    }

    pub fn family(&self) -> &'static str {
        match self {
            Self::Clean => "clean",
            Self::Write(_, fault) => fault.name(),
            Self::LateWatches => "late-watches",
            Self::ExpiredWatches => "expired-watches",
            Self::RecreatedWhileDown => "recreated-while-down",
            Self::RecreatedWhileBehind => "recreated-while-behind",
            Self::Outage(Party::Kubernetes) => "api-outage",
            Self::Outage(Party::Backend) => "backend-outage",
            Self::Garbage(garbage) => garbage.name(),
            Self::Edits(_) => "edits",
            Self::DryRun => "dry-run",
            Self::Secrets => "secrets",
            Self::HungNeighbour => "hung-neighbour",
            Self::Tool(it) => it.tool.name(),
        }
    }

    /// Whether it can spend half a minute or more doing nothing.
    pub fn is_slow(&self) -> bool {
        matches!(self, Self::Outage(_) | Self::Write(_, Fault::Unanswered | Fault::StalledReply))
            || matches!(self, Self::HungNeighbour)
            || self.deletes_crds()
    }

    pub async fn run(&self, stages: &Stages, scenario: &Rc<Scenario>, clean: &Recording) -> Result<Verdict> {
        let play = async |world: &World| self.play(world, clean).await;
        match self {
            Self::Secrets => secrets::run(&stages.shared, scenario, clean).await?,
            Self::Edits(seed) => edits::run(&stages.shared, scenario, *seed).await?,
            _ if self.deletes_crds() => {
                let (stage, _turn) = stages.reserve(scenario.operator).await?;
                return in_world(stage, scenario, |it| it, play).await;
            }
            _ => return in_world(&stages.shared, scenario, |it| it, play).await,
        }
        Ok(Verdict::Passed)
    }

    fn deletes_crds(&self) -> bool {
        matches!(self, Self::Tool(ToolUse { tool: Tool::DeleteCrds, .. }))
    }

    async fn play(&self, world: &World, clean: &Recording) -> Result<Verdict> {
        world.begin_from(&clean.start).await?;
        match self {
            Self::Write(write, fault) => return writes::run(world, clean, write, *fault).await,
            Self::LateWatches => watches::late(world, clean).await?,
            Self::ExpiredWatches => watches::expired(world, clean).await?,
            Self::RecreatedWhileDown => watches::recreated_while_down(world, clean).await?,
            Self::RecreatedWhileBehind => watches::recreated_while_behind(world, clean).await?,
            Self::Outage(party) => outages::outage(world, clean, *party).await?,
            Self::Garbage(garbage) => outages::garbage(world, clean, *garbage).await?,
            Self::DryRun => dry_run::run(world, clean).await?,
            Self::HungNeighbour => hung::run(world, clean).await?,
            Self::Tool(it) => Box::pin(it.run(world, clean)).await?,
            Self::Clean | Self::Secrets | Self::Edits(_) => world.replay(clean).await?,
        }
        Ok(Verdict::Passed)
    }
}

/// Runs `play` in a new world. A failure comes with the last writes and the end of the operator's log.
pub async fn in_world<T>(
    stage: &Stage,
    scenario: &Rc<Scenario>,
    configure: impl FnOnce(Operator) -> Operator,
    play: impl AsyncFnOnce(&World) -> Result<T>,
) -> Result<T> {
    let world = World::start(stage, scenario, configure).await?;
    let result = play(&world).await;
    let cleared = world.clear().await;
    let error = match result {
        Ok(value) => return cleared.map(|()| value),
        Err(error) => error,
    };
    let show =
        |write: &Write| format!("{} ({})", write.name, write.status.map_or("-".into(), |it| it.to_string()));
    let writes: Vec<_> = world.tap.writes_after(0).iter().map(show).collect();
    let log = world.operator.lock().await.logs();
    let lines: Vec<_> = log.lines().map(|line| format!("{line:.400}")).collect();
    let (writes, lines) = (last(&writes, 2 * LINES_SHOWN).join(", "), last(&lines, LINES_SHOWN).join("\n"));
    Err(anyhow!("{error:#}\n--- last writes ---\n{writes}\n--- end of the log ---\n{lines}"))
}

fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}
