//! Swift's rings: reading, building, rebalancing and checking them.
//!
//! This crate knows nothing of Kubernetes, does no I/O and reads no clock. A rebalance has three stages:
//! `tiers` turns weights into limits, `solve` finds a nearby table within them, and `step`
//! goes as far towards it as is safe today. [`validate()`] shares no code with these.

pub mod archive;
mod copy;
mod error;
mod file;
mod history;
mod limits;
mod measure;
mod quota;
mod rebalance;
mod seats;
mod solve;
mod step;
#[cfg(test)]
mod tests;
mod tiers;
mod validate;

use serde_json::{Map, Value};

use self::history::History;
use self::limits::{MOST_DEVICES, MOST_REPLICAS, MOST_SLOTS};
pub use self::{
    error::Error,
    file::devices,
    limits::MOST_POWER,
    rebalance::{build, rebalance},
    validate::validate,
};

/// Each ring's file, and the port of its servers.
pub const FILES: [(&str, u16); 3] = [("account.ring.gz", 6202), ("container.ring.gz", 6201), (OBJECT, 6200)];
pub const OBJECT: &str = "object.ring.gz";
/// Holds the rings and their builders. Early installations have nothing else.
pub const ARCHIVE: &str = "swiftrings.tar.gz";

/// Stands in a table for a replica that has no device.
const VACANT: u16 = u16::MAX;

/// A disk, known by its host, port and name.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub region: u32,
    pub zone: u32,
    pub host: String,
    pub port: u16,
    pub name: String,
    pub weight: f64,
    /// The Node's name. Devices that share one are on the same server, whatever their hosts.
    pub meta: String,
    /// Unknown keys, and `replication_ip` and `replication_port` where they differ from host and port.
    pub other: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ring {
    /// By id. A removed device leaves a gap.
    devices: Vec<Option<Device>>,
    table: Table,
    /// While the only replica of some partitions is being copied, the device that each partition had before.
    sources: Option<Vec<u16>>,
    /// Having one is our mark.
    history: Option<History>,
    /// The header's remaining keys.
    other: Map<String, Value>,
}

/// What a ring should become.
#[derive(Clone, Debug)]
pub struct Goal {
    /// The whole list. A device that is left out is removed at once, and one of weight 0 is drained.
    pub devices: Vec<Device>,
    pub replicas: usize,
    /// How long a partition stays put after a move.
    pub rest_seconds: i64,
    pub now: i64,
    /// Without it, no replica leaves a device that is still listed.
    pub may_move: bool,
}

#[derive(Debug)]
pub struct Rebalanced {
    pub ring: Ring,
    /// The replicas that were given a new device.
    pub moved: usize,
    /// When the next move is allowed, or nothing if the ring is final.
    pub next_move: Option<i64>,
}

/// The device ids of each partition's replicas, one partition after the other.
#[derive(Clone, Debug, PartialEq)]
struct Table {
    replicas: usize,
    slots: Vec<u16>,
}

impl Ring {
    pub fn is_ours(&self) -> bool {
        self.history.is_some()
    }

    /// Marks the ring as ours, as if every partition had last moved at that Unix time.
    pub fn adopt(self, moved_at: i64) -> Ring {
        let history = History::new(self.table.parts(), |_| Some(moved_at));
        Ring { history: Some(history), ..self }
    }

    pub fn part_power(&self) -> u8 {
        self.table.parts().trailing_zeros() as u8
    }

    pub fn replicas(&self) -> usize {
        self.table.replicas
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.devices.iter().flatten()
    }

    /// How many replicas of partitions that host's devices hold, also as the source of a copy.
    pub fn load(&self, host: &str) -> usize {
        let loads = self.devices.iter().zip(self.table.loads(self.devices.len()));
        let own = loads.filter(|(device, _)| device.as_ref().is_some_and(|it| it.host == host));
        own.map(|(_, load)| load).sum::<usize>() + self.copies_from(host)
    }

    /// How far the worst device is from the load that its weight asks for, in percent.
    pub fn balance(&self) -> f64 {
        measure::balance(&self.devices, &self.table)
    }

    /// The percentage of replicas that would be further apart if weights did not count.
    pub fn dispersion(&self) -> f64 {
        measure::dispersion(&tiers::Tiers::new(&self.devices, self.replicas()), &self.table)
    }

    pub fn last_move(&self) -> Option<i64> {
        self.history.as_ref()?.latest()
    }

    fn moved_at(&self, part: usize) -> Option<i64> {
        self.history.as_ref()?.moved_at(part)
    }

    /// The devices of each partition, in the order of the replicas.
    pub fn placement(&self) -> Vec<Vec<&Device>> {
        self.table.iter().map(|ids| ids.iter().filter_map(|&id| self.device(id)).collect()).collect()
    }

    fn device(&self, id: u16) -> Option<&Device> {
        self.devices.get(usize::from(id))?.as_ref()
    }
}

impl Device {
    fn identity(&self) -> (&str, u16, &str) {
        (&self.host, self.port, &self.name)
    }

    fn label(&self) -> String {
        format!("{}:{}/{}", self.host, self.port, self.name)
    }

    fn server(&self) -> &str {
        if self.meta.is_empty() { &self.host } else { &self.meta }
    }

    /// Reading JSON can change the last digit of a weight, which must not pass for a new weight.
    fn weighs(&self, weight: f64) -> bool {
        (self.weight - weight).abs() <= self.weight * 1e-14
    }
}

impl Table {
    fn vacant(parts: usize, replicas: usize) -> Table {
        Table { replicas, slots: vec![VACANT; parts * replicas] }
    }

    fn parts(&self) -> usize {
        self.slots.len() / self.replicas
    }

    fn part(&self, part: usize) -> &[u16] {
        &self.slots[part * self.replicas..][..self.replicas]
    }

    fn part_mut(&mut self, part: usize) -> &mut [u16] {
        &mut self.slots[part * self.replicas..][..self.replicas]
    }

    fn iter(&self) -> impl Iterator<Item = &[u16]> {
        self.slots.chunks_exact(self.replicas)
    }

    /// The replicas that each id holds.
    fn loads(&self, ids: usize) -> Vec<usize> {
        let mut loads = vec![0; ids];
        for &id in self.slots.iter().filter(|&&id| id != VACANT) {
            loads[usize::from(id)] += 1;
        }
        loads
    }
}

/// Returns the number of partitions, if a table of this shape is within our bounds.
fn checked_parts(power: u8, replicas: usize) -> Result<usize, Error> {
    if !(1..=MOST_POWER).contains(&power) {
        return Err(Error::Power(power));
    }
    let most = MOST_REPLICAS.min(MOST_SLOTS >> power);
    if !(1..=most).contains(&replicas) {
        return Err(Error::Replicas { replicas, most, power });
    }
    Ok(1 << power)
}

fn check_devices<'a>(devices: impl Iterator<Item = &'a Device>) -> Result<(), Error> {
    let mut seen = std::collections::BTreeSet::new();
    for device in devices {
        // The upper bound keeps the sum of all weights finite.
        if !(0.0..=1e300).contains(&device.weight) {
            return Err(Error::Weight { device: device.label(), weight: device.weight });
        }
        if !seen.insert(device.identity()) {
            return Err(Error::ListedTwice(device.label()));
        }
    }
    Ok(())
}
