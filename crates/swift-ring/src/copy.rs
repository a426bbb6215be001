//! Moves the only replica of a partition without a time in which it cannot be found.
//!
//! A proxy asks the devices that the ring names, and hardly any other. So while a partition's only replica is copied,
//! the ring names both its old device, the source, and its new one. The file then has a second row, which repeats
//! the first for every other partition. Swift counts a device that is named twice once.

use super::{Device, Ring, Table};

impl Ring {
    /// Keeps the devices of `old` as sources of the partitions that have moved since, if both have one replica.
    pub fn begin_copy(self, old: &Ring) -> Ring {
        if self.replicas() > 1 || old.replicas() > 1 {
            return self;
        }
        let remains = |id: u16| self.device(id).map(Device::identity) == old.device(id).map(Device::identity);
        let pairs = old.table.slots.iter().zip(&self.table.slots);
        let sources: Vec<_> = pairs.map(|(&from, &to)| if remains(from) { from } else { to }).collect();
        Ring { sources: Some(sources).filter(|sources| *sources != self.table.slots), ..self }
    }

    /// Leaves each partition on its new device.
    pub fn end_copy(self) -> Ring {
        Ring { sources: None, ..self }
    }

    /// Puts each partition back on its source, unless that is dead.
    pub fn abort_copy(self, is_dead: impl Fn(&Device) -> bool) -> Ring {
        let mut table = self.table.clone();
        for (slot, &source) in table.slots.iter_mut().zip(self.sources.iter().flatten()) {
            if !self.device(source).is_none_or(&is_dead) {
                *slot = source;
            }
        }
        Ring { table, sources: None, ..self }
    }

    pub fn is_copying(&self) -> bool {
        self.sources.is_some()
    }

    /// How many partitions are being copied from that host's devices.
    pub fn copies_from(&self, host: &str) -> usize {
        let pairs = self.sources.iter().flatten().zip(&self.table.slots);
        pairs
            .filter(|&(&from, &to)| from != to && self.device(from).is_some_and(|it| it.host == host))
            .count()
    }

    /// Takes the second row of a file for the sources.
    pub(crate) fn split_sources(self) -> Ring {
        let row = |replica: usize| self.table.iter().map(|ids| ids[replica]).collect();
        Ring { table: Table { replicas: 1, slots: row(0) }, sources: Some(row(1)), ..self }
    }
}
