//! The records that a management server keeps in its database.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::SystemTime;

use crate::infrastructure::Infrastructure;

/// The only network that is there from the start, which is shared by all accounts.
pub const NETWORK_ID: &str = "00000000-0000-4000-8000-000000000002";

/// What an account may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Reaches everything.
    RootAdmin,
    /// Reaches its own domain and those below it. `getUser` gives 432.
    DomainAdmin,
    /// Reaches its own account and its projects. `getUser` and `listDomains` give 432.
    User,
}

/// The key pair of a user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    /// Names the user in a request.
    pub api_key: String,
    /// Signs the request.
    pub secret_key: String,
}

/// A virtual machine.
#[derive(Clone, Debug)]
pub struct Vm {
    /// Its UUID.
    pub id: String,
    /// Its host name.
    pub name: String,
    /// How much of it is left.
    pub state: VmState,
    /// The name that the console shows.
    pub display_name: String,
    /// The name of its template.
    pub template: String,
    /// Its user data, without the base64.
    pub user_data: Vec<u8>,
    /// Its NICs, the default one first.
    pub nics: Vec<Nic>,
    /// The affinity groups that it is in.
    pub affinity_group_ids: Vec<String>,
    /// Its settings.
    pub details: BTreeMap<String, String>,
    pub(crate) owner: Arc<Account>,
}

/// A VM's place in a network.
#[derive(Clone, Debug)]
pub struct Nic {
    /// The network's UUID.
    pub network_id: String,
    /// A VM that was added by hand has none.
    pub address: Option<Ipv4Addr>,
}

impl Vm {
    /// One on the shared network, with no volumes.
    pub(crate) fn running(id: &str, name: &str, owner: &Arc<Account>) -> Self {
        Self {
            id: id.into(),
            name: name.into(),
            state: VmState::Running,
            display_name: name.into(),
            template: "ubuntu".into(),
            user_data: Vec::new(),
            nics: vec![Nic { network_id: NETWORK_ID.into(), address: None }],
            affinity_group_ids: Vec::new(),
            details: BTreeMap::new(),
            owner: owner.clone(),
        }
    }

    /// The UUID of the account or project that owns it.
    pub fn owner_id(&self) -> &str {
        &self.owner.id
    }

    pub(crate) fn is_on(&self, network_id: &str) -> bool {
        self.nics.iter().any(|nic| nic.network_id == network_id)
    }
}

/// The life of a VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmState {
    /// Its deploy has not finished.
    Starting,
    /// Its deploy has failed.
    Error,
    /// Up.
    Running,
    /// Shut down, or just made and waiting for its deploy to begin.
    Stopped,
    /// Stopped and marked for removal; an admin could still recover it.
    Destroyed,
    /// Gone for good. Only its UUID is remembered.
    Expunged,
}

/// A cluster's record in the Kubernetes Service.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its UUID.
    pub id: String,
    /// Its name, which need not be unique.
    pub name: String,
    /// Its description.
    pub description: Option<String>,
    /// Who runs the cluster.
    pub cluster_type: ClusterType,
    /// The zone it was created in.
    pub zone_id: String,
    /// The network it was created with.
    pub network_id: Option<String>,
    /// The `externalloadbalanceripaddress` it was created with.
    pub load_balancer_ip: Option<String>,
    /// Its VMs in the order they were added, expunged ones included.
    pub members: Vec<Member>,
    pub(crate) owner: Arc<Account>,
    pub(crate) created: SystemTime,
    pub(crate) deleted: bool,
}

/// Who runs a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClusterType {
    /// CloudStack does, so deleting the entry always expunges its VMs.
    CloudManaged,
    /// Someone else does, and the entry is only bookkeeping.
    ExternalManaged,
}

/// A VM's place in an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The VM's UUID.
    pub vm_id: String,
    /// Whether it was added with `iscontrolnode=true`.
    pub control_node: bool,
}

impl Entry {
    /// The UUID of the account or project that owns it.
    pub fn owner_id(&self) -> &str {
        &self.owner.id
    }

    /// The membership of a VM, if it has one.
    pub fn member(&self, vm_id: &str) -> Option<&Member> {
        self.members.iter().find(|member| member.vm_id == vm_id)
    }

    pub(crate) fn add_member(&mut self, vm_id: &str, control_node: bool) {
        if self.member(vm_id).is_none() {
            self.members.push(Member { vm_id: vm_id.into(), control_node });
        }
    }

    pub(crate) fn remove_member(&mut self, vm_id: &str) {
        self.members.retain(|member| member.vm_id != vm_id);
    }
}

