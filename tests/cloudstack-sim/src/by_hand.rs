//! What an administrator could do in the web console, behind the back of the program under test.

use std::sync::Arc;
use std::time::SystemTime;

use crate::world::{Account, ClusterType, Domain, Entry, Keys, Role, Template, User, Vm, VmState, new_uuid};
use crate::{Simulator, seed};

/// An entry for [`Simulator::add_entry`].
#[derive(Clone, Copy, Debug)]
pub struct NewEntry<'a> {
    /// Its name.
    pub name: &'a str,
    /// The account or project that owns it.
    pub owner_id: &'a str,
    /// Who runs the cluster.
    pub cluster_type: ClusterType,
}

impl<'a> NewEntry<'a> {
    /// An `ExternalManaged` entry that the root admin owns.
    pub fn named(name: &'a str) -> Self {
        Self { name, owner_id: seed::ADMIN_ACCOUNT_ID, cluster_type: ClusterType::ExternalManaged }
    }
}

/// Changes by hand. Each `add_` method that makes an object returns its UUID.
impl Simulator {
    /// Adds a domain below another.
    pub fn add_domain(&self, parent_id: &str, name: &str) -> String {
        let (world, id) = (&mut self.state.lock().world, new_uuid());
        let path = format!("{}/{name}", known(world.domain(parent_id), "domain", parent_id).path);
        world.domains.push(Arc::new(Domain { id: id.clone(), name: name.into(), path }));
        id
    }

    /// Adds an account that has no users yet.
    pub fn add_account(&self, domain_id: &str, name: &str, role: Role) -> String {
        self.add_owner(domain_id, name, Some(role), &[])
    }

    /// Adds a project whose members are the given accounts.
    pub fn add_project(&self, domain_id: &str, name: &str, account_ids: &[&str]) -> String {
        self.add_owner(domain_id, name, None, account_ids)
    }

    /// Adds an enabled user **without keys**; [`rotate_keys`](Self::rotate_keys) gives it some.
    pub fn add_user(&self, account_id: &str, name: &str) -> String {
        let (world, id) = (&mut self.state.lock().world, new_uuid());
        let account = known(world.account(account_id), "account", account_id);
        world.users.push(User { id: id.clone(), name: name.into(), account, keys: None, enabled: true });
        id
    }

    /// Gives a user a new key pair. Any earlier pair stops working.
    pub fn rotate_keys(&self, user_id: &str) -> Keys {
        let random = || std::iter::repeat_with(fastrand::alphanumeric).take(86).collect();
        let keys = Keys { api_key: random(), secret_key: random() };
        self.change_user(user_id, |user| user.keys = Some(keys.clone()));
        keys
    }

    /// Disables a user. Its keys can still be read, but requests signed with them get 401.
    pub fn disable_user(&self, user_id: &str) {
        self.change_user(user_id, |user| user.enabled = false);
    }

    /// Enables a disabled user.
    pub fn enable_user(&self, user_id: &str) {
        self.change_user(user_id, |user| user.enabled = true);
    }

    /// Adds an x86_64 template that is ready, and that every account may use.
    pub fn add_template(&self, name: &str) -> String {
        let id = new_uuid();
        self.state.lock().world.templates.push(Template {
            id: id.clone(),
            name: name.into(),
            arch: "x86_64",
        });
        id
    }

    /// Adds a running VM to an account or a project.
    pub fn add_vm(&self, owner_id: &str, name: &str) -> String {
        let (world, id) = (&mut self.state.lock().world, new_uuid());
        let owner = known(world.owner(owner_id), "account or project", owner_id);
        world.vms.push(Vm::running(&id, name, &owner));
        id
    }

    /// Expunges a VM. Its memberships stay behind, as they do on a real server.
    pub fn expunge_vm(&self, vm_id: &str) {
        let world = &mut self.state.lock().world;
        known(world.vm(vm_id), "VM", vm_id);
        world.set_vm_state(vm_id, VmState::Expunged);
    }

    /// Adds an entry without members.
    pub fn add_entry(&self, entry: NewEntry<'_>) -> String {
        let (world, id) = (&mut self.state.lock().world, new_uuid());
        let owner = known(world.owner(entry.owner_id), "account or project", entry.owner_id);
        world.entries.push(Entry {
            id: id.clone(),
            name: entry.name.into(),
            description: None,
            cluster_type: entry.cluster_type,
            zone_id: seed::ZONE_ID.into(),
            network_id: None,
            load_balancer_ip: None,
            members: Vec::new(),
            owner,
            created: SystemTime::now(),
            deleted: false,
        });
        id
    }

    /// Deletes an entry and leaves its VMs alone.
    pub fn delete_entry(&self, entry_id: &str) {
        known(self.state.lock().world.live_entry(entry_id), "entry", entry_id).deleted = true;
    }

    /// Makes a VM a worker of an entry.
    pub fn add_member(&self, entry_id: &str, vm_id: &str) {
        let world = &mut self.state.lock().world;
        known(world.vm(vm_id), "VM", vm_id);
        known(world.live_entry(entry_id), "entry", entry_id).add_member(vm_id, false);
    }

    /// Takes a VM out of an entry.
    pub fn remove_member(&self, entry_id: &str, vm_id: &str) {
        let world = &mut self.state.lock().world;
        known(world.vm(vm_id), "VM", vm_id);
        known(world.live_entry(entry_id), "entry", entry_id).remove_member(vm_id);
    }

    fn add_owner(&self, domain_id: &str, name: &str, role: Option<Role>, members: &[&str]) -> String {
        let (world, id) = (&mut self.state.lock().world, new_uuid());
        let domain = known(world.domain(domain_id), "domain", domain_id);
        let members = members.iter().map(|id| known(world.account(id), "account", id).id.clone()).collect();
        world.accounts.push(Arc::new(Account { id: id.clone(), name: name.into(), domain, role, members }));
        id
    }

    fn change_user(&self, id: &str, change: impl FnOnce(&mut User)) {
        change(known(self.state.lock().world.users.iter_mut().find(|user| user.id == id), "user", id));
    }
}

pub(crate) fn known<T>(found: Option<T>, kind: &str, id: &str) -> T {
    found.unwrap_or_else(|| panic!("the simulator has no {kind} {id:?}"))
}
