//! Reconciles a SwiftRing: read the rings and the disks, plan the next rings, validate and publish them.
//!
//! The rings in the ConfigMap are the only record. Each change is one write of all three, guarded by the version that
//! the plan was made from.

mod members;
mod plan;
mod report;
mod stored;
mod zones;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use reconcile_core::{Controller, Outcome, Pass, Reconciler, async_trait};

use self::plan::Rules;
use self::stored::Stored;
use crate::api::{Swift, SwiftRing};
use crate::checks::Problems;
use crate::kept;
use crate::reporter::Reporters;

const FINALIZER: &str = "openstack.org/swiftring";
/// What held the rings until mid-2024.
const FORMER_FINALIZER_OF_RINGS: &str = "swift-ring/finalizer";

pub fn controller(reporters: Reporters) -> Controller {
    Controller::new(Rings { reporters })
        .finalizer(FINALIZER)
        .former_finalizer("SwiftRing")
        .mirror_ready("SwiftRingReady")
        .condition_severity()
}

struct Rings {
    reporters: Reporters,
}

#[async_trait]
impl Reconciler for Rings {
    type Object = SwiftRing;

    async fn reconcile(&self, pass: &mut Pass<SwiftRing>) -> Result<Outcome> {
        let rules = rules(pass.object())?;
        let mut stored = Stored::read(pass).await?;
        if !is_enabled(pass).await? {
            report::figures(pass, None, None);
            return Ok(Outcome::ready(SwiftRing::NOT_ENABLED, "No ring is written, since enabled is false"));
        }
        ensure_sole_writer(pass).await?;
        let old = match stored.rings(pass, rules.now).await? {
            Ok(old) => old,
            Err(left_alone) => {
                report::figures(pass, None, None);
                return Ok(left_alone);
            }
        };
        let members = members::read(pass, &stored, old.as_ref(), &self.reporters).await?;
        let is_first = old.is_none();
        let planning = tokio::task::spawn_blocking(move || {
            let plan = plan::next(old, &members, &rules);
            (plan, members)
        });
        let (plan, members) = planning.await?;
        let plan = plan?;

        if plan.is_new {
            stored.publish(pass, &plan).await?;
        }
        if !(is_first && pass.is_dry_run()) {
            members::stamp_claims(pass, &members, &plan.rings).await?;
        }
        Ok(report::conclude(pass, &plan, &members, &rules))
    }

    async fn cleanup(&self, pass: &mut Pass<SwiftRing>) -> Result<Outcome> {
        let (all, own) = (pass.list_all::<SwiftRing>().await?, pass.object().uid());
        for finalizer in [FINALIZER, FORMER_FINALIZER_OF_RINGS] {
            if all.iter().all(|other| other.uid() == own || other.metadata.deletion_timestamp.is_some()) {
                kept::release_all::<_, ConfigMap>(pass, finalizer).await?;
            } else if let Some(name) = pass.object().spec.ring_config_maps.first().cloned()
                && all.iter().all(|other| other.uid() == own || !other.writes_to(std::slice::from_ref(&name)))
                && let Some(map) = pass.get::<ConfigMap>(&name).await?
            {
                kept::release(pass, &map, finalizer).await?;
            }
        }
        Ok(Outcome::ready("Deleted", "The rings are kept"))
    }
}

fn rules(object: &SwiftRing) -> Result<Rules, Outcome> {
    let (spec, mut problems) = (&object.spec, Problems::default());
    problems.within("ringReplicas", spec.ring_replicas, 1..=16);
    problems.within("partPower", spec.part_power, 1..=swift_ring::MOST_POWER.into());
    problems.within("minPartHours", spec.min_part_hours, 0..=255);
    problems.ring_maps(&spec.ring_config_maps);
    problems.finish()?;
    Ok(Rules {
        part_power: spec.part_power as u8,
        replicas: spec.ring_replicas as usize,
        rest_seconds: spec.min_part_hours * 3600,
        now: Timestamp::now().as_second(),
    })
}

/// The Go operator wrote `enabled: false` into every SwiftRing that it made for a Swift, and then ignored it.
async fn is_enabled(pass: &mut Pass<SwiftRing>) -> Result<bool> {
    match pass.object().owner_references().iter().find(|owner| owner.kind == "Swift").cloned() {
        Some(owner) => Ok(pass.get::<Swift>(&owner.name).await?.is_some_and(|it| it.spec.swift_ring.enabled)),
        None => Ok(pass.object().spec.enabled),
    }
}

/// Two objects with different specs would move the data back and forth.
async fn ensure_sole_writer(pass: &mut Pass<SwiftRing>) -> Result<()> {
    let all = pass.list_all::<SwiftRing>().await?;
    let (own, map) = (pass.object(), &pass.object().spec.ring_config_maps[..1]);
    let Some(older) = all.iter().find(|it| it.writes_to(map) && it.seniority() < own.seniority()) else {
        return Ok(());
    };
    let message = format!(
        "SwiftRing {} writes to ConfigMap {}; delete one of the two, or change spec.ringConfigMaps",
        older.name_any(),
        map[0]
    );
    Err(Outcome::stalled("RingsTaken", message).into())
}
