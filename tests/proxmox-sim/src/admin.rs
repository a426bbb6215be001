//! What an administrator does by hand, behind the client's back.

use std::time::Instant;

use crate::api::{guests, lxc, qemu};
use crate::error::Result;
use crate::property::MIB;
use crate::world::World;
use crate::{Guest, GuestKind, Simulator, StorageKind, USER, ha};

/// # Acting as an administrator
impl Simulator {
    /// Adds an online node. It has every storage and bridge.
    pub fn add_node(&self, node: &str) {
        self.world().nodes.insert(node.to_owned(), true);
    }

    /// Calls meant for an offline node get 595, its tasks stand still, and its guests are `unknown`.
    pub fn set_node_online(&self, node: &str, online: bool) {
        let mut world = self.world();
        insist(world.check_node_exists(node));
        world.nodes.insert(node.to_owned(), online);
        if online && world.dead_nodes.remove(node) {
            let starts =
                |guest: &&Guest| guest.node == node && guest.get("onboot") == Some("1") && !guest.ha_managed;
            for job in Vec::from_iter(world.guests.values().filter(starts).map(guests::start_job)) {
                world.spawn(node, USER, job);
            }
        }
    }

    /// Cuts a node's power: it goes offline, and its guests and tasks end. The HA manager recovers its resources.
    ///
    /// When it is set online again, it starts the guests that have `onboot`.
    pub fn kill_node(&self, node: &str) {
        self.set_node_online(node, false);
        let mut world = self.world();
        world.dead_nodes.insert(node.to_owned());
        world.kill_tasks(node);
        for guest in world.guests.values_mut().filter(|guest| guest.node == node) {
            guest.started = None;
            guest.halted = None;
        }
    }

    /// Adds a storage to every node.
    pub fn add_storage(&self, storage: &str, kind: StorageKind) {
        self.world().storages.kinds.insert(storage.to_owned(), kind);
    }

    /// Adds a bridge to every node. A guest on an unknown bridge fails to start.
    pub fn add_bridge(&self, bridge: &str) {
        self.world().bridges.insert(bridge.to_owned());
    }

    /// Uploads a file, such as `local:vztmpl/nginx-alpine.tar`, `local:iso/a.iso` or `local:snippets/a.yaml`.
    pub fn add_file(&self, node: &str, volid: &str) {
        insist(self.world().storages.put(node, volid, 120 * MIB, None, None));
    }

    /// Adds a stopped container with the seeded template's hardware, and returns its VMID: the lowest free.
    pub fn add_container(&self, node: &str, hostname: &str) -> u32 {
        let mut world = self.world();
        let vmid = world.next_vmid();
        insist(world.add_container(node, vmid, hostname)).vmid
    }

    /// Like [`add_container`](Self::add_container), but converted to a template.
    pub fn add_template(&self, node: &str, hostname: &str) -> u32 {
        let vmid = self.add_container(node, hostname);
        self.set_option(vmid, "template", "1");
        vmid
    }

    /// Edits the configuration file, unchecked: `cores`, `description`, `tags`, `protection` and so on.
    pub fn set_option(&self, vmid: u32, option: &str, value: &str) {
        self.edit(vmid, |guest| guest.set(option, value));
    }

    /// Takes an option out of the configuration file.
    pub fn remove_option(&self, vmid: u32, option: &str) {
        self.edit(vmid, |guest| drop(guest.config.remove(option)));
    }

    /// Locks a guest, as a backup does with `backup`.
    pub fn lock(&self, vmid: u32, lock: &str) {
        self.set_option(vmid, "lock", lock);
    }

    /// Clears a guest's lock.
    pub fn unlock(&self, vmid: u32) {
        self.remove_option(vmid, "lock");
    }

    /// Makes a guest a resource that the HA manager keeps running or stopped, as it is now; or no longer one.
    pub fn set_ha_managed(&self, vmid: u32, managed: bool) {
        let guest = self.edit(vmid, |guest| guest.clone());
        let sid = ha::sid(&guest);
        let state = if guest.running() { "started" } else { "stopped" };
        let resource = [("type".into(), sid[..2].into()), ("state".into(), state.into())];
        self.world().set_ha_resource(&sid, managed.then(|| resource.into()));
    }

    /// Starts a guest.
    pub fn start_guest(&self, vmid: u32) {
        let guest = self.edit(vmid, |guest| guest.clone());
        let mut world = self.world();
        world.ha.request(&ha::sid(&guest), "started");
        insist(boot(&mut world, guest.kind, &guest.node, vmid));
    }

