//! Stocking the cluster with VMs, pools, devices and content.

use crate::admin::{boot, insist};
use crate::api::{backups, qemu};
use crate::{GuestKind, Simulator};

/// # Stocking the cluster
impl Simulator {
    /// Adds a stopped virtual machine, and returns its VMID: the lowest free.
    ///
    /// It has 1 core, 1024 MiB, a 4 GiB `scsi0`, a cloud-init drive as `ide2`, a `net0` and an agent.
    pub fn add_vm(&self, node: &str, name: &str) -> u32 {
        let mut world = self.world();
        let vmid = world.next_vmid();
        insist(qemu::create::by_hand(&mut world, node, vmid, name));
        vmid
    }

    /// Like [`add_vm`](Self::add_vm), but converted to a template.
    pub fn add_vm_template(&self, node: &str, name: &str) -> u32 {
        let vmid = self.add_vm(node, name);
        insist(qemu::template::convert(&mut self.world(), node, vmid));
        vmid
    }

    /// Adds running guests named `<prefix>-0` and up, known at once to `/cluster/resources`.
    pub fn add_guests(&self, kind: GuestKind, node: &str, prefix: &str, count: usize) -> Vec<u32> {
        let mut world = self.world();
        let vmids: Vec<_> =
            (100..u32::MAX).filter(|vmid| !world.guests.contains_key(vmid)).take(count).collect();
        for (index, &vmid) in vmids.iter().enumerate() {
            let name = format!("{prefix}-{index}");
            insist(match kind {
                GuestKind::Container => world.add_container(node, vmid, &name).map(drop),
                GuestKind::Vm => qemu::create::by_hand(&mut world, node, vmid, &name),
            });
            insist(boot(&mut world, kind, node, vmid));
        }
        world.take_statistics();
        vmids
    }

    /// Adds an empty pool. Privileges on `/pool/<pool>` hold for its guests.
    pub fn add_pool(&self, pool: &str) {
        self.world().access.pools.insert(pool.to_owned());
    }

    /// Moves a guest into a pool.
    pub fn add_to_pool(&self, pool: &str, vmid: u32) {
        let mut world = self.world();
        assert!(world.guests.contains_key(&vmid), "there is no guest {vmid}");
        insist(world.access.check_pool_exists(Some(pool)));
        world.access.join_pool(vmid, Some(pool));
    }

    /// Adds a PCI resource mapping to every node. A VM with an unknown one fails to start.
    pub fn add_pci_mapping(&self, id: &str) {
        self.world().pci_mappings.insert(id.to_owned());
    }

    /// Lets a storage hold a further content type, such as `import` or `snippets`.
    pub fn enable_content(&self, storage: &str, content: &str) {
        let storages = &mut self.world().storages;
        if !insist(storages.holds(storage, content)) {
            storages.further_content.entry(storage.to_owned()).or_default().push(content.to_owned());
        }
    }

    /// Deletes a file.
    pub fn remove_file(&self, node: &str, volid: &str) {
        let storages = &mut self.world().storages;
        insist(storages.find(node, volid));
        storages.free(node, volid);
    }

    /// Gives a storage the retention `keep-last`, which vzdump applies to all backups of a VMID.
    pub fn limit_backups(&self, storage: &str, keep_last: usize) {
        self.world().storages.backup_limits.insert(storage.to_owned(), keep_last);
    }

    /// Backs a guest up, and returns the archive's volume id. A cluster's first is dated `2024_01_01-00_00_00`.
    pub fn add_backup(&self, vmid: u32, storage: &str) -> String {
        insist(backups::archive(&mut self.world(), vmid, storage, None, 1_704_067_200))
    }

    /// Protects a backup from removal.
    pub fn protect_backup(&self, volid: &str) {
        self.world().storages.backups.get_mut(volid).expect("there is no such backup").protected = true;
    }
}
