//! Keeps a repository's address, and its redirects, from leading to what only the operator can reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use anyhow::{Result, ensure};
use reqwest::Url;

/// Those of Azure, Alibaba Cloud and Amazon that are not link-local.
const METADATA_SERVICES: [IpAddr; 3] = [
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
];

/// From the outside in.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Reach {
    Public,
    Private,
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

    fn of_address(address: IpAddr) -> Self {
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

pub fn check_named(reach: Reach) -> Result<()> {
    ensure!(
        reach != Reach::Node,
        "its host is link-local or a cloud's metadata service, which is never called"
    );
    Ok(())
}

pub fn check_redirect(named: Reach, target: Reach) -> Result<()> {
    ensure!(
        target <= named,
        "the server redirected to a more private network; if that is right, put that address in spec.url"
    );
    Ok(())
}

/// 100.64.0.0/10, which some clusters use for pods and Services.
fn is_shared(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [100, 64..=127, ..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_never_moves_inward() {
        for (named, target, allowed) in [
            ("203.0.113.1", "2001:db8::1", true),
            ("10.0.0.1", "203.0.113.1", true),
            ("10.0.0.1", "192.168.0.1", true),
            ("127.0.0.1", "::1", true),
            ("203.0.113.1", "10.96.0.1", false),
            ("203.0.113.1", "100.64.0.1", false),
            ("203.0.113.1", "fd00::1", false),
            ("10.0.0.1", "::ffff:127.0.0.1", false),
            ("10.0.0.1", "0.0.0.0", false),
            ("127.0.0.1", "169.254.0.1", false),
            ("fe80::1", "fe80::1", false),
            ("100.100.100.200", "203.0.113.1", false),
        ] {
            let reach = |text: &str| Reach::of_address(text.parse().unwrap());
            let checked = check_named(reach(named)).and(check_redirect(reach(named), reach(target)));
            assert_eq!(checked.is_ok(), allowed, "{named} {target}");
        }
    }
}
