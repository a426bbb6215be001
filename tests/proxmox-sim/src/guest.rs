//! A guest and its configuration file.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Instant;

use aws_lc_rs::digest;

use crate::error::{Result, fail_if};
use crate::property::{self, Properties};
use crate::storage::{Data, Storages, owner_of};

/// A guest's options, as PVE reads them back from its configuration file.
pub type Config = BTreeMap<String, String>;

/// The families of a VM's drives, in the order in which PVE looks for one to boot from.
pub const DRIVES: &str = "ide scsi virtio sata efidisk tpmstate";

/// Containers and virtual machines share one range of VMIDs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuestKind {
    /// An LXC container.
    Container,
    /// A QEMU virtual machine.
    Vm,
}

impl GuestKind {
    pub(crate) fn api_name(self) -> &'static str {
        match self {
            Self::Container => "lxc",
            Self::Vm => "qemu",
        }
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Container => "CT",
            Self::Vm => "VM",
        }
    }
}

/// A snapshot of a guest's disks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// Its name, which is unique within the guest.
    pub name: String,
    /// Its description as PVE reads it back, or nothing.
    pub description: String,
    /// When it was taken, in seconds since 1970.
    pub time: u64,
    /// The snapshot that the guest came from when this one was taken.
    pub parent: Option<String>,
    /// Whether the guest's memory was saved too.
    pub has_memory: bool,
    /// What a task is doing to it: `prepare` or `delete`.
    pub(crate) state: Option<&'static str>,
    pub(crate) config: Config,
    /// What was on each disk, by volume id.
    pub(crate) data: BTreeMap<String, Data>,
}

/// A container or virtual machine, as it was when asked for.
#[derive(Clone, Debug, PartialEq)]
pub struct Guest {
    /// Its id, which is handed out again once the guest is destroyed.
    pub vmid: u32,
    /// A number that is never reused, so it tells a guest from its replacement.
    pub serial: u64,
    /// Container or virtual machine.
    pub kind: GuestKind,
    /// The node that it is on.
    pub node: String,
    /// The options in force.
    pub config: Config,
    /// Changes that wait for the next start. `None` is a removal.
    pub pending: BTreeMap<String, Option<String>>,
    /// The options that it had at each start, oldest first.
    pub boots: Vec<Config>,
    /// Whether it is a resource of the HA manager.
    pub ha_managed: bool,
    /// How often it lost its power because it did not shut down in time.
    pub power_cuts: u32,
    pub(crate) started: Option<Instant>,
    /// The state, such as `io-error`, of a VM that has a process and executes nothing.
    pub(crate) halted: Option<String>,
    pub(crate) snapshots: Vec<Snapshot>,
    /// The snapshot that was last taken or rolled back to.
    pub(crate) parent_snapshot: Option<String>,
    /// The keys that were put into a container when it was created.
    pub(crate) installed_keys: String,
    pub(crate) runs_agent: bool,
    /// How long it takes to shut down. No test waits for that: it is only compared with the timeout.
    pub(crate) shutdown_seconds: u64,
}

impl Guest {
    /// The name in PVE's lists.
    pub fn name(&self) -> String {
        match self.kind {
            GuestKind::Container => {
                self.get("hostname").map_or_else(|| format!("CT{}", self.vmid), Into::into)
            }
            GuestKind::Vm => self.get("name").map_or_else(|| format!("VM {}", self.vmid), Into::into),
        }
    }

    /// One option, such as `cores`, `description` or `lock`.
    pub fn get(&self, option: &str) -> Option<&str> {
        self.config.get(option).map(String::as_str)
    }

    /// One key of a disk or network device, such as `size` of `rootfs`. A disk's volume is `volume`.
    pub fn property(&self, option: &str, key: &str) -> Option<String> {
        Properties::parse(self.get(option)?).0.remove(key)
    }

    /// Whether it is running.
    pub fn running(&self) -> bool {
        self.started.is_some()
    }

    /// Whether it has been converted to a template.
    pub fn is_template(&self) -> bool {
        self.get("template") == Some("1")
    }

    /// The address that DHCP gives to its `net0`.
    pub fn dhcp_address(&self) -> Ipv4Addr {
        self.lease(0)
    }

    /// The public keys that a container was created with, or that cloud-init gives to a VM.
    pub fn ssh_keys(&self) -> Vec<String> {
        let keys = self.get("sshkeys").map_or_else(|| self.installed_keys.clone(), crate::wire::unescape);
        crate::ssh::lines(&keys).map(str::to_owned).collect()
    }

    pub(crate) fn lease(&self, device: u32) -> Ipv4Addr {
        Ipv4Addr::new(10, device as u8, (self.vmid / 250) as u8, (self.vmid % 250 + 2) as u8)
    }

    pub(crate) fn number(&self, option: &str) -> Option<u64> {
        self.get(option)?.parse().ok()
    }

    /// The options of one family, such as `net`, with their keys.
    pub(crate) fn devices(&self, family: &str) -> Vec<(String, Properties)> {
        let options = self.config.iter().filter(|(key, _)| property::family(key) == family);
        options.map(|(key, value)| (key.clone(), Properties::parse(value))).collect()
    }

    pub(crate) fn disks(&self) -> Vec<(String, Properties)> {
        let families = match self.kind {
            GuestKind::Container => "rootfs mp",
            GuestKind::Vm => DRIVES,
        };
        families.split(' ').flat_map(|family| self.devices(family)).collect()
    }

    /// The value that an option will have once pending changes are applied.
    pub(crate) fn upcoming(&self, option: &str) -> Option<&str> {
        self.pending.get(option).map_or_else(|| self.get(option), Option::as_deref)
    }

