//! Reads the rings and the disks.

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};
use swift_ring::{Device, FILES};

use super::disks::{Disks, Health, Member, OutsideDisk, Place, RingSet};
use super::plan::waiting_for_disks;
use super::rules::Rules;
use super::stored::Stored;
use super::zones;
use crate::api::{Swift, SwiftRing, SwiftStorage};
use crate::inputs::RingFiles;
use crate::reporter::{self, ASKED_AT_ONCE, Recon, Reporters};
use crate::storage::{self, Disk, DisksOf, RETIRED};
use crate::{kept, pod};

pub struct Observed {
    pub rings: Option<RingSet>,
    pub disks: Disks,
    pub rules: Rules,
}

pub async fn stored(pass: &mut Pass<SwiftRing>) -> Result<Stored> {
    let name = pass.object().spec.ring_config_maps[0].clone();
    let map = kept::get::<_, ConfigMap>(pass, &name).await?;
    Ok(Stored { name, files: RingFiles::of(map.clone()), map, barred: barred(pass).await? })
}

async fn barred(pass: &mut Pass<SwiftRing>) -> Result<Option<Outcome>> {
    if !is_enabled(pass).await? {
        return Ok(Some(Outcome::ready(
            SwiftRing::NOT_ENABLED,
            "No ring is written, since enabled is false",
        )));
    }
    // Two objects with different specs would move the data back and forth.
    let maps = pass.object().spec.ring_config_maps.clone();
    let all = pass.list_all::<SwiftRing>().await?;
    let is_older = |other: &&SwiftRing| other.seniority() < pass.object().seniority();
    if let Some(older) = all.iter().filter(is_older).find(|other| other.writes_to(&maps[..1])) {
        let message = format!(
            "SwiftRing {} writes to ConfigMap {}; delete one of the two, or change spec.ringConfigMaps",
            older.name_any(),
            maps[0]
        );
        return Ok(Some(Outcome::stalled("RingsTaken", message)));
    }
    // In the pods, the rings of a later ConfigMap would hide ours.
    for name in &maps[1..] {
        if RingFiles::of(pass.get::<ConfigMap>(name).await?).exist() {
            let message = format!(
                "ConfigMap {name} holds rings and is not the first in spec.ringConfigMaps, so the rings are left as \
                 they are"
            );
            return Ok(Some(Outcome::ready(SwiftRing::MANAGED_BY_HAND, message)));
        }
    }
    Ok(None)
}

/// The Go operator wrote `enabled: false` into every SwiftRing that it made for a Swift, and then ignored it.
async fn is_enabled(pass: &mut Pass<SwiftRing>) -> Result<bool> {
    match pass.object().owner_references().iter().find(|owner| owner.kind == "Swift").cloned() {
        Some(owner) => Ok(pass.get::<Swift>(&owner.name).await?.is_some_and(|it| it.spec.swift_ring.enabled)),
        None => Ok(pass.object().spec.enabled),
    }
}

pub async fn disks(
    pass: &mut Pass<SwiftRing>,
    stored: &Stored,
    rings: Option<&RingSet>,
    rules: &Rules,
    reporters: &Reporters,
    recon: &Recon,
) -> Result<Disks> {
    let known: Vec<_> = rings.into_iter().flatten().flat_map(|ring| ring.devices().cloned()).collect();
    let mut disks = match of_storages(pass, stored, &known).await? {
        DisksOf::Running(disks) => disks,
        DisksOf::Stopped => return Ok(Disks { are_stopped: true, ..Disks::default() }),
    };
    // Another policy's ring is not ours to change, so a disk that is in one cannot be drained.
    disks.iter_mut().for_each(|disk| disk.is_leaving &= stored.files.policy_with(&disk.host).is_none());

    let namespace = pass.object().namespace().unwrap_or_default();
    let places = zones::choose(pass, &disks, &known).await?;
    let questions: Vec<_> =
        disks.into_iter().zip(places).map(|(disk, place)| ask(disk, place, stored, reporters)).collect();
    let mut members: Vec<_> = stream::iter(questions).buffered(ASKED_AT_ONCE).collect().await;
    for disk in known.iter().filter_map(|device| Disk::named_by(device, &namespace)) {
        if !members.iter().any(|member| member.disk.host == disk.host) {
            members.push(absent(disk, rules));
        }
    }
    let outside = match rings {
        Some(rings) => ask_outside(rings, &members, stored, recon).await,
        None => Vec::new(),
    };
    Ok(Disks { members, outside, are_stopped: false, rings_version: stored.version()[..8].to_owned() })
}

