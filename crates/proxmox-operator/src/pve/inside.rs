//! What a running guest says about itself.

use std::net::Ipv4Addr;

use reqwest::Method;
use serde_json::Value;

use super::{Client, Guest, GuestKind, Location, Result};

impl Client {
    /// The IPv4 address at which the guest can be reached. A VM is asked through its agent.
    pub async fn address(&self, guest: &Guest) -> Result<Option<Ipv4Addr>> {
        let below: &[_] = match guest.at.kind {
            GuestKind::Container => &["interfaces"],
            GuestKind::VirtualMachine => &["agent", "network-get-interfaces"],
        };
        let reply = self.about(&guest.at, "read_interfaces", Method::GET, below, &[]).await?;
        Ok(reachable_address(&reply, &guest.config.mac_addresses()))
    }

    /// The operating system, as a VM's agent names it.
    pub async fn operating_system(&self, at: &Location) -> Result<Option<String>> {
        let reply: Value = self.about(at, "read_os", Method::GET, &["agent", "get-osinfo"], &[]).await?;
        let name =
            ["pretty-name", "name", "kernel-release"].iter().find_map(|key| reply["result"][key].as_str());
        // The guest chooses this text.
        Ok(name.map(|name| name.chars().filter(|c| !c.is_control()).take(100).collect()))
    }
}

/// The first address of the first of the guest's network devices that has one. Interfaces that the guest made for
/// itself, such as `docker0`, cannot be reached from outside, so they count only if it shows none of its devices.
fn reachable_address(reply: &Value, macs: &[String]) -> Option<Ipv4Addr> {
    let interfaces = reply.get("result").unwrap_or(reply).as_array()?;
    let has_mac = |interface: &Value, mac: &str| {
        let shown = interface["hardware-address"].as_str().or(interface["hwaddr"].as_str());
        shown.is_some_and(|shown| shown.eq_ignore_ascii_case(mac))
    };
    let mut devices = Vec::new();
    for mac in macs {
        devices.extend(interfaces.iter().filter(|interface| has_mac(interface, mac)));
    }
    if devices.is_empty() {
        devices.extend(interfaces);
    }
    devices.into_iter().find_map(first_address)
}

fn first_address(interface: &Value) -> Option<Ipv4Addr> {
    let listed = interface["ip-addresses"].as_array().into_iter().flatten().map(|entry| &entry["ip-address"]);
    listed
        .chain([&interface["inet"]])
        .filter_map(|text| text.as_str()?.split('/').next()?.parse::<Ipv4Addr>().ok())
        .find(|address| !address.is_loopback() && !address.is_link_local())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_address_is_that_of_the_first_network_device_that_has_one() {
        let interface = |mac: &str, addresses: &[&str]| {
            let addresses: Vec<_> = addresses.iter().map(|address| json!({"ip-address": address})).collect();
            json!({"hardware-address": mac, "ip-addresses": addresses})
        };
        let docker = interface("dd", &["172.17.0.1"]);
        let second = interface("bb", &["10.0.0.2"]);
        let expected = Some(Ipv4Addr::new(192, 0, 2, 7));
        for (reply, expected) in [
            (json!([{"inet": "127.0.0.1/8"}, {"inet6": "fe80::1/64"}, {"inet": "192.0.2.7/24"}]), expected),
            (
                json!({"result": [docker, second, interface("aa", &["fe80::1", "192.0.2.7", "192.0.2.9"])]}),
                expected,
            ),
            (json!({"result": [interface("aa", &[]), interface("aa", &["192.0.2.7"])]}), expected),
            (json!({"result": [docker, interface("aa", &["169.254.3.4"])]}), None),
            (Value::Null, None),
        ] {
            assert_eq!(reachable_address(&reply, &["AA".into(), "BB".into()]), expected, "{reply}");
        }
    }
}
