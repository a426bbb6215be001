//! The names that stored data depends on.
//!
//! The Go operator changed its labels, claim names and host names at different times, so each is taken from what
//! exists: the StatefulSet, the rings, or the claims that outlived both. Only a new installation gets defaults.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::StatefulSetSpec;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, PersistentVolumeClaimSpec, PersistentVolumeClaimStatus, VolumeResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta};
use reconcile_core::Outcome;
use swift_ring::Device;

use super::validate::{MOST_REPLICAS, Storage};
use crate::kept;
use crate::pod::{EARLY_LABEL, INSTANCE_LABEL, Labels, labels, selecting};

pub const DEVICES_DIR: &str = "/srv/node";
const CLAIM: &str = "swift";
const EARLY_CLAIM: &str = "srv";

pub struct Shape {
    pub name: String,
    pub selector: LabelSelector,
    pub service_name: String,
    pub pod_management: Option<String>,
    pub claim_templates: Vec<PersistentVolumeClaim>,
    /// The name of the claim template that holds the data.
    pub claim: String,
    /// The volume's name in the rings, and its directory in [`DEVICES_DIR`].
    pub device: String,
    /// The number of pods, which is more than the spec's if that would leave data behind.
    pub replicas: i32,
    /// Whether the spec asks for no pods, and the rings have no other disks to drain them to.
    pub is_stopped: bool,
    /// What follows `<pod>.<service>` in the host names that are known, by ordinal.
    domains: BTreeMap<i32, String>,
    /// The same for other pods.
    domain: String,
}

impl Shape {
    /// The shape of a StatefulSet that exists. `known` is the devices that the rings or the device list name.
    pub fn of_live(storage: &Storage, live: &StatefulSetSpec, known: &[Device]) -> Result<Self, Outcome> {
        let claim_templates = live.volume_claim_templates.clone().unwrap_or_default();
        let claims: Vec<_> = claim_templates.iter().filter_map(|it| it.metadata.name.as_ref()).collect();
        let containers = live.template.spec.iter().flat_map(|pod| &pod.containers);
        let mounted = containers.flat_map(|it| it.volume_mounts.iter().flatten()).find_map(|mount| {
            let device = mount.mount_path.strip_prefix(DEVICES_DIR)?.strip_prefix('/')?.trim_end_matches('/');
            claims.contains(&&mount.name).then(|| (mount.name.clone(), device.to_owned()))
        });
        let service_name = live.service_name.clone().unwrap_or_else(|| storage.name.clone());
        let addresses = addresses(storage, &service_name, known);
        let (claim, device) = match (mounted, claims.as_slice()) {
            (Some(mounted), _) => mounted,
            (None, [claim]) => ((*claim).clone(), device_name(claim, &addresses)),
            (None, _) => {
                let message = format!(
                    "StatefulSet {} mounts no claim in {DEVICES_DIR}; restore its mount",
                    storage.name
                );
                return Err(Outcome::stalled("UnknownLayout", message));
            }
        };
        Ok(Self {
            name: storage.name.clone(),
            selector: live.selector.clone(),
            pod_management: live.pod_management_policy.clone(),
            replicas: storage.spec.replicas.max(live.replicas.unwrap_or(1)),
            is_stopped: is_stopped(storage, &service_name, known),
            domain: domain(storage, &claim, &addresses),
            domains: addresses.into_iter().map(|(ordinal, address)| (ordinal, address.domain)).collect(),
            service_name,
            claim_templates,
            claim,
            device,
        })
    }

    /// The shape of a StatefulSet that is yet to be made. It picks up those of `claims` that an earlier one left.
    pub fn of_new(storage: &Storage, claims: &[ObjectMeta], known: &[Device]) -> Result<Self, Outcome> {
        let (claim, left) = match [CLAIM, EARLY_CLAIM].map(|template| retained(storage, template, claims)) {
            [current, early] if early.is_empty() => (CLAIM, current),
            [current, early] if current.is_empty() => (EARLY_CLAIM, early),
            _ => {
                let message = format!(
                    "Claims named both {CLAIM}-{0}-* and {EARLY_CLAIM}-{0}-* exist; remove the set that holds no data",
                    storage.name
                );
                return Err(Outcome::stalled("AmbiguousClaims", message));
            }
        };
        let addresses = addresses(storage, &storage.name, known);
        // A claim that the rings have let go of holds nothing that is still needed.
        let last = left.keys().rfind(|ordinal| addresses.is_empty() || addresses.contains_key(ordinal));
        let labels = selector_labels(storage, left.values().next().and_then(|it| it.labels.as_ref()));
        Ok(Self {
            name: storage.name.clone(),
            selector: selecting(labels),
            service_name: storage.name.clone(),
            // The rings are built from the claims of all pods, and no pod is ready without the rings.
            pod_management: Some("Parallel".to_owned()),
            claim_templates: vec![claim_template(storage, claim)],
            claim: claim.to_owned(),
            device: device_name(claim, &addresses),
            replicas: storage.spec.replicas.max(last.map_or(0, |last| last + 1)),
            is_stopped: is_stopped(storage, &storage.name, known),
            domain: domain(storage, claim, &addresses),
            domains: addresses.into_iter().map(|(ordinal, address)| (ordinal, address.domain)).collect(),
        })
    }

