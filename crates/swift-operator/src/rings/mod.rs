//! Reconciles a SwiftRing: read the rings and the disks, plan the next rings, publish them and report.
//!
//! The ConfigMap of the rings is the only record. Each change is one write of all three, guarded by the version that
//! the plan was made from.

mod act;
mod devices;
mod disks;
mod observe;
mod plan;
mod redundancy;
mod replication;
mod report;
mod rules;
mod shrink;
mod stored;
mod takeover;
#[cfg(test)]
mod tests;
mod zones;

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::observe::Observed;
use self::rules::Rules;
use self::stored::Contents;
use crate::api::SwiftRing;
use crate::reporter::{Recon, Reporters};

pub fn controller(reporters: Reporters, recon: Recon) -> Controller {
    Controller::new(Rings { reporters, recon })
        .finalizer(act::FINALIZER)
        .former_finalizer("SwiftRing")
        .mirror_ready("SwiftRingReady")
        .conditions(&["Balanced", "Redundant"])
        .transient_conditions(&["DisksRetired", "FieldsIgnored", "WeightsKept"])
        .condition_severity()
}

struct Rings {
    reporters: Reporters,
    recon: Recon,
}

#[async_trait]
impl Reconciler for Rings {
    type Object = SwiftRing;

    async fn reconcile(&self, pass: &mut Pass<SwiftRing>) -> Result<Outcome> {
        let rules = Rules::new(pass.object(), Timestamp::now().as_second())?;
        let mut stored = observe::stored(pass).await?;
        act::protect(pass, &mut stored).await?;
        let rings = match stored.contents(&rules) {
            Contents::Rings(rings) => Some(*rings),
            Contents::Nothing => None,
            Contents::LeftAlone(why) => return Ok(report::left_alone(pass, why)),
        };
        let disks =
            observe::disks(pass, &stored, rings.as_ref(), &rules, &self.reporters, &self.recon).await?;
        let history = stored.history(rings.as_ref(), &disks, &rules);
        let seen = Arc::new(Observed { rings, disks, rules });

        // A large ring takes seconds to rebalance.
        let input = seen.clone();
        let planning = move || plan::next(input.rings.as_ref(), &input.disks, &input.rules, history);
        let plan = tokio::task::spawn_blocking(planning).await??;

        let is_published = act::carry_out(pass, &stored, &plan, &seen.disks).await?;
        let in_place = if is_published { Some(&plan.rings) } else { seen.rings.as_ref() };
        Ok(report::conclude(pass, in_place, &plan, &seen.disks, &seen.rules))
    }

    async fn cleanup(&self, pass: &mut Pass<SwiftRing>) -> Result<Outcome> {
        act::release(pass).await?;
        Ok(Outcome::ready("Deleted", "The rings are kept"))
    }

    async fn abandon(&self, pass: &mut Pass<SwiftRing>) -> Result<Outcome> {
        self.cleanup(pass).await
    }
}
