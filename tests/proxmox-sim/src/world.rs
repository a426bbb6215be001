//! The state of the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Instant, SystemTime};

use crate::access::Access;
use crate::api::qemu;
use crate::attachments::Attachments;
use crate::certificate::Certificates;
use crate::control::Faults;
use crate::error::{Error, Result, fail_if};
use crate::guest::{self, Config};
use crate::ha::Ha;
use crate::inspect::Census;
use crate::property::Properties;
use crate::storage::Storages;
use crate::task::Tasks;
use crate::{Guest, GuestKind, OPERATOR_PRIVILEGES, Options, Request, StorageKind};

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    /// Locks the world and brings it up to the present.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        let mut world = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        world.run_due_steps();
        world.manage_ha();
        if world.statistics_taken.elapsed() >= world.options.statistics_interval {
            world.take_statistics();
        }
        world
    }

    /// Lets the HA manager go on while nobody looks.
    pub fn tick(&self) {
        let is_idle = self.0.lock().unwrap_or_else(PoisonError::into_inner).ha.resources.is_empty();
        if !is_idle {
            drop(self.lock());
        }
    }
}

pub struct World {
    pub options: Options,
    /// Whether each node is online.
    pub nodes: BTreeMap<String, bool>,
    /// The offline nodes that have also lost their power.
    pub dead_nodes: BTreeSet<String>,
    pub bridges: BTreeSet<String>,
    pub pci_mappings: BTreeSet<String>,
    pub certificates: Certificates,
    pub guests: BTreeMap<u32, Guest>,
    /// The guests as their nodes last reported them. An entry can outlive its guest.
    pub statistics: BTreeMap<u32, Guest>,
    pub storages: Storages,
    pub access: Access,
    pub attachments: Attachments,
    pub ha: Ha,
    pub censuses: Vec<Census>,
    pub tasks: Tasks,
    pub faults: Faults,
    pub requests: Vec<Request>,
    statistics_taken: Instant,
    last_serial: u64,
}

impl World {
    pub fn seeded(options: Options) -> Self {
        let kinds = [("local".into(), StorageKind::Directory), ("local-lvm".into(), StorageKind::LvmThin)];
        let mut world = Self {
            options,
            nodes: [("pve1".into(), true), ("pve2".into(), true)].into(),
            dead_nodes: BTreeSet::new(),
            bridges: ["vmbr0".into(), "vmbr1".into()].into(),
            pci_mappings: BTreeSet::new(),
            certificates: Certificates::default(),
            guests: BTreeMap::new(),
            statistics: BTreeMap::new(),
            storages: Storages { kinds: kinds.into(), ..Storages::default() },
            access: Access::default(),
            attachments: Attachments::default(),
            ha: Ha::default(),
            censuses: Vec::new(),
            tasks: Tasks::default(),
            faults: Faults::default(),
            requests: Vec::new(),
            statistics_taken: Instant::now(),
            last_serial: 0,
        };
        world.access.passwords.insert(crate::USER.into(), crate::PASSWORD.into());
        world.access.token_secrets.insert(crate::TOKEN_ID.into(), crate::TOKEN_SECRET.into());
        world.access.grant(crate::TOKEN_ID, "/", OPERATOR_PRIVILEGES);
        let template = world.add_container("pve1", crate::TEMPLATE_VMID, crate::TEMPLATE_NAME);
        template.expect("the first guest of a cluster can be made").set("template", "1");
        if world.options.vm_template {
            qemu::create::by_hand(&mut world, "pve1", crate::VM_TEMPLATE_VMID, crate::VM_TEMPLATE_NAME)
                .and_then(|()| qemu::template::convert(&mut world, "pve1", crate::VM_TEMPLATE_VMID))
                .expect("the first VM of a cluster can be made");
        }
        world.take_statistics();
        world
    }

    pub fn take_statistics(&mut self) {
        self.statistics = self.guests.clone();
        self.statistics_taken = Instant::now();
    }

    pub fn is_online(&self, node: &str) -> bool {
        self.nodes.get(node) == Some(&true)
    }

    /// The node that answers the API's clients: the first that is online.
    pub fn serving_node(&self) -> String {
        self.nodes.keys().find(|node| self.is_online(node)).cloned().unwrap_or_default()
    }