    pub fn labels(&self) -> Labels {
        self.selector.match_labels.clone().unwrap_or_default()
    }

    pub fn has_early_labels(&self) -> bool {
        self.labels().contains_key(EARLY_LABEL)
    }

    /// The labels that all storage pods of the namespace share.
    pub fn shared_labels(&self) -> Labels {
        self.labels().into_iter().filter(|(key, _)| key != INSTANCE_LABEL).collect()
    }

    pub fn host(&self, ordinal: i32) -> String {
        let domain = self.domains.get(&ordinal).unwrap_or(&self.domain);
        format!("{}-{ordinal}.{}{domain}", self.name, self.service_name)
    }

    /// Whether a host is one of the pods that the rings or the device list name.
    pub fn has_host(&self, host: &str) -> bool {
        self.known_ordinals().any(|ordinal| self.host(ordinal) == host)
    }

    pub fn starts_in_order(&self) -> bool {
        self.pod_management.as_deref() != Some("Parallel")
    }

    /// The pods that the rings or the device list name.
    pub fn known_ordinals(&self) -> impl Iterator<Item = i32> {
        self.domains.keys().copied()
    }

    pub fn pod_name(&self, ordinal: i32) -> String {
        format!("{}-{ordinal}", self.name)
    }

    pub fn claim_name(&self, ordinal: i32) -> String {
        format!("{}-{}-{ordinal}", self.claim, self.name)
    }

    /// What new claims ask for.
    pub fn claim_spec(&self) -> Option<&PersistentVolumeClaimSpec> {
        self.claim_templates.iter().find(|it| it.metadata.name.as_ref() == Some(&self.claim))?.spec.as_ref()
    }

    pub fn mount_path(&self) -> String {
        format!("{DEVICES_DIR}/{}", self.device)
    }
}

/// Whether a SwiftStorage of this name would pick the claim up.
pub fn is_claim_of(storage: &str, claim: &str) -> bool {
    let number = |template| claim.strip_prefix(&format!("{template}-{storage}-"));
    [CLAIM, EARLY_CLAIM].into_iter().filter_map(number).any(|number| ordinal(number).is_some())
}

/// Claims carry the selector of the StatefulSet that made them. Its pods may still run, and so may proxies that the
/// network policy knows by the same style of labels.
fn selector_labels(storage: &Storage, on_claim: Option<&Labels>) -> Labels {
    let current = labels([("service", "swift"), ("component", "swift-storage")]);
    let instance = labels([(INSTANCE_LABEL, &storage.name)]);
    let carries = |wanted: &Labels| {
        on_claim.is_some_and(|found| wanted.iter().all(|(key, value)| found.get(key) == Some(value)))
    };
    match [current.clone(), labels([(EARLY_LABEL, "SwiftStorage")])].into_iter().find(carries) {
        Some(style) if !carries(&instance) => style,
        style => style.unwrap_or(current).into_iter().chain(instance).collect(),
    }
}

fn retained<'a>(
    storage: &Storage,
    template: &str,
    claims: &'a [ObjectMeta],
) -> BTreeMap<i32, &'a ObjectMeta> {
    let prefix = format!("{template}-{}-", storage.name);
    let numbered =
        |claim: &'a ObjectMeta| Some((ordinal(claim.name.as_ref()?.strip_prefix(&prefix)?)?, claim));
    claims.iter().filter(|claim| claim.deletion_timestamp.is_none()).filter_map(numbered).collect()
}

fn ordinal(text: &str) -> Option<i32> {
    text.parse().ok().filter(|number| (0..MOST_REPLICAS).contains(number) && number.to_string() == text)
}

/// How the rings name a pod's disk.
struct Address {
    ordinal: i32,
    domain: String,
    device: String,
}

/// The devices that are this storage's pods, by ordinal.
fn addresses(storage: &Storage, service: &str, known: &[Device]) -> BTreeMap<i32, Address> {
    known.iter().filter_map(|device| address(storage, service, device)).map(|it| (it.ordinal, it)).collect()
}

/// `None` for another storage's pod, and for a disk outside the cluster.
fn address(storage: &Storage, service: &str, device: &Device) -> Option<Address> {
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let (number, rest) = device.host.strip_prefix(&storage.name)?.strip_prefix('-')?.split_once('.')?;
    let domain = rest.strip_prefix(service)?;
    let is_here = domain.is_empty() || domain.split('.').take(2).eq(["", &storage.namespace]);
    let is_plain = is_word(domain) && is_word(&device.name) && !device.name.trim_matches('.').is_empty();
    let address =
        Address { ordinal: ordinal(number)?, domain: domain.to_owned(), device: device.name.clone() };
    (is_here && is_plain).then_some(address)
}

