//! What a Cluster's spec says about its version and image.
//!
//! The Cluster stays untyped. The fields used here have the same paths in v1beta1 and v1beta2.

use kube::ResourceExt;
use kube::api::DynamicObject;
use reconcile_core::Outcome;

use super::variables::Slot;
use crate::api::{InClusterUpgradeAutomationSpec, MachineImage, MachineImageDetails};
use crate::version::{self, Version};

const PAUSED: &str = "cluster.x-k8s.io/paused";

pub struct Topology {
    /// As the Cluster spells it.
    pub version_text: String,
    pub version: Version,
    pub slots: Vec<Slot>,
    pub is_paused: bool,
}

impl Topology {
    /// The variables are checked even when there is nothing to do, so that a mistake shows before the next release.
    pub fn of(cluster: &DynamicObject, spec: &InClusterUpgradeAutomationSpec) -> Result<Self, Outcome> {
        let topology = &cluster.data["spec"]["topology"];
        if !topology.is_object() {
            let message =
                "The Cluster has no spec.topology; only one that is made from a ClusterClass can be upgraded";
            return Err(Outcome::stalled("NoTopology", message));
        }
        let version_text = topology["version"].as_str().unwrap_or_default().to_owned();
        Ok(Self {
            version: parse(
                &version_text,
                "ErrorParsingClusterVersion",
                "The Cluster's spec.topology.version",
            )?,
            version_text,
            slots: Slot::all(topology, spec)?,
            is_paused: cluster.data["spec"]["paused"] == true || cluster.annotations().contains_key(PAUSED),
        })
    }

    /// The version, and the id in the first slot.
    pub fn pair(&self) -> Option<MachineImageDetails> {
        Some(MachineImageDetails { version: self.version_text.clone(), id: self.slots.first()?.id() })
    }

    /// An image in a slot that is known to be of another version: by its MachineImage, or else because the Cluster had
    /// it `earlier`, with another version.
    pub fn wrong_image(
        &self,
        images: &[MachineImage],
        earlier: Option<&MachineImageDetails>,
    ) -> Option<MachineImageDetails> {
        self.slots.iter().find_map(|slot| {
            let id = slot.id();
            let registered =
                images.iter().filter(|image| image.spec.id == id).map(|image| &image.spec.version);
            let mut versions = Vec::from_iter(registered);
            if versions.is_empty() {
                versions.extend(earlier.filter(|earlier| earlier.id == id).map(|earlier| &earlier.version));
            }
            let fits = versions.iter().any(|text| version::parse(text).as_ref() == Some(&self.version));
            versions
                .first()
                .filter(|_| !fits)
                .map(|&version| MachineImageDetails { version: version.clone(), id })
        })
    }
}

pub fn parse(text: &str, reason: &'static str, field: &str) -> Result<Version, Outcome> {
    version::parse(text).ok_or_else(|| {
        Outcome::stalled(reason, format!("{field} is {text:?}, not a full version such as v1.34.3"))
    })
}
