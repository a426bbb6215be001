//! The disks that belong in the rings, and what their pods say.

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};
use serde_json::json;
use swift_ring::Device;

use super::plan::RingSet;
use super::stored::Stored;
use super::zones::{self, Zone};
use crate::api::{SwiftRing, SwiftStorage};
use crate::reporter::{self, Report, Reporters};
use crate::storage::{Disk, RETIRED};
use crate::{checks, pod};

/// On a claim that has been in rings. It outlives them, and so shows when they have been lost.
const PART_POWER: &str = "swift.openstack.org/part-power";
/// On the SwiftRing, from a user.
const BUILD_ANEW: &str = "swift.openstack.org/build-anew";
const ASKED_AT_ONCE: usize = 16;

pub struct Member {
    pub disk: Disk,
    /// Where it would go if it is not in the rings yet.
    pub zone: Zone,
    pub health: Health,
}

pub enum Health {
    /// With whether the pod has the published rings.
    Reported(Report, bool),
    /// A ready pod of the Go operator's, of which only the clock can tell that it has replicated.
    Running,
    /// Here and below, the text completes "Pod x ...".
    Silent(String),
    Absent(String),
}

pub async fn read(
    pass: &mut Pass<SwiftRing>,
    stored: &Stored,
    rings: Option<&RingSet>,
    reporters: &Reporters,
) -> Result<Vec<Member>> {
    let known: Vec<_> = rings.into_iter().flatten().flat_map(|ring| ring.devices().cloned()).collect();
    let mut disks = Vec::new();
    let mut storages = pass.list_all::<SwiftStorage>().await?;
    storages.retain(|it| {
        it.metadata.deletion_timestamp.is_none()
            && it.spec.ring_config_maps.iter().any(|map| map == stored.name())
    });
    for storage in &storages {
        match Disk::all_of(pass, storage, &known).await? {
            Some(more) => disks.extend(more),
            None if rings.is_some() => {}
            None => bail!(waiting(format!(
                "SwiftStorage {} has no StatefulSet yet, or is invalid or not being reconciled; see its status",
                storage.name_any()
            ))),
        }
    }
    if rings.is_none() {
        if storages.is_empty() {
            bail!(waiting(format!("no SwiftStorage has {} in its ringConfigMaps", stored.name())));
        }
        ensure_never_built(pass.object(), &disks, stored)?;
    }
    // Another policy's ring is not ours to change, so a disk that is in one cannot be drained.
    disks.iter_mut().for_each(|disk| disk.is_leaving &= stored.files.policy_with(&disk.host).is_none());
    let absent = absent(pass.object(), &disks, &known);

    let (zones, digests) = (zones::choose(pass, &disks, &known).await?, stored.digests());
    let digests = &digests;
    let ask = |(disk, zone): (Disk, Zone)| async move {
        let health = match &disk.pod {
            Some(pod) if pod::is_ready(pod) && !reporter::runs_in(pod) => Health::Running,
            pod => reporters.ask(pod.as_ref()).await.map_or_else(Health::Silent, |report| {
                let is_current = report.rings == *digests;
                Health::Reported(report, is_current)
            }),
        };
        Member { disk, zone, health }
    };
    let questions: Vec<_> = disks.into_iter().zip(zones).map(ask).collect();
    Ok(stream::iter(questions).buffered(ASKED_AT_ONCE).chain(stream::iter(absent)).collect().await)
}

/// Pods that the rings name and no SwiftStorage accounts for. Nothing is known of their data, so nothing moves.
fn absent(object: &SwiftRing, disks: &[Disk], known: &[Device]) -> Vec<Member> {
    let retired = object.annotations().get(RETIRED).map_or("", String::as_str);
    let mut absent = Vec::<Member>::new();
    for mut disk in known.iter().filter_map(|it| Disk::named_by(it, &object.namespace().unwrap_or_default()))
    {
        if !disks.iter().chain(absent.iter().map(|it| &it.disk)).any(|other| other.host == disk.host) {
            disk.is_retired = retired.split(',').any(|host| host.trim() == disk.host);
            let trouble = format!(
                "belongs to no SwiftStorage that is valid and being reconciled; bring it back or, to give its data \
                 up, annotate the SwiftRing with {RETIRED}={}",
                disk.host
            );
            absent.push(Member { disk, zone: (1, 1), health: Health::Absent(trouble) });
        }
    }
    absent
}

pub async fn stamp_claims(pass: &mut Pass<SwiftRing>, members: &[Member], rings: &RingSet) -> Result<()> {
    let [.., objects] = rings;
    let power = objects.part_power().to_string();
    let used =
        members.iter().filter(|member| objects.devices().any(|device| device.host == member.disk.host));
    for claim in used.filter_map(|member| member.disk.claim.as_ref()) {
        if claim.annotations().get(PART_POWER) != Some(&power) {
            let action = format!("note the part power on claim {}", claim.name_any());
            pass.amend(claim, action, json!({"metadata": {"annotations": {PART_POWER: power}}})).await?;
        }
    }
    Ok(())
}

pub fn waiting(why: String) -> Outcome {
    Outcome::waiting("WaitingForDisks", format!("The rings cannot be built yet: {why}"))
}

/// New rings would place every object anew, and under another part power none would ever be found.
fn ensure_never_built(object: &SwiftRing, disks: &[Disk], stored: &Stored) -> Result<(), Outcome> {
    let power = disks.iter().find_map(|disk| disk.claim.as_ref()?.annotations().get(PART_POWER));
    let is_allowed = checks::is_set(object, BUILD_ANEW)
        && power.is_none_or(|it| *it == object.spec.part_power.to_string());
    if is_allowed || (power.is_none() && !disks.iter().any(|disk| disk.may_hold_data)) {
        return Ok(());
    }
    let message = format!(
        "ConfigMap {} has no rings, but the claims may hold data that was placed by some; restore them or correct \
         spec.ringConfigMaps. Failing that, set spec.partPower to {} and annotate this object with {BUILD_ANEW}=true",
        stored.name(),
        power.map_or("what it was", String::as_str)
    );
    Err(Outcome::stalled("RingsLost", message))
}
