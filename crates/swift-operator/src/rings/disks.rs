//! The disks that belong in the rings, and what they say.

use swift_ring::{Device, Ring};

use crate::reporter::{CleanPass, Report};
use crate::storage::Disk;

/// In the order of [`swift_ring::FILES`].
pub type RingSet = [Ring; 3];

/// On a claim that has been in rings. It outlives them, and so shows when they have been lost.
pub const PART_POWER: &str = "swift.openstack.org/part-power";

#[derive(Default)]
pub struct Disks {
    pub members: Vec<Member>,
    pub outside: Vec<OutsideDisk>,
    /// Whether the pods have been stopped on purpose.
    pub are_stopped: bool,
    /// A short digest of the published rings, by which a user names them.
    pub rings_version: String,
}

/// The disk of a storage pod.
pub struct Member {
    pub disk: Disk,
    /// Where it would go if it is not in the rings yet.
    pub place: Place,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    pub region: u32,
    pub zone: u32,
}

/// Each text completes "Pod x ...".
pub enum Health {
    /// From a pod that has the published rings.
    Reported(Report),
    /// From one that has others.
    Behind(Report),
    /// A ready pod of the Go operator's, of which only the clock can tell that it has replicated.
    Running,
    Silent(String),
    /// No SwiftStorage accounts for it.
    Absent(String),
}

/// A server that one of the rings names, and that is no pod of this namespace.
pub struct OutsideDisk {
    pub host: String,
    /// The error completes "Disk x ...".
    pub clean_pass: Result<CleanPass, String>,
}

impl Place {
    pub const DEFAULT: Self = Self { region: 1, zone: 1 };
}

impl Member {
    pub fn stays(&self) -> bool {
        !self.disk.is_leaving && !self.disk.is_retired
    }

    pub fn is(&self, device: &Device) -> bool {
        device.host == self.disk.host && device.name == self.disk.device
    }

    pub fn device_in<'a>(&self, ring: &'a Ring) -> Option<&'a Device> {
        ring.devices().find(|device| self.is(device))
    }

    pub fn is_in(&self, rings: &RingSet) -> bool {
        rings.iter().any(|ring| self.device_in(ring).is_some())
    }

    pub fn is_up(&self) -> bool {
        !matches!(self.health, Health::Silent(_) | Health::Absent(_))
    }

    pub fn report(&self) -> Option<&Report> {
        match &self.health {
            Health::Reported(report) | Health::Behind(report) => Some(report),
            _ => None,
        }
    }

    /// `None` until it has a Node and a bound claim. The Node's name makes replicas avoid two pods on one machine.
    pub fn new_device(&self, port: u16) -> Option<Device> {
        Some(Device {
            region: self.place.region,
            zone: self.place.zone,
            host: self.disk.host.clone(),
            port,
            name: self.disk.device.clone(),
            weight: self.disk.weight()?,
            meta: self.disk.node()?.to_owned(),
            other: Default::default(),
        })
    }
}
