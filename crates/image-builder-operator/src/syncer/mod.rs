//! Reconciles a MachineImageSyncer: find the highest version, make its image, and delete old ones.

mod act;
mod decide;
mod history;
mod image;
mod observe;
mod offer;

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use crate::api::MachineImageSyncer;
use crate::schedule::Schedule;
use crate::takeover;
use crate::version::Range;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(60);

pub fn controller() -> Controller {
    Controller::new(Syncers)
}

struct Syncers;

#[async_trait]
impl Reconciler for Syncers {
    type Object = MachineImageSyncer;

    async fn reconcile(&self, pass: &mut Pass<MachineImageSyncer>) -> Result<Outcome> {
        let spec = pass.object().spec.clone();
        let stored = pass.object_mut().status_mut().clone();
        let is_held = takeover::is_held(pass, stored.held_since_takeover, &stored.reported);
        pass.object_mut().status_mut().held_since_takeover = Some(is_held);
        if spec.paused == Some(true) {
            return Ok(Outcome::waiting(
                "Paused",
                "No image is created or deleted while spec.paused is true",
            ));
        }
        let range = Range::parse(&spec.version_range)?;
        let limit = history::limit(spec.history_limit)?;
        Schedule::parse(&spec.rebuild_schedule)?;

        let source = observe::source(pass).await?;
        let release = match decide::choose_release(pass.object_mut(), &source, &range) {
            Ok(release) => release,
            Err(nothing_in_range) => return Ok(nothing_in_range),
        };
        let seen = observe::images(pass, &release, limit).await?;

        let changes = decide::plan(pass.object(), &release, &seen, limit);
        if let Some(creation) = decide::held_creation(pass.object_mut(), &source, &changes) {
            let held = takeover::held(pass.object(), creation);
            pass.note(held.to_string());
            return Ok(held);
        }
        act::take(pass, changes.actions, changes.image_spec_digest).await?;
        Ok(changes.outcome.recheck_after(interval(spec.interval)))
    }
}

fn interval(nanoseconds: i64) -> Duration {
    Duration::from_nanos(nanoseconds.try_into().unwrap_or_default()).max(SHORTEST_INTERVAL)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_interval_has_a_floor() {
        for (nanoseconds, seconds) in [(-1, 60), (0, 60), (60, 60), (120_000_000_000, 120)] {
            assert_eq!(super::interval(nanoseconds).as_secs(), seconds);
        }
    }
}