#[derive(Debug)]
pub(crate) struct Domain {
    pub id: String,
    pub name: String,
    /// The names from the top down, such as `ROOT/sales/emea`.
    pub path: String,
}

impl Domain {
    /// Whether `other` is this domain or lies below it.
    pub fn contains(&self, other: &Domain) -> bool {
        other.path.strip_prefix(&self.path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether a list for this domain, with that `isrecursive`, includes `other`.
    pub fn covers(&self, other: &Domain, recursive: bool) -> bool {
        self.id == other.id || (recursive && self.contains(other))
    }
}

/// An owner of resources. As in CloudStack, a project is an account that has members and no role.
#[derive(Debug)]
pub(crate) struct Account {
    pub id: String,
    pub name: String,
    pub domain: Arc<Domain>,
    pub role: Option<Role>,
    pub members: Vec<String>,
}

impl Account {
    pub fn is_project(&self) -> bool {
        self.role.is_none()
    }

    pub fn is(&self, role: Role) -> bool {
        self.role == Some(role)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct User {
    pub id: String,
    pub name: String,
    pub account: Arc<Account>,
    pub keys: Option<Keys>,
    pub enabled: bool,
}

/// A template that every account may use.
pub(crate) struct Template {
    pub id: String,
    pub name: String,
    pub arch: &'static str,
}

/// Rows are kept oldest first, which is the order of most lists, and are never dropped: the UUID of a
/// deleted object still resolves.
pub(crate) struct World {
    pub domains: Vec<Arc<Domain>>,
    pub accounts: Vec<Arc<Account>>,
    pub users: Vec<User>,
    pub vms: Vec<Vm>,
    pub entries: Vec<Entry>,
    pub templates: Vec<Template>,
    pub infrastructure: Infrastructure,
}

impl World {
    pub fn domain(&self, id: &str) -> Option<Arc<Domain>> {
        self.domains.iter().find(|domain| domain.id == id).cloned()
    }

    /// An account or a project.
    pub fn owner(&self, id: &str) -> Option<Arc<Account>> {
        self.accounts.iter().find(|account| account.id == id).cloned()
    }

    pub fn account(&self, id: &str) -> Option<Arc<Account>> {
        self.owner(id).filter(|account| !account.is_project())
    }

    pub fn project(&self, id: &str) -> Option<Arc<Account>> {
        self.owner(id).filter(|account| account.is_project())
    }

    pub fn account_named(&self, name: &str, domain: &Domain) -> Option<Arc<Account>> {
        let mut accounts = self.accounts.iter().filter(|account| !account.is_project());
        accounts.find(|account| account.domain.id == domain.id && same_name(&account.name, name)).cloned()
    }

    pub fn user(&self, id: &str) -> Option<&User> {
        self.users.iter().find(|user| user.id == id)
    }

    pub fn user_with_key(&self, api_key: &str) -> Option<&User> {
        self.users.iter().find(|user| user.keys.as_ref().is_some_and(|keys| keys.api_key == api_key))
    }

    /// A VM, even an expunged one.
    pub fn vm(&self, id: &str) -> Option<&Vm> {
        self.vms.iter().find(|vm| vm.id == id)
    }

    /// An entry, even a deleted one.
    pub fn entry(&self, id: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.id == id)
    }

    pub fn live_entry(&mut self, id: &str) -> Option<&mut Entry> {
        self.entries.iter_mut().find(|entry| entry.id == id && !entry.deleted)
    }

    /// Moves a VM to `state`, unless it is already expunged. A VM that fails or is expunged leaves its affinity groups.
    /// Expunging also deletes its root disk, detaches the others and takes it out of load balancers.
    pub fn set_vm_state(&mut self, id: &str, state: VmState) {
        let Some(vm) = self.vms.iter_mut().find(|vm| vm.id == id && vm.state != VmState::Expunged) else {
            return;
        };
        vm.state = state;
        if matches!(state, VmState::Error | VmState::Expunged) {
            vm.affinity_group_ids.clear();
        }
        if state == VmState::Expunged {
            self.infrastructure.detach_data_disks(id);
            let Infrastructure { volumes, rules, .. } = &mut self.infrastructure;
            volumes.remove_if(|volume| volume.data.vm_id.as_deref() == Some(id));
            rules.iter_mut().for_each(|rule| rule.data.vm_ids.retain(|vm_id| vm_id != id));
        }
    }
}

/// The database's collation ignores case.
pub(crate) fn same_name(left: &str, right: &str) -> bool {
    left.to_lowercase() == right.to_lowercase()
}

pub(crate) fn new_uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
