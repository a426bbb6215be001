//! Each operator's part in the demo.

mod cloudstack;
mod entangle;
mod image_builder;
mod proxmox;
mod swift;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use serde_json::Value;

use super::{board::Board, stage::Stage, state::Goal};
use crate::operators::{CLOUDSTACK, ENTANGLE, IMAGE_BUILDER, PROXMOX, SWIFT};

/// The order in which operators show their results and get to suggest something.
pub const ORDER: [&str; 5] = [PROXMOX, ENTANGLE, SWIFT, IMAGE_BUILDER, CLOUDSTACK];

#[async_trait(?Send)]
pub trait Scene {
    async fn apply(&self, stage: &Stage, board: &mut Board) -> Result<()>;

    /// Checks that the job is done, and says in sentences what was seen and what was not real.
    async fn result(&self, stage: &Stage) -> Result<Vec<String>>;

    /// Three things to try, the best first.
    fn suggestions(&self, stage: &Stage) -> [Suggestion; 3];
}

pub struct Suggestion {
    pub text: &'static str,
    pub commands: Vec<String>,
}

/// Starts an operator, and whatever stands in for its backend.
pub async fn start(operator: &str, stage: &mut Stage) -> Result<Box<dyn Scene>> {
    Ok(match operator {
        CLOUDSTACK => Box::new(cloudstack::Clusters::start(stage).await?),
        ENTANGLE => Box::new(entangle::Tunnel::start(stage).await?),
        IMAGE_BUILDER => Box::new(image_builder::Build::start(stage).await?),
        PROXMOX => Box::new(proxmox::Guests::start(stage).await?),
        SWIFT => Box::new(swift::Store::start(stage).await?),
        _ => bail!("{operator} has no part in the demo"),
    })
}

/// A suggestion whose commands are all arguments of kubectl.
fn with_kubectl(stage: &Stage, text: &'static str, commands: &[&str]) -> Suggestion {
    Suggestion { text, commands: commands.iter().map(|args| stage.kubectl(args)).collect() }
}

/// How far objects get that need pods.
fn goal(obstacle: Option<&str>) -> Goal {
    if obstacle.is_some() { Goal::Waiting } else { Goal::Ready }
}

fn text<'a>(object: &'a Value, pointer: &str) -> Result<&'a str> {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.with_context(|| format!("{} has no {pointer}", object["metadata"]["name"]))
}
