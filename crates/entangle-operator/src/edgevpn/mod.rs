//! What edgevpn expects on its command line and in its token. It knows nothing of Kubernetes.

pub mod identity;
pub mod token;

use std::net::{IpAddr, Ipv6Addr};

pub const PINNED_IMAGE: &str = "quay.io/mudler/edgevpn:v0.35.4";
pub const PROGRAM: &str = "/usr/bin/edgevpn";
pub const PUBLISH: &str = "service-add";
pub const CONSUME: &str = "service-connect";

pub const PEERS_VARIABLE: &str = "EDGEVPNBOOTSTRAPPEERS";
pub const LISTEN_VARIABLE: &str = "EDGEVPNLISTENMADDRS";

/// The variables that switch on what contacts strangers or the router. Without the DHT, relay discovery panics.
pub const PUBLIC_DISCOVERY: [&str; 6] = [
    "EDGEVPNDHT",
    "EDGEVPNAUTORELAY",
    "EDGEVPN_RELAY_SERVICE",
    "EDGEVPNHOLEPUNCH",
    "EDGEVPNNATSERVICE",
    "EDGEVPNNATMAP",
];

/// The arguments of one end of a tunnel. edgevpn ignores flags that follow a positional argument.
pub fn arguments(verb: &str, log_level: &str, service: &str, address: &str) -> Vec<String> {
    [verb, "--log-level", log_level, service, address].map(str::to_owned).into()
}

/// The log level in what [`arguments`] returned.
pub fn log_level(arguments: &[String]) -> Option<&str> {
    match arguments {
        [_, flag, level, ..] if flag == "--log-level" => Some(level),
        _ => None,
    }
}

/// The service's name in what [`arguments`] returned.
pub fn service(arguments: &[String]) -> Option<&str> {
    arguments.get(3).map(String::as_str)
}

pub fn address(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

pub fn port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'))
}

pub fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

pub fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Whether this is a multiaddress that ends in a peer's ID. edgevpn drops any other without a word.
pub fn is_peer_address(text: &str) -> bool {
    let Some((place, id)) = text.rsplit_once("/p2p/") else { return false };
    let is_step = |step: &str| !step.is_empty() && is_host(step);
    let is_id = id.len() >= 46 && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let has_scheme = ["/ip4/", "/ip6/", "/dns"].iter().any(|scheme| place.starts_with(scheme));
    is_id && has_scheme && place.split('/').skip(1).all(is_step)
}

pub fn is_host(text: &str) -> bool {
    let is_name =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let (address, zone) = text.split_once('%').unwrap_or((text, ""));
    (is_name(text) && !text.starts_with('-')) || (address.parse::<Ipv6Addr>().is_ok() && is_name(zone))
}
