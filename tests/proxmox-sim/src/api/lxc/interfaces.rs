//! The network interfaces inside a running container.

use serde_json::{Value, json};

use crate::Version;
use crate::api::guests::AUDIT;
use crate::api::{Call, Reply, Route, reply, route};
use crate::error::Result;
use crate::property;
use crate::world::World;

pub const ROUTES: &[Route] = &[route("GET /nodes/{node}/lxc/{vmid}/interfaces", interfaces).needs(AUDIT)];

/// Null for a container that is stopped, and also for one that does not exist.
fn interfaces(world: &mut World, call: &Call) -> Result<Reply> {
    let (version, dhcp_delay) = (world.options.version, world.options.dhcp_delay);
    let Ok(guest) = world.container(call.node(), call.vmid()) else { return reply(Value::Null) };
    let Some(started) = guest.started else { return reply(Value::Null) };
    let mut entries = vec![describe("lo", "00:00:00:00:00:00", Some("127.0.0.1/8"), "::1/128", version)];
    for (option, nic) in guest.devices("net") {
        let number = property::numbered(&option).map_or(0, |(_, number)| number);
        let lease = format!("{}/16", guest.lease(number));
        let inet = match nic.get("ip") {
            Some("dhcp") => (started.elapsed() >= dhcp_delay).then_some(lease.as_str()),
            fixed => fixed.filter(|address| *address != "manual"),
        };
        let (name, mac) =
            (nic.get("name").unwrap_or_default(), nic.get("hwaddr").unwrap_or_default().to_lowercase());
        entries.push(describe(name, &mac, inet, &format!("fe80::{:x}:{number}/64", guest.serial), version));
    }
    reply(entries)
}

fn describe(name: &str, mac: &str, inet: Option<&str>, inet6: &str, version: Version) -> Value {
    let mut entry = json!({ "name": name, "hwaddr": mac });
    let mut addresses = Vec::new();
    for (family, cidr) in inet.map(|inet| ("inet", inet)).into_iter().chain([("inet6", inet6)]) {
        entry[family] = cidr.into();
        let (address, prefix) = cidr.split_once('/').unwrap_or((cidr, ""));
        // Perl has just used the prefix as text, so that is what it sends.
        addresses.push(json!({ "ip-address-type": family, "ip-address": address, "prefix": prefix }));
    }
    if version >= Version::V8_4 {
        (entry["hardware-address"], entry["ip-addresses"]) = (mac.into(), addresses.into());
    }
    entry
}