    pub fn check_node_exists(&self, node: &str) -> Result {
        fail_if!(!self.nodes.contains_key(node), "no such cluster node '{node}'");
        Ok(())
    }

    pub fn next_vmid(&self) -> u32 {
        (100..u32::MAX).find(|vmid| !self.guests.contains_key(vmid)).unwrap_or(u32::MAX)
    }

    pub fn check_vmid_unused(&self, vmid: u32) -> Result {
        let Some(Guest { kind, node, .. }) = self.guests.get(&vmid) else { return Ok(()) };
        Err(Error::failed(format!("{} {vmid} already exists on node '{node}'", kind.label())))
    }

    /// A node sees only its own guests: one that has migrated looks like one that is gone.
    pub fn guest(&mut self, kind: GuestKind, node: &str, vmid: u32) -> Result<&mut Guest> {
        let folder = if kind == GuestKind::Vm { "qemu-server" } else { "lxc" };
        let guest = self.guests.get_mut(&vmid).filter(|guest| guest.node == node && guest.kind == kind);
        guest.ok_or_else(|| {
            Error::failed(format!("Configuration file 'nodes/{node}/{folder}/{vmid}.conf' does not exist"))
        })
    }

    pub fn container(&mut self, node: &str, vmid: u32) -> Result<&mut Guest> {
        self.guest(GuestKind::Container, node, vmid)
    }

    pub fn vm(&mut self, node: &str, vmid: u32) -> Result<&mut Guest> {
        self.guest(GuestKind::Vm, node, vmid)
    }

    /// PVE looks for the bridge only when it plugs the device in.
    pub fn missing_bridge(&self, nic: &Properties) -> Option<String> {
        let bridge = nic.get("bridge").filter(|bridge| !self.bridges.contains(*bridge))?;
        Some(format!("bridge '{bridge}' does not exist"))
    }

    /// Takes a VMID for a guest that has no options yet.
    pub fn add_guest(&mut self, kind: GuestKind, node: &str, vmid: u32) -> Result<&mut Guest> {
        self.check_node_exists(node)?;
        self.check_vmid_unused(vmid)?;
        self.last_serial += 1;
        Ok(self.guests.entry(vmid).or_insert(Guest {
            vmid,
            serial: self.last_serial,
            kind,
            node: node.to_owned(),
            config: Config::new(),
            pending: BTreeMap::new(),
            boots: Vec::new(),
            ha_managed: false,
            started: None,
            snapshots: Vec::new(),
            parent_snapshot: None,
            installed_keys: String::new(),
            runs_agent: true,
            shutdown_seconds: 0,
            power_cuts: 0,
            halted: None,
        }))
    }

    /// Adds a complete, stopped Debian container.
    pub fn add_container(&mut self, node: &str, vmid: u32, hostname: &str) -> Result<&mut Guest> {
        self.add_guest(GuestKind::Container, node, vmid)?;
        let rootfs = self.storages.provide(node, vmid, "local-lvm:4")?;
        let net0 = guest::complete_nic(Properties::parse("name=eth0,bridge=vmbr0,ip=dhcp"));
        let options = [
            ("arch", "amd64"),
            ("cores", "1"),
            ("hostname", hostname),
            ("memory", "512"),
            ("net0", &net0),
            ("ostype", "debian"),
            ("rootfs", &rootfs),
            ("swap", "512"),
            ("unprivileged", "1"),
        ];
        let guest = self.container(node, vmid)?;
        options.into_iter().for_each(|(option, value)| guest.set(option, value));
        Ok(guest)
    }

    pub fn free_disks(&mut self, vmid: u32) {
        self.storages.volumes.retain(|volume| volume.vmid != Some(vmid));
    }

    pub fn remove_guest(&mut self, vmid: u32) {
        self.free_disks(vmid);
        self.guests.remove(&vmid);
        self.access.pool_members.remove(&vmid);
    }

    pub fn move_guest(&mut self, vmid: u32, node: &str) {
        let disks = self.storages.volumes.iter_mut().filter(|volume| volume.vmid == Some(vmid));
        let disk_nodes = disks.filter_map(|volume| volume.node.as_mut());
        disk_nodes
            .chain(self.guests.get_mut(&vmid).map(|guest| &mut guest.node))
            .for_each(|own| *own = node.into());
    }
}

pub fn unix_time() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}
