//! Calls about guests.

use std::fmt;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Call, Client, Config, Params, Power, Result, Upid, loose, param};

pub type Vmid = u32;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
pub enum GuestKind {
    #[serde(rename = "lxc")]
    Container,
    #[serde(rename = "qemu")]
    VirtualMachine,
}

impl GuestKind {
    fn segment(self) -> &'static str {
        match self {
            Self::Container => "lxc",
            Self::VirtualMachine => "qemu",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Container => "container",
            Self::VirtualMachine => "VM",
        }
    }

    /// kubemox ignores case in the names of VMs alone.
    pub fn same_name(self, a: &str, b: &str) -> bool {
        a == b || (self == Self::VirtualMachine && a.eq_ignore_ascii_case(b))
    }

    /// The option that holds a guest's name.
    pub fn name_option(self) -> &'static str {
        match self {
            Self::Container => "hostname",
            Self::VirtualMachine => "name",
        }
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Location {
    #[serde(rename = "type")]
    pub kind: GuestKind,
    pub node: String,
    #[serde(deserialize_with = "loose::vmid")]
    pub vmid: Vmid,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.noun(), self.vmid)
    }
}

/// A row of the cluster's list. Only its location is current; the rest can be ten seconds old.
#[derive(Clone, Debug, Deserialize)]
pub struct Listed {
    #[serde(flatten)]
    pub at: Location,
    #[serde(flatten)]
    pub power: Power,
}

/// A guest as it was just read from its node.
#[derive(Clone, Debug)]
pub struct Guest {
    pub at: Location,
    pub config: Config,
    pub power: Power,
}

impl Guest {
    pub fn name(&self) -> Option<&str> {
        self.config.get(self.at.kind.name_option())
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name().is_some_and(|own| self.at.kind.same_name(own, name))
    }

    pub fn is_template(&self) -> bool {
        self.config.flag("template")
    }

    pub fn has_agent(&self) -> bool {
        self.config
            .properties("agent")
            .is_some_and(|agent| agent.naming("enabled").get("enabled") == Some("1"))
    }

    pub fn notes(&self) -> &str {
        self.config.get("description").unwrap_or_default()
    }

    pub fn lock(&self) -> Option<&str> {
        self.config.get("lock")
    }
}

/// How a guest is asked to shut down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shutdown {
    pub timeout_seconds: u64,
    /// Whether its power is cut when the time is up.
    pub force: bool,
}

/// The options that a configuration call sets or deletes.
pub fn option_names(options: &Params) -> impl Iterator<Item = &str> {
    options.iter().flat_map(|(option, value)| if option == "delete" { value } else { option }.split(','))
}

impl Client {
    /// Every guest of the cluster that the login may audit. Proxmox leaves out the names of those on a node that is
    /// off, so they are filled in from earlier lists.
    pub async fn guests(&self) -> Result<Vec<Listed>> {
        let mut rows: Vec<Listed> =
            self.get("list_guests", &["cluster", "resources"], &[param("type", "vm")]).await?;
        self.guest_names().complete(&mut rows);
        Ok(rows)
    }

    /// The poll compares with the status, so that comes first: a change between the two reads is then not missed.
    pub async fn guest(&self, at: Location) -> Result<Guest> {
        let power = self.about(&at, "read_status", Method::GET, &["status", "current"], &[]).await?;
        let config = self.config(&at).await?;
        let guest = Guest { at, config, power };
        self.guest_names().by_vmid.extend(guest.name().map(|name| (guest.at.vmid, name.to_owned())));
        Ok(guest)
    }

