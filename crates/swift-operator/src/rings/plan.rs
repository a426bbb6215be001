//! Decides on the next rings, from the present ones and from what the disks report.
//!
//! Partitions move only when every disk has digested the last move. A disk that leaves first gets the weight 0, and
//! is removed once it holds no partition and no data.

#[cfg(test)]
mod tests;

use reconcile_core::Outcome;
use swift_ring::{Device, FILES, Goal, Ring};

use super::members::{self, Health, Member};
use crate::api::SwiftRing;
use crate::reporter::Report;
use crate::storage::RETIRED;

/// Enough partitions to estimate each disk's share.
const ESTIMATE_POWER: u8 = 12;

/// In the order of [`FILES`].
pub type RingSet = [Ring; 3];

#[derive(Clone, Copy)]
pub struct Rules {
    pub part_power: u8,
    pub replicas: usize,
    pub rest_seconds: i64,
    pub now: i64,
}

pub struct Plan {
    pub rings: RingSet,
    /// Whether they differ from the published ones.
    pub is_new: bool,
    pub moved: usize,
    /// When the clock allows the next move. `None` if the rings are balanced.
    pub next_move: Option<i64>,
    /// Why no partition may move now, whatever the clock says.
    pub unsettled: Option<String>,
    /// Why a part of the spec is not acted on.
    pub refusal: Option<Outcome>,
}

pub fn next(old: Option<RingSet>, members: &[Member], rules: &Rules) -> Result<Plan, Outcome> {
    let Some(old) = old else { return first(members, rules) };
    // Data that waits for a full disk never arrives, and only a move can cure that. The clock then decides alone.
    let is_full = |member: &Member| member.report().is_some_and(|it| it.free < it.used / 50);
    let trusts_clock = rules.rest_seconds > 0 && members.iter().any(is_full);
    let unsettled = members.iter().find_map(|member| unsettled(member, &old, trusts_clock));
    let refusal = refusal(&old, members, rules);
    let drains = refusal.is_none() && unsettled.is_none();

    let (mut rings, mut moved, mut next_move) = (old.clone(), 0, None);
    for (ring, (_, port)) in rings.iter_mut().zip(FILES) {
        let devices = wanted(ring, port, &old, members, drains);
        let usable = devices.iter().filter(|device| device.weight > 0.0).count();
        let replicas = if usable < rules.replicas { ring.replicas() } else { rules.replicas };
        if usable < replicas {
            continue;
        }
        let goal = Goal { may_move: unsettled.is_none(), ..rules.goal(devices, replicas) };
        let next = swift_ring::rebalance(ring, &goal).map_err(unsafe_rings)?;
        next_move = [next_move, next.next_move].into_iter().flatten().min();
        // Each new file makes the disks start a pass again, so only a dead disk is worth one before they are done.
        let has_dead = members.iter().any(|it| it.disk.is_retired && device(ring, it).is_some());
        if next.ring != *ring && (goal.may_move || has_dead) {
            swift_ring::validate(Some(ring), &next.ring, &goal).map_err(unsafe_rings)?;
            (*ring, moved) = (next.ring, moved.max(next.moved));
        }
    }
    Ok(Plan { is_new: rings != old, rings, moved, next_move, unsettled, refusal })
}

/// No pod can start without rings, so these wait only for claims and Nodes.
fn first(members: &[Member], rules: &Rules) -> Result<Plan, Outcome> {
    let members: Vec<_> = members.iter().filter(|member| member.stays()).collect();
    if let Some(late) = members.iter().find(|member| member.newcomer(0).is_none()) {
        let trouble = late.disk.pod.as_ref().and_then(reconcile_core::pod_trouble);
        let plain = format!("pod {} has no Node or no bound claim", late.disk.pod_name);
        return Err(members::waiting(trouble.unwrap_or(plain)));
    }
    if members.len() < rules.replicas {
        return Err(too_few(members.len(), rules));
    }
    let [account, container, object] = FILES.map(|(_, port)| {
        let goal =
            rules.goal(members.iter().filter_map(|member| member.newcomer(port)).collect(), rules.replicas);
        let ring = swift_ring::build(rules.part_power, &goal)?;
        swift_ring::validate(None, &ring, &goal).map(|()| ring)
    });
    let rings =
        [account.map_err(unsafe_rings)?, container.map_err(unsafe_rings)?, object.map_err(unsafe_rings)?];
    Ok(Plan { rings, is_new: true, moved: 0, next_move: None, unsettled: None, refusal: None })
}

/// The devices that a ring should have next. Those of no member are someone else's, and stay as they are.
fn wanted(ring: &Ring, port: u16, all: &RingSet, members: &[Member], drains: bool) -> Vec<Device> {
    let next = |old: &Device| {
        let Some(member) = members.iter().find(|member| member.is(old)) else { return Some(old.clone()) };
        let (disk, mut device) = (&member.disk, old.clone());
        if member.stays() {
            device.weight = disk.weight().unwrap_or(old.weight);
            // Early rings name no Node, and a takeover is no reason to rebalance.
            if let Some(node) = disk.node().filter(|_| !old.meta.is_empty()) {
                node.clone_into(&mut device.meta);
            }
        } else if disk.is_retired || (drains && member.is_drained(all)) {
            return None;
        } else if drains {
            device.weight = 0.0;
        }
        Some(device)
    };
    let is_joining = |member: &&Member| member.stays() && member.is_up() && device(ring, member).is_none();
    let newcomers = members.iter().filter(is_joining).filter_map(|member| member.newcomer(port));
    ring.devices().filter_map(next).chain(newcomers).collect()
}

