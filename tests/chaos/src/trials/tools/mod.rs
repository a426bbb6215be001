//! What people do with their own tools. It may lose nothing that they did not ask to lose, and leave no object
//! stuck without a word.

mod deletions;
mod edits;
mod restore;

use anyhow::{Context, Result};

use crate::lifecycle::Recording;
use crate::scenario::Scenario;
use crate::state::{State, exact};
use crate::world::{World, name};

#[derive(Clone, Copy)]
pub enum Tool {
    Replace,
    ReplaceWithEdit,
    Restore,
    Orphan,
    Foreground,
    ForegroundInDryRun,
    ForegroundInDisable,
    DeleteNamespace,
    DeleteCrds,
    RevertEdits,
    RevertStep,
}

/// A tool, and the step after which it is used.
pub struct ToolUse {
    pub tool: Tool,
    pub step_name: &'static str,
    step: usize,
}

/// A run at the moment before the tool is used.
struct Moment<'a> {
    world: &'a World,
    clean: &'a Recording,
    step: usize,
    /// The holdings before the subjects were made.
    initial: State,
    held: State,
    secrets: State,
}

impl Tool {
    const ALL: [Self; 11] = [
        Self::Replace,
        Self::ReplaceWithEdit,
        Self::Restore,
        Self::Orphan,
        Self::Foreground,
        Self::ForegroundInDryRun,
        Self::ForegroundInDisable,
        Self::DeleteNamespace,
        Self::DeleteCrds,
        Self::RevertEdits,
        Self::RevertStep,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Replace => "replace",
            Self::ReplaceWithEdit => "replace-with-edit",
            Self::Restore => "restore",
            Self::Orphan => "orphan",
            Self::Foreground => "foreground",
            Self::ForegroundInDryRun => "foreground-in-dry-run",
            Self::ForegroundInDisable => "foreground-in-disable",
            Self::DeleteNamespace => "delete-namespace",
            Self::DeleteCrds => "delete-crds",
            Self::RevertEdits => "revert-edits",
            Self::RevertStep => "revert-step",
        }
    }

    fn applies(self, scenario: &Scenario, step: usize) -> bool {
        let next_edit = scenario.steps.get(step + 1).filter(|next| next.edit.is_some());
        match self {
            Self::Replace | Self::Restore => true,
            _ if step > 0 => false,
            Self::ReplaceWithEdit => next_edit.is_some() || !scenario.choices.is_empty(),
            Self::RevertStep => next_edit.is_some_and(|next| !next.is_irreversible),
            Self::RevertEdits => !scenario.choices.is_empty() || !scenario.mistakes.is_empty(),
            _ => true,
        }
    }
}

impl ToolUse {
    pub fn all(scenario: &Scenario) -> Vec<Self> {
        let mut all = Vec::new();
        for (index, step) in scenario.steps.iter().enumerate().filter(|(_, step)| step.meets_tools) {
            let tools = Tool::ALL.into_iter().filter(|tool| tool.applies(scenario, index));
            all.extend(tools.map(|tool| Self { tool, step_name: step.name, step: index }));
        }
        all
    }

    pub async fn run(&self, world: &World, clean: &Recording) -> Result<()> {
        let initial = world.holdings().await?;
        world.replay_steps(clean, 0..self.step + 1, &[]).await?;
        let held = world.holdings().await?;
        let at = Moment { world, clean, step: self.step, initial, held, secrets: secrets(world).await? };
        world.tap.begin(self.tool.name());
        match self.tool {
            Tool::Replace => edits::replace(&at).await,
            Tool::ReplaceWithEdit => edits::replace_with_edit(&at).await,
            Tool::Restore => restore::run(&at).await,
            Tool::Orphan => deletions::orphan(&at).await,
            Tool::Foreground => deletions::foreground(&at).await,
            Tool::ForegroundInDryRun => deletions::foreground_in(&at, "DryRun").await,
            Tool::ForegroundInDisable => deletions::foreground_in(&at, "Disable").await,
            Tool::DeleteNamespace => deletions::namespace(&at).await,
            Tool::DeleteCrds => deletions::crds(&at).await,
            Tool::RevertEdits => edits::revert_edits(&at).await,
            Tool::RevertStep => edits::revert_step(&at).await,
        }
    }
}

impl Moment<'_> {
    /// Fails if anything in the backend was made, changed, stopped or destroyed since, or a key, ring or volume.
    async fn ensure_untouched(&self) -> Result<()> {
        self.world.holdings().await?.ensure_same(&self.held).context("what the user had was touched")
    }

    /// The same, for the holdings whose path contains one of these texts.
    async fn ensure_kept(&self, parts: &[&str]) -> Result<()> {
        let now = self.world.holdings().await?;
        now.only(parts).ensure_same(&self.held.only(parts)).context("what had to stay was touched")
    }

    /// A state overlooks a key that each run draws anew, and the holdings lack one that goes with its subject.
    async fn ensure_same_secrets(&self) -> Result<()> {
        secrets(self.world).await?.ensure_same(&self.secrets).context("a Secret has changed")
    }

    /// Waits for the recorded state of this moment, but for what is `ignored`.
    async fn reach_again(&self, ignored: &[&str]) -> Result<()> {
        self.world.reach(&self.world.scenario.steps[self.step], &self.clean.steps[self.step], ignored).await
    }

    /// What may differ from the recording after a way round, together with more that may.
    fn remembered_and(&self, more: &[&'static str]) -> Vec<&'static str> {
        [&self.world.scenario.remembered[..], more].concat()
    }
}

async fn secrets(world: &World) -> Result<State> {
    let secrets = world.ns.list("Secret", "").await?;
    let data = secrets.iter().map(|secret| (name(secret).to_owned(), exact(&secret["data"])));
    Ok(State::new(data.collect(), &[], Vec::new()))
}
