//! Larger claims, and fewer pods.

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use reconcile_core::{Outcome, Pass};
use serde_json::json;

use super::devices;
use super::disks::{RETIRED, is_bound, is_retired};
use super::observe::Observed;
use super::validate::Storage;
use crate::api::{SwiftRing, SwiftStorage};
use crate::quantity;
use crate::reporter::{POLL, Reporters};

/// Asks for larger volumes, and returns what keeps `spec.storageRequest` from having its effect.
///
/// A StatefulSet's claim template cannot change, so a later pod's claim is also made small and then expanded.
pub async fn expand_claims(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
) -> Result<Option<String>> {
    let asked = quantity::parse(&storage.spec.storage_request);
    let request = |claim: &PersistentVolumeClaim| devices::requested_bytes(claim.spec.as_ref()?);
    let claims = || seen.claims.iter().flatten();
    for claim in claims().filter(|claim| is_bound(claim) && !is_retired(claim) && request(claim) < asked) {
        let (name, size) = (claim.name_any(), &storage.spec.storage_request);
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        if let Err(error) = pass.amend(claim, format!("expand claim {name} to {size}"), patch).await {
            return match error.downcast_ref() {
                Some(kube::Error::Api(status)) if [403, 422].contains(&status.code) => Ok(Some(format!(
                    "spec.storageRequest cannot be applied ({}); set allowVolumeExpansion on the StorageClass, or \
                     set the size back",
                    status.message
                ))),
                _ => Err(error),
            };
        }
    }
    let is_lower = seen.shape.claim_spec().and_then(devices::requested_bytes) > asked
        || claims().any(|claim| request(claim) > asked);
    Ok(is_lower
        .then(|| "spec.storageRequest is below the claims' size, and volumes cannot shrink; raise it".into()))
}

/// Lowers the shape's count past each last pod that holds nothing, and says why the next one has to stay.
pub async fn release_pods(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &mut Observed,
    reporters: &Reporters,
) -> Result<Option<Outcome>> {
    while seen.shape.replicas > storage.spec.replicas {
        if let Some(hold) = hold(pass, storage, seen, reporters).await? {
            let (held, asked) = (seen.shape.replicas, storage.spec.replicas);
            let lead = format!("Keeping {held} pods although spec.replicas is {asked}");
            return Ok(Some(match hold {
                Hold::Refused(why) => Outcome::stalled("ScaleInRefused", format!("{lead}: {why}")),
                Hold::Draining(why) => {
                    Outcome::waiting("Draining", format!("{lead}: {why}")).recheck_after(POLL)
                }
            }));
        }
        // A count that has been raised again meanwhile must not cost a pod.
        pass.confirm().await?;
        seen.shape.replicas -= 1;
        seen.claims.pop();
    }
    Ok(None)
}

enum Hold {
    Draining(String),
    Refused(String),
}

async fn hold(
    pass: &mut Pass<SwiftStorage>,
    storage: &Storage,
    seen: &Observed,
    reporters: &Reporters,
) -> Result<Option<Hold>> {
    let last = seen.shape.replicas - 1;
    let (pod, devices) = (seen.shape.pod_name(last), seen.needs.rings.devices.as_ref());
    if let Some(ring) = seen.needs.rings.files.policy_with(&seen.shape.host(last)) {
        let why =
            format!("pod {pod} is in {ring}, which the operator does not write; drain it from that first");
        return Ok(Some(Hold::Refused(why)));
    }
    if devices.is_some_and(|devices| devices.iter().any(|it| it.host == seen.shape.host(last))) {
        let all = pass.list_all::<SwiftRing>().await?;
        return Ok(Some(drain_by_rings(&all, &storage.spec.ring_config_maps, &pod)));
    }
    let claim = seen.claims.last().and_then(Option::as_ref);
    if claim.is_none_or(|claim| is_retired(claim) || !has_volume(claim)) {
        return Ok(None);
    }
    let cure =
        format!("to give its data up, annotate claim {} with {RETIRED}=true", seen.shape.claim_name(last));
    if devices.is_none() {
        return Ok(Some(Hold::Refused(format!("no readable rings show that pod {pod} is unused; {cure}"))));
    }
    Ok(match reporters.ask(pass.get::<Pod>(&pod).await?.as_ref()).await {
        Ok(report) if report.empty => None,
        Ok(_) => Some(Hold::Refused(format!(
            "pod {pod} is in no ring but holds data; put it back into the rings to drain it or, {cure}"
        ))),
        Err(trouble) => Some(Hold::Draining(format!("pod {pod} {trouble}, so it may hold data; {cure}"))),
    })
}

/// What the SwiftRing that writes to one of `maps` does about a pod that is to go.
fn drain_by_rings(all: &[SwiftRing], maps: &[String], pod: &str) -> Hold {
    let by_hand =
        format!("pod {pod} is in rings that the operator does not write; drain it and remove it from them");
    let Some(ring) = all.iter().filter(|ring| ring.writes_to(maps)).min_by_key(|ring| ring.seniority())
    else {
        return Hold::Refused(by_hand);
    };
    let ready = ring.status.as_ref().and_then(|status| status.reported.condition("Ready"));
    let ready = ready.cloned().unwrap_or_default();
    match ready.reason.as_str() {
        SwiftRing::SHRINK_REFUSED => Hold::Refused(ready.message),
        SwiftRing::NOT_ENABLED | SwiftRing::MANAGED_BY_HAND | SwiftRing::NOT_UNDERSTOOD => {
            Hold::Refused(by_hand)
        }
        _ => Hold::Draining(format!("SwiftRing {} has yet to drain pod {pod}", ring.name_any())),
    }
}

/// A claim from a backup names its volume before it is bound.
fn has_volume(claim: &PersistentVolumeClaim) -> bool {
    is_bound(claim) || claim.spec.as_ref().is_some_and(|spec| spec.volume_name.is_some())
}
