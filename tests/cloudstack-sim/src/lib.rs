//! A stateful simulator of the CloudStack API, for tests and the demo.
//!
//! It checks signatures, roles and list scopes, runs async jobs, makes VMs and networks, and serves the Kubernetes Service (CKS)
//! commands for `ExternalManaged` clusters, which are called *entries* here. Its behaviour follows the
//! management server's source, oddities included; it has not been compared with a live server.
//!
//! ```
//! use cloudstack_sim::{NewEntry, Role, Simulator, seed};
//!
//! let cloud = Simulator::start()?;
//! assert!(cloud.url().ends_with("/client/api"));
//!
//! let domain = cloud.add_domain(seed::ROOT_DOMAIN_ID, "sales");
//! let account = cloud.add_account(&domain, "team", Role::User);
//! let user = cloud.add_user(&account, "alice");
//! let keys = cloud.rotate_keys(&user);
//!
//! // The program under test gets `cloud.url()`, `keys.api_key` and `keys.secret_key`.
//!
//! let id = cloud.add_entry(NewEntry { owner_id: &account, ..NewEntry::named("made by hand") });
//! assert_eq!(cloud.entries()[0].id, id);
//! assert!(cloud.writes().is_empty());
//! cloud.assert_requests_conform();
//! # anyhow::Ok(())
//! ```
//!
//! # Commands
//!
//! | Area | Commands |
//! |---|---|
//! | Identity | `listCapabilities`, `listDomains`, `listAccounts`, `listProjects`, `listUsers`, `getUser`, `getUserKeys` |
//! | Catalog | The lists of zones, offerings, templates and network ACLs; `listApis` |
//! | Compute | Deploying, listing and destroying VMs; listing and deleting volumes; affinity groups |
//! | Networks | Isolated, routed and shared networks, VPCs, public addresses and tags |
//! | Rules | Load balancer rules and their members; ingress, egress and routing firewall rules |
//! | CKS | `createKubernetesCluster`, `listKubernetesClusters`, `deleteKubernetesCluster`, `addVirtualMachinesToKubernetesCluster`, `removeVirtualMachinesFromKubernetesCluster` |
//! | Jobs | `queryAsyncJobResult` |
//!
//! Any other command gets the 401 that a server gives for a command it does not know.
//!
//! # Oddities that are kept
//!
//! - The CKS commands report nearly every failure as 530, a page size above the maximum included.
//! - Deleting an entry that is already deleted is accepted, and then its job fails.
//! - A member that is expunged drops out of `virtualmachines` but still counts in `size`, and removing it
//!   fails with 530 for as long as the entry lives.
//! - A new VM is Stopped until its job begins. If that fails, the VM stays in the state Error, without its disks.
//! - A destroyed VM keeps its name and its network until it is expunged. Its data disks are detached first, and those that
//!   are to go are deleted last, so a destroy that fails leaves them behind.
//! - An admin's `listNetworks` shows the networks of every account in its domain, without `listall`.
//! - An isolated network's first address is its source NAT address, and its first VM takes one if there is none. From then
//!   on it cannot be released. A VPC's source NAT address takes no load balancer rule.
//! - An address belongs to no network until the job that takes it has run. It keeps its UUID from one owner to the next.
//! - A routed network has no default range, and a routing firewall rule lets traffic *in* unless it says otherwise.
//! - The UUID of a deleted object still resolves, except that of an affinity group.
//! - Lists compare names without regard to case, as the database does.
//! - A page past the end has a `count` and no rows; an empty list has neither.
//! - Without `response=json` the answer is XML.
//!
//! # What is left out
//!
//! Hosts and their capacity, routers, the rules of an ACL, port forwarding, security groups, and every limit but that on VMs.

#![warn(missing_docs)]

mod access;
mod api;
mod by_hand;
mod control;
mod error;
mod infrastructure;
mod inventory;
mod log;
mod params;
mod reply;
mod schema;
pub mod seed;
mod server;
mod signature;
mod simulator;
mod state;
mod world;

pub use by_hand::NewEntry;
pub use log::Request;
pub use simulator::{Options, Simulator};
pub use state::{Outage, Plugin};
pub use world::{ClusterType, Entry, Keys, Member, Nic, Role, Vm, VmState};