    /// Stops a guest. A VM's pending changes are applied.
    pub fn stop_guest(&self, vmid: u32) {
        let guest = self.edit(vmid, |guest| guest.clone());
        let mut world = self.world();
        world.ha.request(&ha::sid(&guest), "stopped");
        match guest.kind {
            GuestKind::Container => insist(world.container(&guest.node, vmid)).started = None,
            GuestKind::Vm => insist(qemu::power::halt(&mut world, &guest.node, vmid)),
        }
    }

    /// Sets whether a guest stays up when asked to shut down. The wait then takes one task duration.
    pub fn set_ignores_shutdown(&self, vmid: u32, ignores: bool) {
        self.set_shutdown_seconds(vmid, if ignores { u64::MAX } else { 0 });
    }

    /// Sets how long a guest needs to shut down. With a shorter timeout it stays up or loses its power.
    pub fn set_shutdown_seconds(&self, vmid: u32, seconds: u64) {
        self.edit(vmid, |guest| guest.shutdown_seconds = seconds);
    }

    /// Halts a running VM in a state such as `paused` or `io-error`, or with `None` resumes it.
    pub fn set_halted(&self, vmid: u32, state: Option<&str>) {
        self.edit(vmid, |guest| guest.halted = state.map(str::to_owned));
    }

    /// Sets whether the guest agent runs inside a VM and its future clones, as it does at first.
    pub fn set_agent_running(&self, vmid: u32, running: bool) {
        self.edit(vmid, |guest| guest.runs_agent = running);
    }

    /// Takes a snapshot, unchecked.
    pub fn add_snapshot(&self, vmid: u32, name: &str, description: &str) {
        let World { guests, storages, .. } = &mut *self.world();
        let guest = guests.get_mut(&vmid).unwrap_or_else(|| panic!("there is no guest {vmid}"));
        guest.take_snapshot(storages, name, description, false);
    }

    /// Destroys a guest and its disks, whatever its state.
    pub fn destroy_guest(&self, vmid: u32) {
        self.stop_guest(vmid);
        let mut world = self.world();
        world.purge_ha_resource(vmid);
        world.remove_guest(vmid);
    }

    /// Moves a guest and its disks to another node.
    pub fn migrate(&self, vmid: u32, node: &str) {
        insist(self.world().check_node_exists(node));
        self.edit(vmid, |guest| guest.started = guest.started.map(|_| Instant::now()));
        self.world().move_guest(vmid, node);
    }

    /// Adds a user, such as `ci@pve`, without privileges; or changes a password. Tickets stay valid.
    pub fn set_password(&self, user: &str, password: &str) {
        self.world().access.passwords.insert(user.to_owned(), password.to_owned());
    }

    /// Makes a user's logins answer `NeedTFA`, with a ticket that is good for nothing.
    pub fn require_second_factor(&self, user: &str) {
        self.world().access.second_factor.insert(user.to_owned());
    }

    /// Adds a token, such as `ci@pve!build`, without privileges; or changes a token's secret.
    pub fn set_token(&self, token_id: &str, secret: &str) {
        self.world().access.token_secrets.insert(token_id.to_owned(), secret.to_owned());
    }

    /// Sets the privileges of a user or token at and below `path`, such as `/` or `/vms/100`.
    ///
    /// As in PVE, they replace those from higher up, so an empty list hides a guest.
    pub fn grant(&self, who: &str, path: &str, privileges: &[&str]) {
        self.world().access.grant(who, path, privileges);
    }

    /// Ends every ticket issued so far.
    pub fn expire_tickets(&self) {
        self.world().access.tickets.clear();
    }

    fn edit<T>(&self, vmid: u32, change: impl FnOnce(&mut Guest) -> T) -> T {
        change(self.world().guests.get_mut(&vmid).unwrap_or_else(|| panic!("there is no guest {vmid}")))
    }
}

pub fn boot(world: &mut World, kind: GuestKind, node: &str, vmid: u32) -> Result {
    match kind {
        GuestKind::Container => lxc::power::boot(world, node, vmid),
        GuestKind::Vm => qemu::power::boot(world, node, vmid),
    }
}

/// A test that asks the impossible of the administrator has a bug.
pub fn insist<T>(outcome: Result<T>) -> T {
    outcome.unwrap_or_else(|error| panic!("{}", error.headline()))
}
