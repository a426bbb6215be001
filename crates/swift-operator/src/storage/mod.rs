//! Reconciles a SwiftStorage: validate, read what exists and what the disks say, plan, write, report.

mod act;
mod children;
mod claims;
mod config;
mod devices;
mod disks;
mod health;
mod inherited;
mod inputs;
mod metrics;
mod observe;
mod peers;
mod plan;
mod refusal;
mod report;
mod resize;
mod rollout;
mod shape;
mod template;
#[cfg(test)]
mod tests;
mod validate;

use std::time::Duration;

use anyhow::Result;
use reconcile_core::{Controller, Gauges, Outcome, Pass, Reconciler, async_trait};

pub use self::disks::{Disk, DisksOf, RETIRED, disks_of, last_return};
use self::metrics::Metrics;
use self::observe::Observed;
use self::plan::Plan;
use self::rollout::Rollout;
pub use self::shape::is_claim_of;
use self::validate::Storage;
use crate::api::SwiftStorage;
use crate::kept;
use crate::reporter::{PolicyProbe, Reporters};
use crate::settings::Images;

/// Nothing in the cluster changes when a disk fills up or fails.
const LOOK_AT_DISKS_EVERY: Duration = Duration::from_secs(60);

pub fn controller(images: Images, reporters: Reporters) -> Controller {
    let storages = Storages { images, reporters, probe: PolicyProbe::default(), metrics: Metrics::default() };
    Controller::new(storages)
        .finalizer("openstack.org/swiftstorage")
        .former_finalizer("SwiftStorage")
        .mirror_ready("SwiftStorageReady")
        .conditions(&["InputReady", "NetworkPolicyEnforced", "RsyncProtected"])
        .transient_conditions(&[
            "FieldsIgnored",
            "MemcachedReady",
            "NetworkAttachmentsReady",
            "TLSInputReady",
            "TopologyReady",
        ])
        .condition_severity()
        .resync_every(LOOK_AT_DISKS_EVERY)
}

struct Storages {
    images: Images,
    reporters: Reporters,
    probe: PolicyProbe,
    metrics: Metrics,
}

#[async_trait]
impl Reconciler for Storages {
    type Object = SwiftStorage;

    async fn reconcile(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        let storage = Storage::check(pass.object())?.with_defaults(&self.images);
        let workload = observe::own_workload(pass, &storage.name).await?;
        // A missing input can end the pass, and the count must not go stale meanwhile.
        report::count_pods(pass, workload.as_ref());
        let seen = Observed::read(pass, &storage, workload, &self.reporters, &self.probe).await?;
        self.metrics.record(pass.object(), &seen);

        let plan = Plan::new(&storage, &seen)?;
        let prepared = act::prepare(pass, &storage, &seen, &plan).await?;
        // The pods' config depends on the address families that the server has given the Service.
        let rollout = Rollout::new(&storage, &seen, &plan, &prepared.service);
        let workload = act::roll_out(pass, &seen, &plan, &rollout).await?;

        report::count_pods(pass, Some(&workload));
        report::remarks(pass, &storage, &seen, prepared.unexpanded);
        prepared.listed?;
        Ok(report::outcome(&seen, &plan, &rollout, &workload))
    }

    /// The children go with their owner, and the claims stay.
    async fn cleanup(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        let SwiftStorage { spec, status, .. } = pass.object().clone();
        kept::release_topologies(pass, [spec.topology_ref, status.and_then(|it| it.last_applied_topology)])
            .await?;
        self.metrics.forget(pass.object());
        Ok(Outcome::ready("Deleted", "The claims and their data are kept"))
    }

    async fn abandon(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        self.cleanup(pass).await
    }

    fn measure(&self, objects: impl Iterator<Item = SwiftStorage>, gauges: &mut Gauges) {
        self.metrics.add_to(gauges, objects);
    }
}
