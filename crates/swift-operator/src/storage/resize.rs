//! Which pods may go when `spec.replicas` is lowered.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::disks::{RETIRED, is_bound};
use super::observe::{Instance, Observed};
use super::validate::Storage;
use crate::api::SwiftRing;
use crate::reporter::POLL;

pub struct Size {
    /// The disks that stay in use. Each has a pod, unless the store is stopped.
    pub disks: i32,
    /// Why they are more than the spec asks for.
    pub surplus: Option<Outcome>,
}

enum Hold {
    Draining(String),
    Refused(String),
}

/// Lets go of each last pod that holds nothing, and says why the next one has to stay.
pub fn size(storage: &Storage, seen: &Observed) -> Size {
    if seen.shape.is_stopped {
        return Size { disks: seen.shape.replicas, surplus: None };
    }
    let asked = storage.spec.replicas;
    let mut beyond = seen.instances.iter().rev().take_while(|instance| instance.ordinal >= asked);
    let Some((last, hold)) = beyond.find_map(|it| Some((it, hold(storage, seen, it)?))) else {
        return Size { disks: asked, surplus: None };
    };
    let disks = last.ordinal + 1;
    let lead = format!("Keeping {disks} pods although spec.replicas is {asked}");
    let surplus = match hold {
        Hold::Refused(why) => Outcome::stalled("ScaleInRefused", format!("{lead}: {why}")),
        Hold::Draining(why) => Outcome::waiting("Draining", format!("{lead}: {why}")).recheck_after(POLL),
    };
    Size { disks, surplus: Some(surplus) }
}

fn hold(storage: &Storage, seen: &Observed, instance: &Instance) -> Option<Hold> {
    let pod = seen.pod_name(instance);
    if let Some(ring) = seen.inputs.rings.files.policy_with(&seen.shape.host(instance.ordinal)) {
        let why =
            format!("pod {pod} is in {ring}, which the operator does not write; drain it from that first");
        return Some(Hold::Refused(why));
    }
    if seen.is_in_rings(instance) {
        return Some(drain_by_rings(&seen.swift_rings, &storage.spec.ring_config_maps, &pod));
    }
    let claim = instance.claim.as_ref().filter(|claim| has_volume(claim) && !instance.is_retired())?;
    let cure = format!("to give its data up, annotate claim {} with {RETIRED}=true", claim.name_any());
    if seen.inputs.rings.devices.is_none() {
        return Some(Hold::Refused(format!("no readable rings show that pod {pod} is unused; {cure}")));
    }
    match &instance.report {
        Ok(report) if report.empty => None,
        Ok(_) => Some(Hold::Refused(format!(
            "pod {pod} is in no ring but holds data; put it back into the rings to drain it or, {cure}"
        ))),
        Err(trouble) => Some(Hold::Draining(format!("pod {pod} {trouble}, so it may hold data; {cure}"))),
    }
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
