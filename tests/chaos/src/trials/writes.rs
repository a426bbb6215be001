//! One fault at one write.

use std::future::pending;
use std::sync::Arc;

use anyhow::Result;
use fault_proxy::Reply;
use serde_json::json;
use tokio::sync::Notify;

use super::Verdict;
use crate::lifecycle::Recording;
use crate::tap::{Party, Passage, Write};
use crate::world::World;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    KillBefore,
    KillAfter,
    /// Killed after the write, and the subjects are deleted before the operator is back.
    KillAndDelete,
    LostReply,
    ServerError,
    TooManyRequests,
    Conflict,
    /// Applied, and half of the reply is missing.
    BrokenReply,
    /// Applied, and the connection stays open and silent.
    Unanswered,
    /// Applied, and the reply stops after its head.
    StalledReply,
}

impl Fault {
    pub fn for_write(write: &Write, all: &[Write]) -> Vec<Self> {
        let mut faults = vec![Self::KillBefore, Self::KillAfter, Self::LostReply];
        faults.extend([Self::ServerError, Self::TooManyRequests, Self::Conflict]);
        if !write.is_event() && !write.name.starts_with("delete/") {
            faults.push(Self::KillAndDelete);
        }
        if write.party == Party::Backend {
            faults.push(Self::BrokenReply);
        }
        // These two last as long as a request's deadline, so they meet only the first write of each sort.
        let sort = |it: &Write| (it.party, it.report.is_some(), it.is_event());
        if all.iter().find(|other| sort(other) == sort(write)).is_some_and(|first| first.name == write.name) {
            faults.extend([Self::Unanswered, Self::StalledReply]);
        }
        faults
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::KillBefore => "kill-before",
            Self::KillAfter => "kill-after",
            Self::KillAndDelete => "kill-and-delete",
            Self::LostReply => "lost-reply",
            Self::ServerError => "500",
            Self::TooManyRequests => "429",
            Self::Conflict => "409",
            Self::BrokenReply => "broken-reply",
            Self::Unanswered => "unanswered",
            Self::StalledReply => "stalled-reply",
        }
    }

    fn kills(self) -> bool {
        matches!(self, Self::KillBefore | Self::KillAfter | Self::KillAndDelete)
    }
}

pub async fn run(world: &World, clean: &Recording, write: &str, fault: Fault) -> Result<Verdict> {
    world.awaited_write.replace(Some(write.to_owned()));
    let kill_now = Arc::<Notify>::default();
    let (target, shared) = (write.to_owned(), kill_now.clone());
    world.tap.interfere(move |passage| {
        let (is_target, kill_now) = (passage.write.as_ref() == Some(&target), shared.clone());
        async move { if is_target { land(passage, fault, &kill_now).await } else { passage.forward().await } }
    });

    let crash = async {
        kill_now.notified().await;
        let mut operator = world.operator.lock().await;
        operator.kill();
        if fault == Fault::KillAndDelete {
            return Ok(());
        }
        operator.restart().await?;
        drop(operator);
        pending::<Result<()>>().await
    };
    tokio::select! {
        replayed = world.replay(clean) => replayed?,
        crashed = crash => {
            crashed?;
            world.begin_deletion().await?;
            world.operator.lock().await.restart().await?;
            // The creation of a subject may have been on its way at the crash.
            world.delete().await?;
            let step = world.scenario.steps.iter().find(|step| write.split('/').next() == Some(step.name));
            world.reach_end_keeping(&clean.start, step.and_then(|step| step.protected)).await?;
        }
    }
    Ok(if world.tap.has_seen(write) { Verdict::Passed } else { Verdict::NotReached })
}

async fn land(passage: Passage, fault: Fault, kill_now: &Notify) -> Reply {
    let reply = match fault {
        Fault::ServerError => return refusal(passage.party, 500, "InternalError"),
        Fault::TooManyRequests => return refusal(passage.party, 429, "TooManyRequests"),
        Fault::Conflict => return refusal(passage.party, 409, "Conflict"),
        Fault::KillBefore => Reply::none(),
        _ => passage.forward().await,
    };
    if fault.kills() {
        kill_now.notify_one();
    }
    match fault {
        Fault::LostReply => Reply::none(),
        Fault::BrokenReply => reply.truncated(),
        Fault::StalledReply => reply.stalled(),
        _ => pending().await,
    }
}

/// As the API server words it, or a gateway in front of a backend.
pub fn refusal(party: Party, code: u16, reason: &str) -> Reply {
    match party {
        Party::Kubernetes => Reply::new(code, status(code, reason).to_string()),
        Party::Backend => Reply::new(code, format!("<html><h1>{code} {reason}</h1></html>")),
    }
}

pub fn status(code: u16, reason: &str) -> serde_json::Value {
    let message = "refused by the fault proxy";
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
}
