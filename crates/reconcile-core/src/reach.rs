//! How far inside an address lies, so that an object cannot have the operator call what only the operator can reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use reqwest::Url;

/// Those of Azure, Alibaba Cloud and Amazon that are not link-local.
const METADATA_SERVICES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// Where an address lies, from the outside in.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Reach {
    /// On the internet.
    Public,
    /// In a private range.
    Private,
    /// This very pod.
    Loopback,
    /// The node's own link, where clouds serve its credentials.
    Node,
}

impl Reach {
    /// The innermost of the host's addresses. A name that does not resolve here is left to a proxy, or fails later.
    pub async fn of(url: &Url) -> Self {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let addresses = tokio::net::lookup_host((host, 0)).await.into_iter().flatten();
        addresses.map(|address| Self::of_address(address.ip())).max().unwrap_or(Self::Public)
    }

    /// The reach of one address.
    pub fn of_address(address: IpAddr) -> Self {
        match address.to_canonical() {
            address if METADATA_SERVICES.contains(&address) => Self::Node,
            address if address.is_loopback() || address.is_unspecified() => Self::Loopback,
            IpAddr::V4(address) if address.is_link_local() => Self::Node,
            IpAddr::V6(address) if address.is_unicast_link_local() => Self::Node,
            IpAddr::V4(address) if address.is_private() || is_shared(address) => Self::Private,
            IpAddr::V6(address) if address.is_unique_local() => Self::Private,
            _ => Self::Public,
        }
    }
}

/// 100.64.0.0/10, which some clusters use for pods and Services.
fn is_shared(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [100, 64..=127, ..])
}