    /// The guests of this name on a node, as the node knows them now.
    pub async fn guests_named(&self, kind: GuestKind, node: &str, names: &[&str]) -> Result<Vec<Location>> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(deserialize_with = "loose::vmid")]
            vmid: Vmid,
            #[serde(default, deserialize_with = "loose::text")]
            name: Option<String>,
        }
        let mut rows: Vec<Row> = self.get("list_node_guests", &["nodes", node, kind.segment()], &[]).await?;
        self.guest_names().by_vmid.extend(rows.iter().filter_map(|row| Some((row.vmid, row.name.clone()?))));
        rows.retain(|row| {
            row.name.as_deref().is_some_and(|name| names.iter().any(|wanted| kind.same_name(wanted, name)))
        });
        rows.sort_by_key(|row| row.vmid);
        Ok(rows.into_iter().map(|row| Location { kind, node: node.to_owned(), vmid: row.vmid }).collect())
    }

    /// The lowest free VMID. Nothing reserves it.
    pub async fn next_vmid(&self) -> Result<Vmid> {
        #[derive(Deserialize)]
        struct Next(#[serde(deserialize_with = "loose::vmid")] Vmid);
        Ok(self.get::<Next>("next_vmid", &["cluster", "nextid"], &[]).await?.0)
    }

    /// Unlike the lists, this also knows of guests that the login may not see.
    pub async fn is_vmid_free(&self, vmid: Vmid) -> Result<bool> {
        match self.get::<Value>("next_vmid", &["cluster", "nextid"], &[param("vmid", vmid)]).await {
            Err(error) if error.is_vmid_taken() => Ok(false),
            result => result.map(|_| true),
        }
    }

    pub async fn config(&self, at: &Location) -> Result<Config> {
        self.about(at, "read_config", Method::GET, &["config"], &[]).await
    }

    /// The options whose changes wait for the next start.
    pub async fn pending(&self, at: &Location) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Row {
            key: String,
            pending: Option<Value>,
            #[serde(default, deserialize_with = "loose::flag")]
            delete: bool,
        }
        let rows: Vec<Row> = self.about(at, "read_pending", Method::GET, &["pending"], &[]).await?;
        Ok(rows.into_iter().filter(|row| row.delete || row.pending.is_some()).map(|row| row.key).collect())
    }

    /// Sets options, unless the configuration has changed since `seen` was read.
    ///
    /// What Proxmox refuses can stay pending, look applied, and then keep the guest from starting: a device on an
    /// unknown bridge does. So after a refusal those options are put back.
    pub async fn configure(&self, at: &Location, seen: &Config, options: Params) -> Result<()> {
        let names = option_names(&options).collect::<Vec<_>>().join(",");
        let result = self.write_config(at, seen, options).await;
        if result
            .as_ref()
            .is_err_and(|error| (error.has_status(400) || error.has_status(500)) && !error.is_busy())
        {
            let mut pending = self.pending(at).await.unwrap_or_default();
            pending.retain(|option| names.split(',').any(|name| name == option));
            if !pending.is_empty() {
                self.write_config(at, &Config::default(), vec![param("revert", pending.join(","))]).await?;
            }
        }
        result
    }

    async fn write_config(&self, at: &Location, seen: &Config, mut options: Params) -> Result<()> {
        options.extend(seen.get("digest").map(|digest| param("digest", digest)));
        self.about::<Value>(at, "configure", Method::PUT, &["config"], &options).await.map(drop)
    }

    /// Like [`configure`](Self::configure), for options that make new disks. For a VM that is a task.
    pub async fn allocate(&self, at: &Location, seen: &Config, mut options: Params) -> Result<Option<Upid>> {
        options.extend(seen.get("digest").map(|digest| param("digest", digest)));
        let method = if at.kind == GuestKind::Container { Method::PUT } else { Method::POST };
        self.about(at, "allocate", method, &["config"], &options).await
    }

    pub async fn convert_to_template(&self, at: &Location) -> Result<Option<Upid>> {
        self.about(at, "convert", Method::POST, &["template"], &[]).await
    }

    /// The size is absolute, so the call is safe to repeat.
    pub async fn resize(&self, at: &Location, disk: &str, gib: u64) -> Result<Option<Upid>> {
        self.about(
            at,
            "resize",
            Method::PUT,
            &["resize"],
            &[param("disk", disk), param("size", format!("{gib}G"))],
        )
        .await
    }

    pub async fn start(&self, at: &Location) -> Result<Option<Upid>> {
        self.about(at, "start", Method::POST, &["status", "start"], &[]).await
    }

    /// The HA manager, which carries this out for its resources, always cuts the power in the end.
    pub async fn shut_down(&self, at: &Location, shutdown: Shutdown) -> Result<Option<Upid>> {
        let params =
            [param("timeout", shutdown.timeout_seconds), param("forceStop", u8::from(shutdown.force))];
        self.about(at, "shut_down", Method::POST, &["status", "shutdown"], &params).await
    }

    /// Proxmox's own reboot, which passes the HA manager by. It never cuts a VM's power, but does cut a container's.
    pub async fn reboot(&self, at: &Location, timeout_seconds: u64) -> Result<Option<Upid>> {
        self.about(at, "reboot", Method::POST, &["status", "reboot"], &[param("timeout", timeout_seconds)])
            .await
    }

    /// Also takes the VMID out of backup jobs, replication jobs and HA, so that its next owner inherits none.
    pub async fn destroy(&self, at: &Location) -> Result<Option<Upid>> {
        self.about(at, "destroy", Method::DELETE, &[], &[param("purge", 1)]).await
    }

    /// Hands a stopped guest's volume to another guest on its node, which renames it and copies nothing.
    pub async fn move_volume(
        &self,
        at: &Location,
        option: &str,
        to: Vmid,
        slot: &str,
    ) -> Result<Option<Upid>> {
        let (call, source, target) = match at.kind {
            GuestKind::Container => ("move_volume", "volume", "target-volume"),
            GuestKind::VirtualMachine => ("move_disk", "disk", "target-disk"),
        };
        let params = [param(source, option), param("target-vmid", to), param(target, slot)];
        self.about(at, call, Method::POST, &[call], &params).await
    }

    /// Makes a clone on the source's node: a full one, unless `options` say otherwise.
    pub async fn clone_guest(
        &self,
        source: &Location,
        vmid: Vmid,
        mut options: Params,
    ) -> Result<Option<Upid>> {
        options.push(param("newid", vmid));
        if options.iter().all(|(option, _)| option != "full") {
            options.push(param("full", 1));
        }
        self.about(source, "clone", Method::POST, &["clone"], &options).await
    }

    /// Moves a stopped guest, with its local disks, to the storages of the same names on another node.
    pub async fn migrate(&self, at: &Location, node: &str) -> Result<Option<Upid>> {
        self.about(at, "migrate", Method::POST, &["migrate"], &[param("target", node)]).await
    }

    /// Moves a running guest: a VM live, and a container by restarting it. For an HA guest it only files a request.
    pub async fn migrate_running(
        &self,
        at: &Location,
        node: &str,
        timeout_seconds: u64,
    ) -> Result<Option<Upid>> {
        let params = match at.kind {
            GuestKind::Container => {
                [param("target", node), param("restart", 1), param("timeout", timeout_seconds)]
            }
            GuestKind::VirtualMachine => {
                [param("target", node), param("online", 1), param("with-local-disks", 1)]
            }
        };
        self.about(at, "migrate", Method::POST, &["migrate"], &params).await
    }

    pub async fn create_guest(&self, at: &Location, mut options: Params) -> Result<Option<Upid>> {
        options.push(param("vmid", at.vmid));
        let path = ["nodes", &at.node, at.kind.segment()];
        self.call(Call { name: "create", method: Method::POST, path: &path, params: &options }).await
    }

    pub(super) async fn about<T: DeserializeOwned>(
        &self,
        at: &Location,
        name: &'static str,
        method: Method,
        below: &[&str],
        params: &[(String, String)],
    ) -> Result<T> {
        let vmid = at.vmid.to_string();
        let path = [&["nodes", &at.node, at.kind.segment(), &vmid], below].concat();
        self.call(Call { name, method, path: &path, params }).await
    }
}
