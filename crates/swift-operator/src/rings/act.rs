//! Writes the rings, and the marks that go with them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use reconcile_core::Pass;
use serde_json::json;

use super::disks::{Disks, PART_POWER};
use super::plan::Plan;
use super::rules::REDUCE_TO;
use super::stored::Stored;
use super::takeover::History;
use crate::api::SwiftRing;
use crate::{kept, pod};

pub const FINALIZER: &str = "openstack.org/swiftring";
/// What held the rings until mid-2024.
const FORMER_FINALIZER_OF_RINGS: &str = "swift-ring/finalizer";

/// Keeps the garbage collector and a mistaken deletion from the ConfigMap, whoever writes its rings.
pub async fn protect(pass: &mut Pass<SwiftRing>, stored: &mut Stored) -> Result<()> {
    if let Some(live) = &stored.map {
        stored.map = Some(kept::protect(pass, live, FINALIZER).await?);
    }
    Ok(())
}

/// Returns whether new rings were published.
pub async fn carry_out(
    pass: &mut Pass<SwiftRing>,
    stored: &Stored,
    plan: &Plan,
    disks: &Disks,
) -> Result<bool> {
    let is_published = if plan.is_new {
        publish(pass, stored, plan).await?
    } else {
        note_history(pass, stored, &plan.history).await?;
        end_consent(pass, plan);
        false
    };
    note_part_power(pass, plan, disks).await?;
    Ok(is_published)
}

/// Lets go of the ConfigMaps that no other SwiftRing needs.
pub async fn release(pass: &mut Pass<SwiftRing>) -> Result<()> {
    let mut others = pass.list_all::<SwiftRing>().await?;
    others.retain(|it| it.uid() != pass.object().uid() && it.metadata.deletion_timestamp.is_none());
    // Nobody can tell which ConfigMap an unreadable one names. Its own clean-up releases them all.
    let mut unreadable = pass.unreadable::<SwiftRing>().into_iter().map(|it| it.metadata);
    if unreadable.any(|it| it.deletion_timestamp.is_none()) {
        return Ok(());
    }
    let own = pass.object().spec.ring_config_maps.first().cloned();
    let unshared = own.filter(|name| !others.iter().any(|it| it.writes_to(std::slice::from_ref(name))));
    for finalizer in [FINALIZER, FORMER_FINALIZER_OF_RINGS] {
        if others.is_empty() {
            kept::release_all::<_, ConfigMap>(pass, finalizer).await?;
        } else if let Some(name) = &unshared
            && let Some(map) = kept::get::<_, ConfigMap>(pass, name).await?
        {
            kept::release(pass, &map, finalizer).await?;
        }
    }
    Ok(())
}

/// Writes the three rings, and keeps every other key.
async fn publish(pass: &mut Pass<SwiftRing>, stored: &Stored, plan: &Plan) -> Result<bool> {
    let files = stored.files_for(&plan.rings)?;
    let files: BTreeMap<_, _> = files.into_iter().map(|(name, bytes)| (name, ByteString(bytes))).collect();
    // The new rings carry their own move history.
    let annotations = stored.annotation_changes(&History { first_seen: None, ..plan.history.clone() });
    let api = kept::api::<_, ConfigMap>(pass);
    let write = async {
        let written = if let Some(live) = &stored.map {
            let metadata = json!({"resourceVersion": live.resource_version(), "annotations": annotations});
            let patch = Patch::Merge(json!({"metadata": metadata, "binaryData": files}));
            api.patch(&stored.name, &PatchParams::default(), &patch).await
        } else {
            let metadata = kept::metadata(&stored.name, Some(FINALIZER));
            let mut map = ConfigMap { metadata, binary_data: Some(files), ..Default::default() };
            map.annotations_mut()
                .extend(annotations.into_iter().filter_map(|(key, it)| Some((key.to_owned(), it?))));
            api.create(&PostParams::default(), &map).await
        };
        written.with_context(|| format!("Writing ConfigMap {}", stored.name))
    };

    let summary = format!("{} devices and {} moved replicas", plan.rings[0].devices().count(), plan.moved);
    let action = match stored.map {
        Some(_) => format!("update ConfigMap {} to {summary}", stored.name),
        None => format!("create ConfigMap {}", stored.name),
    };
    pass.confirm().await?;
    let is_published = pass.act(action, write).await?.is_some();
    pass.event("RingsPublished", format!("Published rings with {summary}"));
    Ok(is_published)
}

async fn note_history(pass: &mut Pass<SwiftRing>, stored: &Stored, history: &History) -> Result<()> {
    let annotations = stored.annotation_changes(history);
    if let Some(live) = stored.map.as_ref().filter(|_| !annotations.is_empty()) {
        let action = format!("note on ConfigMap {} how its rings were found", stored.name);
        kept::patch(pass, live, action, json!({"metadata": {"annotations": annotations}})).await?;
    }
    Ok(())
}

/// Consent to fewer replicas counts once, so that it cannot cover a later mistake.
fn end_consent(pass: &mut Pass<SwiftRing>, plan: &Plan) {
    let allowed = pass.object().annotations().get(REDUCE_TO).and_then(|count| count.trim().parse().ok());
    if allowed.is_some_and(|count| plan.rings.iter().all(|ring| ring.replicas() <= count)) {
        pass.object_mut().annotations_mut().remove(REDUCE_TO);
    }
}

/// A pod does not become ready on data of another part power.
async fn note_part_power(pass: &mut Pass<SwiftRing>, plan: &Plan, disks: &Disks) -> Result<()> {
    let [.., objects] = &plan.rings;
    let power = objects.part_power().to_string();
    let used = disks.members.iter().filter(|member| member.device_in(objects).is_some());
    let running = used.filter(|member| member.disk.pod.as_ref().is_some_and(pod::is_ready));
    for claim in running.filter_map(|member| member.disk.claim.as_ref()) {
        if claim.annotations().get(PART_POWER) != Some(&power) {
            let action = format!("note the part power on claim {}", claim.name_any());
            pass.amend(claim, action, json!({"metadata": {"annotations": {PART_POWER: power}}})).await?;
        }
    }
    Ok(())
}
