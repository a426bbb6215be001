//! The devices and the number of replicas that a ring should have.

use kube::ResourceExt;
use swift_ring::{Device, FILES, Ring};

use super::disks::{Member, RingSet};
use super::rules::Rules;
use super::takeover::{History, Takeover};

/// The most replicas that a store gets unasked.
pub const USUAL_REPLICAS: usize = 3;
/// How long a new disk waits for others, so that the data moves once.
const GATHER_SECONDS: i64 = 600;

pub struct Wanted<'a> {
    rings: &'a RingSet,
    members: &'a [Member],
    rules: &'a Rules,
    takeover: Takeover,
    replicas_follow_disks: bool,
}

impl<'a> Wanted<'a> {
    pub fn new(rings: &'a RingSet, members: &'a [Member], rules: &'a Rules, history: &History) -> Self {
        let takeover = history.takeover.clone().unwrap_or_default();
        Self { rings, members, rules, takeover, replicas_follow_disks: history.replicas_follow_disks }
    }

    /// For the ring of this index, if no disk may begin or end its drain.
    pub fn without_drains(&self, index: usize) -> Vec<Device> {
        self.devices(index, |_, device| Some(device))
    }

    /// A disk that leaves first gets the weight 0, and is removed once it holds no partition and no data.
    pub fn with_drains(&self, index: usize) -> Vec<Device> {
        self.devices(index, |member, device| {
            let is_drained = member.report().is_some_and(|report| report.empty)
                && self.rings.iter().all(|ring| ring.load(&device.host) == 0);
            (!is_drained).then_some(Device { weight: 0.0, ..device })
        })
    }

    /// For a ring that is to have these devices. It gets fewer only with the user's consent.
    pub fn replicas(&self, ring: &Ring, devices: &[Device]) -> usize {
        let present = ring.replicas();
        match self.rules.replicas {
            None if self.replicas_follow_disks => present.max(weighted(devices).min(USUAL_REPLICAS)),
            Some(fewer) if fewer < present && self.rules.reduce_to == Some(fewer) => fewer,
            Some(more) if more > present && self.takeover.ring_replicas != Some(more) => more,
            _ => present,
        }
    }

    /// The devices of no member are someone else's, and stay as they are.
    fn devices(&self, index: usize, leave: impl Fn(&Member, Device) -> Option<Device>) -> Vec<Device> {
        let ring = &self.rings[index];
        let next = |old: &Device| match self.members.iter().find(|member| member.is(old)) {
            None => Some(old.clone()),
            Some(member) if member.disk.is_retired => None,
            Some(member) if member.disk.is_leaving => leave(member, old.clone()),
            Some(member) => Some(self.updated(member, old.clone(), index)),
        };
        let (_, port) = FILES[index];
        let joining = self.joining(ring).into_iter();
        let added = joining.filter_map(|member| Some(self.updated(member, member.new_device(port)?, index)));
        ring.devices().filter_map(next).chain(added).collect()
    }

    fn updated(&self, member: &Member, mut device: Device, index: usize) -> Device {
        device.weight = self.takeover.weight(member, index).unwrap_or(device.weight);
        // Early rings name no Node, and a takeover is no reason to rebalance.
        if let Some(node) = self.takeover.new_node(member).filter(|_| !device.meta.is_empty()) {
            node.clone_into(&mut device.meta);
        }
        device
    }

    /// New disks join together, unless one is much later than another.
    fn joining(&self, ring: &Ring) -> Vec<&Member> {
        let new = self.members.iter().filter(|member| member.stays() && member.device_in(ring).is_none());
        let (up, late): (Vec<_>, Vec<_>) = new.partition(|member| member.is_up());
        let has_waited = |member: &&Member| {
            let created = member.disk.pod.as_ref().and_then(ResourceExt::creation_timestamp);
            created.is_none_or(|time| self.rules.now - time.0.as_second() > GATHER_SECONDS)
        };

        if !late.is_empty() && !up.iter().any(has_waited) { Vec::new() } else { up }
    }
}

pub fn weighted(devices: &[Device]) -> usize {
    devices.iter().filter(|device| device.weight > 0.0).count()
}
