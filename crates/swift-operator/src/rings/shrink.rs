//! Whether the disks that stay would be enough.

use reconcile_core::Outcome;
use swift_ring::{Device, Ring};

use super::devices::Wanted;
use super::disks::{Member, RingSet};
use super::rules::{REDUCE_TO, Rules};
use crate::api::SwiftRing;

/// Enough partitions to estimate each disk's share.
const ESTIMATE_POWER: u8 = 12;

pub fn refusal(rings: &RingSet, wanted: &Wanted, members: &[Member], rules: &Rules) -> Option<Outcome> {
    let going: Vec<_> = members.iter().filter(|member| !member.stays() && member.is_in(rings)).collect();
    for (index, ring) in rings.iter().enumerate().rev() {
        let mut remaining = wanted.with_drains(index);
        remaining.retain(|device| device.weight > 0.0);
        let replicas = wanted.replicas(ring, &remaining);
        if remaining.len() >= replicas {
            continue;
        }
        if !going.is_empty() {
            let message = format!(
                "{} disks would remain for {replicas} replicas; add pods or, to give copies up, lower ringReplicas \
                 and annotate the SwiftRing with {REDUCE_TO}=<that number>",
                remaining.len()
            );
            return Some(Outcome::stalled(SwiftRing::SHRINK_REFUSED, message));
        }
        let joining = members.iter().filter(|member| member.stays() && member.device_in(ring).is_none());
        if remaining.len() + joining.count() < replicas {
            return Some(too_few(remaining.len(), replicas));
        }
    }
    // During a drain data is on two disks at once, so the space is judged only before it.
    let [.., objects] = rings;
    going.iter().filter_map(|member| member.device_in(objects)).find(|device| device.weight > 0.0)?;
    let remaining = wanted.with_drains(2);
    let replicas = wanted.replicas(objects, &remaining);
    lack_of_space(objects, remaining, replicas, members, rules)
}

pub fn too_few(disks: usize, replicas: usize) -> Outcome {
    let message = format!(
        "The number of replicas is {replicas}, but there are {disks} disks; raise the SwiftStorage's replicas, or \
         lower spec.ringReplicas"
    );
    Outcome::stalled("TooFewDevices", message)
}

/// Supposes that all partitions are of one size, and that a filesystem holds nothing but them.
fn lack_of_space(
    old: &Ring,
    remaining: Vec<Device>,
    replicas: usize,
    members: &[Member],
    rules: &Rules,
) -> Option<Outcome> {
    let reports = || members.iter().filter_map(|member| Some((&member.disk, member.report()?)));
    let loaded = || reports().filter(|(disk, _)| old.load(&disk.host) > 0);
    let used: f64 = loaded().map(|(_, report)| report.used as f64).sum();
    let load: usize = loaded().map(|(disk, _)| old.load(&disk.host)).sum();
    let one_replica = used / load.max(1) as f64 * f64::from(1 << old.part_power());

    let then = swift_ring::build(ESTIMATE_POWER, &rules.goal(remaining, replicas)).ok()?;
    reports().find_map(|(disk, report)| {
        let needed = one_replica * then.load(&disk.host) as f64 / f64::from(1 << ESTIMATE_POWER);
        let size = report.size() as f64;
        let message = format!(
            "Pod {} would have to hold {:.1} GB on a disk of {:.1} GB; raise storageRequest, or keep the pods",
            disk.pod_name,
            needed / 1e9,
            size / 1e9
        );
        // Swift stops writing at 99%, and partitions are not quite of one size.
        (needed > size * 0.95).then(|| Outcome::stalled(SwiftRing::SHRINK_REFUSED, message))
    })
}
