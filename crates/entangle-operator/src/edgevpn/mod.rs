//! What edgevpn expects on its command line and in its token. It knows nothing of Kubernetes.

pub mod token;

use std::net::Ipv6Addr;

pub const PROGRAM: &str = "/usr/bin/edgevpn";
pub const PUBLISH: &str = "service-add";
pub const CONSUME: &str = "service-connect";

/// The arguments of one end of a tunnel. edgevpn ignores flags that follow a positional argument.
pub fn arguments(verb: &str, log_level: &str, service: &str, address: &str) -> Vec<String> {
    [verb, "--log-level", log_level, service, address].map(str::to_owned).into()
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

pub fn is_host(text: &str) -> bool {
    let is_name =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    let (address, zone) = text.split_once('%').unwrap_or((text, ""));
    (is_name(text) && !text.starts_with('-')) || (address.parse::<Ipv6Addr>().is_ok() && is_name(zone))
}
