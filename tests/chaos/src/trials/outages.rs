//! A server that is gone, or talks nonsense, for a while.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fault_proxy::Reply;

use crate::lifecycle::Recording;
use crate::tap::{Party, lock};
use crate::world::World;

const OUTAGE: Duration = Duration::from_secs(60);
/// So few requests in half of an outage are slow whatever came before. Periodic polls alone can make them.
const FEW_REQUESTS: usize = 15;
/// Well under a request's deadline, so that the error cannot have come from that.
const QUICK: Duration = Duration::from_secs(25);

/// The server goes away at the first write that it gets, and drops every connection for a minute.
pub async fn outage(world: &World, clean: &Recording, party: Party) -> Result<()> {
    let refused = Arc::new(Mutex::new(Vec::<Instant>::new()));
    let (shared, tap) = (refused.clone(), Arc::downgrade(&world.tap));
    let has_writes = clean.writes.iter().any(|write| write.party == party);
    world.tap.interfere(move |passage| {
        let mut refused = lock(&shared);
        let begins = passage.write.is_some() || !has_writes;
        let is_down =
            passage.party == party && refused.first().map_or(begins, |first| first.elapsed() < OUTAGE);
        if is_down {
            refused.push(Instant::now());
        }
        if let Some(tap) = tap.upgrade().filter(|_| is_down && party == Party::Kubernetes) {
            tap.cut_watches();
        }
        async move { if is_down { Reply::none() } else { passage.forward().await } }
    });
    world.replay(clean).await?;

    let refused = lock(&refused);
    let first = refused.first().context("the outage never began")?;
    let early = refused.iter().filter(|time| **time < *first + OUTAGE / 2).count();
    let late = refused.len() - early;
    ensure!(
        late <= FEW_REQUESTS.max(early * 2 / 3),
        "retries did not slow down: {early} requests in the first half of the outage, {late} in the second"
    );
    Ok(())
}

#[derive(Clone, Copy)]
pub enum Garbage {
    Huge,
    Endless,
    Truncated,
    NotJson,
}

impl Garbage {
    pub const ALL: [Self; 4] = [Self::Huge, Self::Endless, Self::Truncated, Self::NotJson];

    pub fn name(self) -> &'static str {
        match self {
            Self::Huge => "huge-replies",
            Self::Endless => "endless-replies",
            Self::Truncated => "truncated-replies",
            Self::NotJson => "html-replies",
        }
    }

    fn spoil(self, reply: Reply) -> Reply {
        match self {
            Self::Huge => reply.padded(17),
            Self::Endless => reply.endless(),
            Self::Truncated => reply.truncated(),
            Self::NotJson => Reply::new(200, "<html><h1>Please sign in</h1></html>"),
        }
    }

    /// What a clear error says.
    fn words(self, world: &World) -> Result<&'static str> {
        Ok(match self {
            Self::Huge | Self::Endless => world.any_backend()?.size_complaint(),
            Self::Truncated | Self::NotJson => world.any_backend()?.complaint(),
        })
    }
}

/// Every reply of the backend is garbage until the operator has said so.
pub async fn garbage(world: &World, clean: &Recording, garbage: Garbage) -> Result<()> {
    let words = garbage.words(world)?;
    let (started, before) = (Instant::now(), world.tap.write_count());
    world.tap.interfere(move |passage| async move {
        let reply = passage.forward().await;
        if passage.party == Party::Backend { garbage.spoil(reply) } else { reply }
    });
    let complain = async {
        let says = |event: &serde_json::Value| {
            event["type"] == "Warning" && event["message"].to_string().contains(words)
        };
        let complaint = async || {
            let events = world.tap.events_after(before);
            ensure!(
                events.iter().any(says),
                "the last event says {}",
                events.last().unwrap_or_default()["message"]
            );
            Ok(())
        };
        world.wait(&format!("a warning with {words:?}"), complaint).await?;
        ensure!(started.elapsed() < QUICK, "the warning took {:?}", started.elapsed());
        world.tap.stop_interfering();
        Ok(())
    };
    tokio::try_join!(complain, world.replay(clean)).map(drop)
}
