//! Networks, VPCs and public addresses, and the tags on them.

pub mod rules;

use serde::Deserialize;

use super::{Change, Client, Error, Named, Reference};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Network {
    #[serde(flatten)]
    pub named: Named,
    /// `Shared`, `Isolated` or `L2`.
    #[serde(rename = "type")]
    pub kind: String,
    pub cidr: String,
    pub gateway: String,
    pub netmask: String,
    pub vpcid: String,
    /// Its owner, unless that is a domain or a project.
    account: String,
    domainid: String,
    /// Set for a routed network, which has no public addresses.
    pub ip4routing: String,
    /// Whether traffic may leave without a rule.
    pub egressdefaultpolicy: bool,
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Vpc {
    #[serde(flatten)]
    pub named: Named,
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Address {
    pub id: String,
    pub ipaddress: String,
    /// When it was taken. It is empty while the address is free.
    pub allocated: String,
    state: String,
    pub associatednetworkid: String,
    pub vpcid: String,
    pub issourcenat: bool,
    pub isstaticnat: bool,
    pub tags: Vec<Tag>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Tag {
    pub key: String,
}

/// The types of resource that are tagged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tagged {
    Network,
    Vpc,
    Address,
}

/// What a network is made with. Empty texts are left out.
pub struct NewNetwork<'a> {
    pub name: &'a str,
    pub zone_id: &'a str,
    pub offering_id: &'a str,
    pub gateway: &'a str,
    pub netmask: &'a str,
    /// The length of the prefix, for a routed network whose range CloudStack chooses.
    pub cidr_size: &'a str,
    pub vpc_id: &'a str,
    pub acl_id: &'a str,
}

impl AsRef<Named> for Network {
    fn as_ref(&self) -> &Named {
        &self.named
    }
}

impl AsRef<Named> for Vpc {
    fn as_ref(&self) -> &Named {
        &self.named
    }
}

impl Network {
    pub fn is_routed(&self) -> bool {
        !self.ip4routing.is_empty()
    }
}

impl Client {
    /// A name means a shared network or one of the tenant's own. Only CloudStack 4.22 and later can filter by it.
    pub async fn network(&self, network: Reference<'_>, zone_id: &str) -> Result<Option<Network>, Error> {
        let filters = [network.filter("keyword")?, ("zoneid", zone_id)];
        let mut rows: Vec<Network> = self.list_own("listNetworks", "network", &filters).await?;
        // Unlike the other lists, this one shows an administrator the rows of every account in the domain.
        let is_private = |row: &Network| row.kind != "Shared" && !row.account.is_empty();
        if network.id.is_empty() && self.project_id.is_none() && rows.iter().any(is_private) {
            let own = self.acting_account().await?;
            rows.retain(|row| !is_private(row) || (row.account == own.name && row.domainid == own.domain_id));
        }
        network.choose("network", rows)
    }

    pub async fn tiers_of(&self, vpc_id: &str) -> Result<Vec<Network>, Error> {
        self.list_own("listNetworks", "network", &[("vpcid", vpc_id), ("listall", "true")]).await
    }

    pub async fn vpc(&self, vpc: Reference<'_>, zone_id: &str) -> Result<Option<Vpc>, Error> {
        vpc.choose(
            "VPC",
            self.list_own("listVPCs", "vpc", &[vpc.filter("name")?, ("zoneid", zone_id)]).await?,
        )
    }

    /// The addresses of a network, or of its VPC.
    pub async fn addresses_of(&self, network: &Network) -> Result<Vec<Address>, Error> {
        match network.vpcid.as_str() {
            "" => self.addresses(&[("associatednetworkid", &network.named.id)]).await,
            vpc_id => self.addresses_of_vpc(vpc_id).await,
        }
    }

    pub async fn addresses_of_vpc(&self, vpc_id: &str) -> Result<Vec<Address>, Error> {
        self.addresses(&[("vpcid", vpc_id)]).await
    }

    /// Whether a job is taking this address. Until that ends, the address has no network.
    pub async fn is_allocating(&self, address: &str) -> Result<bool, Error> {
        let rows = self.addresses(&[("ipaddress", address), ("state", "Allocating")]).await?;
        Ok(rows.iter().any(|row| row.ipaddress == address && row.state == "Allocating"))
    }

    /// A free address of the zone: `wanted`, or any if that is empty.
    pub async fn free_address(&self, wanted: &str, zone_id: &str) -> Result<Option<Address>, Error> {
        let params = [
            ("zoneid", zone_id),
            ("ipaddress", wanted),
            ("allocatedonly", "false"),
            ("forvirtualnetwork", "true"),
        ];
        let is_it =
            |row: &Address| row.allocated.is_empty() && (wanted.is_empty() || row.ipaddress == wanted);
        Ok(self.addresses(&params).await?.into_iter().find(is_it))
    }

    async fn addresses(&self, filters: &[(&str, &str)]) -> Result<Vec<Address>, Error> {
        self.list_own("listPublicIpAddresses", "publicipaddress", filters).await
    }
}

pub fn create_vpc(name: &str, cidr: &str, offering_id: &str, zone_id: &str) -> Change {
    let params = [
        ("name", name),
        ("displaytext", name),
        ("cidr", cidr),
        ("vpcofferingid", offering_id),
        ("zoneid", zone_id),
    ];
    Change::new("createVPC", &params).with("start", "true").in_project()
}

pub fn create_network(network: &NewNetwork<'_>) -> Change {
    let params = [
        ("name", network.name),
        ("displaytext", network.name),
        ("zoneid", network.zone_id),
        ("networkofferingid", network.offering_id),
        ("gateway", network.gateway),
        ("netmask", network.netmask),
        ("cidrsize", network.cidr_size),
        ("vpcid", network.vpc_id),
        ("aclid", network.acl_id),
    ];
    Change::new("createNetwork", &params).in_project()
}

pub fn associate(address: &str, network: &Network) -> Change {
    let place = match network.vpcid.as_str() {
        "" => ("networkid", network.named.id.as_str()),
        vpc_id => ("vpcid", vpc_id),
    };
    Change::new("associateIpAddress", &[("ipaddress", address), place]).in_project()
}

impl Tagged {
    pub fn tag(self, id: &str, keys: &[&str]) -> Change {
        let tags = keys.iter().enumerate();
        tags.fold(self.tags("createTags", id), |change, (index, key)| {
            change.with(format!("tags[{index}].key"), *key).with(format!("tags[{index}].value"), "1")
        })
    }

    /// `keys` must not be empty, or all tags go.
    pub fn untag(self, id: &str, keys: &[&str]) -> Change {
        let tags = keys.iter().enumerate();
        tags.fold(self.tags("deleteTags", id), |change, (index, key)| {
            change.with(format!("tags[{index}].key"), *key)
        })
    }

    pub fn delete(self, id: &str) -> Change {
        let command = match self {
            Self::Network => "deleteNetwork",
            Self::Vpc => "deleteVPC",
            Self::Address => "disassociateIpAddress",
        };
        Change::new(command, &[("id", id)])
    }

    fn tags(self, command: &'static str, id: &str) -> Change {
        let resource_type = match self {
            Self::Network => "Network",
            Self::Vpc => "Vpc",
            Self::Address => "PublicIpAddress",
        };
        Change::new(command, &[("resourcetype", resource_type), ("resourceids", id)])
    }
}
