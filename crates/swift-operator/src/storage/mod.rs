//! Reconciles a SwiftStorage: validate, find out what exists, apply the children, report on the pods.

mod children;
mod config;
mod devices;
mod disks;
mod inherited;
mod needs;
mod observe;
mod report;
mod resize;
mod rollout;
mod shape;
mod template;
mod validate;

use anyhow::Result;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

pub use self::disks::{Disk, RETIRED};
use self::observe::Observed;
pub use self::shape::is_claim_of;
use self::validate::Storage;
use crate::api::SwiftStorage;
use crate::reporter::Reporters;
use crate::settings::Images;
use crate::{kept, pod};

pub fn controller(images: Images, reporters: Reporters) -> Controller {
    Controller::new(Storages { images, reporters })
        .finalizer("openstack.org/swiftstorage")
        .former_finalizer("SwiftStorage")
        .mirror_ready("SwiftStorageReady")
        .condition_severity()
}

struct Storages {
    images: Images,
    reporters: Reporters,
}

#[async_trait]
impl Reconciler for Storages {
    type Object = SwiftStorage;

    async fn reconcile(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        let storage = Storage::check(pass.object())?.with_defaults(&self.images);
        let workload = observe::own_workload(pass, &storage.name).await?;
        // A missing input can end the pass, and the count must not go stale meanwhile.
        report::count_pods(pass, workload.as_ref());
        let mut seen = Observed::read(pass, &storage, workload).await?;
        needs::bind_hash_values(pass, &mut seen).await?;
        let surplus = resize::release_pods(pass, &storage, &mut seen, &self.reporters).await?;
        let unexpanded = resize::expand_claims(pass, &storage, &seen).await?;
        report::remarks(pass, &storage, &seen, unexpanded);

        // The list's name is fixed. A second newcomer stops here, but pods that exist are still looked after.
        let listed = match pass.apply(devices::list(&seen.shape, &seen.claims)).await {
            Err(error) if seen.workload.is_none() => return Err(error),
            listed => listed,
        };

        let keeps_pods = inherited::still_serves(&storage, &seen);
        let service = pass.apply(children::service(&seen.shape, keeps_pods)).await?;
        pass.apply(children::network_policy(&storage, &seen, keeps_pods)).await?;
        pass.apply(pod::disruption_budget(&storage.name, &seen.shape.selector)).await?;
        let (workload, held) = match &seen.workload {
            Some(live) if keeps_pods => (inherited::keep(pass, &storage, &seen, live).await?, None),
            // New pods could not start, so a mistyped reference must not replace working ones.
            Some(live) if seen.needs.would_stop(live) => (rollout::scale(pass, &seen, live).await?, None),
            _ => rollout::apply(pass, &storage, &seen, &service).await?,
        };
        report::count_pods(pass, Some(&workload));

        listed?;
        match held.or(surplus) {
            Some(outcome) => Ok(outcome),
            None => report::outcome(pass, &seen, &workload).await,
        }
    }

    /// The children go with their owner, and the claims stay.
    async fn cleanup(&self, pass: &mut Pass<SwiftStorage>) -> Result<Outcome> {
        let SwiftStorage { spec, status, .. } = pass.object().clone();
        kept::release_topologies(pass, [spec.topology_ref, status.and_then(|it| it.last_applied_topology)])
            .await?;
        Ok(Outcome::ready("Deleted", "The claims and their data are kept"))
    }
}
