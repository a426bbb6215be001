//! Calls about high availability.

use std::fmt;

use reqwest::Method;
use serde_json::Value;

use super::{Call, Client, Config, GuestKind, Params, Result, Vmid, param};

/// One of the HA manager's lists.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HaList {
    Resources,
    /// Until Proxmox VE 8.
    Groups,
    /// From Proxmox VE 9 on.
    Rules,
}

/// The HA manager's configuration.
#[derive(Clone, Debug, Default)]
pub struct HaConfig {
    /// Whether the cluster has rules in place of groups.
    pub has_rules: bool,
    pub resources: Vec<Config>,
    /// The rules, or else the groups.
    pub constraints: Vec<Config>,
}

/// A write to one entry of a list.
#[derive(Clone, Debug, PartialEq)]
pub struct HaChange {
    pub list: HaList,
    pub id: String,
    pub edit: HaEdit,
}

#[derive(Clone, Debug, PartialEq)]
pub enum HaEdit {
    Create(Params),
    Update(Params),
    Delete,
}

impl HaList {
    fn segment(self) -> &'static str {
        match self {
            Self::Resources => "resources",
            Self::Groups => "groups",
            Self::Rules => "rules",
        }
    }

    /// The key that names an entry.
    pub fn id_key(self) -> &'static str {
        match self {
            Self::Resources => "sid",
            Self::Groups => "group",
            Self::Rules => "rule",
        }
    }
}

impl HaConfig {
    pub fn constraint_list(&self) -> HaList {
        if self.has_rules { HaList::Rules } else { HaList::Groups }
    }

    pub fn entry(&self, list: HaList, id: &str) -> Option<&Config> {
        let entries = if list == HaList::Resources { &self.resources } else { &self.constraints };
        entries.iter().find(|entry| entry.get(list.id_key()) == Some(id))
    }
}

impl fmt::Display for HaChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.edit {
            HaEdit::Create(_) => "create",
            HaEdit::Update(_) => "update",
            HaEdit::Delete => "remove",
        };
        write!(f, "{verb} HA {} {}", self.list.segment().trim_end_matches('s'), self.id)
    }
}

/// A guest's id among the HA resources.
pub fn resource_id(kind: GuestKind, vmid: Vmid) -> String {
    match kind {
        GuestKind::Container => format!("ct:{vmid}"),
        GuestKind::VirtualMachine => format!("vm:{vmid}"),
    }
}

impl Client {
    pub async fn ha_config(&self) -> Result<HaConfig> {
        let mut config = HaConfig { has_rules: self.is_at_least(9, 0).await?, ..HaConfig::default() };
        config.resources = self.ha_list(HaList::Resources).await?;
        config.constraints = self.ha_list(config.constraint_list()).await?;
        Ok(config)
    }

    pub async fn change_ha(&self, change: &HaChange) -> Result<()> {
        let mut path = vec!["cluster", "ha", change.list.segment(), &change.id];
        let (method, params) = match &change.edit {
            HaEdit::Create(params) => {
                path.pop();
                (Method::POST, [&[param(change.list.id_key(), &change.id)], &params[..]].concat())
            }
            HaEdit::Update(params) => (Method::PUT, params.clone()),
            HaEdit::Delete => (Method::DELETE, Params::new()),
        };
        self.call::<Value>(Call { name: "change_ha", method, path: &path, params: &params }).await.map(drop)
    }

    /// Whether a job copies the guest's local disks to another node.
    pub async fn is_replicated(&self, vmid: Vmid) -> Result<bool> {
        let jobs: Vec<Config> = self.get("list_replication", &["cluster", "replication"], &[]).await?;
        Ok(jobs.iter().any(|job| job.number("guest") == Some(vmid.into()) && !job.flag("disable")))
    }

    async fn ha_list(&self, list: HaList) -> Result<Vec<Config>> {
        self.get("list_ha", &["cluster", "ha", list.segment()], &[]).await
    }
}
