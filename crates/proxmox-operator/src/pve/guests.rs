//! Calls about guests.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Call, Client, Params, Properties, Result, Upid, loose, param};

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
        let noun = if self.kind == GuestKind::Container { "container" } else { "VM" };
        write!(f, "{noun} {}", self.vmid)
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

/// A guest's options, with pending changes shown as if applied.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Config(BTreeMap<String, String>);

impl From<BTreeMap<String, Value>> for Config {
    fn from(options: BTreeMap<String, Value>) -> Self {
        Self(options.into_iter().filter_map(|(key, value)| Some((key, loose::text_of(value)?))).collect())
    }
}

impl Config {
    pub fn get(&self, option: &str) -> Option<&str> {
        let value = self.0.get(option)?;
        // A VM's memory is a property string with a single key.
        Some(value.strip_prefix("current=").filter(|_| option == "memory").unwrap_or(value))
    }

    pub fn number(&self, option: &str) -> Option<u64> {
        self.get(option)?.parse().ok()
    }

    pub fn options(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(option, value)| (option.as_str(), value.as_str()))
    }

    pub fn flag(&self, option: &str) -> bool {
        self.get(option).is_some_and(|value| value != "0")
    }

    pub fn properties(&self, option: &str) -> Option<Properties> {
        self.get(option).map(Properties::parse)
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.get("tags").unwrap_or_default().split([';', ',', ' ']).filter(|tag| !tag.is_empty())
    }
}

/// A guest as it is running, or would be.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Power {
    #[serde(default)]
    pub status: String,
    #[serde(default, deserialize_with = "loose::text")]
    pub name: Option<String>,
    #[serde(default, alias = "maxcpu", deserialize_with = "loose::number")]
    pub cpus: Option<u64>,
    #[serde(default, deserialize_with = "loose::number")]
    pub maxmem: Option<u64>,
    /// In seconds.
    #[serde(default, deserialize_with = "loose::number")]
    pub uptime: Option<u64>,
    #[serde(default)]
    ha: HighAvailability,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct HighAvailability {
    #[serde(default, deserialize_with = "loose::flag")]
    managed: bool,
}

impl Power {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    pub fn is_ha_managed(&self) -> bool {
        self.ha.managed
    }
}

/// The options that a configuration call sets or deletes.
pub fn option_names(options: &Params) -> impl Iterator<Item = &str> {
    options.iter().flat_map(|(option, value)| if option == "delete" { value } else { option }.split(','))
}

impl Client {
    /// Every guest of the cluster that the login may audit.
    pub async fn guests(&self) -> Result<Vec<Listed>> {
        self.get("list_guests", &["cluster", "resources"], &[param("type", "vm")]).await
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
        rows.retain(|row| {
            row.name.as_deref().is_some_and(|name| names.iter().any(|wanted| kind.same_name(wanted, name)))
        });
        rows.sort_by_key(|row| row.vmid);
        Ok(rows.into_iter().map(|row| Location { kind, node: node.to_owned(), vmid: row.vmid }).collect())
    }

    pub async fn node_names(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Row {
            node: String,
        }
        Ok(self
            .get::<Vec<Row>>("list_nodes", &["nodes"], &[])
            .await?
            .into_iter()
            .map(|row| row.node)
            .collect())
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

    pub async fn power(&self, at: &Location) -> Result<Power> {
        self.about(at, "read_status", Method::GET, &["status", "current"], &[]).await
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

    /// Asks the guest to shut down, and cuts its power after a minute.
    pub async fn shut_down(&self, at: &Location) -> Result<Option<Upid>> {
        let params = [param("timeout", 60), param("forceStop", 1)];
        self.about(at, "shut_down", Method::POST, &["status", "shutdown"], &params).await
    }

    pub async fn destroy(&self, at: &Location) -> Result<Option<Upid>> {
        self.about(at, "destroy", Method::DELETE, &[], &[]).await
    }

    /// Makes a full clone on the source's node.
    pub async fn clone_guest(
        &self,
        source: &Location,
        vmid: Vmid,
        mut options: Params,
    ) -> Result<Option<Upid>> {
        options.extend([param("newid", vmid), param("full", 1)]);
        self.about(source, "clone", Method::POST, &["clone"], &options).await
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
