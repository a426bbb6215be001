//! What the guest agent inside a VM reports.

use serde_json::{Value, json};

use super::hardware;
use crate::api::{Call, Reply, Route, privileges, reply, route};
use crate::error::{Result, fail_if};
use crate::property::{self, Properties};
use crate::world::World;
use crate::{Guest, Version};

pub const ROUTES: &[Route] = &[
    route("GET /nodes/{node}/qemu/{vmid}/agent/network-get-interfaces", interfaces),
    route("GET /nodes/{node}/qemu/{vmid}/agent/get-osinfo", operating_system),
    route("POST /nodes/{node}/qemu/{vmid}/agent/ping", |world, call| {
        reach(world, call).and_then(|_| reply(json!({ "result": {} })))
    }),
];

fn reach<'a>(world: &'a mut World, call: &Call) -> Result<&'a Guest> {
    let is_pve_9 = world.options.version >= Version::V9_1;
    let privilege = if is_pve_9 { "VM.GuestAgent.Audit|VM.GuestAgent.Unrestricted" } else { "VM.Monitor" };
    privileges::require(world, call, privilege)?;
    let vm = world.vm(call.node(), call.vmid())?;
    fail_if!(vm.get("agent").is_none(), "No QEMU guest agent configured");
    fail_if!(!vm.running(), "VM {} is not running", vm.vmid);
    fail_if!(!vm.runs_agent || !hardware::has_agent(vm), "QEMU guest agent is not running");
    Ok(vm)
}

fn operating_system(world: &mut World, call: &Call) -> Result<Reply> {
    reach(world, call)?;
    reply(json!({ "result": {
        "id": "ubuntu", "name": "Ubuntu", "pretty-name": "Ubuntu 24.04 LTS", "version-id": "24.04",
        "kernel-release": "6.8.0-31-generic", "machine": "x86_64",
    } }))
}

fn interfaces(world: &mut World, call: &Call) -> Result<Reply> {
    let dhcp_delay = world.options.dhcp_delay;
    let vm = reach(world, call)?;
    let has_lease = vm.started.is_some_and(|started| started.elapsed() >= dhcp_delay);
    let mut entries = vec![describe("lo", "00:00:00:00:00:00", Some("127.0.0.1/8"), "::1/128")];
    for (option, value) in &vm.config {
        let Some(("net", number)) = property::numbered(option) else { continue };
        let address =
            fixed_address(vm, number).or_else(|| has_lease.then(|| format!("{}/16", vm.lease(number))));
        let mac = hardware::nic(value).get("macaddr").unwrap_or_default().to_lowercase();
        let link_local = format!("fe80::{:x}:{number}/64", vm.serial);
        entries.push(describe(&format!("eth{number}"), &mac, address.as_deref(), &link_local));
    }
    reply(json!({ "result": entries }))
}

/// Cloud-init sets an address at boot, so a later change does not show.
fn fixed_address(vm: &Guest, number: u32) -> Option<String> {
    let at_boot = vm.boots.last().filter(|_| hardware::has_cloud_init(vm))?;
    Properties::parse(at_boot.get(&format!("ipconfig{number}"))?).0.remove("ip").filter(|ip| ip.contains('/'))
}

fn describe(name: &str, mac: &str, ipv4: Option<&str>, ipv6: &str) -> Value {
    let address = |(family, cidr): (&str, &str)| {
        let (address, prefix) = cidr.split_once('/')?;
        Some(
            json!({ "ip-address-type": family, "ip-address": address, "prefix": prefix.parse::<u8>().ok()? }),
        )
    };
    let addresses: Value =
        ipv4.map(|cidr| ("ipv4", cidr)).into_iter().chain([("ipv6", ipv6)]).filter_map(address).collect();
    json!({ "name": name, "hardware-address": mac, "ip-addresses": addresses })
}
