//! Looking inside the cluster: at files, at the data on disks, and at how many guests run.

use crate::Simulator;
use crate::admin::insist;
use crate::world::World;

/// A count that [`Simulator::watch_running`] began.
#[derive(Clone, Copy, Debug)]
pub struct Watch(usize);

pub struct Census {
    prefix: String,
    fewest: usize,
}

impl World {
    /// Called after every change, so that no dip is missed however short.
    pub fn count_running(&mut self) {
        for census in &mut self.censuses {
            let running = self.guests.values().filter(|guest| guest.state() == "running");
            let count = running.filter(|guest| guest.name().starts_with(&census.prefix)).count();
            census.fewest = census.fewest.min(count);
        }
    }
}

/// # Looking inside
impl Simulator {
    /// Begins to count the running guests whose names start with `prefix`.
    pub fn watch_running(&self, prefix: &str) -> Watch {
        let censuses = &mut self.world().censuses;
        censuses.push(Census { prefix: prefix.to_owned(), fewest: usize::MAX });
        Watch(censuses.len() - 1)
    }

    /// The fewest of them that ran at any one time since.
    pub fn fewest_running(&self, watch: Watch) -> usize {
        self.world().censuses[watch.0].fewest
    }

    /// The bytes of a file that was uploaded.
    pub fn file(&self, node: &str, volid: &str) -> Option<Vec<u8>> {
        self.world().storages.find(node, volid).ok().map(|file| file.data.to_vec())
    }

    /// Puts data on a disk, such as `scsi1` or `mp0`. Clones, snapshots and backups copy it.
    pub fn write_disk(&self, vmid: u32, option: &str, data: &str) {
        let guest = self.guest(vmid).unwrap_or_else(|| panic!("there is no guest {vmid}"));
        let volid = guest.property(option, "volume").unwrap_or_else(|| panic!("{vmid} has no {option}"));
        insist(self.world().storages.find(&guest.node, &volid)).data = data.as_bytes().into();
    }

    /// The data on a disk, which at first is empty. `None` if the guest has no such disk within reach.
    pub fn read_disk(&self, vmid: u32, option: &str) -> Option<String> {
        let guest = self.guest(vmid)?;
        String::from_utf8(self.file(&guest.node, &guest.property(option, "volume")?)?).ok()
    }
}