/// The disks of every SwiftStorage that mounts the rings. The first rings wait until all of those are known.
async fn of_storages(pass: &mut Pass<SwiftRing>, stored: &Stored, known: &[Device]) -> Result<DisksOf> {
    let mut storages = pass.list_all::<SwiftStorage>().await?;
    storages.retain(|it| {
        it.metadata.deletion_timestamp.is_none() && it.spec.ring_config_maps.contains(&stored.name)
    });
    let is_first = !stored.files.exist();
    if is_first && storages.is_empty() {
        bail!(waiting_for_disks(&format!("no valid SwiftStorage has {} in its ringConfigMaps", stored.name)));
    }
    if is_first && let Some(unreadable) = pass.unreadable::<SwiftStorage>().pop() {
        let name = unreadable.metadata.name.unwrap_or_default();
        bail!(waiting_for_disks(&format!("SwiftStorage {name} is invalid; see its status")));
    }
    let mut disks = Vec::new();
    for object in &storages {
        match storage::disks_of(pass, object, known).await? {
            Some(DisksOf::Running(more)) => disks.extend(more),
            Some(DisksOf::Stopped) => return Ok(DisksOf::Stopped),
            None if is_first => bail!(waiting_for_disks(&format!(
                "SwiftStorage {} has no StatefulSet yet, or is invalid or not being reconciled; see its status",
                object.name_any()
            ))),
            None => {}
        }
    }
    Ok(DisksOf::Running(disks))
}

async fn ask(disk: Disk, place: Place, stored: &Stored, reporters: &Reporters) -> Member {
    let health = match &disk.pod {
        Some(pod) if pod::is_ready(pod) && !reporter::runs_in(pod) => Health::Running,
        pod => match reporters.ask(pod.as_ref()).await {
            Ok(report) if report.rings == stored.digests() => Health::Reported(report),
            Ok(report) => Health::Behind(report),
            Err(trouble) => Health::Silent(trouble),
        },
    };
    Member { disk, place, health }
}

/// A pod that the rings name and no SwiftStorage accounts for. Nothing is known of its data, so nothing moves.
fn absent(mut disk: Disk, rules: &Rules) -> Member {
    disk.is_retired = rules.retired.contains(&disk.host);
    let trouble = format!(
        "belongs to no SwiftStorage that is valid and being reconciled; bring it back or, to give its data up, \
         annotate the SwiftRing with {RETIRED}={}",
        disk.host
    );
    Member { disk, place: Place::DEFAULT, health: Health::Absent(trouble) }
}

/// Ends at the first server that gives no word, since one is enough to wait for and each may take seconds.
async fn ask_outside(
    rings: &RingSet,
    members: &[Member],
    stored: &Stored,
    recon: &Recon,
) -> Vec<OutsideDisk> {
    let mut questions = Vec::new();
    for (ring, (file, _)) in rings.iter().zip(FILES) {
        let mut servers: Vec<_> =
            ring.devices().filter(|device| !members.iter().any(|it| it.disk.host == device.host)).collect();
        servers.sort_by_key(|device| &device.host);
        servers.dedup_by_key(|device| &device.host);
        let bytes = stored.files.get(file).unwrap_or_default();
        for device in servers {
            questions.push(async move {
                OutsideDisk { host: device.host.clone(), clean_pass: recon.ask(device, file, bytes).await }
            });
        }
    }
    let mut answers = stream::iter(questions).buffered(ASKED_AT_ONCE);
    let mut outside = Vec::<OutsideDisk>::new();
    while outside.last().is_none_or(|last| last.clean_pass.is_ok())
        && let Some(answer) = answers.next().await
    {
        outside.push(answer);
    }
    outside
}