fn is_stopped(storage: &Storage, service: &str, known: &[Device]) -> bool {
    let could_take_data =
        |device: &Device| device.weight > 0.0 && address(storage, service, device).is_none();
    storage.spec.replicas == 0 && !known.iter().any(could_take_data)
}

fn device_name(claim: &str, addresses: &BTreeMap<i32, Address>) -> String {
    let usual = if claim == EARLY_CLAIM { "d1" } else { "pv" };
    addresses.values().next().map_or(usual, |address| &address.device).to_owned()
}

fn domain(storage: &Storage, claim: &str, addresses: &BTreeMap<i32, Address>) -> String {
    match addresses.values().next_back() {
        Some(address) => address.domain.clone(),
        None if claim == EARLY_CLAIM => String::new(),
        None => format!(".{}.svc", storage.namespace),
    }
}

/// It spells out the server's defaults, since later passes send the stored template and must find nothing new.
fn claim_template(storage: &Storage, name: &str) -> PersistentVolumeClaim {
    let backup = kept::backup_labels("00");
    let size = [("storage".to_owned(), Quantity(storage.spec.storage_request.clone()))];
    PersistentVolumeClaim {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels: Some(backup), ..Default::default() },
        spec: Some(PersistentVolumeClaimSpec {
            access_modes: Some(vec!["ReadWriteOnce".to_owned()]),
            // An empty name would mean "no class", and not the default one.
            storage_class_name: Some(storage.spec.storage_class.clone()).filter(|class| !class.is_empty()),
            resources: Some(VolumeResourceRequirements { requests: Some(size.into()), limits: None }),
            volume_mode: Some("Filesystem".to_owned()),
            ..Default::default()
        }),
        status: Some(PersistentVolumeClaimStatus { phase: Some("Pending".to_owned()), ..Default::default() }),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::tests::storage;
    use super::*;

    fn summary(claims: &[&str], ring: &[(&str, &str)]) -> String {
        let claims: Vec<_> = claims
            .iter()
            .map(|name| ObjectMeta { name: Some(name.to_string()), ..Default::default() })
            .collect();
        let ring: Vec<_> = ring
            .iter()
            .map(|&(host, name)| Device { host: host.into(), name: name.into(), ..Device::default() })
            .collect();
        match Shape::of_new(&storage(json!({})), &claims, &ring) {
            Ok(shape) => {
                format!("{} {} {} {}", shape.replicas, shape.claim_name(0), shape.host(0), shape.device)
            }
            Err(outcome) => outcome.reason().to_owned(),
        }
    }

    #[test]
    fn retained_claims_and_rings_decide_the_names() {
        let new = "1 swift-s-0 s-0.s.ns.svc pv";
        assert_eq!(summary(&[], &[]), new);
        assert_eq!(summary(&["srv-s-1-0", "srv-s-01", "srv-other-0"], &[]), new);
        assert_eq!(summary(&["swift-s-0", "swift-s-2"], &[]), "3 swift-s-0 s-0.s.ns.svc pv");
        assert_eq!(summary(&["srv-s-1"], &[]), "2 srv-s-0 s-0.s d1");
        assert_eq!(summary(&["srv-s-0", "srv-s-1"], &[("s-0.s.ns.svc", "pv")]), "1 srv-s-0 s-0.s.ns.svc pv");
        assert_eq!(
            summary(&["swift-s-0"], &[("s-0.s", "d1"), ("s-1.s.ns.svc", "d1")]),
            "1 swift-s-0 s-0.s d1"
        );
        assert_eq!(summary(&["swift-s-0", "srv-s-0"], &[]), "AmbiguousClaims");
        for foreign in [
            ("s-0.storage.example.com", "d"),
            ("s-0.s.elsewhere.svc", "d"),
            ("s-0.s", ".."),
            ("s-0.s", "a,b"),
        ] {
            assert_eq!(summary(&[], &[foreign]), new, "{foreign:?}");
        }
    }

    #[test]
    fn the_selector_is_the_one_that_made_the_claims() {
        let keys = |on_claim: Labels| {
            selector_labels(&storage(json!({})), Some(&on_claim)).into_keys().collect::<Vec<_>>()
        };
        let current = labels([("service", "swift"), ("component", "swift-storage"), ("backup", "true")]);
        assert_eq!(keys(labels([])), [INSTANCE_LABEL, "component", "service"]);
        assert_eq!(keys(current), ["component", "service"]);
        assert_eq!(keys(labels([(EARLY_LABEL, "SwiftStorage")])), [EARLY_LABEL]);
    }
}
