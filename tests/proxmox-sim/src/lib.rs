//! A stateful simulator of the Proxmox VE (PVE) HTTP API, as strict and as odd as the real one.
//!
//! It serves logins, nodes, containers, virtual machines, snapshots, backups, migration, high
//! availability, storage content, certificates and tasks. What PVE accepts but this crate does not
//! model is answered with 501. The cluster never loses its quorum.
//!
//! ```
//! use proxmox_sim::{Options, Simulator, TaskKind};
//!
//! let pve = Simulator::start(Options::default())?;
//! let vmid = pve.add_container("pve2", "made-by-hand");
//! pve.start_guest(vmid);
//! pve.fail_next_task(TaskKind::Clone, "no space left on device");
//!
//! // The client under test is given `pve.url()`, `pve.ca_pem()`, `TOKEN_ID` and `TOKEN_SECRET`.
//!
//! assert!(pve.guest(vmid).is_some_and(|guest| guest.running()));
//! assert!(pve.writes().is_empty());
//! # anyhow::Ok(())
//! ```
//!
//! # The cluster at start
//!
//! | What | Value |
//! | --- | --- |
//! | Nodes | `pve1` and `pve2`, with the bridges `vmbr0` and `vmbr1` |
//! | Storages | `local` (archives and ISO images) and `local-lvm` (disks), separate on each node |
//! | Guests | [`TEMPLATE_NAME`], VMID [`TEMPLATE_VMID`], on `pve1`: 1 core, 512 MiB, a 4 GiB disk, DHCP |
//! | Logins | [`USER`] with [`PASSWORD`]; [`TOKEN_ID`] with [`TOKEN_SECRET`] and [`OPERATOR_PRIVILEGES`] |
//! | Registries | Every OCI reference can be pulled, until [`Simulator::set_pullable`] says otherwise |
//! | The web | Every URL can be downloaded, until [`Simulator::set_downloadable`] says otherwise |
//!
//! The server has a thread of its own, so both plain and async tests can use it. Methods that act
//! as an administrator take effect at once, and panic if what they name does not exist.

#![warn(missing_docs)]

mod access;
mod admin;
mod api;
mod attachments;
mod certificate;
mod control;
mod error;
mod guest;
mod ha;
mod inspect;
mod inventory;
mod log;
mod multipart;
mod params;
mod property;
mod schema;
mod server;
mod ssh;
mod storage;
mod task;
mod tls;
mod wire;
mod world;

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::MutexGuard;
use std::time::Duration;

pub use access::OPERATOR_PRIVILEGES;
pub use attachments::Attachment;
pub use certificate::Certificate;
pub use control::Outage;
pub use guest::{Config, Guest, GuestKind, Snapshot};
pub use inspect::Watch;
pub use log::Request;
pub use storage::{StorageKind, Volume};
pub use task::{Task, TaskKind};

/// The user who may do everything.
pub const USER: &str = "root@pam";
/// The password of [`USER`].
pub const PASSWORD: &str = "demo-password";
/// An API token with [`OPERATOR_PRIVILEGES`] on `/`.
pub const TOKEN_ID: &str = "demo@pve!operator";
/// The secret of [`TOKEN_ID`].
pub const TOKEN_SECRET: &str = "00000000-0000-4000-8000-000000000000";
/// The hostname of the template container on `pve1`.
pub const TEMPLATE_NAME: &str = "debian-template";
/// The VMID of [`TEMPLATE_NAME`].
pub const TEMPLATE_VMID: u32 = 9000;
/// The name of the template VM that [`Options::vm_template`] puts on `pve1`.
pub const VM_TEMPLATE_NAME: &str = "ubuntu-template";
/// The VMID of [`VM_TEMPLATE_NAME`].
pub const VM_TEMPLATE_VMID: u32 = 9001;
/// The size in bytes of a disk imported from a file: 2252 MiB, which is no whole number of GiB.
pub const IMAGE_SIZE: u64 = 2252 << 20;
/// A well-formed public key of nobody, with the characters that a wrong encoding would spoil.
pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPvvvv////vvvv////vvvv////vvvv////vvvv////vv demo@example.com";

/// The release whose behaviour is simulated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Version {
    /// Like 8.4, but errors are only in the reason phrase, more numbers are strings, and `import` is unknown.
    #[value(name = "8.2")]
    V8_2,
    /// No OCI images, and a new container is privileged by default.
    #[value(name = "8.4")]
    V8_4,
    /// OCI images. A new container is unprivileged by default; a privileged one needs `Sys.Modify`.
    #[value(name = "9.1")]
    V9_1,
}

