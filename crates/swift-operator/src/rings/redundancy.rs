//! Whether the data would outlive the loss of a disk or a Node, judged by what the disks report.

use std::collections::HashMap;

use swift_ring::{Device, Ring};

use super::disks::{Disks, Health, Member, RingSet};
use crate::storage::last_return;

pub struct Redundancy {
    /// `None` if it cannot be told.
    pub holds: Option<bool>,
    pub reason: &'static str,
    pub message: String,
}

impl Redundancy {
    pub const DISK_DOWN: &str = "DiskDown";
    pub const REPLICATING: &str = "Replicating";
    pub const SINGLE_REPLICA: &str = "SingleReplica";

    /// `are_new` says that the disks reported before these rings were published.
    pub fn judge(rings: &RingSet, disks: &Disks, are_new: bool, now: i64) -> Self {
        let replicas = rings.iter().map(Ring::replicas).min().unwrap_or_default();
        if replicas == 1 {
            let message = "There is one replica, so the loss of any disk loses data; with three pods, set \
                           ringReplicas to 3";
            return Self::lacking(Self::SINGLE_REPLICA, message.to_owned());
        }
        if disks.are_stopped {
            return Self::unknown("The store is stopped".to_owned());
        }
        let used = disks.members.iter().filter(|member| member.is_in(rings));
        // A pod that comes back has missed writes, or has a new disk.
        let all_up_for = now - last_return(used.clone().filter_map(|member| member.disk.pod.as_ref()));
        let outside = disks.outside.iter().filter_map(|disk| match &disk.clean_pass {
            Ok(pass) if pass.used_present_rings() => None,
            Ok(_) => Some(Self::replicating(&format!("Disk {}", disk.host))),
            Err(trouble) => Some(Self::unknown(format!("Disk {} {trouble}", disk.host))),
        });
        let new = are_new.then(|| Self::replicating("Each disk"));
        let doubts = used
            .filter_map(|member| Self::of_member(member, all_up_for))
            .chain(outside)
            .chain(new)
            .chain(Self::of_nodes(rings, disks));
        let worst = doubts.min_by_key(|doubt| doubt.holds.is_none());
        worst.unwrap_or_else(|| Self {
            holds: Some(true),
            reason: "Replicated",
            message: format!("There are {replicas} replicas"),
        })
    }

    fn of_member(member: &Member, all_up_for: i64) -> Option<Self> {
        let pod = format!("Pod {}", member.disk.pod_name);
        if let Some(why) = member.report().and_then(|report| report.unwritable()) {
            return Some(Self::lacking(Self::DISK_DOWN, format!("{pod} cannot write to its disk: {why}")));
        }
        match &member.health {
            Health::Silent(trouble) | Health::Absent(trouble) => {
                Some(Self::lacking(Self::DISK_DOWN, format!("{pod} {trouble}")))
            }
            Health::Behind(_) => Some(Self::replicating(&pod)),
            Health::Reported(report) => match report.clean_pass {
                Some(pass) if report.empty || (pass.used_present_rings() && pass.age <= all_up_for) => None,
                Some(_) => Some(Self::replicating(&pod)),
                None => Some(Self::unknown(format!("{pod} does not report on its replication"))),
            },
            Health::Running => Some(Self::unknown(format!("{pod} does not report on its replication"))),
        }
    }

    /// A pod's Node of today counts, which may not be the one that the rings name.
    fn of_nodes(rings: &RingSet, disks: &Disks) -> Option<Self> {
        let nodes: HashMap<_, _> =
            disks.members.iter().filter_map(|it| Some((it.disk.host.as_str(), it.disk.node()?))).collect();
        let node = |device: &Device| nodes.get(device.host.as_str()).copied();
        let only_node = |devices: &Vec<&Device>| {
            let first = node(devices.first()?)?;
            devices.iter().all(|device| node(device) == Some(first)).then_some(first)
        };
        let shared = rings.iter().find_map(|ring| ring.placement().iter().find_map(only_node))?;
        let message =
            format!("Node {shared} holds all replicas of some data; spread the pods over more Nodes");
        Some(Self::lacking("SingleNode", message))
    }

    fn replicating(subject: &str) -> Self {
        let message =
            format!("{subject} has yet to replicate with the present rings and pods, without a failure");
        Self::lacking(Self::REPLICATING, message)
    }

    fn lacking(reason: &'static str, message: String) -> Self {
        Self { holds: Some(false), reason, message }
    }

    fn unknown(message: String) -> Self {
        Self { holds: None, reason: "NotReported", message }
    }
}
