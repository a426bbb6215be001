//! What inherited rings had that the spec and the claims do not say.
//!
//! The Go operator read `ringReplicas` only when it made the rings, and a disk's capacity and Node only when it added
//! the disk. A difference at the takeover is therefore no order. Only what changes afterwards is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::disks::{Member, RingSet};
use super::rules::Rules;

/// It is stored as JSON, in an annotation of the rings' ConfigMap.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Takeover {
    /// What the spec asked for, for as long as it still does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ring_replicas: Option<usize>,
    /// By host.
    disks: BTreeMap<String, Inherited>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
struct Inherited {
    /// The weight that its capacity gave.
    gigabytes: f64,
    node: Option<String>,
    /// Its weight in each ring.
    weights: [Option<f64>; 3],
}

impl Takeover {
    pub fn begin(rules: &Rules) -> Self {
        Self { ring_replicas: rules.replicas, disks: BTreeMap::new() }
    }

    /// Adds the disks that are seen for the first time.
    pub fn note_disks(&mut self, rings: &RingSet, members: &[Member]) {
        for member in members.iter().filter(|member| member.is_in(rings)) {
            let Some(gigabytes) = member.disk.weight() else { continue };
            self.disks.entry(member.disk.host.clone()).or_insert_with(|| Inherited {
                gigabytes,
                node: member.disk.node().map(str::to_owned),
                weights: rings.each_ref().map(|ring| Some(member.device_in(ring)?.weight)),
            });
        }
    }

    /// Forgets what the user has since given an order about.
    pub fn follow(self, rules: &Rules) -> Self {
        if rules.follows_spec {
            return Self::default();
        }
        Self { ring_replicas: self.ring_replicas.filter(|&count| Some(count) == rules.replicas), ..self }
    }

    /// A disk's weight in the ring of this index. One that was inherited grows with the capacity.
    pub fn weight(&self, member: &Member, ring: usize) -> Option<f64> {
        let gigabytes = member.disk.weight()?;
        let inherited = self.disks.get(&member.disk.host);
        let scaled = inherited.and_then(|it| Some(it.weights[ring]? * (gigabytes / it.gigabytes)));
        Some(scaled.unwrap_or(gigabytes))
    }

    /// The pod's Node, unless it has run there since before the takeover.
    pub fn new_node<'a>(&self, member: &'a Member) -> Option<&'a str> {
        let inherited = self.disks.get(&member.disk.host).and_then(|it| it.node.as_deref());
        member.disk.node().filter(|node| Some(*node) != inherited)
    }

    pub fn keeps_weight_of(&self, member: &Member) -> bool {
        (0..3).any(|ring| self.weight(member, ring) != member.disk.weight())
    }
}

/// What the ConfigMap says of the rings' past.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub takeover: Option<Takeover>,
    /// Whether the rings were built without `ringReplicas`, and so get more replicas with more disks.
    pub replicas_follow_disks: bool,
    /// When another program's rings were first seen. Their move history is not ours to read, so every partition is
    /// taken to have moved then.
    pub first_seen: Option<i64>,
}
