//! What a running guest says about itself.

use std::net::Ipv4Addr;

use reqwest::Method;
use serde_json::Value;

use super::{Client, GuestKind, Location, Result};

impl Client {
    /// The first IPv4 address that is not a loopback one. A VM is asked through its agent.
    pub async fn address(&self, at: &Location) -> Result<Option<Ipv4Addr>> {
        let below: &[_] = match at.kind {
            GuestKind::Container => &["interfaces"],
            GuestKind::VirtualMachine => &["agent", "network-get-interfaces"],
        };
        Ok(first_address(&self.about(at, "read_interfaces", Method::GET, below, &[]).await?))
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

fn first_address(reply: &Value) -> Option<Ipv4Addr> {
    let interfaces = reply.get("result").unwrap_or(reply).as_array()?;
    let texts = interfaces.iter().flat_map(|interface| {
        let listed =
            interface["ip-addresses"].as_array().into_iter().flatten().map(|entry| &entry["ip-address"]);
        std::iter::once(&interface["inet"]).chain(listed)
    });
    texts
        .filter_map(|text| text.as_str()?.split('/').next()?.parse::<Ipv4Addr>().ok())
        .find(|address| !address.is_loopback())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn loopback_and_ipv6_are_skipped_in_either_form() {
        let container = json!([{"inet": "127.0.0.1/8"}, {"inet6": "fe80::1/64"}, {"inet": "192.0.2.7/24"}]);
        let addresses = ["127.0.0.1", "fe80::1", "192.0.2.7"].map(|address| json!({"ip-address": address}));
        for reply in [container, json!({"result": [{"ip-addresses": addresses}]})] {
            assert_eq!(first_address(&reply), Some(Ipv4Addr::new(192, 0, 2, 7)));
        }
        assert_eq!(first_address(&Value::Null), None);
    }
}
