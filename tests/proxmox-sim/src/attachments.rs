//! What the cluster keeps about a VMID outside its guest's configuration.

use std::collections::BTreeSet;

use crate::Simulator;
use crate::error::{Result, fail_if};

/// Something that refers to a guest by its VMID, and so passes to the VMID's next owner unless it is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attachment {
    /// A backup job that lists the VMID. Only a purge takes it out.
    BackupJob,
    /// A replication job, which keeps the guest from being destroyed without a purge.
    ReplicationJob,
    /// The guest's firewall rules, which always go with it.
    FirewallRules,
}

#[derive(Default)]
pub struct Attachments(BTreeSet<(u32, Attachment)>);

impl Attachments {
    pub fn check_may_destroy(&self, vmid: u32, purge: bool) -> Result {
        fail_if!(
            !purge && self.is_replicated(vmid),
            "There is a replication job '{vmid}-0' for guest '{vmid}' - Please remove that first."
        );
        Ok(())
    }

    pub fn is_replicated(&self, vmid: u32) -> bool {
        self.0.contains(&(vmid, Attachment::ReplicationJob))
    }

    pub fn remove(&mut self, vmid: u32, purge: bool) {
        self.0
            .retain(|&(own, attachment)| own != vmid || (!purge && attachment != Attachment::FirewallRules));
    }
}

/// # Jobs and rules
impl Simulator {
    /// Sets up a job or rules for a VMID.
    pub fn attach(&self, vmid: u32, attachment: Attachment) {
        self.world().attachments.0.insert((vmid, attachment));
    }

    /// What refers to a VMID, whether or not it has a guest.
    pub fn attachments(&self, vmid: u32) -> Vec<Attachment> {
        let world = self.world();
        world
            .attachments
            .0
            .iter()
            .filter(|(own, _)| *own == vmid)
            .map(|(_, attachment)| *attachment)
            .collect()
    }
}
