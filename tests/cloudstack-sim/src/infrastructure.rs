//! The records of networks, addresses, rules, volumes and affinity groups.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;

use crate::world::{Account, new_uuid};

/// A row of the database. One that is removed stays, since its UUID still resolves.
#[derive(Clone, Debug)]
pub(crate) struct Row<T> {
    pub id: String,
    pub name: String,
    pub owner: Arc<Account>,
    pub tags: BTreeMap<String, String>,
    pub removed: bool,
    pub data: T,
}

pub(crate) struct Table<T>(Vec<Row<T>>);

#[derive(Clone, Debug)]
pub(crate) struct Network {
    pub shared: bool,
    pub routed: bool,
    pub cidr: Ipv4Net,
    pub gateway: Ipv4Addr,
    pub vpc_id: Option<String>,
    pub acl_id: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Vpc {
    pub cidr: Ipv4Net,
}

/// An allocated public address, which is the row's name. It gets a new UUID each time.
#[derive(Clone, Debug)]
pub(crate) struct Address {
    pub network_id: Option<String>,
    pub vpc_id: Option<String>,
    pub source_nat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Balancing,
    Ingress,
    Egress,
    Routing,
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub purpose: Purpose,
    pub network_id: String,
    pub address_id: Option<String>,
    pub protocol: String,
    pub ports: Option<(i64, i64)>,
    pub private_port: Option<i64>,
    pub cidrs: Vec<String>,
    pub description: Option<String>,
    pub vm_ids: Vec<String>,
    /// The load balancer rule that opened this firewall rule, and takes it along.
    pub related: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Volume {
    pub root: bool,
    pub vm_id: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub kind: String,
}

#[derive(Default)]
pub(crate) struct Infrastructure {
    /// The zone's public addresses, free or not.
    pub public_range: Vec<String>,
    pub networks: Table<Network>,
    pub vpcs: Table<Vpc>,
    pub addresses: Table<Address>,
    pub rules: Table<Rule>,
    pub volumes: Table<Volume>,
    pub groups: Table<Group>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Table<T> {
    pub fn insert(&mut self, name: &str, owner: &Arc<Account>, data: T) -> &mut Row<T> {
        let row = Row {
            id: new_uuid(),
            name: name.into(),
            owner: owner.clone(),
            tags: BTreeMap::new(),
            removed: false,
            data,
        };
        self.0.push_mut(row)
    }

    /// Even one that is removed.
    pub fn any(&self, id: &str) -> Option<&Row<T>> {
        self.0.iter().find(|row| row.id == id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Row<T>> {
        self.iter_mut().find(|row| row.id == id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Row<T>> {
        self.0.iter().filter(|row| !row.removed)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Row<T>> {
        self.0.iter_mut().filter(|row| !row.removed)
    }

    pub fn remove_if(&mut self, is_due: impl Fn(&Row<T>) -> bool) {
        self.iter_mut().for_each(|row| row.removed = is_due(row));
    }
}

impl Infrastructure {
    /// The zone's public addresses that nobody has.
    pub fn free_addresses(&self) -> impl Iterator<Item = String> {
        let all = self.public_range.iter().cloned();
        all.filter(|address| self.addresses.iter().all(|taken| taken.name != *address))
    }

    /// Releases addresses, and with them their rules.
    pub fn release_addresses(&mut self, is_due: impl Fn(&Row<Address>) -> bool) {
        let ids: Vec<_> =
            self.addresses.iter().filter(|row| is_due(row)).map(|row| Some(row.id.clone())).collect();
        self.rules.remove_if(|rule| ids.contains(&rule.data.address_id));
        self.addresses.remove_if(is_due);
    }
}
