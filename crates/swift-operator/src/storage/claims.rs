//! The edits that the claims need: larger sizes, and marks that outlive every other object.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;
use reconcile_core::Outcome;

use super::disks::is_bound;
use super::observe::{Instance, Observed};
use super::refusal::{self, REJOIN};
use super::validate::Storage;
use super::{devices, inherited};
use crate::inputs::SwiftConf;
use crate::quantity;

/// A digest of the hash values that the claim's data is stored under.
pub const HASH_VALUES: &str = "swift.openstack.org/hash-values";
/// The `storageRequest` that the Go operator had ignored when the claim was taken over.
pub const IGNORED_REQUEST: &str = "swift.openstack.org/ignored-request";

#[derive(Debug, PartialEq)]
pub enum Edit {
    NoteHashValues(String),
    NoteIgnoredRequest(String),
    /// Consent to rejoin counts once.
    EndRejoin,
    /// A StatefulSet's claim template cannot change, so a later pod's claim is also made small and then expanded.
    Expand(String),
}

pub fn check_hash_values(seen: &Observed) -> Result<(), Outcome> {
    let SwiftConf { name, digest: Some(digest), .. } = &seen.inputs.swift_conf else { return Ok(()) };
    let differs =
        |claim: &&PersistentVolumeClaim| claim.annotations().get(HASH_VALUES).is_some_and(|it| it != digest);
    let Some(claim) = all(seen).find(differs) else { return Ok(()) };
    let message = format!(
        "Secret {name} has other hash values than the data of claim {} was stored under, so a pod that starts would \
         find no object; restore the values. If that claim holds nothing, remove its annotation {HASH_VALUES}",
        claim.name_any()
    );
    Err(Outcome::stalled("HashValuesDiffer", message))
}

pub fn edits(storage: &Storage, seen: &Observed, instance: &Instance) -> Vec<Edit> {
    let Some(claim) = instance.claim.as_ref().filter(|claim| is_bound(claim)) else { return Vec::new() };
    let has = |key| claim.annotations().contains_key(key);
    let mut edits = Vec::new();
    // New values that one disk refuses are the wrong ones, though an empty disk starts under them.
    if let Some(digest) = &seen.inputs.swift_conf.digest
        && instance.is_ready()
        && !has(HASH_VALUES)
        && !seen.instances.iter().any(refusal::has_other_hash_values)
    {
        edits.push(Edit::NoteHashValues(digest.clone()));
    }
    if instance.is_ready() && has(REJOIN) {
        edits.push(Edit::EndRejoin);
    }
    let size = &storage.spec.storage_request;
    if request(claim) < quantity::parse(size) && !instance.is_retired() && !ignores(claim, size) {
        let is_takeover = inherited::is_first_sight(seen) && !has(IGNORED_REQUEST);
        edits.push(if is_takeover {
            Edit::NoteIgnoredRequest(size.clone())
        } else {
            Edit::Expand(size.clone())
        });
    }
    edits
}

/// Why `spec.storageRequest` has no effect on some claim.
pub fn ignored_request(storage: &Storage, seen: &Observed) -> Option<String> {
    let size = &storage.spec.storage_request;
    let asked = quantity::parse(size);
    if seen.shape.claim_spec().and_then(devices::requested_bytes) > asked
        || all(seen).any(|it| request(it) > asked)
    {
        return Some(
            "spec.storageRequest is below the claims' size, and volumes cannot shrink; raise it".into(),
        );
    }
    let is_kept = |claim: &&PersistentVolumeClaim| ignores(claim, size) || inherited::is_first_sight(seen);
    let claim = all(seen).filter(|claim| request(claim) < asked).find(is_kept)?;
    Some(format!(
        "spec.storageRequest had no effect before the takeover, so claim {} keeps its size; to expand it, remove its \
         annotation {IGNORED_REQUEST}",
        claim.name_any()
    ))
}

fn all(seen: &Observed) -> impl Iterator<Item = &PersistentVolumeClaim> {
    seen.instances.iter().filter_map(|instance| instance.claim.as_ref())
}

fn request(claim: &PersistentVolumeClaim) -> Option<f64> {
    devices::requested_bytes(claim.spec.as_ref()?)
}

fn ignores(claim: &PersistentVolumeClaim, size: &str) -> bool {
    claim.annotations().get(IGNORED_REQUEST).is_some_and(|ignored| ignored == size)
}