/// How a simulator behaves.
#[derive(Clone, Debug)]
pub struct Options {
    /// The release. Default: 9.1.
    pub version: Version,
    /// Whether to serve HTTPS, as by default, or plain HTTP.
    pub tls: bool,
    /// How long a task runs. Default: 200 ms.
    pub task_duration: Duration,
    /// How long a 401 is held back. Default: not at all; PVE takes 3 s.
    pub unauthorized_delay: Duration,
    /// How often `/cluster/resources` learns the guests' names and states. Default: 10 s, as in PVE.
    pub statistics_interval: Duration,
    /// How long a ticket and its CSRF token last. Default: 2 h, as in PVE.
    pub ticket_lifetime: Duration,
    /// How long a write waits for a task that has locked the config file. Default: 10 s, as in PVE.
    pub lock_timeout: Duration,
    /// How long a started guest takes to get an address by DHCP. Default: no time.
    pub dhcp_delay: Duration,
    /// Whether the cluster starts with [`VM_TEMPLATE_NAME`]. Default: no.
    pub vm_template: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            version: Version::V9_1,
            tls: true,
            task_duration: Duration::from_millis(200),
            unauthorized_delay: Duration::ZERO,
            statistics_interval: Duration::from_secs(10),
            ticket_lifetime: Duration::from_secs(2 * 60 * 60),
            lock_timeout: Duration::from_secs(10),
            dhcp_delay: Duration::ZERO,
            vm_template: false,
        }
    }
}

/// A running cluster. Dropping it stops the server.
pub struct Simulator {
    world: world::Shared,
    server: server::Server,
    address: SocketAddr,
    ca_pem: String,
}

impl Simulator {
    /// Starts on a free loopback port.
    pub fn start(options: Options) -> anyhow::Result<Self> {
        Self::start_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?, options)
    }

    /// Starts on `listener`, which may belong to another network namespace.
    ///
    /// The certificate is valid for `localhost`, `127.0.0.1`, `::1` and the listener's address.
    pub fn start_on(listener: TcpListener, options: Options) -> anyhow::Result<Self> {
        let address = listener.local_addr()?;
        let (ca_pem, node_pem, acceptor) = tls::issue(address.ip())?;
        let acceptor = options.tls.then_some(acceptor);
        let world = world::Shared::new(world::World::seeded(options));
        world.lock().certificates.built_in =
            vec![("pve-root-ca.pem", ca_pem.clone()), ("pve-ssl.pem", node_pem)];
        let server = server::Server::start(listener, acceptor, world.clone())?;
        Ok(Self { world, server, address, ca_pem })
    }

    /// The address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base of the API, such as `https://127.0.0.1:8006/api2/json`.
    pub fn url(&self) -> String {
        let scheme = if self.world().options.tls { "https" } else { "http" };
        format!("{scheme}://{}{}", self.address, wire::BASE_PATH)
    }

    /// The certificate of the authority that signed the server's. Each simulator has its own.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// Every guest, templates included, by rising VMID.
    pub fn guests(&self) -> Vec<Guest> {
        self.world().guests.values().cloned().collect()
    }

    /// The guest with this VMID, on whichever node.
    pub fn guest(&self, vmid: u32) -> Option<Guest> {
        self.world().guests.get(&vmid).cloned()
    }

    /// The guests listed under `name`. PVE does not keep names unique.
    pub fn guests_named(&self, name: &str) -> Vec<Guest> {
        self.guests().into_iter().filter(|guest| guest.name() == name).collect()
    }

    /// Every disk and file.
    pub fn volumes(&self) -> Vec<Volume> {
        self.world().storages.volumes.clone()
    }

    /// Every task, running or finished, oldest first.
    pub fn tasks(&self) -> Vec<Task> {
        self.world().tasks.all.clone()
    }

    /// A guest's snapshots, oldest first. A guest that does not exist has none.
    pub fn snapshots(&self, vmid: u32) -> Vec<Snapshot> {
        self.guest(vmid).map(|guest| guest.snapshots).unwrap_or_default()
    }

    /// The pool that a guest is a member of.
    pub fn pool_of(&self, vmid: u32) -> Option<String> {
        self.world().access.pool_members.get(&vmid).cloned()
    }

    /// The certificate that was uploaded to a node. The server goes on presenting its own.
    pub fn custom_certificate(&self, node: &str) -> Option<Certificate> {
        self.world().certificates.custom.get(node).map(|(certificate, _)| certificate.clone())
    }

    /// How often a node's proxy was asked to restart.
    pub fn proxy_restarts(&self, node: &str) -> usize {
        self.world().certificates.restarts.iter().filter(|restarted| *restarted == node).count()
    }

    fn world(&self) -> MutexGuard<'_, world::World> {
        self.world.lock()
    }
}