    /// As QEMU and the cluster's list show it.
    pub(crate) fn state(&self) -> &str {
        self.halted.as_deref().unwrap_or(if self.running() { "running" } else { "stopped" })
    }

    /// Whether the guest is down once the timeout has passed, by itself or by force.
    pub(crate) fn goes_down(&mut self, timeout: u64, is_forced: bool) -> bool {
        let is_in_time = self.shutdown_seconds <= timeout && self.halted.is_none();
        self.power_cuts += u32::from(is_forced && !is_in_time);
        is_in_time || is_forced
    }

    /// The volumes that the configuration names, attached or not.
    pub(crate) fn volumes(&self) -> Vec<String> {
        let pending = self.pending.values().flatten().map(|value| Properties::parse(value));
        let disks = self.disks().into_iter().chain(self.devices("unused")).map(|(_, disk)| disk);
        disks.chain(pending).map(|disk| disk.volume().to_owned()).collect()
    }

    pub(crate) fn is_in_snapshot(&self, volid: &str) -> bool {
        self.snapshots.iter().any(|snapshot| snapshot.data.contains_key(volid))
    }

    /// Keeps a detached disk under the first free `unused` key.
    pub(crate) fn keep_unused(&mut self, volid: &str) {
        let free_slot =
            (0..256).map(|number| format!("unused{number}")).find(|slot| self.get(slot).is_none());
        self.config.extend(free_slot.map(|slot| (slot, volid.to_owned())));
    }

    /// Records a snapshot of the disks as they are.
    pub(crate) fn take_snapshot(
        &mut self,
        storages: &mut Storages,
        name: &str,
        description: &str,
        has_memory: bool,
    ) {
        let mut config = self.config.clone();
        config.retain(|option, _| !property::is_among(property::family(option), "description lock unused"));
        let own_disks = self.disks().into_iter().filter(|(_, disk)| owner_of(disk.volume()).is_some());
        let saved = own_disks.filter_map(|(_, disk)| storages.find(&self.node, disk.volume()).ok().cloned());
        let data = saved.map(|volume| (volume.volid, volume.data)).collect();
        let snapshot = Snapshot {
            name: name.to_owned(),
            description: self.stored_description(description),
            time: crate::world::unix_time(),
            parent: self.parent_snapshot.replace(name.to_owned()),
            has_memory,
            state: None,
            config,
            data,
        };
        self.snapshots.push(snapshot);
    }

    /// What came from the snapshot now comes from its parent.
    pub(crate) fn remove_snapshot(&mut self, name: &str) {
        let Some(position) = self.snapshots.iter().position(|snapshot| snapshot.name == name) else { return };
        let removed = self.snapshots.remove(position);
        let parents = self.snapshots.iter_mut().map(|snapshot| &mut snapshot.parent);
        for parent in
            parents.chain([&mut self.parent_snapshot]).filter(|parent| parent.as_deref() == Some(name))
        {
            parent.clone_from(&removed.parent);
        }
    }

    /// A VM's description loses its trailing white space, while a container's gains a newline.
    fn stored_description(&self, description: &str) -> String {
        let lines = comment_lines(description);
        if self.kind == GuestKind::Vm { lines.trim_end().to_owned() } else { lines }
    }

    /// Stores an option the way a trip through the configuration file leaves it.
    pub(crate) fn set(&mut self, option: &str, value: &str) {
        let stored = match (option, value.trim()) {
            ("description", _) => self.stored_description(value),
            // The line `tags: ` is read back as one blank.
            ("tags", "") => " ".to_owned(),
            (_, trimmed) => trimmed.to_owned(),
        };
        if stored.is_empty() {
            self.config.remove(option);
        } else {
            self.config.insert(option.to_owned(), stored);
        }
    }

    pub(crate) fn digest(&self) -> String {
        let file = format!("{:?}{:?}{:?}", self.config, self.pending, self.snapshots);
        hex::encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, file.as_bytes()))
    }

    pub(crate) fn check_digest(&self, expected: Option<&str>) -> Result {
        let is_stale = expected.is_some_and(|digest| !digest.is_empty() && digest != self.digest());
        fail_if!(is_stale, "detected modified configuration - file changed by other user? Try again.");
        Ok(())
    }

    pub(crate) fn check_unlocked(&self) -> Result {
        let lock = self.get("lock").unwrap_or_default();
        fail_if!(!lock.is_empty(), "{} is locked ({lock})", self.kind.label());
        Ok(())
    }

    pub(crate) fn check_unlocked_or_hibernated(&self) -> Result {
        if self.get("lock") == Some("suspended") { Ok(()) } else { self.check_unlocked() }
    }

    pub(crate) fn check_unprotected(&self, action: &str) -> Result {
        fail_if!(self.get("protection") == Some("1"), "{action} - protection mode enabled");
        Ok(())
    }
}

/// A description is kept as comment lines, so it comes back ending in exactly one newline.
fn comment_lines(description: &str) -> String {
    let text = description.trim_end_matches('\n');
    // To Perl, "0" is as false as the empty string.
    if text.is_empty() || description == "0" { String::new() } else { format!("{text}\n") }
}

/// A network device as PVE stores it: reordered, with a type, and with a new MAC if it had none.
pub(crate) fn complete_nic(nic: Properties) -> String {
    let mac = nic.get("hwaddr").map_or_else(random_mac, Into::into);
    nic.with("hwaddr", mac).with("type", "veth").to_string()
}

pub(crate) fn random_mac() -> String {
    let [a, b, c, _] = fastrand::u32(..).to_be_bytes();
    format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}")
}