/// Why the last move may not have reached this disk, or its data the others.
fn unsettled(member: &Member, rings: &RingSet, trusts_clock: bool) -> Option<String> {
    let is_used = rings.iter().any(|ring| device(ring, member).is_some());
    let why = match &member.health {
        _ if member.disk.is_retired || !is_used => return None,
        Health::Silent(trouble) => {
            format!("{trouble}; if its disk is dead, annotate its claim with {RETIRED}=true")
        }
        Health::Absent(trouble) => trouble.clone(),
        Health::Reported(_, false) => "has yet to get the present rings".to_owned(),
        Health::Reported(report, _) if !report.replicated || (report.misplaced && !trusts_clock) => {
            "is replicating".to_owned()
        }
        Health::Running if member.disk.is_leaving => "has no reporter yet".to_owned(),
        Health::Reported(..) | Health::Running => return None,
    };
    Some(format!("pod {} {why}", member.disk.pod_name))
}

/// Whether the disks that stay would be enough.
fn refusal(rings: &RingSet, members: &[Member], rules: &Rules) -> Option<Outcome> {
    let [.., objects] = rings;
    let mut remaining = wanted(objects, 0, rings, members, true);
    remaining.retain(|device| device.weight > 0.0);
    let mut going = members.iter().filter(|it| !it.stays()).filter_map(|member| device(objects, member));
    let goes = going.clone().next().is_some();
    if remaining.len() < rules.replicas && goes {
        let message = format!(
            "{} disks would remain for {} replicas; add pods, or lower the SwiftRing's ringReplicas first",
            remaining.len(),
            rules.replicas
        );
        return Some(Outcome::stalled(SwiftRing::SHRINK_REFUSED, message));
    }
    if remaining.len() < rules.replicas {
        let joining =
            members.iter().filter(|member| member.stays() && !remaining.iter().any(|it| member.is(it)));
        return (remaining.len() + joining.count() < rules.replicas).then(|| too_few(remaining.len(), rules));
    }
    // During a drain data is on two disks at once, so the space is judged only before it.
    going.find(|device| device.weight > 0.0)?;
    lack_of_space(objects, remaining, members, rules)
}

/// Supposes that all partitions are of one size, and that a filesystem holds nothing but them.
fn lack_of_space(old: &Ring, remaining: Vec<Device>, members: &[Member], rules: &Rules) -> Option<Outcome> {
    let reports = || members.iter().filter_map(|member| Some((member, member.report()?)));
    let loaded = reports().map(|(member, report)| (report.used, old.load(&member.disk.host)));
    let (used, load) =
        loaded.filter(|(_, load)| *load > 0).fold((0.0, 0), |sum, it| (sum.0 + it.0 as f64, sum.1 + it.1));
    let one_replica = used / load.max(1) as f64 * f64::from(1 << old.part_power());
    let then = swift_ring::build(ESTIMATE_POWER, &rules.goal(remaining, rules.replicas)).ok()?;
    reports().find_map(|(member, report)| {
        let needed = one_replica * then.load(&member.disk.host) as f64 / f64::from(1 << ESTIMATE_POWER);
        let size = report.used as f64 + report.free as f64;
        let message = format!(
            "Pod {} would have to hold {:.1} GB on a disk of {:.1} GB; raise storageRequest, or keep the pods",
            member.disk.pod_name,
            needed / 1e9,
            size / 1e9
        );
        // Swift stops writing at 99%, and partitions are not quite of one size.
        (needed > size * 0.95).then(|| Outcome::stalled(SwiftRing::SHRINK_REFUSED, message))
    })
}

pub fn device<'a>(ring: &'a Ring, member: &Member) -> Option<&'a Device> {
    ring.devices().find(|device| member.is(device))
}

fn too_few(disks: usize, rules: &Rules) -> Outcome {
    let message = format!(
        "spec.ringReplicas is {}, but there are {disks} disks; raise the SwiftStorage's replicas, or lower this",
        rules.replicas
    );
    Outcome::stalled("TooFewDevices", message)
}

fn unsafe_rings(error: swift_ring::Error) -> Outcome {
    Outcome::stalled("RingRejected", format!("The next rings were not published: {error}"))
}

impl Rules {
    fn goal(&self, devices: Vec<Device>, replicas: usize) -> Goal {
        Goal { devices, replicas, rest_seconds: self.rest_seconds, now: self.now, may_move: true }
    }
}

impl Member {
    pub fn stays(&self) -> bool {
        !self.disk.is_leaving && !self.disk.is_retired
    }

    fn is(&self, device: &Device) -> bool {
        device.host == self.disk.host && device.name == self.disk.device
    }

    fn is_up(&self) -> bool {
        matches!(self.health, Health::Reported(..) | Health::Running)
    }

    fn report(&self) -> Option<&Report> {
        if let Health::Reported(report, _) = &self.health { Some(report) } else { None }
    }

    fn is_drained(&self, rings: &RingSet) -> bool {
        self.report().is_some_and(|report| report.empty)
            && rings.iter().all(|ring| ring.load(&self.disk.host) == 0)
    }

    /// The Node's name makes replicas avoid two pods on one machine.
    fn newcomer(&self, port: u16) -> Option<Device> {
        Some(Device {
            region: self.zone.0,
            zone: self.zone.1,
            host: self.disk.host.clone(),
            port,
            name: self.disk.device.clone(),
            weight: self.disk.weight()?,
            meta: self.disk.node()?.to_owned(),
            other: Default::default(),
        })
    }
}
