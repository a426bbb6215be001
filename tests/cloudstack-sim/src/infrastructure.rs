//! The records of networks, addresses, rules, volumes and affinity groups.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::Ipv4Net;

use crate::error::{ApiError, Result};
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
    /// Whether a VM has started on it, which brings up its router.
    pub implemented: bool,
    pub offering_id: String,
    pub cidr: Ipv4Net,
    pub gateway: Ipv4Addr,
    pub vpc_id: Option<String>,
    pub acl_id: Option<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Vpc {
    pub offering_id: String,
    pub cidr: Ipv4Net,
}

/// A public address, which is the row's name. The row counts as removed while the address is free, and keeps its UUID.
#[derive(Clone, Debug, Default)]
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
}

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub purpose: Purpose,
    pub network_id: String,
    pub address_id: Option<String>,
    pub protocol: String,
    pub ports: Option<(i64, i64)>,
    /// The type and the code.
    pub icmp: Option<(i64, i64)>,
    pub private_port: Option<i64>,
    pub algorithm: Option<String>,
    /// Whether it has reached the router.
    pub active: bool,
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
    pub networks: Table<Network>,
    pub vpcs: Table<Vpc>,
    pub addresses: Table<Address>,
    pub rules: Table<Rule>,
    pub volumes: Table<Volume>,
    pub groups: Table<Group>,
}

impl Network {
    pub fn needs_source_nat(&self) -> bool {
        !self.shared && !self.routed && self.vpc_id.is_none()
    }
}

impl Address {
    /// Whether the job that gives it to a network or a VPC has run.
    pub fn is_placed(&self) -> bool {
        self.network_id.is_some() || self.vpc_id.is_some()
    }
}

impl Rule {
    /// For TCP, with nothing else set.
    pub fn new(purpose: Purpose, network_id: &str) -> Self {
        Self {
            purpose,
            network_id: network_id.into(),
            address_id: None,
            protocol: "tcp".into(),
            ports: None,
            icmp: None,
            private_port: None,
            algorithm: None,
            active: false,
            cidrs: Vec::new(),
            description: None,
            vm_ids: Vec::new(),
            related: None,
        }
    }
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

    pub fn get(&self, id: &str) -> Option<&Row<T>> {
        self.iter().find(|row| row.id == id)
    }

    pub fn get_mut(&mut self, id: &str) -> Option<&mut Row<T>> {
        self.iter_mut().find(|row| row.id == id)
    }

    pub fn with_removed(&self) -> impl Iterator<Item = &Row<T>> {
        self.0.iter()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Row<T>> {
        self.0.iter().filter(|row| !row.removed)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Row<T>> {
        self.0.iter_mut().filter(|row| !row.removed)
    }

    pub fn remove_if(&mut self, is_due: impl Fn(&Row<T>) -> bool) {
        self.iter_mut().for_each(|row| row.removed = is_due(row));
    }

    /// Drops a row for good, so that its UUID no longer resolves.
    pub fn expunge(&mut self, id: &str) {
        self.0.retain(|row| row.id != id);
    }
}

impl Infrastructure {
    /// Replaces the zone's public addresses by these, all free.
    pub fn set_public_range(&mut self, range: impl IntoIterator<Item = String>, admin: &Arc<Account>) {
        self.addresses = Table::default();
        for address in range {
            self.addresses.insert(&address, admin, Address::default()).removed = true;
        }
    }

    /// Takes the wanted address, or the first that is free, and returns its ID.
    pub fn take_address(
        &mut self,
        wanted: Option<&str>,
        owner: &Arc<Account>,
        data: Address,
    ) -> Result<String> {
        let free =
            self.addresses.0.iter_mut().find(|row| row.removed && wanted.is_none_or(|it| it == row.name));
        let row = free.ok_or(ApiError::new(533, "Insufficient address capacity"))?;
        row.removed = false;
        row.owner = owner.clone();
        row.data = data;
        Ok(row.id.clone())
    }

    /// Releases addresses, and with them their rules and tags.
    pub fn release_addresses(&mut self, is_due: impl Fn(&Row<Address>) -> bool) {
        for row in self.addresses.iter_mut().filter(|row| is_due(row)) {
            self.rules.remove_if(|rule| rule.data.address_id.as_ref() == Some(&row.id));
            row.removed = true;
            row.tags.clear();
            row.data = Address::default();
        }
    }

    /// An address of a VPC leaves its tier with its last rule.
    pub fn remove_rules(&mut self, is_due: impl Fn(&Row<Rule>) -> bool) {
        self.rules.remove_if(is_due);
        for row in self.addresses.iter_mut().filter(|row| row.data.vpc_id.is_some()) {
            if !self.rules.iter().any(|rule| rule.data.address_id.as_ref() == Some(&row.id)) {
                row.data.network_id = None;
            }
        }
    }

    pub fn has_source_nat(&self, network_id: &str) -> bool {
        self.addresses
            .iter()
            .any(|row| row.data.source_nat && row.data.network_id.as_deref() == Some(network_id))
    }

    pub fn tiers(&self, vpc_id: &str) -> impl Iterator<Item = &Row<Network>> {
        self.networks.iter().filter(move |row| row.data.vpc_id.as_deref() == Some(vpc_id))
    }

    /// Brings up a network's router, which takes a source NAT address if the network has none.
    pub fn implement(&mut self, network_id: &str) -> Result<()> {
        let Some(network) = self.networks.get(network_id).cloned() else { return Ok(()) };
        if network.data.needs_source_nat() && !self.has_source_nat(network_id) {
            let address = Address { network_id: Some(network.id), vpc_id: None, source_nat: true };
            self.take_address(None, &network.owner, address)?;
        }
        if let Some(network) = self.networks.get_mut(network_id) {
            network.data.implemented = true;
        }
        Ok(())
    }

    pub fn detach_data_disks(&mut self, vm_id: &str) {
        for volume in self.volumes.iter_mut().filter(|volume| !volume.data.root) {
            volume.data.vm_id.take_if(|id| id == vm_id);
        }
    }
}
